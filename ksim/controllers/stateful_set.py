"""Gives each ordinal of a StatefulSet its pod and its claims, in order."""

from bisect import bisect_left

from ksim.api.base import ObjectMeta
from ksim.api.kubernetes.storage import PersistentVolumeClaim
from ksim.api.kubernetes.workloads import POD_INDEX, POD_NAME, REVISION, StatefulSet, ordinal_of
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import FAILED, Pod, Record, Stuck
from ksim.cluster.size import Size
from ksim.cluster.template import Template
from ksim.controllers.adoption import Adoption
from ksim.controllers.base import Queue, RevisionedManager, condition_of


class _Ordinals(list[int]):
    """A sorted set."""

    def mark(self, ordinal: int, member: bool) -> None:
        place = bisect_left(self, ordinal)
        present = place < len(self) and self[place] == ordinal
        if member and not present:
            self.insert(place, ordinal)
        elif present and not member:
            del self[place]


class StatefulSetManager(RevisionedManager[StatefulSet]):
    """Keeps one StatefulSet's ordinals sorted by what each needs, so that a sync visits no other."""

    def __init__(
        self, cluster: Cluster, record: Record[StatefulSet], queue: Queue, adoption: Adoption
    ) -> None:
        super().__init__(cluster, record, queue)
        self._templates: dict[str, Template] = {}
        self._sizes: dict[str, Size] = {}
        self._current: str | None = record.obj.status.current_revision or None
        """The revision that ordinals below the partition keep."""
        self._kept = 0
        """How many of the lowest ordinals come back at that revision."""
        self._has_partition = False
        self._range = range(0)
        self._pods: dict[int, Pod] = {}
        self._available: set[int] = set()
        self._vacant = _Ordinals()
        """Wanted, with no pod or a finished one."""
        self._unavailable = _Ordinals()
        """Wanted, with no available pod."""
        self._outdated = _Ordinals()
        self._condemned = _Ordinals()
        self._undeleted = _Ordinals()
        """Condemned, and not yet terminating."""
        self._abandoned: list[int] = []
        """Scaled away and gone, with claims to delete."""
        self._claimed: set[int] = set()
        """Those that ever had a pod."""
        self._moved = self.clock.now
        adoption.offer(record, self._is_member)

    def _is_member(self, pod: Pod) -> bool:
        return ordinal_of(self.record.name, pod.name) is not None

    def on_object(self) -> None:
        super().on_object()
        spec = self.record.obj.spec
        self.record.replicas, self._moved = spec.replicas, self.clock.now
        # Defaulting gives a partition to all but a bare `type: RollingUpdate`, and an apply leaves it there.
        strategy = spec.update_strategy
        stated = strategy.model_fields_set
        self._has_partition = strategy.type == "RollingUpdate" and (
            self._has_partition or "type" not in stated or "rolling_update" in stated
        )
        if self.revision not in self._templates:
            template = Template.of(self.record.namespace, spec.template.metadata, spec.template.spec)
            self._templates[self.revision] = template
        self._current = self.revision if self._current is None else self._current
        before, self._range = self._range, range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
        for ordinal in (*self._range, *before, *self._condemned):
            self._classify(ordinal)

    def on_pod(self, pod: Pod) -> None:
        ordinal = ordinal_of(self.record.name, pod.name)
        if ordinal is None:
            return
        if self.track_availability(pod):
            self._available.add(ordinal)
        else:
            self._available.discard(ordinal)
        if not pod.removed:
            self._pods[ordinal] = pod
            self._claimed.add(ordinal)
            self._sizes[self.revision_of(pod)] = pod.template.size
        elif self._pods.pop(ordinal, None) and ordinal not in self._range:
            self._abandoned.append(ordinal)
        self._classify(ordinal)
        self.queue.add(self)

    def _classify(self, ordinal: int) -> None:
        pod, wanted = self._pods.get(ordinal), ordinal in self._range
        self._vacant.mark(ordinal, wanted and (pod is None or pod.ended is not None))
        self._unavailable.mark(ordinal, wanted and ordinal not in self._available)
        self._outdated.mark(ordinal, wanted and pod is not None and self.revision_of(pod) != self.revision)
        self._condemned.mark(ordinal, not wanted and pod is not None)
        self._undeleted.mark(ordinal, not wanted and pod is not None and pod.terminating is None)

    @property
    def _ordered(self) -> bool:
        return self.record.obj.spec.pod_management_policy == "OrderedReady"

    @property
    def _partition(self) -> int:
        return self._range.start + self.record.obj.spec.update_strategy.rolling_update.partition

    def sync(self) -> None:
        spec = self.record.obj.spec
        self.want(spec.replicas)
        while self._abandoned:
            ordinal = self._abandoned.pop()
            if spec.persistent_volume_claim_retention_policy.when_scaled == "Delete":
                self._delete_claims(ordinal)
        self._kept = self._count_kept() if self._vacant else 0
        try:
            settled = self._scale_in_order() if self._ordered else self._scale_at_once()
        except Forbidden as refusal:
            self.refused(str(refusal))
            return
        self.accepted()
        if settled and spec.update_strategy.type == "RollingUpdate":
            self._rolling_update()
        if not (self._outdated or self._unavailable):
            self._current = self.revision

    def _count_kept(self) -> int:
        """Without a partition, upstream goes by `status.currentReplicas`."""
        strategy = self.record.obj.spec.update_strategy
        if self._has_partition or strategy.type != "RollingUpdate" or self._current == self.revision:
            return strategy.rolling_update.partition
        return sum(
            pod.terminating is None and self.revision_of(pod) == self._current for pod in self._pods.values()
        )

    def clean_up(self) -> None:
        """It goes on hearing of its pods, and deletes each one's claims once that is gone."""
        super().clean_up()
        gone = sorted(self._claimed - self._pods.keys())
        self._claimed.difference_update(gone)
        if self.record.obj.spec.persistent_volume_claim_retention_policy.when_deleted == "Delete":
            for ordinal in gone:
                self._delete_claims(ordinal)

    def _scale_in_order(self) -> bool:
        """Take one step. Return whether there was none to take or to wait for."""
        if self._unavailable:
            lowest = self._unavailable[0]
            if self._vacant and self._vacant[0] == lowest:
                self._process_replica(lowest)
            return False
        if self._condemned and self._blocked_removal() is None:
            self._delete(self._condemned[-1], "ScaledDown")
            return False
        return not self._condemned

    def _blocked_removal(self) -> int | None:
        """Return what is waited for. An unavailable pod goes only if all below it are available."""
        highest = self._condemned[-1]
        if self._pods[highest].terminating is not None:
            return highest
        if highest in self._available:
            return None
        lowest = next(ordinal for ordinal in self._condemned if ordinal not in self._available)
        return None if lowest == highest else lowest

    def _scale_at_once(self) -> bool:
        while self._vacant:
            self._process_replica(self._vacant[0])
        while self._undeleted:
            self._delete(self._undeleted[-1], "ScaledDown")
        return True

    def _rolling_update(self) -> None:
        if self._outdated and (ordinal := self._outdated[-1]) >= self._partition:
            waits = self._unavailable and self._unavailable[-1] > ordinal
            if not waits and self._pods[ordinal].terminating is None:
                self._delete(ordinal, "Updated")

    def _delete(self, ordinal: int, reason: str) -> None:
        self._moved = self.clock.now
        self.cluster.delete_pod(self._pods[ordinal], reason=reason)

    def _process_replica(self, ordinal: int) -> None:
        record, name = self.record, f"{self.record.name}-{ordinal}"
        if finished := self._pods.get(ordinal):
            how = "failed" if finished.phase == FAILED else "terminated"
            message = f"StatefulSet {record.namespace}/{record.name} is recreating {how} Pod {name}"
            self.cluster.record(record, f"Recreating{how.title()}Pod", message)
            self.cluster.delete_pod(finished)
        kept = ordinal < self._range.start + self._kept
        revision = self._current if kept and self._current is not None else self.revision
        labels = {REVISION: revision, POD_NAME: name, POD_INDEX: str(ordinal)}
        template = self._template(revision).with_labels(labels)
        try:
            if claims := self._create_claims(ordinal):
                template = template.with_claims(claims)
            self.cluster.create_pod(template, name, record.top, record)
        except Forbidden as refusal:
            raise Forbidden(
                f"create Pod {name} in StatefulSet {record.name} failed error: {refusal}"
            ) from None
        self._moved = self.clock.now

    def _template(self, revision: str) -> Template:
        """A dump has no ControllerRevisions, but an old pod shows how large its kind is."""
        latest = self._templates[self.revision]
        return self._templates.get(revision) or Template(latest.rules, self._sizes.get(revision, latest.size))

    # Claims

    def _claims(self, ordinal: int) -> dict[str, PersistentVolumeClaim]:
        templates = self.record.obj.spec.volume_claim_templates
        return {f"{claim.name}-{self.record.name}-{ordinal}": claim for claim in templates}

    def _create_claims(self, ordinal: int) -> tuple[str, ...]:
        store, namespace, claims = self.cluster.store, self.record.namespace, self._claims(ordinal)
        for name, given in claims.items():
            if store.get(PersistentVolumeClaim, namespace, name) is None:
                labels = {**given.metadata.labels, **self.record.obj.spec.selector.match_labels}
                metadata = ObjectMeta(
                    name=name, namespace=namespace, labels=labels, annotations=given.metadata.annotations
                )
                claim = PersistentVolumeClaim(
                    kind="PersistentVolumeClaim", metadata=metadata, spec=given.spec
                )
                store.admit(claim)
                store.apply(claim)
        return tuple(claims)

    def _delete_claims(self, ordinal: int) -> None:
        for name in self._claims(ordinal):
            if claim := self.cluster.store.get(PersistentVolumeClaim, self.record.namespace, name):
                self.cluster.delete(claim)

    def stuck(self) -> Stuck | None:
        if self.refusal is not None:
            return self.refusal
        rolls = self.record.obj.spec.update_strategy.type == "RollingUpdate"
        outdated = sum(ordinal >= self._partition for ordinal in self._outdated) if rolls else 0
        if self._unavailable and self._ordered and (self._vacant or self._condemned or outdated):
            ordinal: int | None = self._unavailable[0]
        elif self._unavailable and outdated:
            ordinal = self._unavailable[-1]
        elif self._condemned and self._ordered:
            ordinal = self._blocked_removal()
        else:
            ordinal = next(
                (
                    index
                    for index in self._unavailable
                    if index in self._pods and not self._pods[index].active
                ),
                None,
            )
        pod = None if ordinal is None else self._pods.get(ordinal)
        if pod is None:
            return None
        why = f"it waits for {pod.name}, which is {condition_of(pod)}"
        if pod.terminating is not None:
            return Stuck(str(self), pod.terminating, f"{why}. It acts only once that pod is gone")
        return Stuck(str(self), max(self._moved, pod.ready_changed), why)
