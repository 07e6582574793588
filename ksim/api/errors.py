"""The errors that users see, and the words that they share."""

from collections.abc import Iterable

from ksim.api.phrases import nearest

_MOST_LISTED = 12


class InputError(Exception):
    """The input is wrong. The message says where, and what to write."""


class PluginError(Exception):
    """A plugin raised, or gave an impossible answer. The message names it, the pod and the time."""


class SimulationError(Exception):
    """The run cannot go on, as when one instant never settles."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists some."""
    names = sorted(known)
    if meant := nearest(name, names):
        return f"Did you mean {meant!r}?"
    if not names:
        return "There are none."
    more = ", ..." if len(names) > _MOST_LISTED else "."
    return f"Write one of: {', '.join(names[:_MOST_LISTED])}{more}"


def strict_error(warnings: Iterable[str]) -> InputError:
    return InputError("\n".join(("--strict makes warnings errors:", *warnings)))
