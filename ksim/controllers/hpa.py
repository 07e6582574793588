"""HorizontalPodAutoscaler. Each one sleeps until the first sync that could go otherwise than its last."""

from bisect import bisect_left
from collections.abc import Iterator
from math import inf
from typing import Any

from ksim.api.hpa import HorizontalPodAutoscaler
from ksim.api.loaded import Scenario
from ksim.api.pod import Pod as PodObject
from ksim.api.workloads import Deployment, ReplicaSet, ReplicationController, StatefulSet, Workload
from ksim.cluster.apiserver.edits import scaled
from ksim.cluster.clock import Hold, Phase, Timer, Waker, rounded
from ksim.cluster.cluster import Cluster
from ksim.cluster.grid import next_tick
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Node, Pod, Record, Stuck, TopOwner
from ksim.controllers.hpa_behavior import History
from ksim.controllers.hpa_metrics import Reading

_SCALABLE: dict[str, type[Workload]] = {
    kind.__name__: kind for kind in (Deployment, ReplicaSet, ReplicationController, StatefulSet)
}
_MOMENT = 1e-6
_FURTHEST = 86_400.0
"""How far a line is followed. That of a pod whose neighbours squeeze it has no known end."""
_Key = tuple[str, str, str]


def _target_key(obj: HorizontalPodAutoscaler) -> _Key:
    return obj.spec.scale_target_ref.kind, obj.namespace, obj.spec.scale_target_ref.name


class _Selection:
    """The pods that a target's selector matches, though others own them."""

    def __init__(self, target: Record[Any]) -> None:
        self.target = target
        self.others: list[Pod] = []
        self.other_tops: dict[TopOwner, None] = {}

    def owns(self, pod: Pod) -> bool:
        return pod.owner is not None and self.target in (pod.owner, pod.owner.owner)

    def consider(self, pod: Pod) -> bool:
        selector = self.target.selector
        if selector is None or not selector.matches(pod.labels) or self.owns(pod):
            return False
        self.others.append(pod)
        self.other_tops[pod.top] = None
        return True


class HorizontalController:
    def __init__(self, cluster: Cluster, meter: Meter, always_tick: bool) -> None:
        self.cluster, self.meter, self.always_tick = cluster, meter, always_tick
        self.by_target: dict[_Key, list[Scaler]] = {}
        self.by_top: dict[TopOwner, dict[Scaler, None]] = {}
        self.last_round = -inf
        self._scalers: dict[Record[HorizontalPodAutoscaler], Scaler] = {}
        self._due: dict[Scaler, None] = {}
        self._waker = Waker(cluster.clock, Phase.LOOPS, self._run, lambda: "a HorizontalPodAutoscaler")
        self._watching = False
        self._selections: dict[Record[Any], _Selection] = {}
        self._selections_in: dict[str, list[_Selection]] = {}
        """By namespace."""
        cluster.store.watch(HorizontalPodAutoscaler, self._on_object)
        _warn_of_missing_targets(cluster)

    def _watch(self) -> None:
        self._watching, on = True, self.cluster.on
        for watchers in (on.pod_started, on.pod_terminating, on.pod_ended, on.pod_removed):
            watchers.append(self._on_pod)
        on.pod_created.append(self._on_created)
        on.pod_ready.append(self._on_pod)
        on.pod_use.append(self._on_use)
        on.node_health.append(self._on_health)
        on.stuck.append(self._stuck)
        for kind in _SCALABLE.values():
            self.cluster.store.watch(kind, self._on_workload)

    def _on_object(self, record: Record[HorizontalPodAutoscaler]) -> None:
        if not self._watching:
            self._watch()
        scaler = self._scalers.get(record)
        if scaler is None:
            scaler = self._scalers[record] = Scaler(self, record)
        else:
            self.by_target[scaler.key].remove(scaler)
            self._wake_all(scaler.key)
        if record.deleted:
            del self._scalers[record]
            return
        behavior = record.obj.spec.behavior
        if behavior and (behavior.scale_up.tolerance, behavior.scale_down.tolerance) != (None, None):
            self.cluster.warn(
                "An HPA's `tolerance` in `behavior` has no effect, as in Kubernetes 1.34",
                str(record),
                "Set `controllers.horizontalPodAutoscalerTolerance`.",
            )
        scaler.key = _target_key(record.obj)
        self.by_target.setdefault(scaler.key, []).append(scaler)
        self._wake_all(scaler.key)

    def _on_workload(self, record: Record[Any]) -> None:
        self._wake_all((record.kind, record.namespace, record.name))

    def _wake_all(self, key: _Key) -> None:
        for scaler in self.by_target.get(key, ()):
            scaler.wake(Hold.FOREGROUND)

    def follow(self, target: Record[Any], scaler: "Scaler") -> None:
        """Wake the scaler whenever a pod that the target's selector matches changes."""
        if target not in self._selections:
            selection = self._selections[target] = _Selection(target)
            self._selections_in.setdefault(target.namespace, []).append(selection)
            for pod in self.cluster.pods.by_namespace[target.namespace].values():
                selection.consider(pod)
        for top in (target.top, *self._selections[target].other_tops):
            self.by_top.setdefault(top, {})[scaler] = None

    def overlapping(self, target: Record[Any]) -> list[Pod]:
        """Return the pods of others that its selector matches."""
        selection = self._selections[target]
        selection.others = [pod for pod in selection.others if not pod.removed]
        return [pod for pod in selection.others if not selection.owns(pod)]

    def is_ambiguous(self, target: Record[Any]) -> bool:
        """Whether another HPA's selector matches one of the pods that this one's does."""
        if len(self.by_target[target.kind, target.namespace, target.name]) > 1:
            return True
        overlapping = self.overlapping(target)
        for other in self._selections_in[target.namespace]:
            rival = other.target
            if (overlapping or other.others) and rival is not target and not rival.deleted:
                theirs = self.overlapping(rival)
                shared = any(other.owns(pod) or pod in theirs for pod in overlapping)
                shared = shared or any(map(self._selections[target].owns, theirs))
                if shared and self.by_target.get((rival.kind, rival.namespace, rival.name)):
                    return True
        return False

    def _on_created(self, pod: Pod) -> None:
        for selection in self._selections_in.get(pod.namespace, ()):
            if selection.consider(pod):
                target = selection.target
                for scaler in self.by_target.get((target.kind, target.namespace, target.name), ()):
                    self.follow(target, scaler)
        self._on_pod(pod)

    def _on_pod(self, pod: Pod) -> None:
        for scaler in self.by_top.get(pod.top, ()):
            scaler.wake(Hold.BACKGROUND if pod.restarts else Hold.FOREGROUND)

    def _on_use(self, pod: Pod) -> None:
        for scaler in self.by_top.get(pod.top, ()):
            scaler.wake(Hold.BACKGROUND)

    def _on_health(self, node: Node) -> None:
        for pod in node.pods:
            self._on_pod(pod)

    def on_due(self, scaler: "Scaler") -> None:
        self._due[scaler] = None
        self._waker.wake()

    def _run(self) -> None:
        due, self._due, self.last_round = self._due, {}, self.cluster.clock.now
        for scaler in sorted(due, key=lambda scaler: scaler.record.uid):
            scaler.sync()

    def _stuck(self) -> Iterator[Stuck]:
        return filter(None, (scaler.failure for scaler in self._scalers.values()))


class Scaler:
    """Looks after one HorizontalPodAutoscaler."""

    def __init__(self, controller: HorizontalController, record: Record[HorizontalPodAutoscaler]) -> None:
        self._controller, self._cluster, self.record = controller, controller.cluster, record
        self._clock, self._settings = self._cluster.clock, self._cluster.scenario.spec.controllers
        self.key = _target_key(record.obj)
        self.failure: Stuck | None = None
        self._period = self._settings.horizontal_pod_autoscaler_sync_period
        self._start = self._clock.now
        self._history = History(self._settings.horizontal_pod_autoscaler_downscale_stabilization)
        self._begun = False
        self._standing: int | None = None
        """What the last sync recommended, as did every sync that was slept through."""
        self._readings: list[Reading] | None = None
        self._timers: dict[Hold, Timer] = {}
        self._woken: dict[Hold, None] = {}

    def wake(self, hold: Hold) -> None:
        """Something that it reads has changed."""
        if hold not in self._woken:
            self._woken[hold], self._readings = None, None
            self._sync_at(self._clock.now, hold)

    def _sync_at(self, time: float, hold: Hold) -> None:
        if time == inf:
            return
        # Upstream's queue holds back even the first sync for one period.
        after = max(self._start, self._controller.last_round) + _MOMENT
        due, timer = next_tick(max(time, after), self._period, self._start), self._timers.get(hold)
        if timer is None or due < timer.due:
            if timer is not None:
                timer.cancel()
            self._timers[hold] = self._clock.at(due, self._controller.on_due, self, hold=hold)

    def sync(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self._timers, self._woken = {}, {}
        if self.record.deleted:
            return
        if self._controller.always_tick:
            self._readings = None
            self._sync_at(self._clock.now, Hold.BACKGROUND)
        if self._standing is not None:
            self._history.recommend(self._standing, rounded(self._clock.now - self._period))
            self._standing = None
        kind, namespace, name = self.key
        target = self._cluster.store.get(_SCALABLE[kind], namespace, name) if kind in _SCALABLE else None
        if target is None:
            if self.failure is None:
                _warn_of_missing_target(self._cluster, self.record.obj)
            self._fail("FailedGetScale", f'{kind} "{name}" not found')
        else:
            self._controller.follow(target, self)
            self._reconcile(target)

    def _reconcile(self, target: Record[Any]) -> None:
        spec, current = self.record.obj.spec, target.obj.spec.replicas
        if not self._begun:
            self._begun = True
            # It is just older than this sync's own, and so outside a window of 0.
            self._history.recommend(current, self._clock.now - _MOMENT)
        if not current:
            self.failure = None
        elif current > spec.max_replicas:
            self._rescale(target, spec.max_replicas, "Current number of replicas above Spec.MaxReplicas")
        elif current < spec.min_replicas:
            self._rescale(target, spec.min_replicas, "Current number of replicas below Spec.MinReplicas")
        elif self._controller.is_ambiguous(target):
            self._fail("AmbiguousSelector", f"the pods of {target} are controlled by multiple HPAs")
        else:
            self._follow_metrics(target, current)

    def _follow_metrics(self, target: Record[Any], current: int) -> None:
        spec, now, readings = self.record.obj.spec, self._clock.now, self._read(target)
        proposals = [(one.propose(now, current)[0], one) for one in readings if one.error is None]
        proposed, deciding = max(proposals, key=lambda pair: pair[0], default=(0, None))
        failed = next((one for one in readings if one.error is not None), None)
        if failed is None:
            self.failure = None
        else:
            source = "ContainerResource" if failed.metric.container else "Resource"
            self._fail(
                f"FailedGet{source}Metric", f"failed to get {failed.metric.name} usage: {failed.error}"
            )
        unknown = len(readings) < len(spec.metrics)
        if deciding is not None and not ((failed or unknown) and proposed < current):
            self._cluster.note_proposal(self.record, target, proposed)
            self._standing = proposed
            self._history.recommend(proposed, now)
            desired = self._history.normalize(spec, current, now)
            if desired != current:
                above = f"{deciding.metric} above target"
                self._rescale(target, desired, above if desired > current else "All metrics below target")
                return
            if min(max(proposed, spec.min_replicas), spec.max_replicas) != current:
                self._sync_at(self._history.next_expiry(spec, now), Hold.FOREGROUND)
        for reading in readings:
            self._sync_at(reading.warm_at, Hold.FOREGROUND)
            self._sync_at(self._next_turn(reading, current), Hold.BACKGROUND)

    def _read(self, target: Record[Any]) -> list[Reading]:
        now, meter = self._clock.now, self._controller.meter
        if self._readings is None or any(now >= min(one.until, one.warm_at) for one in self._readings):
            own = [pod for owner in (target, *target.children) for pod in owner.pods]
            pods = own + self._controller.overlapping(target)
            self._readings = []
            for spec in self.record.obj.spec.metrics:
                reading = (
                    Reading(metric, pods, meter, self._settings, now) if (metric := spec.modelled) else None
                )
                if reading and (reading.error or not own or meter.knows_use(own[-1], reading.metric.name)):
                    self._readings.append(reading)
                else:
                    self._cluster.assume(
                        "An HPA does not scale down, nor act on a metric, while that metric is unknown",
                        "upstream's rule for a metric that cannot be read",
                        "behaviors: [{match: {owner: Deployment/NAME}, load: 4, memory: 70%}]",
                        f"{target.top.label} ({metric.name if metric else spec.type})",
                    )
        return self._readings

    def _next_turn(self, reading: Reading, current: int) -> float:
        """Return the first moment at which the reading could propose something else."""
        if reading.error is not None or not reading.slope:
            return reading.until
        now, period = self._clock.now, self._period
        present, until = reading.propose(now, current), min(reading.until, now + _FURTHEST)
        ticks = range(1, int((until - now) / period) + 1)
        same = bisect_left(
            ticks, True, key=lambda tick: reading.propose(now + tick * period, current) != present
        )
        return min(now + (same + 1) * period, until)

    def _rescale(self, target: Record[Any], replicas: int, why: str) -> None:
        self._history.note_change(replicas - target.obj.spec.replicas, self._clock.now)
        self._cluster.record(self.record, "SuccessfulRescale", f"New size: {replicas}; reason: {why}")
        self._cluster.store.apply(scaled(target.obj, replicas))

    def _fail(self, reason: str, message: str) -> None:
        """Upstream repeats the event at every sync. Here it is given when the cause changes."""
        if self.failure is None or self.failure.why != message:
            self.failure = Stuck(str(self.record), self._clock.now, message)
            self._cluster.record(self.record, reason, message)


def _warn_of_missing_targets(cluster: Cluster) -> None:
    """Warn before the run if possible. A dump's pods may bring the target along as a stand-in."""
    scenario = cluster.scenario
    given = scenario.of(HorizontalPodAutoscaler)
    if given and not any(pod.metadata.owner_references for pod in scenario.of(PodObject)):
        present = _workloads(scenario)
        for obj in given:
            if _target_key(obj) not in present:
                _warn_of_missing_target(cluster, obj)


def _warn_of_missing_target(cluster: Cluster, obj: HorizontalPodAutoscaler) -> None:
    kind, namespace, name = key = _target_key(obj)
    if key not in _workloads(cluster.scenario):
        advice = (
            "Add it, or correct the name." if kind in _SCALABLE else f"It can scale {', '.join(_SCALABLE)}."
        )
        cluster.warn(
            "An HPA does nothing, since its target is not among the workloads",
            f"{kind}/{namespace}/{name} ({cluster.scenario.locate(obj, 'spec.scaleTargetRef')})",
            advice,
        )


def _workloads(scenario: Scenario) -> dict[_Key, None]:
    objects = (*scenario.objects, *(obj for event in scenario.spec.events for obj in event.objects))
    return {(obj.kind, obj.namespace, obj.name): None for obj in objects if type(obj) in _SCALABLE.values()}
