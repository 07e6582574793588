"""The tree of cohorts and ClusterQueues: quota, usage, and what may be borrowed."""

from collections import defaultdict
from collections.abc import Iterable

from ksim.api.kubernetes.kueue import ClusterQueueSpec, QuotaSpec, ResourceFlavor
from ksim.controllers.kueue.pending import PendingWorkloads
from ksim.controllers.kueue.workload import Demand, FlavorResource, PodSets, Usage, Workload


class ResourceNode:
    """A cohort, or the part of a ClusterQueue that is like one. It counts only what its children lend."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.usage: dict[FlavorResource, int] = defaultdict(int)
        self.requeue_at = 0.0
        """Of a root: when the inadmissible workloads of its tree are next tried."""
        self.configure(QuotaSpec())

    def configure(self, spec: QuotaSpec) -> None:
        """Leave it outside any tree."""
        self.quotas, self.weight = spec.quotas, spec.fair_sharing.weight
        self.parent: ResourceNode | None = None
        self.children: list[ResourceNode] = []
        self.path = [self]
        """Itself and its ancestors, the root last."""
        self.queues: list[Queue] = []
        """The active ClusterQueues of its subtree."""
        self.height = 0
        self.subtree_quota = defaultdict(
            int, {key: quota.nominal_quota for key, quota in self.quotas.items()}
        )
        self.local_quota: dict[FlavorResource, int] = defaultdict(int)
        """What it never lends."""
        self.borrowing_limits = {
            key: quota.borrowing_limit
            for key, quota in self.quotas.items()
            if quota.borrowing_limit is not None
        }

    def accumulate(self) -> None:
        """Add up a tree that has just been linked, from its root."""
        for child in self.children:
            child.path = [child, *self.path]
            child.accumulate()
            self.queues += child.queues
            self.height = max(self.height, child.height + 1)
            for key, amount in child.subtree_quota.items():
                self.subtree_quota[key] += amount - child.local_quota[key]
            for key, amount in child.usage.items():
                self.usage[key] += max(amount - child.local_quota[key], 0)
        for key, quota in self.quotas.items():
            if quota.lending_limit is not None:
                self.local_quota[key] = max(self.subtree_quota[key] - quota.lending_limit, 0)

    def add_usage(self, usage: Usage, sign: int = 1) -> None:
        for key, amount in usage.items():
            change = amount * sign
            for node in self.path:
                before = node.usage[key]
                node.usage[key] = before + change
                if local := node.local_quota[key]:
                    change = max(before + change, local) - max(before, local)

    def available(self, key: FlavorResource) -> int:
        """It is negative where more is used than there is."""
        unused = self.subtree_quota[key] - self.usage[key]
        if self.parent is None:
            return unused
        amount = self.local_available(key) + self.parent.available(key)
        return min(amount, unused + self.borrowing_limits[key]) if key in self.borrowing_limits else amount

    def local_available(self, key: FlavorResource) -> int:
        local, used = self.local_quota[key], self.usage[key]
        return local - used if local > used else 0

    def potential_available(self, key: FlavorResource) -> int:
        """Return what it could use if nothing ran."""
        own = self.subtree_quota[key]
        if self.parent is None:
            return own
        amount = self.local_quota[key] + self.parent.potential_available(key)
        return min(amount, own + self.borrowing_limits[key]) if key in self.borrowing_limits else amount

    def borrowing_with(self, key: FlavorResource, amount: int = 0) -> bool:
        return self.usage[key] + amount > self.subtree_quota[key]

    def is_borrowing(self, keys: Iterable[FlavorResource]) -> bool:
        return any(map(self.borrowing_with, keys))

    def lowest_subtree_that_fits(self, key: FlavorResource, amount: int) -> "ResourceNode":
        """Or else the root. Its height says from how far away the amount is borrowed."""
        for node in self.path:
            if node.parent is None or not node.borrowing_with(key, amount):
                break
            amount -= node.local_available(key)
        return node

    def fits(self, usage: Usage, *, borrowing: bool = True) -> bool:
        for key, amount in usage.items():
            if amount > max(self.available(key), 0) or (not borrowing and self.borrowing_with(key, amount)):
                return False
        return True


class Queue(ResourceNode):
    """A ClusterQueue, with the workloads that wait in it and those that hold its quota."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec = ClusterQueueSpec()
        self.flavors: dict[str, ResourceFlavor] = {}
        self.may_preempt = False
        self.fault: str | None = None
        """Why it admits nothing."""
        self.workloads: dict[Workload, None] = {}
        self.priorities: dict[int, int] = {}
        """How many of those have each priority."""
        self.pending = PendingWorkloads()
        self.demands: dict[PodSets, Demand] = {}

    def add(self, workload: Workload) -> None:
        self.workloads[workload] = None
        self.priorities[workload.priority] = self.priorities.get(workload.priority, 0) + 1
        self.add_usage(workload.usage)

    def remove(self, workload: Workload) -> None:
        del self.workloads[workload]
        if others := self.priorities.pop(workload.priority) - 1:
            self.priorities[workload.priority] = others
        self.add_usage(workload.usage, -1)

    def policy_for(self, other: "Queue") -> str:
        rules = self.spec.preemption
        return rules.within_cluster_queue if other is self else rules.reclaim_within_cohort

    def may_take_from(self, other: "Queue", priority: int) -> bool:
        """Whether, by priorities alone, a workload of this queue could find a candidate in the other."""
        policy = self.policy_for(other)
        if policy == "Never" or not other.priorities:
            return False
        return policy == "Any" or min(other.priorities) < priority + (policy != "LowerPriority")

    def __str__(self) -> str:
        return f"ClusterQueue {self.name}"
