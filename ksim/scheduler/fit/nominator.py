"""Pods that have preempted, and the nodes on which room is kept for them."""

from collections.abc import Callable

from ksim.cluster.records import Node, Pod
from ksim.cluster.snapshot import Snapshot


class Nominator:
    def __init__(self, snapshot: Snapshot, on_released: Callable[[Pod], object]) -> None:
        self.by_node: dict[Node, list[Pod]] = {}
        self._snapshot, self._on_released = snapshot, on_released

    def nominate(self, pod: Pod, node: Node | None, *, placed_on: Node | None = None) -> None:
        """Move or clear a nomination. Room that the pod gives up, and does not take, is announced."""
        before, pod.nominated = pod.nominated, node
        if before is not None and pod in self.by_node.get(before, ()):
            self.by_node[before].remove(pod)
            if not self.by_node[before]:
                del self.by_node[before]
            self._snapshot.peers.nominations -= 1
            self._snapshot.touch(before)
            if before not in (node, placed_on):
                self._on_released(pod)
        if node is not None:
            self.by_node.setdefault(node, []).append(pod)
            self._snapshot.peers.nominations += 1
            self._snapshot.touch(node)
            if self._snapshot.peers.learn(pod.template.rules):
                self._snapshot.relayout()

    def ahead_of(self, pod: Pod) -> dict[int, list[Pod]]:
        """Return, by row, the other nominated pods that this one must leave room for."""
        priority = pod.template.rules.priority
        return {
            node.row: ahead
            for node, pods in self.by_node.items()
            if node.row >= 0
            and (ahead := [one for one in pods if one.template.rules.priority >= priority and one is not pod])
        }
