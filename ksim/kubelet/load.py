"""Splits an owner's load as a Service would: among the pods that the control plane holds to be Ready."""

from ksim.cluster.clock import Phase
from ksim.cluster.cluster import Cluster
from ksim.cluster.program import Load
from ksim.cluster.records import Pod
from ksim.cluster.workqueue import WorkQueue
from ksim.kubelet.container import Container


class Balancer:
    def __init__(self, cluster: Cluster) -> None:
        self._on = cluster.on
        self._backends: dict[Load, dict[Pod, dict[Container, None]]] = {}
        """With their running containers. A pod on a dead node has none, and its share is lost."""
        self._loads: dict[Pod, dict[Load, None]] = {}
        self._stale = WorkQueue[Load](cluster.clock, self._split, Phase.KUBELET)

    def join(self, container: Container, load: Load) -> None:
        if not self._backends:
            self._on.pod_ready.append(self._on_change)
            self._on.pod_terminating.append(self._on_change)
            self._on.pod_ended.append(self._on_ended)
        pod = container.worker.pod
        self._backends.setdefault(load, {}).setdefault(pod, {})[container] = None
        self._loads.setdefault(pod, {})[load] = None
        container.cpu, container.cpu_peak = 0.0, 0
        if pod.ready:
            self._stale.add(load)

    def leave(self, container: Container, load: Load) -> None:
        self._backends[load].get(container.worker.pod, {}).pop(container, None)

    def _on_change(self, pod: Pod) -> None:
        for load in self._loads.get(pod, ()):
            self._stale.add(load)

    def _on_ended(self, pod: Pod) -> None:
        for load in self._loads.pop(pod, ()):
            del self._backends[load][pod]

    def _split(self, load: Load) -> None:
        backends = self._backends[load]
        ready = sum(pod.ready and pod.terminating is None for pod in backends)
        for pod, containers in backends.items():
            for container in containers:
                cpu = container.conduct.cpu / ready if pod.ready and pod.terminating is None else 0.0
                if cpu != container.cpu:
                    container.set_cpu(cpu)
