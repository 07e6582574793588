"""The eviction API: the only way of deleting a pod that obeys disruption budgets."""

from typing import NamedTuple

from ksim.cluster.apiserver.budgets import Budget
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import RUNNING, Pod


class Refusal(NamedTuple):
    budgets: list[Budget]
    retry: bool
    """True for 429, which asks to try again. False for 500: the pod has several budgets."""

    def __str__(self) -> str:
        if not self.retry:
            return f"it is covered by more than one budget: {', '.join(map(str, self.budgets))}"
        budget = self.budgets[0]
        return (
            f"{budget} allows no disruption "
            f"(it needs {budget.desired_healthy} healthy pods and has {len(budget.healthy)})"
        )


def refusal_of(cluster: Cluster, pod: Pod) -> Refusal | None:
    """Return why the pod could not be evicted now, if so. It changes nothing."""
    budgets = cluster.budgets.covering(pod)
    if not budgets or pod.phase != RUNNING or not pod.active:
        return None
    if len(budgets) > 1:
        return Refusal(budgets, retry=False)
    budget = budgets[0]
    if not pod.ready and (
        budget.record.obj.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or len(budget.healthy) >= budget.desired_healthy > 0
    ):
        return None
    return None if budget.allowed else Refusal(budgets, retry=True)


def evict(cluster: Cluster, pod: Pod, grace: float | None = None) -> Refusal | None:
    """Delete the pod gracefully, or return why not."""
    refusal = refusal_of(cluster, pod)
    if refusal is None:
        cluster.delete_pod(pod, grace, "EvictionByEvictionAPI", "EvictionByEvictionAPI")
    return refusal
