"""Copies the state of a simulation: for a fork in this process, or as bytes for another.

Both are a pickle. Pods, nodes and their owners all point to each other, so a plain pickle would recurse
through the whole cluster. Here each mutable object is first written empty, and filled in a later round.
"""

import io
import itertools
import pickle
import sys
from collections.abc import Callable
from enum import Enum
from functools import cache
from operator import attrgetter
from types import FunctionType
from typing import Any, SupportsAbs, TypeVar

import simpy

from ksim.api.errors import SimulationError
from ksim.api.kubernetes.annotations import Annotations
from ksim.api.notes import Notes
from ksim.engine.history import Immutable
from ksim.scheduler.profiles.registry import PluginFile

T = TypeVar("T")
_ALIAS = type(SupportsAbs[int])


def dumps(state: object, shared: list[object] | None = None) -> bytes:
    """With `shared`, what never changes is added to that list in place of being written."""
    file = io.BytesIO()
    pickler = _Pickler(file, shared)
    try:
        pickler.dump(state)
        while pickler.unfilled or pickler.slotted:
            batch, pickler.slotted, pickler.unfilled = (pickler.slotted, pickler.unfilled), [], []
            pickler.dump(batch)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise _refusal(pickler.filling, error) from None
    pickler.dump(None)
    return file.getvalue()


def loads(data: bytes, shared: list[object] | None = None) -> Any:
    unpickler = _Unpickler(data, shared or [])
    state = unpickler.load()
    while (batch := unpickler.load()) is not None:
        for obj, values in batch[0]:
            _slot_writer(obj.__class__)(obj, values)
    return state


class _Copying(Enum):
    """How the instances of a class are copied, and why."""

    SHARED = "it never changes"
    IN_ROUNDS = "it is known by its identity, so it can be a key while it is still empty"
    BY_SLOTS = "the same, but quicker: it is one of ksim's, and is nothing but its slots"
    AT_ONCE = "as pickle does"


@cache
def _copying_of(kind: Any) -> _Copying:
    of_input = kind.__module__.startswith("ksim.api.") and kind not in (Notes, Annotations)
    if of_input or issubclass(kind, Immutable | type):
        return _Copying.SHARED
    plain = kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
    if plain and kind is not _Filling and kind.__new__ is object.__new__ and kind.__hash__ is object.__hash__:
        simple = kind.__getstate__ is object.__getstate__ and kind.__setattr__ is object.__setattr__
        slotted = kind.__module__.startswith("ksim.") and not kind.__dictoffset__ and len(_slots_of(kind)) > 1
        return (
            _Copying.BY_SLOTS
            if simple and slotted and not hasattr(kind, "__setstate__")
            else _Copying.IN_ROUNDS
        )
    return _Copying.AT_ONCE


def _slots_of(kind: type) -> list[str]:
    return [
        name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if name != "__weakref__"
    ]


@cache
def _slot_reader(kind: Any) -> Callable[[object], tuple[object, ...]]:
    return attrgetter(*_slots_of(kind))


@cache
def _slot_writer(kind: Any) -> Callable[..., None]:
    """Compiled, as `dataclasses` compiles an `__init__`: one assignment is far quicker than a loop."""
    scope: dict[str, Callable[..., None]] = {}
    exec(f"def write(obj, values): {', '.join(f'obj.{name}' for name in _slots_of(kind))} = values", scope)
    return scope["write"]


class _Filling:
    """Stands for the attributes of an object that was written empty."""

    __slots__ = ("state", "target")

    def __init__(self, target: object, state: object) -> None:
        self.target, self.state = target, state


def _same(target: T) -> T:
    return target


def _shared(index: int) -> object:
    raise NotImplementedError("the unpickler puts the list of shared objects in its place")


class _Pickler(pickle.Pickler):
    """Leaves the attributes of mutable objects in `unfilled` and `slotted`, for the next round."""

    def __init__(self, file: io.BytesIO, shared: list[object] | None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared = shared
        self.unfilled: list[_Filling] = []
        self.slotted: list[tuple[object, tuple[object, ...]]] = []
        self.filling: object = None
        """The object whose attributes are being written."""

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        copying = _copying_of(kind)
        if copying is _Copying.BY_SLOTS:
            try:
                self.slotted.append((obj, _slot_reader(kind)(obj)))
            except AttributeError:  # a slot is not set
                copying = _Copying.IN_ROUNDS
            else:
                return object.__new__, (kind,)
        if kind is _Filling:
            self.filling = obj.target
            return _same, (obj.target,), obj.state
        if copying is _Copying.IN_ROUNDS:
            if isinstance(obj, simpy.Event):
                raise SimulationError(_OWN_PROCESS)
            make, arguments, state, *_ = obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            self.unfilled.append(_Filling(obj, state))
            return make, arguments
        return self._reduce_whole(obj, copying)

    def _reduce_whole(self, obj: Any, copying: _Copying) -> Any:
        kind = type(obj)
        if kind is _ALIAS:  # `WorkQueue[Pod](...)` notes its alias on the instance
            return _same, (obj.__origin__,)
        if kind is itertools.count:  # which Python 3.14 no longer pickles
            return kind, (int(repr(obj)[len("count(") : -1]),)
        if kind is FunctionType and obj.__closure__ is None and obj is not _shared:
            copying = _Copying.SHARED
        if copying is _Copying.SHARED and self._shared is not None:
            self._shared.append(obj)
            return _shared, (len(self._shared) - 1,)
        if isinstance(obj, type | FunctionType):
            module = sys.modules.get(obj.__module__)
            if isinstance(module, PluginFile) and "<" not in obj.__qualname__:
                return attrgetter(obj.__qualname__), (module,)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Looks up the shared objects by their place in a list."""

    def __init__(self, data: bytes, shared: list[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _shared.__name__):
            return self._shared.__getitem__
        return super().find_class(module, name)


_OWN_PROCESS = (
    "This simulation cannot be copied while a SimPy process or event of your own is pending on its `env`. "
    "Add the process to each copy instead."
)


def _refusal(holder: object, error: Exception) -> SimulationError:
    return SimulationError(
        f"This simulation cannot be copied, because of what {type(holder).__qualname__} holds: {error}. "
        "A plugin must keep only what `pickle` can write, or drop the rest in `__getstate__`."
    )
