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
    size = len(rows)
    capacities, shares = np.empty((len(asks), size)), np.empty((len(asks), size))
    for line in range(len(asks)):
        whole, left, amount = allocatable[asks[line, 0]], free[asks[line, 0]], asks[line, 1]
        capacity, share = capacities[line], shares[line]
        for position in range(size):
            row = np.uint64(rows[position])
            capacity[position], share[position] = whole[row], whole[row] - left[row] + amount
        for position in range(size):
            share[position] = min(share[position] / max(capacity[position], 1.0), 1.0)
    if len(asks) == 2:
        for position in range(size):
            both = capacities[0, position] * capacities[1, position] > 0
            deviation = abs((shares[0, position] - shares[1, position]) / 2) if both else 0.0
            scores[position] = int((1 - deviation) * 100)
        return
    own = np.empty(len(asks))
    for position in range(size):
        count, total, squares = 0, 0.0, 0.0
        for line in range(len(asks)):
            if capacities[line, position]:
                own[count] = shares[line, position]
                count, total = count + 1, total + own[count]
        for line in range(count):
            squares += (own[line] - total / count) * (own[line] - total / count)
        deviation = abs((own[0] - own[1]) / 2) if count == 2 else math.sqrt(squares / max(count, 1))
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
