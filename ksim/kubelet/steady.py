"""Most pods have one container, are Ready at once, and are never troubled. Those are steady.

A steady pod has no worker, container or process. It gets them, as they would be by then, the moment that
anything else touches it or asks about it.
"""

from typing import TYPE_CHECKING

from ksim.cluster.records import SUCCEEDED, Pod
from ksim.kubelet.pod_worker import PodWorker

if TYPE_CHECKING:
    from ksim.kubelet.kubelet import Kubelet, Shared


class SteadyPods:
    def __init__(self, shared: "Shared") -> None:
        self._shared, self._cluster, self._kubelets = shared, shared.cluster, shared.kubelets
        self._on_success = self._finish

    def start(self, kubelet: "Kubelet", pod: Pod) -> bool:
        """Return False if it needs a worker."""
        shared = self._shared
        conduct = shared.programs.conducts(pod)[0]
        if conduct.steady is None or not conduct.steady.start(pod, self._on_success):
            return False
        pod.steady = conduct
        kubelet.cgroups.add(conduct.cpu_peak, conduct.memory_peak)
        self._cluster.start_ready(pod)
        if shared.use_watchers:
            shared.tell_of_use(pod)
        return True

    def _finish(self, pod: Pod) -> None:
        conduct, node, shared = pod.steady, pod.node, self._shared
        assert conduct is not None
        assert node is not None
        pod.steady = None
        shared.log.add_steady(pod, conduct, node.id, shared.clock.now)
        self._kubelets[node.id].cgroups.add(-conduct.cpu_peak, -conduct.memory_peak)
        if shared.use_watchers:
            shared.tell_of_use(pod)
        self._cluster.finish_pod(pod, SUCCEEDED)

    def hand_over(self, pod: Pod) -> PodWorker | None:
        """Return the pod's worker, if it has started or been refused. This calls no verb."""
        conduct, workers = pod.steady, self._shared.workers
        if conduct is not None and pod.node is not None:
            pod.steady = None
            workers[pod] = PodWorker(self._kubelets[pod.node.id], pod, [conduct])
            workers[pod].take_over()
        return workers.get(pod)
