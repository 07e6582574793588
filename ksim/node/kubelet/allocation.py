"""Resizing in place: which of the resizes that a node's pods ask for it grants."""

from collections.abc import Mapping

from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.records import Pod
from ksim.cluster.resize import larger
from ksim.cluster.size import Size
from ksim.cluster.template import Template
from ksim.node.kernel.load_balancer import LoadBalancer
from ksim.node.kubelet.pod_worker import PodWorker


class AllocationManager:
    """A resize that does not fit now is deferred, and tried again whenever room is freed."""

    def __init__(self, workers: Mapping[Pod, PodWorker], balancer: LoadBalancer) -> None:
        self._workers, self._balancer = workers, balancer
        self.pending: dict[Pod, str] = {}
        """With why each waits, oldest first."""

    def retry_pending_resizes(self) -> None:
        workers = [
            worker for pod in self.pending if (worker := self._workers.get(pod)) and worker.outcome is None
        ]
        self.pending = {worker.pod: self.pending[worker.pod] for worker in workers}
        for worker in sorted(workers, key=_urgency):
            if worker.machine.connected and (desired := worker.pod.resize):
                self._handle(worker, desired)

    def _handle(self, worker: PodWorker, desired: Size) -> None:
        pod, machine, allotted = worker.pod, worker.machine, worker.size
        reason, why = _obstacle(worker, desired)
        if why and why != self.pending[pod]:
            worker.record(reason, why)
        self.pending[pod] = why
        if reason in ("", "ResizeInfeasible"):
            del self.pending[pod]
        counted = (
            desired if not reason else allotted if reason == "ResizeInfeasible" else larger(desired, allotted)
        )
        machine.cluster.update_pod(pod, Template(pod.template.rules, counted))
        if not reason:
            pod.resize = None
            self._balancer.set_backend(worker, machine.cgroup, False)
            worker.resize(desired, machine.programs.of(pod))
            self._balancer.set_backend(worker, machine.cgroup, pod.ready and pod.terminating is None)
            worker.record("ResizeCompleted", "Pod resize completed")


def _obstacle(worker: PodWorker, desired: Size) -> tuple[str, str]:
    """Return the reason and message of the event that says why not, or two empty texts."""
    machine, now = worker.machine, worker.machine.clock.now
    for resource in (MEMORY, CPU):
        asked, capacity = desired.requests[resource], machine.node.allocatable[resource]
        if asked > capacity:
            figures = f"{resource}, requested: {asked}, capacity: {capacity}"
            return "ResizeInfeasible", f"Node didn't have enough capacity: {figures}"
    for resource in (CPU, MEMORY):
        asked, capacity = desired.requests[resource], machine.node.allocatable[resource]
        used = capacity - machine.free(resource) - worker.size.requests[resource]
        if asked > max(capacity - used, worker.size.requests[resource]):
            figures = f"{resource}, requested: {asked}, used: {used}, capacity: {capacity}"
            return "ResizeDeferred", f"Node didn't have enough resource: {figures}"
    for container in worker.containers:
        limit = desired.containers[container.program.place].limits.get(MEMORY)
        if (
            container.running
            and limit
            and container.bytes_used(now) > limit
            and MEMORY not in worker.restarts_for(container)
        ):
            return (
                "ResizeError",
                f"cannot decrease the memory limit of container {container.name} below its usage",
            )
    return "", ""


def _urgency(worker: PodWorker) -> tuple[bool, int, bool]:
    """Those that ask for no more go first, then the higher priority, then Guaranteed pods."""
    desired, allotted = worker.pod.resize or worker.size, worker.size
    grows = desired.cpu > allotted.cpu or desired.memory > allotted.memory
    return grows, -worker.pod.priority, allotted.qos != "Guaranteed"
