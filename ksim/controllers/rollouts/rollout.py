"""Takes a Rollout through its canary steps, or from blue to green."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from math import inf

from ksim.api.kubernetes.rollouts import (
    BlueGreenStatus,
    BlueGreenStrategy,
    CanaryStrategy,
    PauseCondition,
    Rollout,
    RolloutStatus,
)
from ksim.api.kubernetes.workloads import PodTemplate, ReplicaSet
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record, Stuck, Subject
from ksim.controllers.base import Controller, Queue
from ksim.controllers.replica_set import ReplicaSetManager
from ksim.controllers.revisions import Revision, RevisionsManager
from ksim.controllers.rollouts import canary
from ksim.controllers.rollouts.canary import Counts, Size
from ksim.controllers.rollouts.pods import evict_older, relabel, with_anti_affinity
from ksim.controllers.rollouts.workload_ref import WorkloadReference
from ksim.engine.clock import Hold, rounded

_RESTART_CHECK = 30.0


class RolloutManager(RevisionsManager[Rollout]):
    """Holds what upstream keeps in the Rollout's status, since an `apply` replaces the whole object."""

    annotation_prefix = "rollout.argoproj.io/"

    def __init__(
        self,
        cluster: Cluster,
        record: Record[Rollout],
        queue: Queue,
        replica_sets: Controller[ReplicaSetManager[ReplicaSet]],
    ) -> None:
        super().__init__(cluster, record, queue, replica_sets)
        self._stable: Revision | None = None
        self._steps = self._canary.steps
        self._deadlines: dict[Revision, float] = {}
        """When each that is kept for a while is scaled down."""
        self._restarted_at = record.obj.status.restarted_at
        self._workload_ref = WorkloadReference(cluster, record, self._wake)
        self._reset()
        cluster.on.notes.append(self.notes)

    def _reset(self) -> None:
        self._step = 0
        """Blue-green has one step, its pause."""
        self._pause_began: float | None = None
        self._fast = self._aborted = False

    @property
    def _canary(self) -> CanaryStrategy:
        return self.record.obj.spec.strategy.canary or CanaryStrategy()

    def on_object(self) -> None:
        spec = self.record.obj.spec
        self._replicas = self.record.replicas = spec.replicas
        self._strategy = spec.strategy.chosen
        self._surge, self._unavailable = self._canary.fenceposts(spec.replicas)
        if spec.strategy.blue_green:
            self._unavailable = self._strategy.max_unavailable.of(spec.replicas, round_up=False)
        if self._canary.steps != self._steps:
            self._steps = self._canary.steps
            self._reset()

    def sync(self) -> None:
        self.queue.cancel(self)
        self.want(self._replicas)
        self._workload_ref.follow_template()
        self._find_revisions()
        resuming = self._stable not in self._revisions
        if resuming:
            self._find_stable(self.record.obj.status)
        try:
            new = self._new or self._create_revision()
        except Forbidden as refusal:
            self._revision_refused(refusal, first=0.001, most=10.0)
            return
        self.accepted()
        self._stable = self._stable or new
        if resuming:
            self._resume(self.record.obj.status)
        self._take_promotions()
        before = self._state()
        restarting = self._restart_pods()
        if isinstance(self._strategy, BlueGreenStrategy):
            self._rollout_blue_green(self._strategy, new, self._stable)
        elif not self.record.obj.spec.paused:
            self._rollout_canary(self._strategy, new, self._stable)
        if len(self._revisions) == 1:
            self._workload_ref.scale_deployment(new)
        self._sync_rollout_status()
        for revision in self._revisions if restarting else ():
            revision.pods.on_change = self._wake
        if self._timed_out and self.record.obj.spec.progress_deadline_abort and self._is_updating:
            self._aborted = True
            self.cluster.record(self.record, "RolloutAborted", f"Aborted the update to {new.record.name}")
        if self._state() != before:
            self._wake()
        self._persist_status()

    def _state(self) -> tuple[object, ...]:
        return self._stable, self._step, self._aborted, [revision.replicas for revision in self._revisions]

    @property
    def _is_updating(self) -> bool:
        return self._new is not self._stable and not self._aborted

    def _is_halted(self) -> bool:
        waits = self._pause_began is not None or self._aborted or (self._deadlines and not self._is_updating)
        return super()._is_halted() or bool(waits)

    def _is_needed(self, revision: Revision) -> bool:
        return revision is self._stable or super()._is_needed(revision)

    def _hash_of(self, revision: Revision) -> str:
        return revision.record.obj.spec.template.metadata.labels.get(Rollout.hash_label, "")

    # Status

    def _find_stable(self, status: RolloutStatus) -> None:
        """With no status, it is the largest."""
        by_hash = {self._hash_of(revision): revision for revision in self._revisions}
        running = (revision for revision in self._revisions if revision.replicas)
        largest = max(running, key=lambda revision: revision.replicas, default=None)
        self._stable = by_hash.get(status.blue_green.active_selector or status.stable_rs or "-", largest)

    def _resume(self, status: RolloutStatus) -> None:
        """Go on from where a dump shows it."""
        for revision in self._revisions:
            with suppress(ValueError):
                given = revision.record.obj.metadata.annotations.get("scale-down-deadline", "")
                self._deadlines[revision] = datetime.fromisoformat(given).timestamp() - self.cluster.epoch
        if status.current_pod_hash and not self.record.obj.metadata.template_edited:
            promoted = status.controller_pause and not status.pause_conditions
            self._step = status.current_step_index + (
                promoted or status.blue_green.scale_up_preview_check_point
            )
            self._fast, self._aborted = status.promote_full, status.abort
            for condition in status.pause_conditions:
                self._pause_began = min((condition.start_time or inf) - self.cluster.epoch, self.clock.now)

    def _take_promotions(self) -> None:
        status = self.record.obj.status
        if status.promotions and self._new is not self._stable:
            if status.promote_full:
                self._fast, self._aborted, self._pause_began = True, False, None
            elif self._pause_began is not None or isinstance(self._strategy, CanaryStrategy):
                self._step, self._pause_began = self._step + status.promotions, None

    def _persist_status(self) -> None:
        """Write what others read: whether it is paused, and which pods get the traffic."""
        assert self._stable is not None
        began = self._pause_began
        status = RolloutStatus(
            pause_conditions=()
            if began is None
            else (PauseCondition(start_time=self.cluster.epoch + began),),
            abort=self._aborted,
            blue_green=BlueGreenStatus(active_selector=self._hash_of(self._stable)),
        )
        if status != self.record.obj.status:
            self.cluster.store.apply(self.record.obj.model_copy(update={"status": status}))

    # Revisions

    def _begin(self, new: Revision | None) -> None:
        super()._begin(new)
        self._reset()
        if new in self._revisions and self._stable in self._revisions:
            age = self._revisions.index(self._stable) - self._revisions.index(new)
            still_up = new in self._deadlines and isinstance(self._strategy, BlueGreenStrategy)
            self._fast = still_up or 0 < age <= self.record.obj.spec.rollback_window.revisions
        if new is not None:
            self._deadlines.pop(new, None)

    def _new_template(self) -> PodTemplate:
        template = self.record.obj.spec.template.with_labels(self._strategy.labels(stable=not self._stable))
        if self._stable and self._strategy.anti_affinity:
            return with_anti_affinity(template, self._strategy.anti_affinity, self._hash_of(self._stable))
        return template

    def _promote_stable(self, new: Revision) -> None:
        assert self._stable is not None
        preview, stable = (self._strategy.labels(stable=is_stable) for is_stable in (False, True))
        relabel(self.cluster, self._stable.record, stable, {})
        relabel(self.cluster, new.record, preview, stable)
        self._stable = new
        self._reset()
        self.cluster.record(self.record, "RolloutCompleted", f"Completed the update to {new.record.name}")

    def _others(self) -> list[Revision]:
        """Those that are neither new nor stable and have replicas, the latest first."""
        others = (old for old in self._old() if old is not self._stable and old.replicas)
        return sorted(others, key=lambda revision: -revision.number)

    def _is_kept(self, revision: Revision, seconds: float) -> bool:
        """Start its delay before it is scaled down, and return whether that is still running."""
        deadline = rounded(self._deadlines.setdefault(revision, self.clock.now + seconds))
        if deadline > self.clock.now:
            self._wake_at(deadline)
        return deadline > self.clock.now

    def _scale_down_after_delay(self, revision: Revision, rank: int, replicas: int) -> None:
        within_limit = rank < self._strategy.scale_down_delay_revision_limit
        kept = within_limit and self._is_kept(revision, self._strategy.scale_down_delay_seconds)
        self._scale_replica_set(revision, replicas if kept else 0)

    def _scale_replica_set(self, revision: Revision, replicas: int) -> None:
        super()._scale_replica_set(revision, replicas)
        if not replicas:
            self._deadlines.pop(revision, None)

    def _abort_behind_router(self, new: Revision, stable: Revision) -> None:
        self._scale_replica_set(stable, self._replicas)
        seconds = self._strategy.abort_scale_down_delay_seconds
        if (
            new.replicas
            and seconds
            and stable.available >= self._replicas
            and not self._is_kept(new, seconds)
        ):
            self._scale_replica_set(new, 0)

    def _wake_at(self, time: float) -> None:
        self.clock.expect(time)
        self.queue.add_at(self, time)

    def _pause_is_over(self, seconds: float | None) -> bool:
        if self._pause_began is None:
            self._pause_began = self.clock.now
            self.cluster.record(self.record, "RolloutPaused", "Rollout is paused")
        if seconds is None:
            if not self._will_be_promoted():
                change = "events: [{at: 10m, do: promote, target: Rollout/NAME}]"
                self._assume("Nobody promotes a Rollout, so a pause without an end lasts", change)
        elif (end := rounded(self._pause_began + seconds)) > self.clock.now:
            self._wake_at(end)
        else:
            self._pause_began = None
        return self._pause_began is None

    def _will_be_promoted(self) -> bool:
        return any(
            event.target.matches(self.record.top.label, self.record.namespace)
            for event in self.cluster.scenario.spec.events
            if event.do == "promote" and event.target and (event.at is None or event.at > self.clock.now)
        )

    def _assume(self, what: str, change: str) -> None:
        self.cluster.assume(what, "ksim's rule", change, self.record.top.label)

    def _note_what_is_not_played(self) -> None:
        if self._strategy.has_analysis:
            change = "to allow for its time, add a `pause` or `autoPromotionSeconds`"
            self._assume("The analyses of a Rollout pass, and take no time", change)
        if any(step.experiment or step.plugin for step in self._steps):
            matter = "A Rollout's `experiment` and `plugin` steps pass at once, and make no pods"
            self.cluster.warn(matter, str(self))
        if self._canary.replica_progress_threshold:
            self.cluster.warn(
                "`replicaProgressThreshold` is not modelled: steps wait for all pods", str(self)
            )

    # Strategies

    def _rollout_blue_green(self, strategy: BlueGreenStrategy, new: Revision, stable: Revision) -> None:
        for rank, old in enumerate(self._others()):
            self._scale_down_after_delay(old, rank, self._replicas)
        self._scale_replica_set(stable, self._replicas)
        if new is stable:
            return
        if self._aborted:
            self._abort_behind_router(new, stable)
            return
        self._note_what_is_not_played()
        previewing, count = not (self._step or self._fast), strategy.preview_replica_count
        self._scale_replica_set(new, count if previewing and count is not None else self._replicas)
        if self.record.obj.spec.paused or (new.available < new.replicas and self._pause_began is None):
            return
        seconds = strategy.auto_promotion_seconds if strategy.auto_promotion_enabled else None
        if not previewing:
            self._promote_stable(new)
        elif seconds == 0 or self._pause_is_over(seconds):
            self._step = 1

    def _rollout_canary(self, strategy: CanaryStrategy, new: Revision, stable: Revision) -> None:
        step = len(strategy.steps) if self._fast or new is stable else self._step
        if self._aborted and strategy.traffic_routing and new is not stable:
            self._abort_behind_router(new, stable)
            self._scale_down_others(strategy)
            return
        counts = self._canary_counts(strategy, step, new, stable)
        if new is not stable and counts.stable != stable.replicas:
            self._scale_replica_set(stable, counts.stable)
        elif counts.new != new.replicas:
            self._scale_replica_set(new, counts.new)
        elif not self._scale_down_others(strategy) and self._is_updating:
            self._note_what_is_not_played()
            if step >= len(strategy.steps):
                if new.available >= self._replicas:
                    self._promote_stable(new)
            elif self._completed_step(strategy, new, stable):
                self._step += 1
                message = f"Rollout step {self._step}/{len(strategy.steps)} completed"
                self.cluster.record(self.record, "RolloutStepCompleted", message)

    def _canary_counts(self, strategy: CanaryStrategy, step: int, new: Revision, stable: Revision) -> Counts:
        if strategy.traffic_routing:
            return canary.counts_for_traffic_routed_canary(strategy, step, self._replicas, new.available)
        weight = 0 if self._aborted and new is not stable else canary.current_set_weight(strategy, step)
        return canary.counts_for_basic_canary(
            canary.approximate_weighted_counts(self._replicas, weight, self._surge),
            Size(new.replicas, new.available),
            Size() if new is stable else Size(stable.replicas, stable.available),
            older=sum(old.replicas for old in self._others()),
            most=self._replicas + self._surge,
            least_available=self._replicas - self._unavailable,
        )

    def _scale_down_others(self, strategy: CanaryStrategy) -> bool:
        """Return whether any was scaled."""
        before = self._state()
        for old in self._others():
            self._scale_replica_set(old, old.available)
        spare = sum(revision.available for revision in self._revisions) - self._replicas + self._unavailable
        for rank, old in enumerate(self._others()):
            if spare <= 0:
                break
            replicas = old.replicas
            if not strategy.traffic_routing:
                self._scale_replica_set(old, max(replicas - spare, 0))
            elif (self._new is self._stable or old in self._deadlines) and not strategy.dynamic_stable_scale:
                self._scale_down_after_delay(old, rank, replicas)
            else:
                self._scale_replica_set(old, 0)
            spare -= replicas - old.replicas
        return self._state() != before

    def _completed_step(self, strategy: CanaryStrategy, new: Revision, stable: Revision) -> bool:
        step = strategy.steps[self._step]
        if step.pause:
            return self._pause_is_over(step.pause.duration)
        if step.set_weight is None and step.set_canary_scale is None:
            return True
        stable_created = strategy.dynamic_stable_scale or len(stable.pods.active) == stable.replicas
        others_gone = strategy.traffic_routing or not self._others()
        return new.available == new.replicas and stable_created and bool(others_gone)

    def _restart_pods(self) -> bool:
        """Return whether some that are older than `restartAt` are left."""
        restart_at = self.record.obj.spec.restart_at
        if restart_at is None or restart_at == self._restarted_at:
            return False
        if (due := rounded(restart_at - self.cluster.epoch)) > self.clock.now:
            self._wake_at(due)
            return False
        revisions = sorted(
            self._revisions, key=lambda each: (each is not self._stable, each is not self._new)
        )
        if left := evict_older(self.cluster, revisions, due, self._replicas, self._unavailable):
            self.queue.add_at(self, self.clock.now + _RESTART_CHECK, Hold.RETRY)
        else:
            self._restarted_at = restart_at
        return left

    def notes(self, subject: Subject) -> Iterator[str]:
        if isinstance(subject, Pod) and subject.top is self.record.top and (why := self._why_waiting()):
            yield f"{self.record}: {why}."

    def stuck(self) -> Stuck | None:
        if self.refusal is not None:
            return self.refusal
        why = self._why_waiting()
        return Stuck(str(self), self._pause_began or self._progressed or 0.0, why) if why else None

    def _why_waiting(self) -> str | None:
        new = self._new
        if new is None or (new is self._stable and not self._others() and not self.record.obj.spec.paused):
            return None
        stepping = self._is_updating and self._step < len(self._steps)
        at = f" at step {self._step + 1} of {len(self._steps)}" if stepping else ""
        if self._aborted:
            return "its rollout was aborted, so the stable pods stay"
        if self._pause_began is not None or self.record.obj.spec.paused:
            return (
                f"its rollout is paused{at}" if self._is_updating or new.replicas != self._replicas else None
            )
        if new.available == new.replicas:
            return None
        late = ", past its progress deadline" if self._timed_out else ""
        count = f"{new.available} of {new.replicas} new pods available"
        return f"its rollout stands{at} with {count}{late}. It waits for {new.awaited()}"
