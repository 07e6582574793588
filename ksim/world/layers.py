"""How `for` undoes one event without undoing another.

An event with `for` lays its value over what was there. When its time is up it takes away only its own layer,
and the newest one that is left shows. An event without `for` replaces them all.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

Undos = list[Callable[[], object]]


@dataclass(frozen=True)
class Setting(Generic[T]):
    """One thing that events change, such as one label of one node."""

    key: Hashable
    read: Callable[[], T]
    write: Callable[[T], object]


@dataclass(slots=True, eq=False)
class _Layer(Generic[T]):
    value: T


class Layers:
    def __init__(self) -> None:
        self._stacks: dict[Hashable, list[_Layer[Any]]] = {}

    def put(self, setting: Setting[T], value: T, undos: Undos | None) -> None:
        """Write the value: for good, or until the function that is added to `undos` is called."""
        if undos is None:
            self._stacks.pop(setting.key, None)
        else:
            stack = self._stacks.setdefault(setting.key, [_Layer(setting.read())])
            layer = _Layer(value)
            stack.append(layer)
            undos.append(lambda: self._lift(setting, stack, layer))
        setting.write(value)

    def _lift(self, setting: Setting[T], stack: list[_Layer[T]], layer: _Layer[T]) -> None:
        if self._stacks.get(setting.key) is not stack:
            return
        was_showing = stack[-1] is layer
        stack.remove(layer)
        if len(stack) == 1:
            del self._stacks[setting.key]
        if was_showing:
            setting.write(stack[-1].value)
