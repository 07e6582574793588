"""Loops over nodes that run as plain Python at first, and are compiled once they have cost enough."""

from collections.abc import Callable
from time import perf_counter
from typing import ClassVar, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Loading Numba takes longer than this, so a small run never pays for it.
_INTERPRETED_SECONDS = 0.6


class Kernel(Generic[P, R]):
    """Decorates a function that Numba can compile. Call it through `run`. Both ways give the same answer.

    Hand it the arrays that it fills: returning one from compiled code costs several microseconds.
    """

    _spent: ClassVar[float] = 0.0

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self.run: Callable[P, R] = self._interpret

    def _interpret(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if Kernel._spent > _INTERPRETED_SECONDS:
            from numba import njit

            self.run = njit(cache=True, error_model="numpy")(self._function)
            return self.run(*args, **kwargs)
        start = perf_counter()
        answer = self._function(*args, **kwargs)
        Kernel._spent += perf_counter() - start
        return answer
