"""Graceful node shutdown: ordinary pods are stopped first, then critical ones, and then the power goes."""

from collections.abc import Mapping

from ksim.cluster.records import Health, Pod
from ksim.engine.clock import Phase
from ksim.node.kubelet.admission import CRITICAL_PRIORITY
from ksim.node.kubelet.machine import Machine
from ksim.node.kubelet.pod_worker import PodWorker


class NodeShutdown:
    """One shutdown of a node. A group's turn ends when its pods have stopped."""

    def __init__(self, machine: Machine, workers: Mapping[Pod, PodWorker]) -> None:
        settings = machine.cluster.scenario.spec.kubelet
        critical = settings.shutdown_grace_period_critical_pods
        active = [worker for worker in workers.values() if worker.holds_room]
        self._machine, self._boot = machine, machine.boots
        self._groups = [
            (period, [worker for worker in active if (worker.pod.priority >= CRITICAL_PRIORITY) is last])
            for period, last in ((settings.shutdown_grace_period - critical, False), (critical, True))
        ]

    def start(self) -> None:
        cluster, node = self._machine.cluster, self._machine.node
        cluster.update_node(node, ready="False")
        cluster.record(node, "Shutdown", "Shutdown manager detected shutdown event")
        cluster.record(node, "NodeNotReady", f"Node {node.name} status is now: NodeNotReady")
        self._kill_pods()

    def _kill_pods(self) -> None:
        machine, node = self._machine, self._machine.node
        if machine.boots != self._boot:
            return
        if self._groups and machine.powered:
            period, workers = self._groups.pop(0)
            message = "Pod was terminated in response to imminent node shutdown."
            gone = [w.evict("Terminated", message, min(w.grace, period)) for w in workers if w.holds_room]
            machine.clock.at(max(gone, default=0.0), NodeShutdown._kill_pods, self, Phase.CONTROLLERS)
        elif node.shutting_down:
            machine.cluster.set_health(node, Health.FAILED)
            node.shutting_down = False
        elif node.health is Health.UP:  # It was called off.
            machine.cluster.update_node(node, ready="True")
