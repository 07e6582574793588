"""ksim's own rule: lean requests, limits that leave room, and an HPA's target chosen with its requests."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ksim.api.kubernetes.hpa import ResourceMetric
from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.size import Container, Role
from ksim.studies.rightsizing.constraints import within_limit_ranges
from ksim.studies.rightsizing.workloads import ABOUT_A_DAY, DAY, RESOURCES, Settings, Use, Workload

_UNIT = {CPU: 5, MEMORY: 2**20}
_LEAST = {CPU: 10, MEMORY: 32 * 2**20}
_NEGLIGIBLE = 0.05
"""A request that would move by less than this share is not worth a rollout."""
_QUANTILES = (0.9, 0.99, 1.0, 1.0)
"""Of use, by how often the proposal has been backed off."""
MOST_STEPS_BACK = len(_QUANTILES) - 1
_STEP_BACK = 1.15
_AT_LIMIT = 0.95
_DAILY_RISE = 1.01
_HIDDEN = {CPU: 2.0, MEMORY: 1.25}
"""A limit hides what was wanted beyond it. This is the guess, as a multiple of what was measured."""
_CPU_BURST = 2.0
"""Samples are means over minutes, and a CPU limit acts within 100 ms."""
_PODS_PER_NODE = 110


def has_enough(use: Use) -> bool:
    """It must span a day, so that it shows the night, and have samples for half as long."""
    sampled = use.sampled
    return bool((np.ptp(sampled) + 1) * use.step >= ABOUT_A_DAY and len(sampled) * use.step >= DAY / 2)


@dataclass(frozen=True)
class Caution:
    """How far one workload's proposal stays from the leanest."""

    headroom: float
    steps_back: Mapping[str, int] = field(default_factory=lambda: dict.fromkeys(RESOURCES, 0))
    may_raise: bool = True
    """False if the nodes have no room for higher requests."""
    under_quota: bool = False
    tight_limits: bool = False
    """Lower the limits too, as a quota counts them."""

    def stepped_back(self, resource: str) -> "Caution":
        return replace(self, steps_back={**self.steps_back, resource: self.steps_back[resource] + 1})

    def margin(self, resource: str) -> float:
        return _STEP_BACK ** self.steps_back[resource]


class Proposal:
    """Works out one workload's settings. `node` is the allocatable of a typical node."""

    def __init__(self, workload: Workload, caution: Caution, node: Mapping[str, int]) -> None:
        self._workload, self._caution, self._node = workload, caution, node
        self._growth = 1 + caution.headroom
        self._guaranteed = workload.size.qos == "Guaranteed"
        self._notes: list[str] = []
        self._use = {key: use for key, use in workload.use.items() if has_enough(use)}
        self._today = workload.today
        self._scaled_on = {place: workload.metrics[place] for place in self._today.targets}
        self._requests: dict[tuple[str, str], float] = {}
        self._peaks: dict[tuple[str, str], float] = {}
        """The most that one pod is expected to want."""
        for container in self._today.containers:
            for resource in RESOURCES:
                if container.role is not Role.INIT and (container.name, resource) in self._use:
                    self._size(container, resource)

    def settings(self) -> Settings:
        workload, use_per_pod = self._workload, {}
        for place, metric in sorted(self._scaled_on.items(), key=lambda pair: pair[1].name != MEMORY):
            use_per_pod[place] = self._size_for_hpa(metric, self._today.targets[place])
        containers = within_limit_ranges(workload, tuple(map(self._container, self._today.containers)))
        targets = dict(self._today.targets)
        for place, use in use_per_pod.items():
            if use:
                targets[place] = max(
                    round(100 * use / workload.requested(self._scaled_on[place], containers)), 1
                )
        return Settings(containers, targets, tuple(self._notes))

    def _size(self, container: Container, resource: str) -> None:
        key, steps = (container.name, resource), self._caution.steps_back[resource]
        use, quantile = self._use[key], _QUANTILES[steps]
        each = use.total[use.sampled] / self._workload.replicas
        shared = resource == CPU and self._workload.shares_load and not self._workload.hpa
        peak = max(use.peak, each.max()) if shared else use.peak
        if resource == MEMORY:
            days = np.flatnonzero(np.diff(use.sampled * use.step // DAY, prepend=-1))
            daily_peaks = np.maximum.reduceat(use.highest[use.sampled], days)
            request = np.quantile(daily_peaks, quantile) * self._growth
            if len(daily_peaks) >= 3 and (daily_peaks[1:] > _DAILY_RISE * daily_peaks[:-1]).all():
                self._notes.append(f"{container.name} used more memory each day, so that is not lowered")
                request = max(request, container.requests.get(MEMORY, 0))
        else:
            samples = [np.concatenate([values for _, values in use.pods]), *[each] * shared]
            if self._guaranteed:  # Its request is its limit, so it cannot borrow.
                request = max(np.quantile(values, max(quantile, 0.99)) for values in samples) * self._growth
            else:
                request = max(
                    max(np.quantile(values, quantile), values.mean() * self._growth) for values in samples
                )
        at_limit = use.highest[use.sampled] >= _AT_LIMIT * (container.limits.get(resource) or math.inf)
        if at_limit.mean() > (0.01 if resource == CPU else 0):
            self._notes.append(
                f"{container.name} was at its {resource} limit and may want more: measure again"
            )
            peak *= _HIDDEN[resource]
            request = peak if self._guaranteed else max(request, use.peak * self._growth)
        self._requests[key], self._peaks[key] = float(request) * self._caution.margin(resource), peak

    def _size_for_hpa(self, metric: ResourceMetric, old_target: int) -> float | None:
        """Size the containers that it measures. Return the use that it should now hold each pod to."""
        workload, resource = self._workload, metric.name
        counted = workload.counted(metric, self._today.containers)
        keys = [(container.name, resource) for container in counted]
        if not all(key in self._use for key in keys):
            if [self._requests.pop(key) for key in keys if key in self._requests]:
                self._notes.append(
                    f"its {resource} stays, as its HPA counts a container with too little data"
                )
            return None
        if not all(container.requests.get(resource) for container in counted):
            self._notes.append(f"its HPA could not act on {resource} without requests, and may now")
            return None
        old_request = workload.requested(metric, self._today.containers)
        if resource == MEMORY:
            # Memory is not shared out. The target stays, and the requests keep the peak under it.
            peak = sum(self._use[key].peak for key in keys) * self._growth
            use_per_pod, target = min(old_target / 100 * old_request, peak), old_target / 100
            for key in keys:
                if key in self._requests:
                    part = self._use[key].peak * self._growth / (peak or 1)
                    self._requests[key] = max(self._requests[key], use_per_pod / target * part)
            return use_per_pod
        # A pod goes 10% over the target before the HPA acts, and one that cannot borrow needs room for that.
        target = max(round((0.77 if self._guaranteed else 0.95) / self._growth * 20) / 20, old_target / 100)
        use_per_pod = self._cheapest_use_per_pod(metric, old_request, old_target / 100, target)
        demand = workload.demand(metric)
        replicas = workload.scaled(demand, use_per_pod)
        before_scaling = np.minimum(replicas, np.roll(replicas, 1))
        own = [key for key in keys if key in self._requests]
        fixed = sum(container.requests[CPU] for container in counted if (container.name, CPU) not in own)
        means = {key: self._use[key].total.mean() + 1e-9 for key in (*keys, *own)}
        wanted = use_per_pod / target * self._caution.margin(CPU)
        # Injected containers keep their requests, and the target makes up for it.
        left = max(wanted - fixed, wanted * sum(means[key] for key in own) / sum(means.values()))
        for key in own:
            hidden = self._peaks[key] / self._use[key].peak if self._use[key].peak else 1.0
            self._requests[key] = left * means[key] / sum(means[key] for key in own)
            self._peaks[key] = max(
                (self._use[key].total / before_scaling).max() * hidden, self._use[key].peak
            )
        return use_per_pod

    def _cheapest_use_per_pod(
        self, metric: ResourceMetric, old_request: int, old_target: float, target: float
    ) -> float:
        """Small pods follow the load closely, but each brings its memory. Mean and peak weigh alike."""
        workload = self._workload
        assert workload.hpa is not None
        demand = workload.demand(metric) * self._growth
        today = workload.scaled(demand, old_request * old_target).max()
        most = min(today * (1 if self._caution.under_quota else 2), workload.hpa.spec.max_replicas)
        least_use = max(demand.max() / most, _LEAST[CPU] * target)
        # No pod is known to be able to use more than it requests today.
        most_use = max(min(demand.max() / workload.hpa.spec.min_replicas, old_request * target), least_use)
        memory = sum(
            self._requests.get((container.name, MEMORY), container.requests.get(MEMORY, 0))
            for container in (*self._today.containers, *workload.injected)
        )

        def cost(use_per_pod: float) -> float:
            replicas = workload.scaled(demand, use_per_pod * (1 + 1e-9))
            pod = use_per_pod / target / self._node[CPU] + memory / self._node[MEMORY] + 1 / _PODS_PER_NODE
            return float((replicas.mean() + replicas.max()) * pod)

        return float(min(np.geomspace(most_use, least_use, 25), key=cost))

    def _container(self, container: Container) -> Container:
        requests, limits, caution = dict(container.requests), dict(container.limits), self._caution
        for resource in RESOURCES:
            if (key := (container.name, resource)) not in self._requests:
                continue
            old, request = requests.get(resource, 0), self._requests[key]
            room = max(_CPU_BURST, self._growth) if resource == CPU else 1 + 2 * caution.headroom
            limit = self._peaks[key] * room * caution.margin(resource)
            if self._guaranteed and resource == MEMORY:
                request = max(request, limit)
            request = _rounded(resource, request if caution.may_raise or not old else min(request, old))
            requests[resource] = old if abs(request - old) <= _NEGLIGIBLE * old else request
            if self._guaranteed:
                limits[resource] = requests[resource]
            elif resource in limits:
                # A limit takes no room on a node, so lowering it would save nothing and add a risk.
                kept = 0 if caution.tight_limits else limits[resource]
                limits[resource] = max(kept, _rounded(resource, limit), requests[resource])
        return container._replace(requests=requests, limits=limits)


def _rounded(resource: str, amount: float) -> int:
    return max(math.ceil(round(amount / _UNIT[resource], 6)) * _UNIT[resource], _LEAST[resource])
