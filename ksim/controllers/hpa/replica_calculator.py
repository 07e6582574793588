"""From one metric to a number of replicas. Reading the pods is kept apart from the sums, which are cheap."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from math import ceil, floor, inf
from typing import NamedTuple

from ksim.api.kubernetes.hpa import MetricSpec, NamedMetric, ResourceMetric
from ksim.api.scenario.controller_settings import ControllerSettings
from ksim.api.values.quantity import CPU
from ksim.cluster.protocols import Meter, Trend
from ksim.cluster.records import FAILED, PENDING, Health, Pod
from ksim.cluster.size import Role
from ksim.controllers.external_metrics import MetricError, UnknownMetric
from ksim.engine.clock import rounded

_SAMPLE_WINDOW = 15.0
"""The span over which metrics-server measures CPU."""
_NOISE = 1e-6
"""Keeps a sum that should be whole from being rounded to the next number."""
_UP = Health.UP
_NO_PODS = "no pods returned by selector while calculating replica count"
_NO_SAMPLES = "did not receive metrics for targeted pods (pods might be unready)"


class Proposal(NamedTuple):
    """While a metric moves one way, each of these holds for one unbroken stretch."""

    replicas: int
    side: int
    """Whether the metric is below its target (-1), within the tolerance (0) or above (1)."""


@dataclass(slots=True)
class Reading:
    """A metric, which is a straight line from `time` to `until`."""

    target: float
    tolerance: float
    time: float
    value: float = 0.0
    slope: float = 0.0
    until: float = inf
    warm_at: float = inf
    """When the next pod that is set aside for its age will count."""

    def propose(self, time: float, current: int) -> Proposal:
        raise NotImplementedError

    def _usage(self, time: float) -> float:
        return max(self.value + self.slope * (time - self.time), 0.0)

    def _side(self, ratio: float) -> int:
        return 0 if 1 - self.tolerance <= ratio <= 1 + self.tolerance else 1 if ratio > 1 else -1


@dataclass(slots=True)
class _PodGroup:
    """Pods that the calculation treats alike."""

    pods: int = 0
    requests: int = 0


@dataclass(slots=True)
class _PodsReading(Reading):
    """The sum over the pods that have a usable sample, against a target for their mean or utilization."""

    by_request: bool = False
    ready: _PodGroup = field(default_factory=_PodGroup)
    unready: _PodGroup = field(default_factory=_PodGroup)
    missing: _PodGroup = field(default_factory=_PodGroup)

    def propose(self, time: float, current: int) -> Proposal:
        usage, pods, requests = self._usage(time), self.ready.pods, self.ready.requests
        ratio = self._usage_ratio(usage, pods, requests)
        side, missing, unready = self._side(ratio), self.missing, self.unready
        if not missing.pods and not (unready.pods and ratio > 1):
            return Proposal(ceil(ratio * pods) if side else current, side)
        # The other pods damp the step: they count as idle on the way up, and as busy on the way down.
        if ratio > 1:
            pods += missing.pods + unready.pods
            requests += missing.requests + unready.requests
        elif ratio < 1:
            pods += missing.pods
            requests += missing.requests
            busy = missing.requests * max(100, self.target) / 100
            usage += busy if self.by_request else missing.pods * self.target
        new_ratio = self._usage_ratio(usage, pods, requests)
        if not self._side(new_ratio) or (new_ratio > 1) != (ratio > 1):
            return Proposal(current, side)
        return Proposal((max if new_ratio > 1 else min)(ceil(new_ratio * pods), current), side)

    def _usage_ratio(self, usage: float, pods: int, requests: int) -> float:
        return floor((100 * usage / requests if self.by_request else usage / pods) + _NOISE) / self.target


@dataclass(slots=True)
class _ValueReading(Reading):
    """One value for the whole workload. Its ratio to the target multiplies the Ready pods."""

    ready_pods: int = 0

    def propose(self, time: float, current: int) -> Proposal:
        ratio = ceil(self._usage(time) - _NOISE) / self.target
        side = self._side(ratio)
        return Proposal(ceil(ratio * self.ready_pods) if side else current, side)


@dataclass(slots=True)
class _PerPodReading(Reading):
    """One value for the whole workload, of which each replica should have no more than the target."""

    status_replicas: int = 0

    def propose(self, time: float, current: int) -> Proposal:
        usage, replicas = ceil(self._usage(time) - _NOISE), self.status_replicas
        side = self._side(usage / (self.target * replicas)) if replicas else 1
        return Proposal(ceil(usage / self.target) if side else replicas, side)


class ReplicaCalculator:
    """Reads a metric over the pods that an HPA selects, or raises MetricError."""

    def __init__(self, meter: Meter, settings: ControllerSettings) -> None:
        self._meter, self._settings = meter, settings
        self._tolerance = settings.horizontal_pod_autoscaler_tolerance

    def read(
        self,
        spec: MetricSpec,
        pods: Collection[Pod],
        status_replicas: int,
        now: float,
        external: Callable[[str], Trend],
    ) -> Reading:
        source = spec.source
        if isinstance(source, NamedMetric):
            value, slope, until = external(source.name)
            total = Trend(1000 * value, 1000 * slope, until)  # Upstream counts in thousandths.
            if spec.type == "Pods":
                return self._get_metric_replicas(source, total, pods, now)
            return self._get_external_metric_replicas(source, total, pods, status_replicas, now)
        if resource := spec.modelled:
            return self._get_resource_replicas(resource, pods, now)
        raise UnknownMetric("nothing gives it")

    def _get_resource_replicas(self, metric: ResourceMetric, pods: Collection[Pod], now: float) -> Reading:
        if not pods:
            raise MetricError(_NO_PODS)
        resource, container, utilization = metric.name, metric.container, metric.target.average_utilization
        target = utilization or float((metric.target.average_value or 0) * (1000 if resource == CPU else 1))
        reading = _PodsReading(target, self._tolerance, now, by_request=utilization is not None)
        size, request, trend = None, 0, self._meter.trend
        for pod in pods:
            if utilization and pod.template.size is not size:
                size, request = pod.template.size, _calculate_request(pod, resource, container)
            if pod.terminating is not None or pod.phase == FAILED:
                continue
            if pod.phase == PENDING:
                group = reading.unready
            elif not _is_scraped(pod) or (sample := trend(pod, resource, container)) is None:
                group = reading.missing
            elif resource == CPU and (warm_at := self._warm_at(pod, now)) > now:
                group, reading.warm_at = reading.unready, min(reading.warm_at, warm_at)
            else:
                group, (value, slope, until) = reading.ready, sample
                reading.value += value
                reading.slope += slope
                if until < reading.until:
                    reading.until = until
            group.pods += 1
            group.requests += request
        if not reading.ready.pods:
            raise MetricError(_NO_SAMPLES, reading.warm_at)
        if utilization and not reading.ready.requests:
            raise MetricError("no metrics returned matched known pods", reading.warm_at)
        if not any(self._meter.knows_use(pod, resource) for pod in pods):
            raise UnknownMetric("nothing gives it")
        return reading

    def _warm_at(self, pod: Pod, now: float) -> float:
        """Return from when its CPU use is no longer taken for that of its start-up."""
        if pod.ready and pod.ready_changed + _SAMPLE_WINDOW <= now:
            return now
        settings, start = self._settings, pod.created if pod.start_time is None else pod.start_time
        warm_at = start + settings.horizontal_pod_autoscaler_cpu_initialization_period
        if pod.ready:
            warm_at = min(warm_at, pod.ready_changed + _SAMPLE_WINDOW)
        elif pod.ready_changed < start + settings.horizontal_pod_autoscaler_initial_readiness_delay:
            return inf
        return rounded(warm_at) if warm_at > now else now

    def _get_metric_replicas(
        self, metric: NamedMetric, total: Trend, pods: Collection[Pod], now: float
    ) -> Reading:
        """The Ready pods share the value, as they do a load. Others that run report 0."""
        if not pods:
            raise MetricError(_NO_PODS)
        reading = _PodsReading(metric.target.thousandths, self._tolerance, now)
        for pod in pods:
            if pod.terminating is not None or pod.phase == FAILED:
                continue
            if pod.phase == PENDING:
                reading.unready.pods += 1
            elif pod.ended is not None or not _is_scraped(pod):
                reading.missing.pods += 1
            else:
                reading.ready.pods += 1
                if pod.ready:
                    reading.value, reading.slope, reading.until = total
        if not reading.ready.pods:
            raise MetricError(_NO_SAMPLES)
        return reading

    def _get_external_metric_replicas(
        self, metric: NamedMetric, total: Trend, pods: Collection[Pod], status_replicas: int, now: float
    ) -> Reading:
        """Upstream's sums for an Object metric are the same."""
        line = metric.target.thousandths, self._tolerance, now, *total
        if metric.target.average_value is not None:
            return _PerPodReading(*line, status_replicas=status_replicas)
        if not pods:
            raise MetricError(f"unable to calculate ready pods: {_NO_PODS}")
        return _ValueReading(*line, ready_pods=sum(pod.ready for pod in pods))


def _is_scraped(pod: Pod) -> bool:
    return pod.node is not None and pod.node.health is _UP


def _calculate_request(pod: Pod, resource: str, only: str) -> int:
    size, owner = pod.template.size, pod.top.label
    if size.pod_requests and not only:
        if resource not in size.requests:
            raise MetricError(f"missing pod-level request for {resource} in the pods of {owner}")
        return size.requests[resource]
    counted = [each for each in size.containers if each.role is not Role.INIT and only in ("", each.name)]
    if not counted:
        raise MetricError(f"container {only} not found in the pods of {owner}")
    for container in counted:
        if resource not in container.requests:
            raise MetricError(f"missing request for {resource} in container {container.name} of {owner}")
    return sum(container.requests[resource] for container in counted)
