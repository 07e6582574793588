"""How `for` undoes one event without undoing another."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

Undos = list[Callable[[], object]]
Setting = tuple[Callable[..., object], *tuple[Hashable, ...]]
"""One thing that events change: the method that writes it, and the arguments that come before the value."""


@dataclass(slots=True, eq=False)
class _Override:
    """A value that is told apart from an equal one of another event."""

    value: object


class Overrides:
    """An event with `for` overrides what was there. When its time is up only its own value goes, and the
    newest one that is left shows. An event without `for` replaces them all.
    """

    def __init__(self) -> None:
        self._stacks: dict[Setting, list[_Override]] = {}

    def set(self, setting: Setting, old: object, new: object, undos: Undos | None) -> None:
        """Write the new value: for good, or until the function that is added to `undos` is called."""
        if undos is None:
            self._stacks.pop(setting, None)
        else:
            stack = self._stacks.setdefault(setting, [_Override(old)])
            stack.append(_Override(new))
            undos.append(partial(self._undo, setting, stack, stack[-1]))
        setting[0](*setting[1:], new)

    def _undo(self, setting: Setting, stack: list[_Override], override: _Override) -> None:
        if self._stacks.get(setting) is not stack:
            return
        was_showing = stack[-1] is override
        stack.remove(override)
        if len(stack) == 1:
            del self._stacks[setting]
        if was_showing:
            setting[0](*setting[1:], stack[-1].value)
