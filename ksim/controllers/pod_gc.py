"""The pod garbage collector: removes pods that no kubelet will, and the oldest finished ones."""

import heapq

from ksim.api.kubernetes.node import OUT_OF_SERVICE
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.engine.clock import Hold, Phase
from ksim.engine.ticker import Ticker

_PERIOD = 20.0
_QUARANTINE = 40.0


class PodGarbageCollector:
    """Plays only those of upstream's passes that have something to collect."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._threshold = cluster.scenario.spec.controllers.terminated_pod_gc_threshold
        self._finished: dict[Pod, None] = {}
        self._oldest: list[tuple[bool, float, int, Pod]] = []
        """A heap of the finished pods, and of some that are gone since."""
        self._trim = Ticker(self._clock, _PERIOD, self._gc_terminated, Phase.CONTROLLERS)
        self._out_of_service: dict[Node, None] = {}
        self._sweep = Ticker(self._clock, _PERIOD, self._gc_terminating, Phase.CONTROLLERS)
        cluster.on.pod_prebound.append(self._on_prebound)
        cluster.on.node_removed.append(self._on_node_removed)
        cluster.on.node_added.append(self._on_node)
        cluster.on.node_changed.append(self._on_node)
        if self._threshold > 0:
            cluster.on.pod_finished.append(self._on_finished)

    def _next_pass(self) -> float:
        return self._sweep.first_from(self._clock.now)

    def _force_delete(self, pod: Pod) -> None:
        self._cluster.delete_pod(pod, 0, "PodGC", "DeletionByPodGC")

    # Pods whose Node is gone

    def _on_prebound(self, pod: Pod) -> None:
        if pod.node is None and pod.ended is None:
            self._clock.at(self._next_pass() + _QUARANTINE, self._collect_homeless, pod, Phase.CONTROLLERS)

    def _collect_homeless(self, pod: Pod) -> None:
        if pod.node is None:
            self._force_delete(pod)

    def _on_node_removed(self, node: Node) -> None:
        self._out_of_service.pop(node, None)
        if node.pods or node.finished:
            self._clock.at(self._next_pass() + _QUARANTINE, self._gc_orphaned, node, Phase.CONTROLLERS)

    def _gc_orphaned(self, node: Node) -> None:
        for pod in [*node.pods, *node.finished]:
            self._force_delete(pod)

    # Terminating pods on a node that is declared out of service

    def _on_node(self, node: Node, _: object = None) -> None:
        if node.ready != "True" and any(taint.key == OUT_OF_SERVICE for taint in node.taints):
            if self._on_terminating not in self._cluster.on.pod_terminating:
                self._cluster.on.pod_terminating.append(self._on_terminating)
            self._out_of_service[node] = None
            self._sweep.request(self._clock.now)
        else:
            self._out_of_service.pop(node, None)

    def _on_terminating(self, pod: Pod) -> None:
        if pod.grace and pod.node in self._out_of_service:
            self._sweep.request(self._clock.now)

    def _gc_terminating(self) -> None:
        for pod in [pod for node in self._out_of_service for pod in node.pods if pod.terminating is not None]:
            self._cluster.delete_pod(pod, 0)

    # Finished pods

    def _on_finished(self, pod: Pod) -> None:
        if pod.terminating is not None:
            return
        if not self._oldest and self._on_removed not in self._cluster.on.pod_removed:
            self._cluster.on.pod_removed.append(self._on_removed)
        self._finished[pod] = None
        heapq.heappush(self._oldest, (pod.reason != "Evicted", pod.born, pod.uid, pod))
        if len(self._finished) > self._threshold:
            self._trim.request(self._clock.now, Hold.BACKGROUND)
        elif len(self._oldest) > 2 * len(self._finished) + 16:
            self._oldest = sorted(entry for entry in self._oldest if not entry[-1].removed)

    def _on_removed(self, pod: Pod) -> None:
        self._finished.pop(pod, None)

    def _gc_terminated(self) -> None:
        while len(self._finished) > self._threshold:
            self._cluster.delete_pod(heapq.heappop(self._oldest)[-1], 0)
