"""Packs rows into narrow, typed columns, and widens them again when asked."""

import struct
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import polars as pl

from ksim.engine.history import History, Sealed

T = TypeVar("T", bound=Hashable)

Schema = Mapping[str, type[pl.DataType]]

BATCH = 8192
FEW = 64
"""So many rows are packed in one tight loop, while they are still in the cache."""
PART = 65_536
NEVER = float("nan")
"""Packed in place of None. It becomes null."""
_OPTIMIZATIONS = pl.QueryOptFlags(comm_subexpr_elim=False)
"""Polars takes two empty lookups for the same expression, even if their types differ."""


class Codes(dict[T, int]):
    """Numbers distinct values as they are looked up, so that a row holds four bytes in place of texts."""

    def __init__(self) -> None:
        self._earlier: History[list[T]] = History([])
        self._first = 0
        """How many values have moved to `_earlier`."""

    def __missing__(self, value: T) -> int:
        code = self[value] = self._first + len(self)
        return code

    def by_code(self) -> list[T]:
        return [*self._earlier.whole(), *self]

    def __reduce__(self) -> tuple[Any, ...]:
        """Forks share the values so far. One that comes again gets a second code, which does no harm."""
        if len(self) > FEW:
            self._earlier.recent += self
            self._first += len(self)
            self.clear()
        return Codes, (), vars(self), None, iter(self.items())


def decode(code: str, rows: Sequence[Sequence[object]], schema: Schema) -> dict[str, pl.Expr]:
    """Return an expression for each column of `rows`, looked up by the column `code`."""
    lookup = pl.DataFrame(rows, schema=dict(schema), orient="row")
    return {column.name: pl.lit(column).gather(pl.col(code)) for column in lookup}


class Rows:
    """To add a row, append to `packed` and to each of `texts`. Call `flush` when there are BATCH of them."""

    def __init__(self, numbers: Mapping[str, str], texts: Sequence[str]) -> None:
        """`numbers` gives each column's type as a letter that `struct` and NumPy both know."""
        self._format = "=" + "".join(numbers.values())
        self.pack = struct.Struct(self._format).pack
        self.packed: list[bytes] = []
        self.texts: dict[str, list[str | None]] = {name: [] for name in texts}
        self._layout = np.dtype(list(numbers.items()))
        self._batches: list[Sealed] = []
        """Each holds a DataFrame."""
        self._made: dict[tuple[str, bytes], pl.Series] = {}

    def flush(self) -> None:
        """Equal columns of this batch and the last share their memory: most are zeros, or equal times."""
        rows = np.frombuffer(b"".join(self.packed), self._layout)
        columns = {name: pl.Series(texts, dtype=pl.String) for name, texts in self.texts.items()}
        earlier, self._made = self._made, {}
        for name in self._layout.names or ():
            key = letter, content = rows[name].dtype.char, rows[name].tobytes()
            column = self._made.get(key, earlier.get(key))
            if column is None:
                column = pl.Series(np.frombuffer(content, letter), nan_to_null=True)
            columns[name] = self._made[key] = column
        self._batches.append(Sealed(pl.DataFrame(columns)))
        self.packed.clear()
        for texts in self.texts.values():
            texts.clear()

    def __getstate__(self) -> dict[str, Any]:
        """The forks of a simulation share all but the last few rows."""
        if len(self.packed) > 4 * FEW:
            self.flush()
        return vars(self) | {"pack": None, "_made": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, pack=struct.Struct(state["_format"]).pack)

    def copy(self) -> Self:
        """Return the same rows, to add to without changing these."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other.packed, other._batches = self.packed.copy(), self._batches.copy()
        other.texts = {name: texts.copy() for name, texts in self.texts.items()}
        return other

    def frame(self) -> pl.DataFrame:
        self.flush()
        frames: list[pl.DataFrame] = [batch.value for batch in self._batches]
        return pl.concat(frames, rechunk=False)


class Packed(Protocol):
    """A table that may be too large to hold whole beside a run."""

    @property
    def unordered(self) -> pl.LazyFrame: ...

    def parts(self, key: str) -> Iterator[pl.LazyFrame]:
        """Yield all of it, sorted by this column."""


@dataclass
class Narrow:
    """A table as its packed rows, and what widens them."""

    rows: pl.DataFrame
    derived: Mapping[str, pl.Expr]
    columns: Sequence[str]

    @cached_property
    def unordered(self) -> pl.LazyFrame:
        return self._widen(self.rows.lazy())

    def with_column(self, name: str) -> "Narrow":
        return replace(self, columns=[*self.columns, name])

    def parts(self, key: str) -> Iterator[pl.LazyFrame]:
        for low, high in self.ranges(key):
            yield self.between(key, low, high)

    def ranges(self, key: str) -> Iterator[tuple[float, float]]:
        """Cut all numbers into ranges that each hold about PART rows."""
        cuts = np.unique(np.sort(self.rows[key].drop_nulls().to_numpy())[PART::PART])
        return pairwise([-np.inf, *cuts.tolist(), np.inf])

    def between(self, key: str, low: float, high: float) -> pl.LazyFrame:
        rows = self.rows.lazy().filter(pl.col(key).cast(pl.Float64).is_between(low, high, "left"))
        return self._widen(rows.sort(key, maintain_order=True))

    def _widen(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(**self.derived).select(self.columns)


def collect(frame: pl.LazyFrame) -> pl.DataFrame:
    # The streaming engine does not keep the order of rows.
    return frame.collect(engine="in-memory", optimizations=_OPTIMIZATIONS)


def seconds_between(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """The clock counts microseconds, so a difference does too."""
    return (end - start).round(6)
