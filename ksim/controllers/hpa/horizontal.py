"""The HPA's loop. Each HPA sleeps until the first sync that could go otherwise than its last."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple

from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler, MetricSpec, NamedMetric
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.selectors import Selector
from ksim.api.kubernetes.workloads import Deployment, ReplicaSet, ReplicationController, StatefulSet, Workload
from ksim.api.scenario.loaded import Scenario
from ksim.cluster.apiserver.edits import scaled
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Meter, Trend
from ksim.cluster.records import Record, Stuck
from ksim.controllers.external_metrics import ExternalMetrics, MetricError, UnknownMetric
from ksim.controllers.hpa.behavior import History
from ksim.controllers.hpa.replica_calculator import Reading, ReplicaCalculator
from ksim.controllers.hpa.selections import Selection, Selections
from ksim.engine.clock import Hold, Phase, Waker, rounded
from ksim.engine.ticker import Ticker

SCALABLE: dict[str, type[Workload]] = {
    kind.__name__: kind for kind in (Deployment, Rollout, ReplicaSet, ReplicationController, StatefulSet)
}
_MOMENT = 1e-6
_FURTHEST = 86_400.0
"""How far a line is followed. That of a pod whose neighbours squeeze it has no known end."""


class _Target(NamedTuple):
    """The workload that an HPA names."""

    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, hpa: HorizontalPodAutoscaler) -> "_Target":
        return cls(hpa.spec.scale_target_ref.kind, hpa.namespace, hpa.spec.scale_target_ref.name)


class HorizontalController:
    """Keeps an Autoscaler for each HPA, and lets those that are due sync in the order of their creation."""

    def __init__(self, cluster: Cluster, meter: Meter, external: ExternalMetrics, always_tick: bool) -> None:
        self.cluster, self.external, self.always_tick = cluster, external, always_tick
        spec = cluster.scenario.spec
        self.calculator = ReplicaCalculator(meter, spec.controllers)
        self.last_round = -inf
        self._autoscalers: dict[Record[HorizontalPodAutoscaler], Autoscaler] = {}
        self._by_target: dict[_Target, list[Autoscaler]] = {}
        self._due: dict[Autoscaler, None] = {}
        self._waker = Waker(cluster.clock, Phase.LOOPS, self._run, partial(str, "a HorizontalPodAutoscaler"))
        cluster.store.watch(HorizontalPodAutoscaler, self._on_hpa)
        for kind in SCALABLE.values():
            cluster.store.watch(kind, self._on_workload)
        cluster.on.stuck.append(self._stuck)
        _warn_of_missing_targets(cluster)

    @cached_property
    def selections(self) -> Selections:
        """Made for the first HPA, so that a cluster without one pays nothing."""
        return Selections(self.cluster)

    def _on_hpa(self, record: Record[HorizontalPodAutoscaler]) -> None:
        autoscaler = self._autoscalers.get(record)
        if autoscaler is None:
            autoscaler = self._autoscalers[record] = Autoscaler(self, record)
        else:
            self._by_target[autoscaler.reference].remove(autoscaler)
        autoscaler.reference = _Target.of(record.obj)
        autoscaler.find_target()
        if record.deleted:
            del self._autoscalers[record]
            return
        self._by_target.setdefault(autoscaler.reference, []).append(autoscaler)
        behavior = record.obj.spec.behavior
        if behavior and (behavior.scale_up.tolerance, behavior.scale_down.tolerance) != (None, None):
            self.cluster.warn(
                "An HPA's `tolerance` in `behavior` has no effect, as in Kubernetes 1.34",
                str(record),
                "Set `controllers.horizontalPodAutoscalerTolerance`.",
            )

    def _on_workload(self, record: Record[Any]) -> None:
        for autoscaler in self._by_target.get(_Target(record.kind, record.namespace, record.name), ()):
            autoscaler.find_target()

    def enqueue(self, autoscaler: "Autoscaler") -> None:
        self._due[autoscaler] = None
        self._waker.wake()

    def _run(self) -> None:
        due, self._due, self.last_round = self._due, {}, self.cluster.clock.now
        for autoscaler in sorted(due, key=lambda autoscaler: autoscaler.record.uid):
            autoscaler.sync()

    def _stuck(self) -> Iterator[Stuck]:
        return filter(None, (autoscaler.failure for autoscaler in self._autoscalers.values()))


class Autoscaler:
    """Looks after one HorizontalPodAutoscaler."""

    def __init__(self, controller: HorizontalController, record: Record[HorizontalPodAutoscaler]) -> None:
        self._controller, self._cluster, self.record = controller, controller.cluster, record
        self._clock, settings = self._cluster.clock, self._cluster.scenario.spec.controllers
        self.reference = _Target.of(record.obj)
        self.failure: Stuck | None = None
        self._target: Record[Any] | None = None
        self._selection = Selection(record.namespace, self.wake)
        self._history = History(settings.horizontal_pod_autoscaler_downscale_stabilization)
        period, enqueue = settings.horizontal_pod_autoscaler_sync_period, partial(controller.enqueue, self)
        self._ticker = Ticker(self._clock, period, enqueue, Phase.WORLD, start=self._clock.now)
        self._woken: dict[Hold, None] = {}
        self._standing: int | None = None
        """What the last sync recommended, as did every sync that was slept through."""
        self._readings: list[tuple[MetricSpec, Reading]] = []
        self._read_until = -inf
        """Until when the readings hold, unless it is woken."""
        self._warm_at = inf
        """When the next pod that is set aside for its age will count."""

    def find_target(self) -> None:
        kind, namespace, name = self.reference
        scalable = kind in SCALABLE and not self.record.deleted
        self._target = self._cluster.store.get(SCALABLE[kind], namespace, name) if scalable else None
        self._controller.selections.select(
            self._selection, _scale_selector(self._target) if self._target else None
        )
        self.wake(Hold.FOREGROUND)

    def wake(self, hold: Hold) -> None:
        """Something that it reads has changed."""
        if hold not in self._woken:
            self._woken[hold], self._read_until = None, -inf
            self._sync_at(self._clock.now, hold)

    def _sync_at(self, time: float, hold: Hold) -> None:
        # Upstream's queue holds back even the first sync for one period.
        after = max(self._ticker.start, self._controller.last_round) + _MOMENT
        self._ticker.request(max(time, after), hold)

    def sync(self) -> None:
        self._ticker.cancel()
        self._woken.clear()
        if self.record.deleted:
            return
        if self._controller.always_tick:
            self._read_until = -inf
            self._sync_at(self._clock.now, Hold.BACKGROUND)
        if self._standing is not None:
            self._history.recommend(self._standing, rounded(self._clock.now - self._ticker.period))
            self._standing = None
        if self._target is not None:
            self._reconcile_autoscaler(self._target)
            return
        if self.failure is None:
            _warn_of_missing_target(self._cluster, self.record.obj)
        self._fail("FailedGetScale", f'{self.reference.kind} "{self.reference.name}" not found')

    def _reconcile_autoscaler(self, target: Record[Any]) -> None:
        spec, current, now = self.record.obj.spec, target.obj.spec.replicas, self._clock.now
        # It is just older than this sync's own, and so outside a window of 0.
        self._history.record_initial_recommendation(current, now - _MOMENT)
        if not current:
            self.failure = None
        elif current > spec.max_replicas:
            self._rescale(target, spec.max_replicas, "Current number of replicas above Spec.MaxReplicas")
        elif current < spec.min_replicas:
            self._rescale(target, spec.min_replicas, "Current number of replicas below Spec.MinReplicas")
        elif (proposal := self._compute_replicas_for_metrics(target, current)) is None:
            self._sleep(current)
        else:
            proposed, metric = proposal
            self._cluster.note_proposal(self.record, target, proposed)
            self._standing = proposed
            self._history.recommend(proposed, now)
            desired = self._history.normalize_desired_replicas(spec, current, now)
            if desired > current:
                self._rescale(target, desired, f"{metric} above target")
            elif desired < current:
                self._rescale(target, desired, "All metrics below target")
            else:
                if min(max(proposed, spec.min_replicas), spec.max_replicas) != current:
                    self._sync_at(self._history.next_expiry(spec, now), Hold.FOREGROUND)
                self._sleep(current)

    def _compute_replicas_for_metrics(
        self, target: Record[Any], current: int
    ) -> tuple[int, MetricSpec] | None:
        """Return the largest proposal and its metric. While one metric fails, none may scale down."""
        now = self._clock.now
        if now >= min(self._read_until, self._warm_at):
            self._read_metrics(target)
        proposals = [(reading.propose(now, current).replicas, metric) for metric, reading in self._readings]
        largest = max(proposals, key=lambda proposal: proposal[0], default=None)
        failed = len(proposals) < len(self.record.obj.spec.metrics)
        return None if largest is None or (failed and largest[0] < current) else largest

    def _read_metrics(self, target: Record[Any]) -> None:
        controller, now = self._controller, self._clock.now
        self._readings, self._read_until, self._warm_at = [], inf, inf
        if controller.selections.is_ambiguous(self._selection):
            self._fail("AmbiguousSelector", f"the pods of {target} are controlled by multiple HPAs")
            return
        failures = []
        for metric in self.record.obj.spec.metrics:
            named = isinstance(metric.source, NamedMetric)
            replicas = _status_replicas(target) if named else 0
            try:
                reading = controller.calculator.read(
                    metric, self._selection.pods, replicas, now, self._external
                )
            except UnknownMetric:
                if not (named and self.record in controller.external.adapters):
                    _assume_unknown(self._cluster, target, metric)
            except MetricError as error:
                what = f"metric {metric.name}" if named else f"{metric.name} usage"
                failures.append((f"FailedGet{metric.type}Metric", f"failed to get {what}: {error}"))
                self._warm_at = min(self._warm_at, error.until)
            else:
                self._readings.append((metric, reading))
                self._warm_at = min(self._warm_at, reading.warm_at)
                self._read_until = min(self._read_until, reading.until)
        if failures:
            self._fail(*failures[0])
        else:
            self.failure = None

    def _external(self, name: str) -> Trend:
        metrics = self._controller.external
        return metrics.adapters.get(self.record, metrics.read)(name, self.wake)

    def _sleep(self, current: int) -> None:
        self._sync_at(self._warm_at, Hold.FOREGROUND)
        for _, reading in self._readings:
            self._sync_at(self._next_turn(reading, current), Hold.BACKGROUND)

    def _next_turn(self, reading: Reading, current: int) -> float:
        """Return the first moment at which the reading could propose something else."""
        if not reading.slope:
            return reading.until
        now, period = self._clock.now, self._ticker.period
        present, until = reading.propose(now, current), min(reading.until, now + _FURTHEST)
        ticks = range(1, int((until - now) / period) + 1)
        if not ticks or reading.propose(now + ticks[-1] * period, current) == present:
            return until
        same = bisect_left(
            ticks, True, key=lambda tick: reading.propose(now + tick * period, current) != present
        )
        return now + (same + 1) * period

    def _rescale(self, target: Record[Any], replicas: int, why: str) -> None:
        change = replicas - target.obj.spec.replicas
        self._history.store_scale_event(self.record.obj.spec.behavior, change, self._clock.now)
        self._cluster.record(self.record, "SuccessfulRescale", f"New size: {replicas}; reason: {why}")
        self._cluster.store.apply(scaled(target.obj, replicas))

    def _fail(self, reason: str, message: str) -> None:
        """Upstream repeats the event at every sync. Here it is given when the cause changes."""
        if self.failure is None or self.failure.why != message:
            self.failure = Stuck(str(self.record), self._clock.now, message)
            self._cluster.record(self.record, reason, message)


def _scale_selector(target: Record[Any]) -> Selector | None:
    if isinstance(target.obj, Rollout) and target.selector is not None:
        return target.selector & Selector.of(target.obj.active_labels)
    return target.selector


def _status_replicas(target: Record[Any]) -> int:
    """A StatefulSet alone counts its pods until they are gone."""
    if isinstance(target.obj, StatefulSet):
        return len(target.pods)
    active = target.obj.active_labels.items() if isinstance(target.obj, Rollout) else set()
    owners = (
        owner
        for owner in (target, *target.children)
        if active <= owner.obj.spec.template.metadata.labels.items()
    )
    return sum(pod.active for owner in owners for pod in owner.pods)


def _assume_unknown(cluster: Cluster, target: Record[Any], metric: MetricSpec) -> None:
    cluster.assume(
        "An HPA does not scale down, nor act on a metric, while that metric is unknown",
        "upstream's rule for a metric that cannot be read",
        "behaviors: [{match: {owner: Deployment/NAME}, load: 4, memory: 70%}]"
        if metric.modelled
        else "externalMetrics: [{name: NAME, value: 100}]",
        f"{target.top.label} ({metric.name})",
    )


def _warn_of_missing_targets(cluster: Cluster) -> None:
    """Warn before the run if possible. A dump's pods may bring the target along as a stand-in."""
    scenario = cluster.scenario
    given = scenario.of(HorizontalPodAutoscaler)
    if given and not any(pod.metadata.owner_references for pod in scenario.of(Pod)):
        present = _workloads(scenario)
        for hpa in given:
            if _Target.of(hpa) not in present:
                _warn_of_missing_target(cluster, hpa)


def _warn_of_missing_target(cluster: Cluster, hpa: HorizontalPodAutoscaler) -> None:
    target = _Target.of(hpa)
    if target not in _workloads(cluster.scenario):
        scalable = target.kind in SCALABLE
        cluster.warn(
            "An HPA does nothing, since its target is not among the workloads",
            f"{'/'.join(target)} ({cluster.scenario.locate(hpa, 'spec.scaleTargetRef')})",
            "Add it, or correct the name." if scalable else f"It can scale {', '.join(SCALABLE)}.",
        )


def _workloads(scenario: Scenario) -> set[_Target]:
    objects = (obj for obj in scenario.all_objects() if type(obj) in SCALABLE.values())
    return {_Target(obj.kind, obj.namespace, obj.name) for obj in objects}
