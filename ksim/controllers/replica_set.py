"""Keeps each ReplicaSet and ReplicationController at its desired number of active pods."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from ksim.api.kubernetes.workloads import ReplicaSet, ReplicaSetOwner, ReplicationController
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record
from ksim.cluster.template import Template
from ksim.controllers.adoption import Adoption
from ksim.controllers.base import Queue, WorkloadManager
from ksim.controllers.deletion_order import DeletionOrder

R = TypeVar("R", bound=ReplicaSet | ReplicationController)


class ReplicaSetManager(WorkloadManager[R]):
    """Counts the pods of one ReplicaSet or ReplicationController, and makes up the difference."""

    def __init__(self, cluster: Cluster, record: Record[R], queue: Queue, adoption: Adoption) -> None:
        super().__init__(cluster, record, queue)
        self.replicas = 0
        self.active: dict[Pod, None] = {}
        self.available: dict[Pod, None] = {}
        self.leaving: dict[Pod, None] = {}
        """Terminating pods that have not ended."""
        self.on_change: Callable[[], object] | None = None
        """Its Deployment's watcher, during a rollout."""
        self.order: DeletionOrder | None = None
        """Made at the first scale-down, unless its Deployment has given it one."""
        self._given = record.obj.spec.template
        self._prefix = f"{record.name}-"
        self._alone = record.owner is None or not isinstance(record.owner.obj, ReplicaSetOwner)
        if self._alone:
            adoption.offer(record)

    @cached_property
    def template(self) -> Template:
        given = self.record.obj.spec.template
        return Template.of(self.record.namespace, given.metadata, given.spec)

    def on_object(self) -> None:
        record: Record[Any] = self.record
        self.replicas = record.replicas = record.obj.spec.replicas
        self.set_min_ready(record.obj.spec.min_ready_seconds)
        if record.obj.spec.template is not self._given:
            self._given = record.obj.spec.template
            vars(self).pop("template", None)

    def on_pod(self, pod: Pod) -> None:
        if pod.ended is not None:
            self.active.pop(pod, None)
            self.leaving.pop(pod, None)
        elif pod.terminating is not None:
            self.active.pop(pod, None)
            self.leaving[pod] = None
        else:
            self.active[pod] = None
        if self.track_availability(pod):
            self.available[pod] = None
        else:
            self.available.pop(pod, None)
        if self.order is not None:
            self.order.note(pod)
        if len(self.active) != self.replicas:
            self.queue.add(self)
        if self.on_change is not None:
            self.on_change()

    def sync(self) -> None:
        if self._alone:
            self.want(self.replicas)
        self.manage_replicas()

    def manage_replicas(self) -> None:
        surplus = len(self.active) - self.replicas
        if surplus > 0:
            for pod in self._get_pods_to_delete(surplus):
                self.cluster.delete_pod(pod, reason="ScaledDown")
        try:
            for _ in range(-surplus):
                self.create(self.template, self._prefix)
        except Forbidden as refusal:
            self.refused(f"Error creating: {refusal}")
        else:
            self.accepted()

    def _get_pods_to_delete(self, count: int) -> list[Pod]:
        if count == len(self.active):
            return list(self.active)
        self.order = self.order or DeletionOrder(self.cluster, self.record)
        return self.order.take(self.record, count)
