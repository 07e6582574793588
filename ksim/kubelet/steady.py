"""Most pods start at once and are never troubled. They get a PodWorker only when something needs one."""

from typing import TYPE_CHECKING, final

from ksim.cluster.program import Conduct, Process
from ksim.cluster.records import SUCCEEDED, Pod
from ksim.kubelet.container import Container
from ksim.kubelet.pod_worker import PodWorker
from ksim.kubelet.use_log import UseLog

if TYPE_CHECKING:
    from ksim.kubelet.kubelet import Kubelet


@final
class SteadyPod:
    """A pod with one container, Ready since it started, and of constant use. It is that program's host."""

    __slots__ = ("conduct", "container", "kubelet", "pod", "process", "restarts")

    process: Process | None

    def __init__(self, kubelet: "Kubelet", pod: Pod, conduct: Conduct) -> None:
        self.kubelet, self.pod, self.conduct = kubelet, pod, conduct
        self.restarts = 0
        self.container: Container | None = None
        """Set once a worker has taken over."""
        kubelet.pods[pod] = self
        kubelet.cgroups.add(conduct.cpu_peak, conduct.memory_peak)
        self.process = conduct.launch(pod, self)
        kubelet.shared.cluster.start_ready(pod)

    def exited(self, code: int) -> None:
        pod, kubelet, conduct = self.pod, self.kubelet, self.conduct
        self.process = None
        if (
            code
            or self.container
            or not (kubelet.connected and conduct.ends_pod)
            or kubelet.shared.use_watchers
        ):
            (self.container or self.hand_over().containers[0]).exited(code)
            return
        shared = kubelet.shared
        self.write_use(shared.log, shared.clock.now)
        kubelet.cgroups.add(-conduct.cpu_peak, -conduct.memory_peak)
        del kubelet.pods[pod]
        shared.cluster.finish_pod(pod, SUCCEEDED)

    def write_use(self, log: UseLog, now: float) -> None:
        pod, conduct = self.pod, self.conduct
        log.add_flat(self.kubelet.id, pod.top.id, pod.started or 0.0, now, conduct.cpu, conduct.memory)

    def hand_over(self) -> PodWorker:
        """Put in its place the worker that would have run it so far."""
        worker = self.kubelet.pods[self.pod] = PodWorker(self.kubelet, self.pod, [self.conduct])
        self.container = worker.take_over(self.process)
        self.process = None
        return worker
