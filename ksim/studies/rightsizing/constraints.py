"""Keeps settings within LimitRanges and ResourceQuotas."""

import math
from collections.abc import Iterator, Mapping, Sequence

from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.policy import ResourceQuota
from ksim.api.scenario.loaded import Scenario
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.apiserver.limit_ranger import apply_limits
from ksim.cluster.size import Container, Size
from ksim.inputs.compose.owners import Owners
from ksim.studies.rightsizing.workloads import RESOURCES, Settings, Workload

_QUOTA_NAMES = {
    **{
        f"{prefix}{resource}": ("requests", resource)
        for prefix in ("", "requests.")
        for resource in RESOURCES
    },
    **{f"limits.{resource}": ("limits", resource) for resource in RESOURCES},
}


def within_limit_ranges(workload: Workload, containers: Sequence[Container]) -> tuple[Container, ...]:
    """Move each amount to the nearest that a container may have."""
    items = [item for item in workload.limit_ranges if item.type == "Container"]
    moved = []
    for container, old in zip(containers, workload.size.containers, strict=True):
        requests, limits = dict(container.requests), dict(container.limits)
        for item in items:
            for resource in filter(requests.__contains__, RESOURCES):
                least, most = item.min.get(resource, 0), item.max.get(resource, 2**63)
                request = min(max(requests[resource], least), most)
                if limit := limits.get(resource, item.default.get(resource)):
                    limit = min(max(limit, request), most)
                    if ratio := item.max_limit_request_ratio.get(resource):
                        request = max(request, math.ceil(limit / ratio))
                    limits[resource] = limit
                requests[resource] = request
        moved.append(old._replace(requests=requests, limits=limits))
    return tuple(moved)


def admissible(workload: Workload, settings: Settings) -> Settings:
    """Return these settings, or today's if a LimitRange refuses the pod as a whole."""
    try:
        apply_limits(workload.size.with_containers(settings.containers), workload.limit_ranges)
    except Forbidden as refusal:
        return workload.today.noting(f"a LimitRange would refuse the advice: {refusal}")
    return settings


def has_ratio(workload: Workload) -> bool:
    return any(item.max_limit_request_ratio for item in workload.limit_ranges)


class Quota:
    """The quotas of one namespace. Their scopes are ignored, which errs on the safe side."""

    def __init__(self, scenario: Scenario, workloads: Sequence[Workload]) -> None:
        namespace, owners = workloads[0].obj.namespace, Owners(scenario.objects)
        advised = {workload.key[1] for workload in workloads}
        others = [
            Size.of(pod.spec)
            for pod in scenario.of(Pod)
            if pod.namespace == namespace and pod.status.phase not in ("Succeeded", "Failed")
            if owners.top(pod) not in advised
        ]
        self._room: dict[tuple[str, str], float] = {}
        for quota in scenario.of(ResourceQuota):
            for name in quota.spec.hard.keys() & _QUOTA_NAMES if quota.namespace == namespace else ():
                section, resource = counted = _QUOTA_NAMES[name]
                room = quota.spec.hard[name] - sum(getattr(size, section)[resource] for size in others)
                self._room[counted] = min(room, self._room.get(counted, math.inf))
        today = {workload: workload.today for workload in workloads}
        self._room = {counted: max(room, _need(today, *counted)) for counted, room in self._room.items()}

    def exceeded(self, plan: Mapping[Workload, Settings]) -> Iterator[tuple[str, str]]:
        """Yield the section and the resource of each quota that these settings do not fit in."""
        return (counted for counted, room in sorted(self._room.items()) if _need(plan, *counted) > room)

    def fitted(self, plan: Mapping[Workload, Settings]) -> Mapping[Workload, Settings]:
        """Give every raise of a resource the same part of the room that there is for it."""
        for resource in RESOURCES:
            tried = plan
            for part in range(19, -1, -1):
                if all(name != resource for _, name in self.exceeded(tried)):
                    break
                tried = {load: _raised_less(load, new, resource, part / 20) for load, new in plan.items()}
            plan = tried
        if any(self.exceeded(plan)):
            return {
                workload: workload.today.noting("a quota has no room for the advice") for workload in plan
            }
        return plan


def _need(plan: Mapping[Workload, Settings], section: str, resource: str) -> float:
    """Return what all pods take at their most, with one more of the largest, so that it can roll out."""
    pods = [
        (
            getattr(Size((*settings.containers, *workload.injected)), section)[resource],
            workload.estimate_replicas(settings).max(),
        )
        for workload, settings in plan.items()
    ]
    return float(sum(amount * replicas for amount, replicas in pods) + max(amount for amount, _ in pods))


def _raised_less(workload: Workload, settings: Settings, resource: str, part: float) -> Settings:
    def less(old: Mapping[str, int], new: Mapping[str, int]) -> Mapping[str, int]:
        if new.get(resource, 0) <= old.get(resource, math.inf):
            return new
        return {**new, resource: old[resource] + int(part * (new[resource] - old[resource]))}

    containers = []
    for old, new in zip(workload.size.containers, settings.containers, strict=True):
        containers.append(
            new._replace(requests=less(old.requests, new.requests), limits=less(old.limits, new.limits))
        )
    if tuple(containers) == settings.containers:
        return settings
    # The HPA should still hold each pod to the same use.
    targets = {
        place: round(
            target
            * workload.requested(metric, settings.containers)
            / (workload.requested(metric, containers) or 1)
        )
        for place, target in settings.targets.items()
        for metric in [workload.metrics[place]]
    }
    lowered = Settings(
        tuple(containers),
        {place: target or settings.targets[place] for place, target in targets.items()},
        settings.notes,
    )
    return admissible(workload, lowered.noting(f"it needs more {resource} than a quota has room for"))
