"""Random numbers keyed by the seed and by what they are for, so that one stream never shifts another."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float64]
Quantile = Callable[[Floats], Floats]

_BLOCK_BITS = 9
_BLOCK = 1 << _BLOCK_BITS
_BLOCKS_KEPT = 8


class Stream:
    """An endless row of draws. Any of them can be read at any time, and is always the same."""

    __slots__ = ("_blocks", "_key", "_quantile", "position")

    def __init__(self, seed: int, key: tuple[object, ...], quantile: Quantile | None = None) -> None:
        digest = hashlib.blake2b(repr((seed, *key)).encode(), digest_size=16).digest()
        self._key = int.from_bytes(digest, "little")
        self._quantile = quantile
        self._blocks: dict[int, list[float]] = {}
        self.position = 0

    def at(self, index: int) -> float:
        block = self._blocks.get(index >> _BLOCK_BITS)
        if block is None:
            if len(self._blocks) >= _BLOCKS_KEPT:
                del self._blocks[next(iter(self._blocks))]
            start = index >> _BLOCK_BITS << _BLOCK_BITS
            block = self._blocks[index >> _BLOCK_BITS] = self.many(start, _BLOCK).tolist()
        return block[index & (_BLOCK - 1)]

    def __iter__(self) -> Iterator[float]:
        """Go through them from the first, apart from `next`."""
        return chain.from_iterable(self.many(start, _BLOCK).tolist() for start in count(0, _BLOCK))

    def next(self) -> float:
        index = self.position
        self.position = index + 1
        block = self._blocks.get(index >> _BLOCK_BITS)
        return self.at(index) if block is None else block[index & (_BLOCK - 1)]

    def many(self, start: int, count: int) -> Floats:
        """Return the draws from `start` on: uniform in (0, 1), or passed through the quantile function."""
        bits = np.random.PCG64DXSM(self._key).advance(start).random_raw(count)
        uniform: Floats = ((bits >> 12) + 0.5) * 2.0**-52
        return uniform if self._quantile is None else self._quantile(uniform)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[index] for index in np.argsort(self.many(0, len(items))).tolist()]

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self._key)
