"""Finds the selectors that match some labels, without trying them all."""

from collections.abc import Mapping, Sized
from typing import Any, Generic, NamedTuple, TypeVar

from ksim.api.kubernetes.selectors import Selector

T = TypeVar("T")
Pair = tuple[str, str]


class _Entry(NamedTuple):
    number: int
    selector: Selector
    anchors: list[Pair | None]


class SelectorIndex(Generic[T]):
    """Objects that select pods, each filed under labels that its selector requires."""

    def __init__(self) -> None:
        self._entries: dict[T, _Entry] = {}
        self._anchored: dict[str, dict[Pair | None, dict[T, None]]] = {}
        self._added = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, item: T, namespace: str, selector: Selector | None) -> None:
        """One that is there keeps its place in the order. With None it is dropped."""
        anchored = self._anchored.setdefault(namespace, {})
        old = self._entries.pop(item, None)
        for anchor in old.anchors if old else ():
            del anchored[anchor][item]
        if selector is not None:
            self._added += 1
            anchors = rarest_pairs(selector, anchored)
            self._entries[item] = _Entry(old.number if old else self._added, selector, anchors)
            for anchor in anchors:
                anchored.setdefault(anchor, {})[item] = None

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        """Return them oldest first."""
        if not (anchored := self._anchored.get(namespace)):
            return []
        entries = self._entries
        found = [
            item
            for anchor in (None, *labels.items())
            for item in anchored.get(anchor, ())
            if entries[item].selector.matches(labels)
        ]
        return sorted(found, key=entries.__getitem__)


def rarest_pairs(selector: Selector, index: Mapping[Any, Sized]) -> list[Pair | None]:
    """Return labels of which every matching pod has one, or [None] if the selector requires none."""
    options: list[list[Pair | None]] = [
        [(key, value) for value in dict.fromkeys(values)]
        for key, operator, values in selector
        if operator == "In"
    ]
    return min(
        reversed(options), key=lambda pairs: sum(len(index.get(pair, ())) for pair in pairs), default=[None]
    )
