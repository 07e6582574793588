"""Pods that have preempted, and the nodes on which room is kept for them."""

from collections.abc import Callable

from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Node, Pod

Nominated = dict[int, list[Pod]]
"""By row, the nominated pods that another pod must leave room for."""


class Nominator:
    """Upstream's nominator."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.by_node: dict[Node, list[Pod]] = {}
        self.on_released: list[Callable[[Pod], object]] = []
        """Told of a pod that gives up the room that was kept for it, and does not take it."""
        self._snapshot = snapshot

    def nominate(self, pod: Pod, node: Node | None, *, placed_on: Node | None = None) -> None:
        """Set, move or clear a nomination."""
        before, pod.nominated = pod.nominated, node
        if before is not None and pod in self.by_node.get(before, ()):
            self.by_node[before].remove(pod)
            if not self.by_node[before]:
                del self.by_node[before]
            self._snapshot.peers.nominations -= 1
            self._snapshot.touch(before)
            for watch in () if before in (node, placed_on) else self.on_released:
                watch(pod)
        if node is not None:
            self.by_node.setdefault(node, []).append(pod)
            self._snapshot.peers.nominations += 1
            self._snapshot.touch(node)
            if self._snapshot.peers.learn(pod.template.rules):
                self._snapshot.relayout()

    def ahead_of(self, pod: Pod) -> Nominated | None:
        if not self.by_node:
            return None
        return {
            node.row: pods for node in self.by_node if node.row >= 0 and (pods := self.ahead_on(pod, node))
        }

    def ahead_on(self, pod: Pod, node: Node) -> list[Pod]:
        priority, pods = pod.template.rules.priority, self.by_node[node]
        return [other for other in pods if other.template.rules.priority >= priority and other is not pod]
