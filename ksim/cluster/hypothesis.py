"""Trying changes out on the snapshot. No watcher hears of them, and all are taken back."""

from collections.abc import Callable
from functools import partial
from typing import Self

from ksim.cluster.records import Node, Pod
from ksim.cluster.snapshot import Snapshot


class Hypothesis:
    """Use it in a `with` block, and call no verb inside. The filters see each change at once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._undo: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.revert(0)

    def add_node(self, node: Node) -> None:
        self._snapshot.add_node(node)
        self._undo.append(partial(self._snapshot.remove_node, node))

    def add_pod(self, pod: Pod, node: Node) -> None:
        """The pod must be on no other node. It need not exist in the cluster."""
        self._snapshot.add_pod(pod, node)
        self._undo.append(partial(self._snapshot.remove_pod, pod, node))

    def remove_pod(self, pod: Pod, node: Node) -> None:
        if pod in node.held:
            self._snapshot.remove_pod(pod, node)
            self._undo.append(partial(self._snapshot.add_pod, pod, node))

    def mark(self) -> int:
        """Return a point to revert to."""
        return len(self._undo)

    def revert(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()
