"""One node's kubelet: which pods it takes on, and what it can tell the control plane."""

from collections import deque

from ksim.api.kubelet_settings import Images
from ksim.api.node import MEMORY_PRESSURE
from ksim.cluster.clock import Phase
from ksim.cluster.cluster import Cluster
from ksim.cluster.program import Repertoire
from ksim.cluster.records import Health, Node, Pod
from ksim.cluster.workqueue import WorkQueue
from ksim.kubelet import admission
from ksim.kubelet.cgroups import Cgroups, Room
from ksim.kubelet.eviction import EvictionManager
from ksim.kubelet.images import ImageManager, Registry
from ksim.kubelet.load import Balancer
from ksim.kubelet.pod_worker import PodWorker
from ksim.kubelet.steady import SteadyPods
from ksim.kubelet.use_log import UseLog


class Shared:
    """What the kubelets of a run have in common."""

    def __init__(self, cluster: Cluster, programs: Repertoire) -> None:
        spec = cluster.scenario.spec
        self.cluster, self.clock, self.programs = cluster, cluster.clock, programs
        self.settings = spec.kubelet
        self.pools = {pool.name: pool for pool in spec.node_pools}
        self.log = UseLog()
        self.use_watchers = cluster.on.pod_use
        self.balancer = Balancer(cluster)
        self.registry = None if spec.images == Images() else Registry(cluster)
        self.stale = WorkQueue[Cgroups](cluster.clock, Cgroups.settle, Phase.KUBELET)
        self.trusts_scheduler = cluster.scenario.scheduler_configuration is None
        """The default filters include all of admission's, so what they have just passed needs no check."""
        self.kubelets: list[Kubelet] = []
        """By node id."""
        self.workers: dict[Pod, PodWorker] = {}
        self.steady = SteadyPods(self)

    def tell_of_use(self, pod: Pod) -> None:
        for watch in self.use_watchers:
            watch(pod)


class Kubelet:
    __slots__ = (
        "_backlog",
        "_crashed",
        "_making_room",
        "cgroups",
        "connected",
        "eviction",
        "id",
        "images",
        "node",
        "powered",
        "pressure",
        "shared",
    )

    def __init__(self, shared: Shared, node: Node) -> None:
        self.shared, self.node, self.id = shared, node, node.id
        self.connected = True
        self.powered = True
        self.pressure = False
        """The MemoryPressure condition, which the eviction manager keeps."""
        self._crashed = False
        self._backlog: list[Pod] = []
        """Pods that it has not looked at, because it is cut off or is making room for a critical pod."""
        self._making_room = False
        self.cgroups = Cgroups(self, self.measure_room())
        self.eviction = EvictionManager(self)
        self.images = ImageManager(self, shared.registry) if shared.registry else None
        if any(taint.key == MEMORY_PRESSURE for taint in node.taints):
            self.eviction.start_under_pressure()

    def __str__(self) -> str:
        return self.node.name

    def measure_room(self) -> Room:
        return Room.of(self.node, self.shared.pools.get(self.node.pool or ""), self.shared.settings)

    def workers(self, *, of_steady: bool = True) -> list[PodWorker]:
        """Return them in the order in which it took their pods on. Steady pods get one, or are left out."""
        find = self.shared.steady.hand_over if of_steady else self.shared.workers.get
        return sorted(filter(None, map(find, self.node.pods)), key=lambda worker: not worker.resumed)

    def add_pod(self, pod: Pod, *, fresh: bool = True) -> None:
        if self._making_room or not self.connected:
            self._backlog.append(pod)
            return
        shared = self.shared
        passed = (
            fresh and shared.trusts_scheduler and not (pod.template.rules.spec.node_name or self.pressure)
        )
        untouched = pod.start_time is None and pod.started is None and pod.terminating is None
        if passed and untouched and self.images is None and not pod.unattached and shared.steady.start(self, pod):
            return
        worker = PodWorker(self, pod, shared.programs.conducts(pod))
        if pod.started is not None:
            shared.workers[pod] = worker
            worker.resume()
        elif pod.terminating is not None:
            shared.workers[pod] = worker
            worker.stop(0.0)
        elif passed:
            shared.workers[pod] = worker
            worker.start()
        else:
            self._admit(worker)

    def _admit(self, worker: PodWorker) -> None:
        others = [one for one in self.workers() if one.holds_room]
        self.shared.workers[worker.pod] = worker
        verdict = admission.judge(self, worker.pod, others)
        if isinstance(verdict, admission.Rejection):
            worker.reject(*verdict)
        else:
            self._make_room((worker, deque(verdict)))

    def _make_room(self, task: tuple[PodWorker, deque[PodWorker]]) -> None:
        """Stop the victims one after another, and then start the pod."""
        worker, victims = task
        while victims:
            victim = victims.popleft()
            if victim.holds_room and self.powered:
                self._making_room = True
                message = "Preempted in order to admit critical pod"
                gone = victim.evict("Preempting", message, victim.grace)
                self.shared.clock.at(gone, self._make_room, task, Phase.CONTROLLERS)
                return
        if worker.holds_room:
            worker.start()
        if self._making_room:
            self._making_room = False
            self._catch_up()

    def terminate(self, pod: Pod) -> None:
        worker = self.shared.workers.get(pod)
        if worker is not None and self.connected:
            worker.stop(pod.grace)

    def note_health(self) -> None:
        """Reports stop at once. The rest waits for `sync_health`, since a watcher calls no verb."""
        self.connected = False
        self.workers()  # A pod can be steady only while its end would be reported.
        if self.node.health is Health.FAILED or self.node.removed is not None:
            self._crashed = True

    def sync_health(self) -> None:
        if self._crashed and self.powered:
            self.powered = False
            if self.images:
                self.images.abort()
            for worker in self.workers():
                worker.crash()
        self._crashed = False
        if self.node.removed is not None or self.node.health is Health.FAILED:
            return
        self.connected = self.node.health is Health.UP
        rebooted, self.powered = not self.powered, True
        for worker in self.workers():
            pod = worker.pod
            if self.connected and pod.terminating is not None:
                worker.stop(pod.grace)
            if rebooted and pod.ended is None:
                worker.reboot()
            if pod.ended is None:
                worker.report()
        self.eviction.report()
        self._catch_up()

    def _catch_up(self) -> None:
        pods, self._backlog = self._backlog, []
        for pod in pods:
            if pod.ended is None:
                self.add_pod(pod, fresh=False)
