"""What a Deployment and a Rollout share: a ReplicaSet for each template, and a deadline for progress."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

from ksim.api.kubernetes.workloads import PodTemplate, ReplicaSet, ReplicaSetOwner
from ksim.cluster.apiserver.edits import scaled, with_spec
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record
from ksim.controllers.base import Controller, Manager, Queue, condition_of
from ksim.controllers.deletion_order import DeletionOrder
from ksim.controllers.replica_set import ReplicaSetManager
from ksim.engine.clock import Hold, rounded

D = TypeVar("D", bound=ReplicaSetOwner)


@dataclass(slots=True, eq=False)
class Revision:
    """A ReplicaSet, with what upstream keeps in its annotations."""

    pods: ReplicaSetManager[ReplicaSet]
    number: int
    desired: int | None
    """The owner's replicas when this was last scaled."""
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

    def awaited(self) -> str:
        """Say which pod keeps it from being all available."""
        pod = next((pod for pod in self.pods.active if pod not in self.pods.available), None)
        return f"{pod.name}, which is {condition_of(pod)}" if pod else "a pod that cannot be created"


class RevisionsManager(Manager[D]):
    """Finds, makes and scales the ReplicaSets of one owner. A subclass says what size each should be."""

    annotation_prefix: ClassVar[str] = "deployment.kubernetes.io/"

    def __init__(
        self,
        cluster: Cluster,
        record: Record[D],
        queue: Queue,
        replica_sets: Controller[ReplicaSetManager[ReplicaSet]],
    ) -> None:
        super().__init__(cluster, record, queue)
        self._replica_sets = replica_sets
        self._order = DeletionOrder(cluster, record)
        self._revisions: list[Revision] = []
        """Oldest first."""
        self._new: Revision | None = None
        self._replicas = self._surge = self._unavailable = 0
        self._counts = (0, 0, 0)
        self._progressed: float | None = None
        """When the rollout last moved. None once it is complete."""
        self._timed_out = self._paused = False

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

    def _adopt(self, record: Record[ReplicaSet]) -> Revision:
        given = record.obj.metadata.annotations
        texts = (
            given.get(self.annotation_prefix + key, "")
            for key in ("revision", "desired-replicas", "max-replicas")
        )
        number, desired, most = (int(text) if text.isdecimal() else None for text in texts)
        pods = self._replica_sets.managers[record]
        pods.order = self._order
        return Revision(pods, number or 0, desired, most)

    def _begin(self, new: Revision | None) -> None:
        """An old template that comes back becomes the latest revision, which is all that a rollback is."""
        self._new = new
        self._note_progress()
        if new is not None:
            new.number = max(revision.number for revision in self._revisions) + 1

    def _create_revision(self) -> Revision:
        """Raise Forbidden if a quota has no room for it."""
        obj, store = self.record.obj, self.cluster.store
        suffix = self.revision_name(obj.template_digest)
        while store.get(ReplicaSet, obj.namespace, f"{obj.name}-{suffix}"):
            suffix += "b"
        replica_set = obj.replica_set(suffix, 0, self._new_template())
        try:
            store.admit(replica_set)
        except Forbidden as refusal:
            raise Forbidden(f'Failed to create new replica set "{replica_set.name}": {refusal}') from None
        new = self._adopt(store.apply(replica_set, owner=self.record))
        self._revisions.append(new)
        self._begin(new)
        return new

    def _revision_refused(self, refusal: Forbidden, first: float = 0.005, most: float = 1000.0) -> None:
        self.refused(str(refusal), first, most, "ReplicaSetCreateError")
        for revision in self._revisions:
            revision.pods.on_change = self._wake

    def _new_template(self) -> PodTemplate:
        return self.record.obj.spec.template

    def _old(self) -> list[Revision]:
        return [revision for revision in self._revisions if revision is not self._new]

    def _scale_replica_set(self, revision: Revision, replicas: int) -> None:
        revision.desired, revision.most = self._replicas, self._replicas + self._surge
        before, record = revision.replicas, revision.record
        if replicas != before:
            obj = scaled(record.obj, replicas)
            if revision is self._new:
                obj = with_spec(obj, min_ready_seconds=self.record.obj.spec.min_ready_seconds)
            self.cluster.store.apply(obj)
            way = "up" if replicas > before else "down"
            message = f"Scaled {way} replica set {record.name} from {before} to {replicas}"
            self.cluster.record(self.record, "ScalingReplicaSet", message)

    def _cleanup_deployment(self) -> None:
        old = sorted(self._old(), key=lambda revision: revision.number)
        for revision in old[: max(len(old) - self.record.obj.spec.revision_history_limit, 0)]:
            if not self._is_needed(revision):
                self._revisions.remove(revision)
                self.cluster.delete(revision.record)

    def _is_needed(self, revision: Revision) -> bool:
        return bool(revision.replicas or revision.pods.active)

    # Progress

    def _is_halted(self) -> bool:
        """Whether the deadline for progress is suspended."""
        return self.record.obj.spec.paused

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
        self._counts, self._paused = counts, self._is_halted()
        if complete:
            self._progressed = None
        if complete or spec.paused:
            self._cleanup_deployment()
        # An owner at rest has no need to hear of its pods.
        at_rest = self._progressed is None and not any(
            revision.replicas or revision.pods.leaving for revision in old
        )
        for revision in self._revisions:
            revision.pods.on_change = None if at_rest else self._wake
        if self._progressed is not None and not (self._paused or self._timed_out):
            self._requeue_stuck_deployment(self._progressed + spec.progress_deadline_seconds)

    def _note_progress(self) -> None:
        self._progressed, self._timed_out = self.clock.now, False

    def _requeue_stuck_deployment(self, deadline: float) -> None:
        if self.clock.now < rounded(deadline):
            self.queue.add_at(self, deadline, Hold.BACKGROUND)
            return
        self._timed_out = True
        late = (
            f'ReplicaSet "{self._new.record.name}"'
            if self._new
            else f'{self.record.kind} "{self.record.name}"'
        )
        self.cluster.record(self.record, "ProgressDeadlineExceeded", f"{late} has timed out progressing.")
