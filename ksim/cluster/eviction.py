"""Taking pods off their nodes. Only the eviction API obeys disruption budgets."""

from collections.abc import Iterable
from typing import NamedTuple

from ksim.cluster.apiserver.budgets import Budget
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import RUNNING, Pod, Work

BY_SCHEDULER = "PreemptionByScheduler"


class Refusal(NamedTuple):
    """Why the Eviction API does not delete a pod."""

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


def stop(
    cluster: Cluster, pods: Iterable[Pod], reason: str, disruption: str | None = None, by: str | None = None
) -> None:
    """Delete those pods of a job that are not yet leaving. Each frees its room within its grace period."""
    for pod in [pod for pod in pods if pod.active]:
        pod.preempted_by = by or pod.preempted_by
        cluster.delete_pod(pod, None, reason, disruption)


def note_preemption(pods: Iterable[Pod], by: str, *, migrates: bool = False) -> list[Work]:
    """Before they are stopped, count and return the jobs that this interrupts. A gang counts once."""
    running = [pod for pod in pods if pod.active and pod.node_name]
    works = dict.fromkeys(pod.work for pod in running if pod.work)
    interrupted = [work for work in works if all(pod.terminating is None for pod in work.members or ())]
    for pod in running:
        pod.preempted_by = by
    for work in interrupted:
        work.migrations += migrates
        work.preemptions += not migrates
    return interrupted


def preempt(cluster: Cluster, pods: list[Pod], by: str, *, migrates: bool = False) -> list[Work]:
    """Stop them as the scheduler does, and return the jobs that this interrupts."""
    interrupted = note_preemption(pods, by, migrates=migrates)
    stop(cluster, pods, "Preempted", BY_SCHEDULER)
    return interrupted
