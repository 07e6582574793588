"""What the forks of a simulation share, so that a fork costs no more late in a run than early."""

from array import array
from typing import Any, Generic, TypeVar, cast

S = TypeVar("S", bound="list[Any] | array[Any]")

_WORTH_SHARING = 64
_KEPT = 16


class Immutable:
    """Marks a class whose instances never change, nor lead to anything that does. Forks share them."""

    __slots__ = ()


class Sealed(Immutable):
    """Holds a value that nobody will change again."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class History(Generic[S]):
    """A list or an array that only grows, of items that never change."""

    __slots__ = ("_sealed", "recent")

    def __init__(self, empty: S) -> None:
        self.recent: S = empty
        """Append here. It stays the same object, but a fork may take all but its last 16 items away."""
        self._sealed: list[Sealed] = []

    def whole(self) -> S:
        """Return a copy of all the items."""
        items: Any = self.recent[:0]
        for part in (*(sealed.value for sealed in self._sealed), self.recent):
            items += part
        return cast(S, items)

    def __getstate__(self) -> object:
        if len(self.recent) > _WORTH_SHARING:
            self._sealed.append(Sealed(self.recent[:-_KEPT]))
            del self.recent[:-_KEPT]
        return None, {"recent": self.recent, "_sealed": self._sealed}
