"""One node's kubelet: which pods it takes on, and what it can tell the control plane."""

from collections import deque

from ksim.api.kubernetes.workloads import MIRROR
from ksim.cluster.records import Health, Pod
from ksim.cluster.rules import NodeRules
from ksim.cluster.template import Template
from ksim.engine.clock import Phase
from ksim.node.kernel.load_balancer import LoadBalancer
from ksim.node.kubelet import admission
from ksim.node.kubelet.allocation import AllocationManager
from ksim.node.kubelet.eviction import EvictionManager
from ksim.node.kubelet.machine import Machine
from ksim.node.kubelet.pod_worker import PodWorker


class Kubelet:
    """It admits each pod that is bound to its node, and gives it a worker."""

    __slots__ = (
        "_backlog",
        "_crashed",
        "_making_room",
        "allocation",
        "eviction",
        "machine",
        "suited",
        "workers",
    )

    def __init__(self, machine: Machine, workers: dict[Pod, PodWorker], balancer: LoadBalancer) -> None:
        self.machine = machine
        self.workers = workers
        """In the order in which it took their pods on."""
        self.suited: dict[NodeRules, None] = {}
        """The rules that the node's present labels and taints were found to meet."""
        self._crashed = False
        self._backlog: list[Pod] = []
        """Pods that it has not looked at, because it is cut off or is making room for a critical pod."""
        self._making_room = False
        self.allocation = AllocationManager(workers, balancer)
        self.eviction = EvictionManager(machine, workers)
        machine.cgroup.on_memory, machine.on_write = self.eviction.watch_memory, self.eviction.watch_disk

    def __str__(self) -> str:
        return self.machine.node.name

    def handle_pod_addition(self, pod: Pod) -> None:
        machine = self.machine
        if self._making_room or not machine.connected:
            self._backlog.append(pod)
            return
        if pod.resize is not None:  # It is admitted as it now stands.
            machine.cluster.update_pod(pod, Template(pod.template.rules, pod.resize))
            pod.resize = None
        worker = self.workers[pod] = PodWorker(machine, pod, machine.programs.of(pod))
        fits = worker.take_room()
        if pod.started is not None:
            worker.resume()
        elif pod.terminating is not None:
            worker.stop(0.0)
        elif (verdict := self._can_admit_pod(worker, fits)) is None:
            worker.start()
        elif isinstance(verdict, admission.Rejection):
            worker.reject(*verdict)
        else:
            self._make_room((worker, deque(verdict)))

    def _can_admit_pod(self, worker: PodWorker, fits: bool) -> admission.Rejection | list[PodWorker] | None:
        """Return why the pod is refused, or the pods that must stop first, or None if it can start."""
        pod, node = worker.pod, self.machine.node
        rules = pod.template.rules
        if node.shutting_down:
            return admission.Rejection("NodeShutdown", "Pod was rejected as the node is shutting down.")
        if self.eviction.conditions and (refusal := admission.under_pressure(pod, self.eviction.conditions)):
            return refusal
        short = None if fits else admission.shortfall(worker)
        if isinstance(short, admission.Rejection):
            return short
        if rules.nodes not in self.suited or rules.host_ports:
            if refusal := admission.misplaced(node, pod, self._others(worker)):
                return refusal
            if MIRROR not in rules.annotations:
                self.suited[rules.nodes] = None
        return admission.victims(pod, self._others(worker), short) if short else None

    def _others(self, worker: PodWorker) -> list[PodWorker]:
        return [other for other in self.workers.values() if other.holds_room and other is not worker]

    def _make_room(self, task: tuple[PodWorker, deque[PodWorker]]) -> None:
        """Stop the victims one after another, and then start the pod."""
        worker, victims = task
        while victims:
            victim = victims.popleft()
            if victim.holds_room and self.machine.powered:
                self._making_room = True
                gone = victim.evict("Preempting", "Preempted in order to admit critical pod", victim.grace)
                self.machine.clock.at(gone, self._make_room, task, Phase.CONTROLLERS)
                return
        if worker.holds_room:
            worker.start()
        if self._making_room:
            self._making_room = False
            self._catch_up()

    def terminate(self, pod: Pod) -> None:
        worker = self.workers.get(pod)
        if worker is not None and self.machine.connected:
            worker.stop(pod.grace)

    def note_health(self) -> None:
        """Reports stop at once. The rest waits for `sync_health`, since a watcher calls no verb."""
        node, self.machine.connected = self.machine.node, False
        if node.health is Health.FAILED or node.removed is not None:
            self._crashed = True

    def sync_health(self) -> None:
        machine, node = self.machine, self.machine.node
        if self._crashed and machine.powered:
            machine.powered = False
            if machine.images:
                machine.images.abort()
            for worker in list(self.workers.values()):
                worker.crash()
        self._crashed = False
        if node.removed is not None or node.health is Health.FAILED:
            return
        machine.connected = node.health is Health.UP
        rebooted, machine.powered = not machine.powered, True
        if rebooted:
            machine.boots += 1
            self.eviction.restart()
            self._admit_again()
        for pod, worker in list(self.workers.items()):
            if machine.connected and pod.terminating is not None:
                worker.stop(pod.grace)
            if rebooted and pod.ended is None and worker.holds_room:
                worker.reboot()
            if pod.ended is None:
                worker.report()
        self.eviction.report()
        self.allocation.retry_pending_resizes()
        self._catch_up()

    def _admit_again(self) -> None:
        """A kubelet that starts knows none of its pods, and admits them oldest first."""
        active = [
            w
            for w in self.workers.values()
            if w.holds_room and w.outcome is None and w.pod.terminating is None
        ]
        for worker in active:
            worker.release_room()
        for worker in sorted(active, key=lambda worker: worker.pod.born):
            if isinstance(verdict := self._can_admit_pod(worker, worker.take_room()), admission.Rejection):
                worker.reject(*verdict)

    def _catch_up(self) -> None:
        pods, self._backlog = self._backlog, []
        for pod in pods:
            if pod.ended is None:
                self.handle_pod_addition(pod)
