"""From what the pods use to a number of replicas: upstream's replica calculator."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, floor, inf

from ksim.api.controller_settings import ControllerSettings
from ksim.api.hpa import ResourceMetric
from ksim.api.quantity import CPU
from ksim.cluster.clock import rounded
from ksim.cluster.protocols import Meter, Trend
from ksim.cluster.records import FAILED, PENDING, Health, Pod
from ksim.cluster.size import Role

_SAMPLE_WINDOW = 15.0
"""The span over which metrics-server measures CPU."""
_NOISE = 1e-6
"""Keeps a sum that should be whole from being rounded down."""


class MetricError(Exception):
    """The metric cannot be worked out. The text is upstream's."""


@dataclass(slots=True)
class _Share:
    pods: int = 0
    requests: int = 0


class Reading:
    """One metric over the target's pods. Their use is a straight line from now to `until`."""

    def __init__(
        self,
        metric: ResourceMetric,
        pods: Iterable[Pod],
        meter: Meter,
        settings: ControllerSettings,
        now: float,
    ) -> None:
        self.metric, self._settings, self._time = metric, settings, now
        self.until = inf
        self.warm_at = inf
        """When the next pod that is set aside for its age will count."""
        self.slope = self._use = 0.0
        self._measured, self._unready, self._missing = _Share(), _Share(), _Share()
        self.error: str | None = None
        try:
            self._read(list(pods), meter)
        except MetricError as error:
            self.error = str(error)

    def _read(self, pods: list[Pod], meter: Meter) -> None:
        if not pods:
            raise MetricError("no pods returned by selector while calculating replica count")
        by_request = self.metric.target.average_utilization is not None
        size, request = None, 0
        for pod in pods:
            if by_request and pod.template.size is not size:
                size, request = pod.template.size, self._request(pod)
            if pod.terminating is None and pod.phase != FAILED:
                share = self._sort(pod, meter)
                share.pods += 1
                share.requests += request
        if not self._measured.pods:
            raise MetricError("did not receive metrics for targeted pods (pods might be unready)")
        if by_request and not self._measured.requests:
            raise MetricError("no metrics returned matched known pods")

    def _request(self, pod: Pod) -> int:
        size, resource, only = pod.template.size, self.metric.name, self.metric.container
        if not only and resource in size.pod_requests:
            return size.pod_requests[resource]
        counted = [one for one in size.containers if one.role is not Role.INIT and only in ("", one.name)]
        if not counted:
            raise MetricError(f"container {only} not found in the pods of {pod.top.label}")
        for one in counted:
            if resource not in one.requests:
                raise MetricError(
                    f"missing request for {resource} in container {one.name} of {pod.top.label}"
                )
        return sum(one.requests[resource] for one in counted)

    def _sort(self, pod: Pod, meter: Meter) -> _Share:
        """Return the share that the pod belongs to, and add its use if that is the measured one."""
        if pod.phase == PENDING:
            return self._unready
        trends = self._trends(pod, meter)
        if not trends:
            return self._missing
        if self.metric.name == CPU and self._is_starting(pod):
            return self._unready
        for value, slope, until in trends:
            self._use += value
            self.slope += slope
            if until < self.until:
                self.until = until
        return self._measured

    def _trends(self, pod: Pod, meter: Meter) -> list[Trend]:
        if pod.node is None or pod.node.health is not Health.UP:
            return []
        only = self.metric.container
        return [one for name, one in meter.trends(pod, self.metric.name).items() if not only or name == only]

    def _is_starting(self, pod: Pod) -> bool:
        """Whether its CPU use may still be that of its start-up."""
        settings, start = self._settings, pod.created if pod.start_time is None else pod.start_time
        warm = start + settings.horizontal_pod_autoscaler_cpu_initialization_period
        if pod.ready:
            warm = min(warm, pod.ready_changed + _SAMPLE_WINDOW)
        elif pod.ready_changed < start + settings.horizontal_pod_autoscaler_initial_readiness_delay:
            return True
        if warm > self._time and (warm := rounded(warm)) > self._time:
            self.warm_at = min(self.warm_at, warm)
            return True
        return False

    def propose(self, time: float, current: int) -> tuple[int, int]:
        """Return the replicas wanted, and whether use is below (-1), near (0) or above (1) the target.

        Use moves one way until `until`, so each such pair holds for one unbroken stretch.
        """
        tolerance = self._settings.horizontal_pod_autoscaler_tolerance
        use = max(self._use + self.slope * (time - self._time), 0.0)
        pods, requests = self._measured.pods, self._measured.requests
        first = ratio = self._ratio(use, pods, requests)
        side = 0 if 1 - tolerance <= first <= 1 + tolerance else 1 if first > 1 else -1
        if not self._missing.pods and not (self._unready.pods and first > 1):
            return ceil(ratio * pods) if side else current, side
        for share in (self._missing, self._unready) if first > 1 else (self._missing,) if first < 1 else ():
            pods, requests = pods + share.pods, requests + share.requests
        if first < 1:
            use += self._assumed_use()
        ratio = self._ratio(use, pods, requests)
        if 1 - tolerance <= ratio <= 1 + tolerance or (ratio > 1) != (first > 1):
            return current, side
        return (max if ratio > 1 else min)(ceil(ratio * pods), current), side

    def _assumed_use(self) -> float:
        """Return what the pods without a sample are taken to use, when scaling down."""
        utilization = self.metric.target.average_utilization
        if utilization is None:
            return self._missing.pods * self._average_value()
        return self._missing.requests * max(100, utilization) / 100

    def _ratio(self, use: float, pods: int, requests: int) -> float:
        utilization = self.metric.target.average_utilization
        if utilization is None:
            return floor(use / pods + _NOISE) / self._average_value()
        return floor(100 * use / requests + _NOISE) / utilization

    def _average_value(self) -> float:
        return float((self.metric.target.average_value or 0) * (1000 if self.metric.name == CPU else 1))
