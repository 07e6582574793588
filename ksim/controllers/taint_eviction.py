"""The taint eviction controller: deletes pods from nodes whose NoExecute taints they do not outlast."""

import math

from ksim.api.kubernetes.node import Taint
from ksim.api.kubernetes.placement import Toleration
from ksim.api.values.units import LONGEST_DURATION
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.engine.clock import Phase, Timer
from ksim.engine.workqueue import WorkQueue

_REASON = "TaintManagerEviction"
_SHORTEST_STAY = 1.0
"""For a pod that was only just made, whose replacement could come to the same node without end."""


class TaintEvictionController:
    """Deletes the pods that do not tolerate a NoExecute taint, or no longer do."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._taints: dict[Node, list[Taint]] = {}
        """The NoExecute taints of the nodes that have any."""
        self._timers: dict[Pod, Timer] = {}
        self._stale_nodes = WorkQueue[Node](cluster.clock, self._sync_node)
        self._stale_pods = WorkQueue[Pod](cluster.clock, self._sync_pod)
        self._watching_pods = False
        cluster.on.node_added.append(self._on_node)
        cluster.on.node_changed.append(self._on_node)
        cluster.on.node_removed.append(self._on_node)

    def _on_node(self, node: Node, _: object = None) -> None:
        if node.taints or node in self._taints:
            self._stale_nodes.add(node)

    def _on_pod(self, pod: Pod, _: object = None) -> None:
        if pod.node in self._taints:
            self._stale_pods.add(pod)

    def _sync_node(self, node: Node) -> None:
        taints = [taint for taint in node.taints if taint.effect == "NoExecute" and node.removed is None]
        if taints == self._taints.get(node, []):
            return
        if taints:
            self._taints[node] = taints
            self._watch_pods()
        else:
            del self._taints[node]
        # Upstream's timers fire side by side.
        order = self._cluster.stream("evictions", node.name, self._cluster.clock.now)
        for pod in order.shuffled([*node.pods, *node.finished]):
            self._sync_pod(pod)

    def _watch_pods(self) -> None:
        if not self._watching_pods:
            self._watching_pods = True
            self._cluster.on.pod_bound.append(self._on_pod)
            self._cluster.on.pod_updated.append(self._on_pod)
            self._cluster.on.pod_terminating.append(self._cancel)
            self._cluster.on.pod_removed.append(self._cancel)

    def _sync_pod(self, pod: Pod) -> None:
        if pod.removed or pod.terminating is not None or pod.node is None:
            return
        seconds = _tolerated_for(pod.template.rules.nodes.tolerations, self._taints.get(pod.node, []))
        clock = self._cluster.clock
        if not seconds and pod.born == clock.now:
            seconds = _SHORTEST_STAY
        if seconds is None:
            self._evict(pod)
        elif seconds > LONGEST_DURATION:
            if self._cancel(pod):
                self._cluster.record(pod, _REASON, f"Cancelling deletion of Pod {pod}")
        elif pod not in self._timers:
            # As upstream, a count that has begun stands, whichever tolerated taints come and go.
            self._timers[pod] = clock.at(clock.now + seconds, self._evict, pod, Phase.CONTROLLERS)

    def _cancel(self, pod: Pod) -> bool:
        timer = self._timers.pop(pod, None)
        if timer is not None:
            timer.cancel()
        return timer is not None

    def _evict(self, pod: Pod) -> None:
        self._cluster.record(pod, _REASON, f"Marking for deletion Pod {pod}")
        self._cluster.delete_pod(pod, reason=_REASON, disruption="DeletionByTaintManager")


def _tolerated_for(tolerations: tuple[Toleration, ...], taints: list[Taint]) -> float | None:
    """Return None if one of the taints is not tolerated at all. The first toleration that matches counts."""
    least = math.inf
    for taint in taints:
        used = next((toleration for toleration in tolerations if toleration.tolerates(taint)), None)
        if used is None:
            return None
        if used.toleration_seconds is not None:
            least = min(least, max(used.toleration_seconds, 0))
    return least
