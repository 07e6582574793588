"""The pods on one node, as they bear on disrupting it."""

from dataclasses import dataclass
from functools import cached_property

from ksim.api.kubernetes import karpenter as api
from ksim.autoscalers.karpenter import pods
from ksim.cluster.apiserver.budgets import Budget
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod


@dataclass(eq=False)
class NodePods:
    """What follows from the pods on a node, until one comes, goes or changes."""

    cluster: Cluster
    node: Node

    @cached_property
    def reschedulable(self) -> list[Pod]:
        return list(filter(pods.is_reschedulable, self.node.pods))

    @cached_property
    def cost(self) -> float:
        return sum(map(pods.eviction_cost, (*self.node.pods, *self.node.finished)))

    @cached_property
    def annotated(self) -> list[Pod]:
        return [pod for pod in self.node.pods if api.DO_NOT_DISRUPT in pod.template.rules.annotations]

    @cached_property
    def budgeted(self) -> dict[Pod, list[Budget]]:
        """The pods that a drain would evict and that a budget covers."""
        covering = self.cluster.budgets.covering
        covered = ((pod, covering(pod)) for pod in self.node.pods if pod.terminating is None)
        return {pod: budgets for pod, budgets in covered if budgets and pods.is_drainable(pod)}

    @cached_property
    def budgets(self) -> set[Budget | None]:
        """None stands for a pod that has several."""
        return {found[0] if len(found) == 1 else None for found in self.budgeted.values()}

    @cached_property
    def _barred(self) -> dict[Pod, list[Budget]]:
        return {
            pod: budgets
            for pod, budgets in self.budgeted.items()
            if len(budgets) > 1 or pods.is_fully_blocking(budgets[0])
        }

    def currently_reschedulable(self) -> list[Pod]:
        """Leave out the pods that could never be evicted as things are."""
        if not (self.annotated or self._barred):
            return self.reschedulable
        held = {pod for pod in self.annotated if pods.protected_until(pod) > self.cluster.clock.now}
        held |= {
            pod for pod, found in self._barred.items() if len(found) > 1 or not pods.is_waived(found[0], pod)
        }
        return [pod for pod in self.reschedulable if pod not in held]
