"""What Karpenter makes of a pod: whether it needs a node, whether it may be moved, and what it costs to."""

from contextlib import suppress
from math import inf

from ksim.api.kubernetes.annotations import DELETION_COST
from ksim.api.kubernetes.karpenter import DISRUPTED, DO_NOT_DISRUPT
from ksim.api.values.quantity import CountOrShare
from ksim.api.values.units import parse_duration
from ksim.cluster.apiserver.budgets import Budget
from ksim.cluster.daemons import comes_with_node, is_mirror
from ksim.cluster.records import Pod

_NONE = (CountOrShare(0), CountOrShare(0, percent=True))
_ALL = CountOrShare(100, percent=True)


def is_provisionable(pod: Pod) -> bool:
    return pod.unschedulable and pod.ended is None and pod.nominated is None and pod.assumed is None


def is_reschedulable(pod: Pod) -> bool:
    """A StatefulSet's pod counts while it stops, since its successor does not exist until then."""
    stays = pod.terminating is None or (pod.owner is not None and pod.owner.kind == "StatefulSet")
    return stays and not comes_with_node(pod)


def is_drainable(pod: Pod) -> bool:
    return not pod.template.rules.nodes.tolerates(DISRUPTED) and not is_mirror(pod)


def protected_until(pod: Pod) -> float:
    """Return when its `do-not-disrupt` ends."""
    value = pod.template.rules.annotations.get(DO_NOT_DISRUPT)
    if value is None or pod.terminating is not None:
        return -inf
    if value == "true":
        return inf
    with suppress(ValueError):
        # Go's durations need a unit, and know no days.
        if value.endswith(("s", "m", "h")) and (seconds := parse_duration(value)):
            return inf if pod.start_time is None else pod.start_time + seconds
    return -inf


def is_waived(budget: Budget, pod: Pod) -> bool:
    return not pod.ready and budget.record.obj.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"


def is_fully_blocking(budget: Budget) -> bool:
    spec = budget.record.obj.spec
    return spec.max_unavailable in _NONE or spec.min_available == _ALL


def eviction_cost(pod: Pod) -> float:
    rules = pod.template.rules
    cost = 1 + rules.priority / 2**25
    if DELETION_COST in rules.annotations:
        with suppress(ValueError):
            cost += int(rules.annotations[DELETION_COST]) / 2**27
    return min(max(cost, -10.0), 10.0)
