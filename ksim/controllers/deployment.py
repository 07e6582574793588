"""Rolls a Deployment from one ReplicaSet to the next."""

from ksim.api.kubernetes.workloads import Deployment
from ksim.api.phrases import counted
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.records import Stuck
from ksim.controllers.base import condition_of
from ksim.controllers.revisions import Revision, RevisionsManager

_MAX_RETRIES = 15


class DeploymentManager(RevisionsManager[Deployment]):
    """Scales one Deployment's ReplicaSets as its strategy says."""

    def on_object(self) -> None:
        spec = self.record.obj.spec
        self._replicas = self.record.replicas = spec.replicas
        self._rolling = spec.strategy.type == "RollingUpdate"
        fenceposts = spec.strategy.rolling_update.fenceposts(spec.replicas)
        self._surge, self._unavailable = fenceposts if self._rolling else (0, 0)

    def sync(self) -> None:
        self.want(self._replicas)
        self._find_revisions()
        rescaled = any(
            revision.replicas and revision.desired not in (None, self._replicas)
            for revision in self._revisions
        )
        try:
            if rescaled or self.record.obj.spec.paused:
                self._scale()
            elif self._rolling:
                self._rollout_rolling()
            else:
                self._rollout_recreate()
        except Forbidden as refusal:
            self._revision_refused(refusal)
            if self.queue.retries(self) > _MAX_RETRIES:
                self.queue.forget(self)
                self.queue.cancel(self)
            return
        self.accepted()
        if rescaled:
            self.queue.add(self)
        self._sync_rollout_status()

    # Strategies

    def _rollout_rolling(self) -> None:
        new = self._new or self._create_revision()
        total = sum(revision.replicas for revision in self._revisions)
        size = min(self._replicas, new.replicas + max(self._replicas + self._surge - total, 0))
        if size != new.replicas:
            self._scale_replica_set(new, size)
        else:
            self._reconcile_old_replica_sets(new, total)

    def _reconcile_old_replica_sets(self, new: Revision, total: int) -> None:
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

    def _proportions(self, active: list[Revision]) -> dict[Revision, int]:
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

    def stuck(self) -> Stuck | None:
        if self.refusal is not None:
            return self.refusal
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
        late = ", past its progress deadline" if self._timed_out else ""
        why = (
            f"its rollout stands at {new.available} of {self._replicas} new pods available{late}. With "
            f"maxSurge {self._surge} and maxUnavailable {self._unavailable}, it waits for {new.awaited()}"
        )
        return Stuck(str(self), since, why)
