"""What the workload controllers share: a manager for each object, and one queue for each kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, TypeVar

from ksim.api.errors import InputError
from ksim.api.kubernetes.workloads import MOST_PODS, REVISION, Workload
from ksim.api.phrases import counted
from ksim.api.secrecy import digest
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import K, Pod, Record, Stuck, Work
from ksim.cluster.template import Template
from ksim.engine.clock import Timer, rounded
from ksim.engine.workqueue import WorkQueue

W = TypeVar("W", bound=Workload)
M = TypeVar("M", bound="Manager[Any]")
Queue = WorkQueue["Manager[Any]"]


class Manager(ABC, Generic[K]):
    """Looks after one object. Its `on_` methods are watchers, so only `sync` calls verbs."""

    def __init__(self, cluster: Cluster, record: Record[K], queue: Queue) -> None:
        self.cluster, self.clock, self.record, self.queue = cluster, cluster.clock, record, queue
        self.refusal: Stuck | None = None
        """Why its pods, or the objects that make them, cannot be created, while that lasts."""
        self._desired: int | None = None
        self._revision_names: dict[str, str] = {}

    def __str__(self) -> str:
        return str(self.record)

    @abstractmethod
    def on_object(self) -> None:
        """The object was created or changed."""

    @abstractmethod
    def sync(self) -> None:
        """Act on the state as it is. A second call does no harm."""

    def clean_up(self) -> None:
        """Called in place of `sync` once the object is deleted."""
        self.queue.cancel(self)
        self.queue.forget(self)
        if self._desired:
            self.want(0)

    def want(self, replicas: int) -> None:
        """State its share of what its top owner desires. An operator's workloads have one top owner."""
        if replicas != self._desired:
            if replicas > MOST_PODS:
                raise InputError(
                    f"{self} was scaled to {replicas:,} pods at {self.clock.now:g}s, and the limit is "
                    f"{MOST_PODS:,}. Lower its autoscaler's `maxReplicas`, or its load."
                )
            top = self.record.top
            self.cluster.set_desired(top, (top.desired or 0) - (self._desired or 0) + replicas)
            self._desired = replicas

    def revision_name(self, template_digest: str) -> str:
        """Name templates by their order. Upstream hashes them, which would confirm a guessed password."""
        if template_digest not in self._revision_names:
            kind_and_name = f"{self.record.obj.kind}/{self.record.obj.namespace}/{self.record.name}"
            self._revision_names[template_digest] = digest(self.cluster.generate_name(kind_and_name))
        return self._revision_names[template_digest]

    def stuck(self) -> Stuck | None:
        return self.refusal

    def create(
        self, template: Template, prefix: str, work: Work | None = None, transient: bool = False
    ) -> Pod:
        """Create a pod with a generated name, or raise Forbidden."""
        cluster, record = self.cluster, self.record
        name, taken = cluster.generate_name(prefix), cluster.pods.by_namespace[template.rules.namespace]
        while name in taken:
            name = cluster.generate_name(prefix)
        try:
            return cluster.create_pod(template, name, record.top, record, work, None, transient)
        except Forbidden as refusal:
            # Without the random letters, repeats of the event fold into one.
            raise Forbidden(str(refusal).replace(name, prefix)) from None

    def refused(
        self, message: str, first: float = 0.005, most: float = 1000.0, reason: str = "FailedCreate"
    ) -> None:
        """Freed quota wakes no controller upstream: it backs off and asks again."""
        self.cluster.record(self.record, reason, message)
        self.refusal = Stuck(str(self), self.refusal.since if self.refusal else self.clock.now, message)
        self.queue.retry(self, first, most)

    def accepted(self) -> None:
        if self.refusal is not None:
            self.refusal = None
            self.queue.forget(self)
            self.queue.cancel(self)


class WorkloadManager(Manager[W]):
    """Keeps its counts up to date from each change to a pod, so that no sync has to visit them all."""

    availability_lag: ClassVar[float] = 0.0
    """How long after minReadySeconds upstream's controller looks at a pod again."""

    def __init__(self, cluster: Cluster, record: Record[W], queue: Queue) -> None:
        super().__init__(cluster, record, queue)
        self._min_ready = record.obj.spec.min_ready_seconds
        self._warming: dict[Pod, Timer] = {}
        record.on_pod = self.on_pod

    @abstractmethod
    def on_pod(self, pod: Pod) -> None:
        """One of its pods changed, or became available."""

    def set_min_ready(self, seconds: int) -> None:
        if seconds != self._min_ready:
            self._min_ready = seconds
            for pod in self.record.pods:
                self.on_pod(pod)

    def track_availability(self, pod: Pod) -> bool:
        """Return whether it has been Ready for long enough. If that is still to come, call `on_pod` then."""
        if self._warming and (timer := self._warming.pop(pod, None)):
            timer.cancel()
        if not pod.ready or pod.terminating is not None:
            return False
        if not self._min_ready or (due := rounded(pod.ready_changed + self._min_ready)) <= self.clock.now:
            return True
        self._warming[pod] = self.clock.at(due + self.availability_lag, self.on_pod, pod)
        return False


class RevisionedManager(WorkloadManager[W]):
    """For the kinds that tell old pods from new by the label controller-revision-hash."""

    availability_lag = 1.0

    def __init__(self, cluster: Cluster, record: Record[W], queue: Queue) -> None:
        super().__init__(cluster, record, queue)
        # In a dump, the first template has the name that the real controller gave it.
        first = record.obj.template_digest
        self._first = record.obj.spec.template.metadata.labels.get(REVISION) or self.revision_name(first)
        self._revision_names[first] = self._first
        self.revision = self._first

    def on_object(self) -> None:
        self.revision = self.revision_name(self.record.obj.template_digest)
        self.set_min_ready(self.record.obj.spec.min_ready_seconds)

    def revision_of(self, pod: Pod) -> str:
        """A pod with no label, such as an adopted one, is of the first revision."""
        return pod.template.rules.labels.get(REVISION, self._first)


class Controller(Generic[M]):
    """Gives each object of a kind a manager, and syncs those that went stale."""

    def __init__(
        self, cluster: Cluster, kind: type[K], manage: Callable[[Cluster, Record[K], Queue], M]
    ) -> None:
        self.managers: dict[Record[Any], M] = {}
        self._cluster, self._manage = cluster, manage
        self._queue = Queue(cluster.clock, _sync)
        cluster.store.watch(kind, self._on_object)
        cluster.on.stuck.append(self._stuck)

    def _on_object(self, record: Record[Any]) -> None:
        if record.deleted:
            self._queue.add(self.managers.pop(record))
            return
        manager = self.managers.get(record)
        if manager is None:
            manager = self.managers[record] = self._manage(self._cluster, record, self._queue)
        manager.on_object()
        self._queue.add(manager)

    def wake_owner(self, child: Record[Any]) -> None:
        if child.owner is not None and child.owner in self.managers:
            self._queue.add(self.managers[child.owner])

    def _stuck(self) -> Iterator[Stuck]:
        return filter(None, (manager.stuck() for manager in self.managers.values()))


def _sync(manager: Manager[Any]) -> None:
    if manager.record.deleted:
        manager.clean_up()
    else:
        manager.sync()


def condition_of(pod: Pod) -> str:
    """Say why a pod is not available, to follow `which is`."""
    if pod.terminating is not None:
        node = pod.node
        lost = node is None or node.removed is not None or node.ready != "True"
        return f"Terminating on {pod.node_name}" + (", a node that does not answer" if lost else "")
    if not pod.node_name:
        return "Pending"
    if pod.ready:
        return "not yet Ready for minReadySeconds"
    restarts = f" after {counted(pod.restarts, 'restart')}" if pod.restarts else ""
    return f"not Ready on {pod.node_name}{restarts}"
