"""KEDA takes a workload from zero and back. In between, the HPA that it makes does the scaling."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.keda import ScaledObject
from ksim.api.phrases import counted
from ksim.cluster.apiserver.edits import scaled
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Trend
from ksim.cluster.records import Record, Subject
from ksim.controllers.base import Queue
from ksim.controllers.external_metrics import MetricError, UnknownMetric
from ksim.controllers.hpa import SCALABLE
from ksim.controllers.keda.scale_loop import MOMENT, ScaleHandler, ScaleLoop
from ksim.engine.clock import Hold, rounded


class ScaledObjectManager(ScaleLoop[ScaledObject]):
    """Keeps one ScaledObject's HPA, serves that its metrics, and activates and deactivates the target."""

    def __init__(
        self, cluster: Cluster, record: Record[ScaledObject], queue: Queue, handler: ScaleHandler
    ) -> None:
        super().__init__(cluster, record, queue, handler)
        last = record.obj.status.last_active_time
        self._last_active = None if last is None else min(last - cluster.epoch, self.clock.now)
        self._stays_active = False
        """The last poll found it active, as did every poll that was slept through."""
        self._original = record.obj.status.original_replica_count
        self._hpa: Record[HorizontalPodAutoscaler] | None = None
        cluster.on.notes.append(self.notes)

    def _target(self) -> Record[Any] | None:
        named = self.record.obj.spec.scale_target_ref
        kind = SCALABLE.get(named.kind)
        return self.cluster.store.get(kind, self.record.namespace, named.name) if kind else None

    def on_watched(self) -> None:
        if not self.record.deleted:
            self.wake(Hold.FOREGROUND)
            if self._original is None or (self._hpa is not None and self._hpa.deleted):
                self.queue.add(self)

    def sync(self) -> None:
        obj, target = self.record.obj, self._target()
        self.watch(obj.spec.scale_target_ref.kind, obj.spec.scale_target_ref.name)
        if target is None:
            self._warn_of_missing_target()
            return
        if self._original is None:
            self._original = target.obj.spec.replicas
        self._ensure_hpa()
        if not obj.is_paused:
            self.restart_loop()
            return
        self.stop_loop()
        if obj.paused_replicas is not None:
            self._scale(target, obj.paused_replicas)

    def clean_up(self) -> None:
        super().clean_up()
        self._delete_hpa()
        restores, target = self.record.obj.spec.advanced.restore_to_original_replica_count, self._target()
        if restores and target and self._original is not None:
            self._scale(target, self._original)

    def stop_loop(self) -> None:
        self._catch_up()
        super().stop_loop()

    def _warn_of_missing_target(self) -> None:
        named, namespace = self.record.obj.spec.scale_target_ref, self.record.namespace
        wanted, objects = (named.kind, namespace, named.name), self.cluster.scenario.all_objects()
        if named.kind not in SCALABLE or all(
            (obj.kind, obj.namespace, obj.name) != wanted for obj in objects
        ):
            place = self.cluster.scenario.locate(self.record.obj, "spec.scaleTargetRef")
            self.cluster.warn(
                "A ScaledObject does nothing, since its target is not among the workloads",
                f"{'/'.join(wanted)} ({place})",
                f"Add it, or correct the name. It can scale {', '.join(SCALABLE)}.",
            )

    def notes(self, subject: Subject) -> Iterator[str]:
        target = self._target()
        if target and not self.record.deleted and subject in (self.record, target):
            why = "it is paused" if self.record.obj.is_paused else "no trigger is active, or none is known"
            count = counted(target.obj.spec.replicas, "replica")
            yield f"{self.record} keeps {target} at {count}" + (
                "." if target.obj.spec.replicas else f": {why}."
            )

    # The HPA

    def _ensure_hpa(self) -> None:
        """One of that name, as in a dump, is taken over."""
        wanted, store = self.record.obj.hpa(), self.cluster.store
        found = store.get(HorizontalPodAutoscaler, wanted.namespace, wanted.name)
        if found is not self._hpa:
            self._delete_hpa()
        self._hpa = found
        if self.record.obj.is_paused:
            self._delete_hpa()
            return
        self._hpa = store.apply(wanted, owner=self.record)
        self.handler.metrics.adapters[self._hpa] = self._get_metric
        self.watch(self._hpa.kind, self._hpa.name)

    def _delete_hpa(self) -> None:
        hpa, self._hpa = self._hpa, None
        if hpa is not None:
            self.handler.metrics.adapters.pop(hpa, None)
            self.cluster.delete(hpa)

    def _get_metric(self, name: str, wake: Callable[[Hold], None]) -> Trend:
        return self._read_with_fallback(int(name.partition("-")[0].removeprefix("s")), wake)

    def _read_with_fallback(self, index: int, wake: Callable[[Hold], None]) -> Trend:
        """Polls and the HPA's reads both count as failures, so neither may sleep while they fail."""
        try:
            return self.read(index, wake)
        except UnknownMetric:
            raise
        except MetricError as error:
            fallback, target, soon = self.record.obj.spec.fallback, self._target(), self.clock.now + MOMENT
            if fallback is None or target is None or self.failures[index] <= fallback.failure_threshold:
                raise MetricError(str(error), soon) from None
            trigger, replicas = (
                self.record.obj.triggers[index],
                fallback.replicas_from(target.obj.spec.replicas),
            )
            ready = sum(pod.ready for owner in (target, *target.children) for pod in owner.pods)
            if trigger.metric_type == "Value" and not ready:
                raise MetricError("error performing fallback", soon) from None
            shared_by = ready if trigger.metric_type == "Value" else 1
            return Trend(int(1000 * (trigger.target or 1) * replicas / shared_by) / 1000, 0.0, soon)

    # Zero and back

    def _catch_up(self) -> None:
        if self._stays_active:
            before = self.ticker.first_from(self.clock.now) - self.ticker.period
            self._last_active, self._stays_active = max(rounded(before), self._last_active or -inf), False

    def check_scalers(self) -> None:
        self._catch_up()
        obj, target = self.record.obj, self._target()
        if target is None:
            return
        spec, current = obj.spec, target.obj.spec.replicas
        active, failed, unknown = self._get_scaled_object_state()
        least, idle = spec.min_replica_count, spec.idle_replica_count
        if active or obj.is_marked("force-activation"):
            if not current or (idle is not None and current < least):
                if not obj.is_marked("paused-scale-out"):
                    self._scale(target, max(least, 1), "KEDAScaleTargetActivated", "Scaled")
                    self._last_active = self.clock.now
            elif not failed:
                self._last_active, self._stays_active = self.clock.now, True
        elif failed and (spec.fallback is None or spec.fallback.replicas):
            return
        elif (idle is not None and current > idle) or (current and not least):
            if not unknown and not obj.is_marked("paused-scale-in"):
                self._scale_to_zero_or_idle(target)
        elif idle is None and current < least:
            self._scale(target, least)

    def _get_scaled_object_state(self) -> tuple[bool, bool, bool]:
        """Return whether some trigger is active, some has failed, and some is unknown."""
        polled = [pair for pair in enumerate(self.record.obj.triggers) if not pair[1].is_resource]
        active, failed, unknown = not polled, False, False
        for index, trigger in polled:
            try:
                value, slope, until = self._read_with_fallback(index, self.wake)
            except UnknownMetric:
                unknown = True
            except MetricError as error:
                failed = True
                self.poll_at(error.until)
            else:
                excess = round(value - trigger.activation, 9)
                active |= excess > 0 or self.failures[index] > 0
                crosses = slope < 0 if excess > 0 else slope > 0
                self.poll_at(min(until, self.clock.now - excess / slope) if crosses else until, self.hold)
        return active, failed, unknown

    def _scale_to_zero_or_idle(self, target: Record[Any]) -> None:
        spec = self.record.obj.spec
        if self._last_active is None:
            due = rounded(self.record.created + spec.initial_cooldown_period)
        else:
            due = rounded(self._last_active + spec.cooldown_period)
        if due > self.clock.now:
            self.poll_at(due, Hold.FOREGROUND)
        else:
            self._scale(target, spec.idle_replica_count or 0, "KEDAScaleTargetDeactivated", "Deactivated")

    def _scale(self, target: Record[Any], replicas: int, reason: str = "", verb: str = "") -> None:
        if (before := target.obj.spec.replicas) != replicas:
            self.cluster.store.apply(scaled(target.obj, replicas))
            if reason:
                message = f"{verb} {target.kind} {target.namespace}/{target.name} from {before} to {replicas}"
                self.cluster.record(self.record, reason, message)
