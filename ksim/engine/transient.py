"""Caches that a copy or a pickle of a simulation leaves behind. Making one again must change no result."""

from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Transient:
    """In a copy, None takes its place."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Cache(dict[K, V]):
    """In a copy, it is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()
