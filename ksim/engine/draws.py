"""Random numbers keyed by the seed and by what they are for, so that one stream never shifts another."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float64]
Quantile = Callable[[Floats], Floats]

_BLOCK_BITS = 9
_BLOCK = 1 << _BLOCK_BITS
_BLOCKS_KEPT = 8
_FIRST_FEW = 32
"""Most streams never give more."""


class Stream:
    """An endless row of draws. Any of them can be read at any time, and is always the same."""

    __slots__ = ("_blocks", "_key", "_quantile", "position")

    def __init__(self, seed: int, key: tuple[object, ...], quantile: Quantile | None = None) -> None:
        digest = hashlib.blake2b(repr((seed, *key)).encode(), digest_size=16).digest()
        self._key = int.from_bytes(digest, "little")
        self._quantile = quantile
        self._blocks: dict[int, list[float]] = {}
        self.position = 0

    def __getstate__(self) -> object:
        """A copy draws its blocks again."""
        return None, {
            "_key": self._key,
            "_quantile": self._quantile,
            "_blocks": {},
            "position": self.position,
        }

    def at(self, index: int) -> float:
        try:
            return self._blocks[index >> _BLOCK_BITS][index & (_BLOCK - 1)]
        except LookupError:
            if len(self._blocks) >= _BLOCKS_KEPT:
                del self._blocks[next(iter(self._blocks))]
            start = index >> _BLOCK_BITS << _BLOCK_BITS
            block = self.many(start, _FIRST_FEW if index < _FIRST_FEW else _BLOCK)
            self._blocks[index >> _BLOCK_BITS] = block.tolist()
            return self.at(index)

    def next(self) -> float:
        self.position += 1
        return self.at(self.position - 1)

    def many(self, start: int, count: int) -> Floats:
        """Return the draws from `start` on: uniform in (0, 1), or passed through the quantile function."""
        bits = np.random.PCG64DXSM(self._key).advance(start).random_raw(count)
        uniform: Floats = ((bits >> 12) + 0.5) * 2.0**-52
        return uniform if self._quantile is None else self._quantile(uniform)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[index] for index in np.argsort(self.many(0, len(items))).tolist()]

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self._key)
