"""Prefers nodes on which the resources would be used evenly."""

import math

import numpy as np

from ksim.cluster.peers import Ints
from ksim.cluster.records import Pod
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.framework import PluginArgs, Reads, Scores
from ksim.scheduler.kernel import Kernel
from ksim.scheduler.nodes import Nodes
from ksim.scheduler.plugins.resource_scoring import DEFAULT_RESOURCES, Resources, scored_resources


@Kernel
def _balance(allocatable: Ints, free: Ints, rows: Ints, asks: Ints, scores: Scores) -> None:
    shares = np.empty(len(asks), np.float64)
    for position in range(len(rows)):
        row, count, total = rows[position], 0, 0.0
        for line in range(len(asks)):
            capacity = allocatable[asks[line, 0], row]
            if capacity:
                shares[count] = min((capacity - free[asks[line, 0], row] + asks[line, 1]) / capacity, 1.0)
                total += shares[count]
                count += 1
        deviation = 0.0
        if count == 2:
            deviation = abs((shares[0] - shares[1]) / 2)
        elif count > 2:
            squares = 0.0
            for line in range(count):
                squares += (shares[line] - total / count) * (shares[line] - total / count)
            deviation = math.sqrt(squares / count)
        scores[position] = int((1 - deviation) * 100)


class NodeResourcesBalancedAllocation(BuiltIn):
    reads = Reads.NODE_LOAD

    class Args(PluginArgs):
        resources: Resources = DEFAULT_RESOURCES

    args: Args

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        template, snapshot = pod.template, self.snapshot
        asks = template.cache.get(self)
        if not isinstance(asks, np.ndarray):
            requests = template.size.requests
            if not any(requests[one.name] for one in self.args.resources):
                return None
            asks = template.cache[self] = scored_resources(snapshot, self.args.resources, requests)
        assert nodes.rows is not None
        scores = np.empty(len(nodes.rows), np.int64)
        _balance.run(snapshot.allocatable, snapshot.free, nodes.rows, asks, scores)
        return scores
