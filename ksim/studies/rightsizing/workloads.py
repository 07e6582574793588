"""The workloads whose requests can be changed: how they are set today, and what they were measured to use."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ksim.api.base import KubeObject
from ksim.api.kubernetes import workloads as api
from ksim.api.kubernetes.batch import CronJob
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler, ResourceMetric
from ksim.api.kubernetes.keda import hpas_among
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.policy import LimitRange, LimitRangeItem
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.usage import Samples, UsageSeries
from ksim.api.values.curves import Curve
from ksim.api.values.distributions import Floats
from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.apiserver.limit_ranger import apply_limits
from ksim.cluster.size import Container, Role, Size, containers_of
from ksim.inputs.compose.owners import Owners

DAY = 86_400.0
ABOUT_A_DAY = 0.98 * DAY
RESOURCES = (CPU, MEMORY)
_PATCHABLE = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "CronJob")
"""To a custom kind, such a patch would replace the whole list of containers."""

Key = tuple[str, str]
"""A namespace and a top owner."""


class Period(NamedTuple):
    """The time that was measured, from time 0."""

    step: float
    end: float

    @classmethod
    def of(cls, usage: Sequence[UsageSeries]) -> "Period":
        every = [times for series in usage for pods in series.pods.values() for times, _ in pods]
        gaps = [np.median(np.diff(times)) for times in every if len(times) > 1]
        step, last = float(np.median(gaps)) if gaps else 300.0, max(times[-1] for times in every)
        step = max(step, 60.0)
        return cls(step, (max(last, 0) // step + 1) * step)

    @property
    def moments(self) -> Floats:
        return np.linspace(0, self.end, round(self.end / self.step), endpoint=False)


def values_at(curve: Curve, moments: Floats) -> Floats:
    """The curve is one of steps."""
    return np.array(curve.values)[np.searchsorted(curve.times, moments, side="right") - 1]


class Use(NamedTuple):
    """One container's use of one resource. The arrays have a value for each step of the period."""

    step: float
    pods: tuple[Samples, ...]
    highest: Floats
    """That of the pod that used most, or NaN where there is no sample."""
    total: Floats
    """What all pods wanted together."""

    @classmethod
    def of(cls, series: UsageSeries, resource: str, period: Period, replicas: int) -> "Use":
        moments = period.moments
        highest = np.full(len(moments), np.nan)
        for times, values in series.pods[resource]:
            np.fmax.at(highest, (times[times >= 0] // period.step).astype(int), values[times >= 0])
        if resource == CPU and series.cpu_total:
            total = values_at(series.cpu_total, moments)
        else:
            total = values_at(getattr(series, resource), moments) * replicas
        return cls(period.step, series.pods[resource], highest, total)

    def before(self, time: float) -> "Use":
        steps = round(time / self.step)
        pods = (Samples(times[times < time], values[times < time]) for times, values in self.pods)
        kept = tuple(pod for pod in pods if len(pod.times))
        return Use(self.step, kept, self.highest[:steps], self.total[:steps])

    @property
    def sampled(self) -> NDArray[np.intp]:
        return np.flatnonzero(~np.isnan(self.highest))

    @property
    def peak(self) -> float:
        return float(np.nanmax(self.highest))


class Settings(NamedTuple):
    """What advice can change of one workload."""

    containers: tuple[Container, ...]
    targets: Mapping[int, int]
    """The HPA's `averageUtilization`, by the place of the metric."""
    notes: tuple[str, ...] = ()

    def differs(self, other: "Settings") -> bool:
        return self[:2] != other[:2]

    def noting(self, note: str) -> "Settings":
        return self._replace(notes=tuple(dict.fromkeys((*self.notes, note))))


@dataclass(frozen=True, eq=False)
class Workload:
    """A top owner with a pod template that can be edited."""

    obj: KubeObject
    size: Size
    """Of its template, with the defaults of LimitRanges."""
    injected: tuple[Container, ...]
    """The containers that only its pods have. They count for its HPA, and no patch can reach them."""
    limit_ranges: list[LimitRangeItem]
    hpa: HorizontalPodAutoscaler | None
    replicas: int
    shares_load: bool
    use: Mapping[tuple[str, str], Use] = field(default_factory=dict)
    """By container and resource."""

    @property
    def key(self) -> Key:
        return self.obj.namespace, self.obj.label

    @property
    def metrics(self) -> dict[int, ResourceMetric]:
        """Those of its HPA that are on CPU or memory, by their place."""
        metrics = enumerate(self.hpa.spec.metrics if self.hpa else ())
        return {place: metric.modelled for place, metric in metrics if metric.modelled}

    @property
    def today(self) -> Settings:
        targets = {place: metric.target.average_utilization for place, metric in self.metrics.items()}
        return Settings(self.size.containers, {place: share for place, share in targets.items() if share})

    def before(self, time: float) -> "Workload":
        use = {key: use.before(time) for key, use in self.use.items()}
        return replace(self, use={key: use for key, use in use.items() if len(use.sampled)})

    def counted(self, metric: ResourceMetric, containers: Sequence[Container]) -> list[Container]:
        """Return those of these, and of the injected ones, that the HPA measures."""
        running = (
            container for container in (*containers, *self.injected) if container.role is not Role.INIT
        )
        return [container for container in running if metric.container in ("", container.name)]

    def requested(self, metric: ResourceMetric, containers: Sequence[Container]) -> int:
        return sum(container.requests.get(metric.name, 0) for container in self.counted(metric, containers))

    def demand(self, metric: ResourceMetric) -> Floats:
        """Return the total use that the HPA divides among the replicas."""
        keys = ((container.name, metric.name) for container in self.counted(metric, self.size.containers))
        return np.atleast_1d(np.sum([self.use[key].total for key in keys if key in self.use], axis=0))

    def scaled(self, demand: Floats, use_per_pod: float) -> Floats:
        """Return the replicas at which the HPA would hold each pod to this use."""
        assert self.hpa is not None
        return np.clip(np.ceil(demand / use_per_pod), self.hpa.spec.min_replicas, self.hpa.spec.max_replicas)

    def estimate_replicas(self, settings: Settings, growth: float = 1.0) -> Floats:
        """Return about how many pods run at each step, or a single number if that does not change."""
        replicas = np.zeros(1)
        for place, metric in self.metrics.items():
            if place in settings.targets:
                use_per_pod = settings.targets[place] / 100 * self.requested(metric, settings.containers)
            else:
                use_per_pod = metric.target.thousandths
            if metric.name == CPU and use_per_pod and self.demand(metric).any():
                replicas = np.maximum(replicas, self.scaled(growth * self.demand(metric), use_per_pod))
        return replicas if replicas.any() else np.full(1, float(self.replicas))


class LeftAlone(NamedTuple):
    """What gets no advice, and why."""

    namespace: str
    owner: str
    container: str | None
    why: str


def workloads_of(scenario: Scenario, period: Period, nodes: int) -> Iterator[Workload | LeftAlone]:
    owners = Owners(scenario.objects)
    pods = {
        (pod.namespace, owners.top(pod)): pod
        for pod in sorted(scenario.of(Pod), key=lambda pod: pod.metadata.creation_timestamp or -math.inf)
    }
    hpas = {
        (hpa.namespace, f"{hpa.spec.scale_target_ref.kind}/{hpa.spec.scale_target_ref.name}"): hpa
        for hpa in hpas_among(scenario.objects)
    }
    usage: dict[Key, list[UsageSeries]] = {}
    for series in scenario.usage:
        usage.setdefault((series.namespace, series.owner), []).append(series)
    for obj in scenario.objects:
        if (
            not isinstance(obj, api.Workload | CronJob)
            or obj.metadata.controller
            or obj.kind not in _PATCHABLE
        ):
            continue
        key = obj.namespace, obj.label
        measured = usage.pop(key, [])
        found = _workload(scenario, obj, pods.get(key), hpas.get(key), nodes)
        if isinstance(found, str):
            yield LeftAlone(*key, None, found)
            continue
        use = {
            (series.container, resource): Use.of(series, resource, period, found.replicas)
            for series in measured
            for resource in RESOURCES
            if series.pods.get(resource)
        }
        yield replace(found, use=use)
    for key in usage:
        yield LeftAlone(*key, None, "the input has no pod template of it that a patch could change")


def _workload(
    scenario: Scenario,
    obj: api.Workload | CronJob,
    newest: Pod | None,
    hpa: HorizontalPodAutoscaler | None,
    nodes: int,
) -> Workload | str:
    """Return it, or why it cannot be advised on."""
    spec = (obj.spec.job_template.spec if isinstance(obj, CronJob) else obj.spec).template.spec
    ranges = (limits for limits in scenario.of(LimitRange) if limits.namespace == obj.namespace)
    items = [item for limits in ranges for item in limits.spec.limits]
    if spec.resources is not None:
        return "it has pod-level resources"
    if hpa and (maker := hpa.metadata.controller) and any(metric.modelled for metric in hpa.spec.metrics):
        return f"a {maker.kind} sets its HPA's target, which would have to change with its requests"
    try:
        size = apply_limits(Size.of(spec), items)
    except Forbidden as refusal:
        return f"a LimitRange refuses it as it is: {refusal}"
    replicas, shares_load = nodes if isinstance(obj, api.DaemonSet) else 1, False
    if isinstance(obj.spec, api.ReplicatedSpec):
        replicas, shares_load = 1 if obj.spec.replicas is None else obj.spec.replicas, True
        if not replicas:
            return "it is scaled to zero"
    own = {container.name for container in size.containers}
    injected = tuple(other for other in containers_of(newest.spec) if other.name not in own) if newest else ()
    return Workload(obj, size, injected, items, hpa if shares_load else None, replicas, shares_load)
