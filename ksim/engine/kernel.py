"""Loops over nodes that run as plain Python at first, and are compiled once they have cost enough."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Loading Numba takes longer than this, so a small run never pays for it.
_INTERPRETED_SECONDS = 0.6
_SURELY_COMPILED = 5_000_000


class Kernel(Generic[P, R]):
    """Decorates a function that Numba can compile. Call it through `run`. Both ways give the same answer.

    Hand it the arrays that it fills: returning one from compiled code costs several microseconds.
    The functions that it `calls` must be in its own file, as Numba's cache notices changes to no other.
    """

    _spent: ClassVar[float] = 0.0

    def __init__(self, function: Callable[P, R], *, calls: tuple[Callable[..., Any], ...] = ()) -> None:
        self._function, self._calls = function, calls
        self.run: Callable[P, R] = self._interpret

    @classmethod
    def expect(cls, pods: int, nodes: int) -> None:
        """Do not interpret at all, if so many are to be placed that compiling is sure to come."""
        if pods * nodes >= _SURELY_COMPILED:
            cls._spent = math.inf

    def _interpret(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if Kernel._spent > _INTERPRETED_SECONDS:
            from numba import njit
            from numba.extending import register_jitable

            for function in self._calls:
                register_jitable(error_model="numpy")(function)
            self.run = njit(cache=True, error_model="numpy")(self._function)
            return self.run(*args, **kwargs)
        start = perf_counter()
        answer = self._function(*args, **kwargs)
        Kernel._spent += perf_counter() - start
        return answer
