"""Prefers nodes on which the resources would be used evenly."""

import numpy as np

from ksim.cluster.peers import Ints
from ksim.cluster.records import Pod
from ksim.cluster.size import Size
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.framework import PluginArgs, Reads, Scores
from ksim.scheduler.nodes import Nodes
from ksim.scheduler.plugins.resource_scoring import DEFAULT_RESOURCES, Resources, scored_resources
from ksim.scheduler.search_kernels import balance_scores


class NodeResourcesBalancedAllocation(BuiltIn):
    reads = Reads.NODE_LOAD

    class Args(PluginArgs):
        resources: Resources = DEFAULT_RESOURCES

    args: Args

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        asks = self.asks(pod.template.size)
        if asks is None:
            return None
        assert nodes.rows is not None
        scores = np.empty(len(nodes.rows), np.int64)
        balance_scores.run(self.snapshot.allocatable, self.snapshot.free, nodes.rows, asks, scores)
        return scores

    def asks(self, size: Size) -> Ints | None:
        """A pod that requests none of the resources is not scored."""
        if not any(size.requests[one.name] for one in self.args.resources):
            return None
        return scored_resources(self.snapshot, self.args.resources, size.requests)
