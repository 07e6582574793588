"""Prefers nodes on which the resources would be used evenly."""

import numpy as np

from ksim.cluster.records import Pod
from ksim.cluster.size import Size
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import PluginArgs, Reads, Scores
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.plugins.resource_scoring import DEFAULT_RESOURCES, Resources, Scored, as_table
from ksim.scheduler.search_kernels import balance_scores


class NodeResourcesBalancedAllocation(BuiltIn):
    reads = Reads.NODE_LOAD

    class Args(PluginArgs):
        resources: Resources = DEFAULT_RESOURCES

    args: Args

    def __init__(self) -> None:
        self._scored = Scored(self.snapshot, self.args.resources)
        self._names = [one.name for one in self.args.resources]

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        if not (asks := self.asks(pod.template.size)):
            return None
        assert nodes.rows is not None
        scores = np.empty(len(nodes.rows), np.int64)
        balance_scores.run(self.snapshot.allocatable, self.snapshot.free, nodes.rows, as_table(asks), scores)
        return scores

    def asks(self, size: Size) -> list[int]:
        """A pod that requests none of the resources is not scored."""
        return self._scored.lines(size.requests) if any(map(size.requests.get, self._names)) else []
