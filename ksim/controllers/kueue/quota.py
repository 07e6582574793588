"""A ClusterQueue's quota and use, and what its cohort lends it."""

from ksim.api.kueue import ClusterQueueSpec, ResourceFlavor, ResourceQuota
from ksim.controllers.kueue.backlog import Backlog
from ksim.controllers.kueue.workload import Slot, Usage, Workload


class Queue:
    def __init__(self, name: str) -> None:
        self.name = name
        self.spec = ClusterQueueSpec()
        self.quotas: dict[Slot, ResourceQuota] = {}
        self.flavors: dict[str, ResourceFlavor] = {}
        self.cohort: list[Queue] = [self]
        """The active queues that share quota, itself among them."""
        self.fault: str | None = None
        """Why it admits nothing."""
        self.usage = Usage()
        self.admitted: dict[Workload, None] = {}
        self.backlog = Backlog()

    def configure(self, spec: ClusterQueueSpec) -> None:
        self.spec = spec
        self.quotas = {
            (flavor.name, quota.name): quota
            for group in spec.resource_groups
            for flavor in group.flavors
            for quota in flavor.resources
        }

    def nominal(self, slot: Slot) -> int:
        return self.quotas[slot].nominal_quota if slot in self.quotas else 0

    def borrows(self, slot: Slot, more: int = 0) -> bool:
        return self.usage[slot] + more > self.nominal(slot)

    def available(self, slot: Slot) -> int:
        quota, used = self.quotas[slot], self.usage[slot]
        shared = sum(queue.nominal(slot) - max(queue.usage[slot], queue.kept(slot)) for queue in self.cohort)
        return max(self._limited(quota, max(used, quota.kept) + shared) - used, 0)

    def most(self, slot: Slot) -> int:
        """Return what it could use if nothing ran."""
        lent = sum(queue.nominal(slot) - queue.kept(slot) for queue in self.cohort)
        return self._limited(self.quotas[slot], self.kept(slot) + lent)

    def kept(self, slot: Slot) -> int:
        return self.quotas[slot].kept if slot in self.quotas else 0

    def fits(self, usage: Usage, *, borrowing: bool = True) -> bool:
        return all(
            amount <= self.available(slot) and (borrowing or not self.borrows(slot, amount))
            for slot, amount in usage.items()
        )

    @staticmethod
    def _limited(quota: ResourceQuota, amount: int) -> int:
        limit = quota.borrowing_limit
        return amount if limit is None else min(amount, quota.nominal_quota + limit)

    def __str__(self) -> str:
        return f"ClusterQueue {self.name}"
