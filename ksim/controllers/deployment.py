"""Rolls a Deployment from one ReplicaSet to the next."""

from dataclasses import dataclass

from ksim.api.kubernetes.workloads import Deployment, ReplicaSet
from ksim.api.phrases import counted
from ksim.cluster.apiserver.edits import scaled
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record, Stuck
from ksim.controllers.base import Controller, Manager, Queue, condition_of
from ksim.controllers.deletion_order import DeletionOrder
from ksim.controllers.replica_set import ReplicaSetManager
from ksim.engine.clock import Hold, rounded

_ANNOTATION = "deployment.kubernetes.io/"


@dataclass(slots=True, eq=False)
class _Revision:
    """A ReplicaSet, with what upstream keeps in its annotations."""

    pods: ReplicaSetManager[ReplicaSet]
    number: int
    desired: int | None
    """The Deployment's replicas when this was last scaled."""
    most: int | None
    """The same, with the surge."""

    @property
    def record(self) -> Record[ReplicaSet]:
        return self.pods.record

    @property
    def replicas(self) -> int:
        return self.pods.replicas

    @property
    def available(self) -> int:
        # A scale-down that is yet to be carried out takes the unavailable pods first.
        return min(len(self.pods.available), self.pods.replicas)


class DeploymentManager(Manager[Deployment]):
    """Scales one Deployment's ReplicaSets as its strategy says, and tracks the rollout's progress."""

    def __init__(
        self,
        cluster: Cluster,
        record: Record[Deployment],
        queue: Queue,
        replica_sets: Controller[ReplicaSetManager[ReplicaSet]],
    ) -> None:
        super().__init__(cluster, record, queue)
        self._replica_sets = replica_sets
        self._order = DeletionOrder(cluster, record)
        self._revisions: list[_Revision] = []
        """Oldest first."""
        self._new: _Revision | None = None
        self._counts = (0, 0, 0)
        self._progressed: float | None = None
        """When the rollout last moved. None once it is complete."""
        self._timed_out = self._paused = False

    def on_object(self) -> None:
        spec = self.record.obj.spec
        self._replicas = self.record.replicas = spec.replicas
        self._rolling = spec.strategy.type == "RollingUpdate"
        self._surge = self._unavailable = 0
        if self._rolling:
            update = spec.strategy.rolling_update
            self._surge = update.max_surge.of(spec.replicas, round_up=True)
            unavailable = update.max_unavailable.of(spec.replicas, round_up=False)
            self._unavailable = min(unavailable if unavailable or self._surge else 1, spec.replicas)

    def sync_deployment(self) -> None:
        self.want(self._replicas)
        self._find_revisions()
        rescaled = any(
            revision.replicas and revision.desired not in (None, self._replicas)
            for revision in self._revisions
        )
        if rescaled or self.record.obj.spec.paused:
            self._scale()
        elif self._rolling:
            self._rollout_rolling()
        else:
            self._rollout_recreate()
        if rescaled:
            self.queue.add(self)
        self._sync_rollout_status()

    sync = sync_deployment

    def _wake(self) -> None:
        self.queue.add(self)

    # Revisions

    def _find_revisions(self) -> None:
        children = [child for child in self.record.children if isinstance(child.obj, ReplicaSet)]
        if children != [revision.record for revision in self._revisions]:
            known = {revision.record: revision for revision in self._revisions}
            self._revisions = [known.get(child) or self._adopt(child) for child in children]
        digest = self.record.obj.template_digest
        new = next(
            (revision for revision in self._revisions if revision.record.obj.template_digest == digest), None
        )
        if new is not self._new:
            self._begin(new)
        if new is not None:
            new.pods.set_min_ready(self.record.obj.spec.min_ready_seconds)

    def _adopt(self, record: Record[ReplicaSet]) -> _Revision:
        given = record.obj.metadata.annotations
        texts = (given.get(_ANNOTATION + key, "") for key in ("revision", "desired-replicas", "max-replicas"))
        number, desired, most = (int(text) if text.isdecimal() else None for text in texts)
        pods = self._replica_sets.managers[record]
        pods.order = self._order
        return _Revision(pods, number or 0, desired, most)

    def _begin(self, new: _Revision | None) -> None:
        """An old template that comes back becomes the latest revision, which is all that a rollback is."""
        self._new = new
        self._note_progress()
        if new is not None:
            new.number = max(revision.number for revision in self._revisions) + 1

    def _create_revision(self) -> _Revision:
        obj, store = self.record.obj, self.cluster.store
        suffix = self.revision_name(obj.template_digest)
        while store.get(ReplicaSet, obj.namespace, f"{obj.name}-{suffix}"):
            suffix += "b"
        record = store.apply(obj.replica_set(suffix, 0), owner=self.record)
        new = self._adopt(record)
        self._revisions.append(new)
        self._begin(new)
        return new

    def _old(self) -> list[_Revision]:
        return [revision for revision in self._revisions if revision is not self._new]

    def _scale_replica_set(self, revision: _Revision, replicas: int) -> None:
        revision.desired, revision.most = self._replicas, self._replicas + self._surge
        before, record = revision.replicas, revision.record
        if replicas != before:
            obj = scaled(record.obj, replicas)
            if revision is self._new:
                seconds = {"min_ready_seconds": self.record.obj.spec.min_ready_seconds}
                obj = obj.model_copy(update={"spec": obj.spec.model_copy(update=seconds)})
            self.cluster.store.apply(obj)
            way = "up" if replicas > before else "down"
            message = f"Scaled {way} replica set {record.name} from {before} to {replicas}"
            self.cluster.record(self.record, "ScalingReplicaSet", message)

    def _cleanup_deployment(self) -> None:
        old = sorted(self._old(), key=lambda revision: revision.number)
        for revision in old[: max(len(old) - self.record.obj.spec.revision_history_limit, 0)]:
            if not (revision.replicas or revision.pods.active):
                self._revisions.remove(revision)
                self.cluster.delete(revision.record)

    # Strategies

    def _rollout_rolling(self) -> None:
        new = self._new or self._create_revision()
        total = sum(revision.replicas for revision in self._revisions)
        size = min(self._replicas, new.replicas + max(self._replicas + self._surge - total, 0))
        if size != new.replicas:
            self._scale_replica_set(new, size)
        else:
            self._reconcile_old_replica_sets(new, total)

    def _reconcile_old_replica_sets(self, new: _Revision, total: int) -> None:
        floor = self._replicas - self._unavailable
        room = total - floor - (new.replicas - new.available)
        if room <= 0:
            return
        spare = sum(revision.available for revision in self._revisions) - floor
        for old in self._old():
            if step := min(room, old.replicas - old.available):
                room -= step
                self._scale_replica_set(old, old.replicas - step)
        for old in self._old():
            if (step := min(spare, old.replicas)) > 0:
                spare -= step
                self._scale_replica_set(old, old.replicas - step)

    def _rollout_recreate(self) -> None:
        for old in self._old():
            self._scale_replica_set(old, 0)
        if not any(old.pods.active or old.pods.leaving for old in self._old()):
            self._scale_replica_set(self._new or self._create_revision(), self._replicas)

    def _scale(self) -> None:
        active = [revision for revision in self._revisions if revision.replicas]
        new = self._new
        if len(active) <= 1:
            for revision in active or ([new] if new else self._revisions[-1:]):
                self._scale_replica_set(revision, self._replicas)
        elif new is not None and new.replicas == new.available == new.desired == self._replicas:
            for old in self._old():
                self._scale_replica_set(old, 0)
        else:
            sizes = (
                self._proportions(active)
                if self._rolling
                else {revision: revision.replicas for revision in active}
            )
            for revision, size in sizes.items():
                self._scale_replica_set(revision, size)

    def _proportions(self, active: list[_Revision]) -> dict[_Revision, int]:
        """Resize each in proportion. The largest goes first, and takes what is left over."""
        total = sum(revision.replicas for revision in active)
        allowed = self._replicas + self._surge if self._replicas else 0
        left = allowed - total
        limit = min if left > 0 else max
        sizes = {}
        for revision in sorted(
            reversed(active) if left > 0 else active, key=lambda revision: -revision.replicas
        ):
            share = int(revision.replicas * allowed / (revision.most or total) + 0.5) - revision.replicas
            step = limit(share, left) if left else 0
            sizes[revision] = revision.replicas + step
            left -= step
        largest = next(iter(sizes))
        sizes[largest] = max(sizes[largest] + left, 0)
        return sizes

    # Progress

    def _sync_rollout_status(self) -> None:
        new, spec = self._new, self.record.obj.spec
        updated, available = (len(new.pods.active), new.available) if new else (0, 0)
        old = self._old()
        outdated = sum(len(revision.pods.active) for revision in old)
        counts = (updated, -outdated, sum(revision.available for revision in self._revisions))
        complete = new is not None and not outdated and updated == available == self._replicas
        moved = self._paused or any(now > before for now, before in zip(counts, self._counts, strict=True))
        if moved and self._progressed is not None:
            self._note_progress()
        self._counts, self._paused = counts, spec.paused
        if complete:
            self._progressed = None
        if complete or spec.paused:
            self._cleanup_deployment()
        # A Deployment at rest has no need to hear of its pods.
        at_rest = self._progressed is None and not any(
            revision.replicas or revision.pods.leaving for revision in old
        )
        for revision in self._revisions:
            revision.pods.on_change = None if at_rest else self._wake
        if self._progressed is not None and not (spec.paused or self._timed_out):
            self._requeue_stuck_deployment(self._progressed + spec.progress_deadline_seconds)

    def _note_progress(self) -> None:
        self._progressed, self._timed_out = self.clock.now, False

    def _requeue_stuck_deployment(self, deadline: float) -> None:
        if self.clock.now < rounded(deadline):
            self.queue.add_at(self, deadline, Hold.BACKGROUND)
            return
        self._timed_out = True
        late = f'ReplicaSet "{self._new.record.name}"' if self._new else f'Deployment "{self.record.name}"'
        self.cluster.record(self.record, "ProgressDeadlineExceeded", f"{late} has timed out progressing.")

    def stuck(self) -> Stuck | None:
        old = [pod for revision in self._old() for pod in (*revision.pods.active, *revision.pods.leaving)]
        new, since = self._new, self._progressed or 0.0
        if self.record.obj.spec.paused:
            behind = old or (new is None and self._replicas)
            return Stuck(str(self), since, "its rollout is paused") if behind else None
        if not self._rolling and old:
            why = f"Recreate waits for {counted(len(old), 'old pod')} to stop"
            return Stuck(str(self), since, f"{why}, such as {old[0].name}, which is {condition_of(old[0])}")
        if new is None or not any(revision.replicas for revision in self._old()):
            return None
        waited = next((pod for pod in new.pods.active if pod not in new.pods.available), None)
        cause = (
            f"{waited.name}, which is {condition_of(waited)}" if waited else "a pod that cannot be created"
        )
        late = ", past its progress deadline" if self._timed_out else ""
        why = (
            f"its rollout stands at {new.available} of {self._replicas} new pods available{late}. With "
            f"maxSurge {self._surge} and maxUnavailable {self._unavailable}, it waits for {cause}"
        )
        return Stuck(str(self), since, why)
