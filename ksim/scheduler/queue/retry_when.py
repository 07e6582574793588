"""Tells cheaply that a pod which stands alone in the queue, for want of room, would fail as it did."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.filters import Nominated


@dataclass(slots=True)
class Vigil:
    """The pod awaits its victims, leads a line of like pods, or has a policy that chose to wait."""

    cluster: Cluster
    pod: Pod
    ahead_of: Callable[[Pod], Nominated | None] | None
    until: float
    spared: Container[Pod] | None
    """The pods that its policy will not evict, or None if it may evict none."""
    version: int
    layout: int
    nominated: Node | None = None

    def holds(self) -> bool:
        snapshot = self.cluster.snapshot
        if self.layout != snapshot.layout or self.cluster.clock.now >= self.until:
            return False
        if self.pod.nominated is not self.nominated:
            return False
        if self.version != snapshot.version:
            for row in (snapshot.load_versions[: len(snapshot.nodes)] > self.version).nonzero()[0].tolist():
                node = snapshot.nodes[row]
                if node is self.nominated or self._may_take(node):
                    return False
            self.version = snapshot.version
        return True

    def _may_take(self, node: Node) -> bool:
        snapshot = self.cluster.snapshot
        room, priority = snapshot.free[:, node.row].tolist(), self.pod.priority
        if self.spared is not None:
            for other in node.held:
                if other.template.rules.priority < priority and (
                    other not in self.spared or not other.active
                ):
                    for index, amount in snapshot.columns_of(other.template.size):
                        room[index] += amount
        if not snapshot.has_room(room, self.pod):
            return False
        ahead = self.ahead_of(self.pod) if self.ahead_of else None
        return not ahead or snapshot.has_room(room, self.pod, ahead.get(node.row, ()))
