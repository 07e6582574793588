"""Turns batches of records into narrow, typed columns, and widens them again when asked."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count
from operator import attrgetter
from typing import Generic, TypeVar

import polars as pl

T = TypeVar("T", bound=Hashable)

Schema = Mapping[str, type[pl.DataType]]

BATCH = 1024
"""Few enough for the records to be still in the processor's cache."""


class Codes(Generic[T]):
    """Numbers distinct values, so that a row holds four bytes in place of several texts."""

    def __init__(self) -> None:
        self._codes: dict[T, int] = defaultdict(count().__next__)

    def encode(self, values: Iterable[T]) -> pl.Series:
        return pl.Series(list(map(self._codes.__getitem__, values)), dtype=pl.UInt32)

    @property
    def values(self) -> list[T]:
        return list(self._codes)


def decode(code: str, rows: Sequence[Sequence[object]], schema: Schema) -> dict[str, pl.Expr]:
    """Return an expression for each column of `rows`, looked up by the column `code`."""
    lookup = pl.DataFrame(rows, schema=dict(schema), orient="row")
    return {column.name: pl.lit(column).gather(pl.col(code)) for column in lookup}


def attributes(records: Sequence[object], schema: Schema) -> dict[str, pl.Series]:
    return {
        name: pl.Series(list(map(attrgetter(name), records)), dtype=kind) for name, kind in schema.items()
    }


def collect(frame: pl.LazyFrame) -> pl.DataFrame:
    # The streaming engine does not keep the order of rows.
    return frame.collect(engine="in-memory")


def seconds_between(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """The clock counts microseconds, so a difference does too."""
    return (end - start).round(6)
