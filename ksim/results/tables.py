"""A run's tables, whether just made or read back."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from ksim.api.scenario.metrics import follows_pods
from ksim.engine.series import Series
from ksim.results.columns import PART, Packed, collect
from ksim.results.series import of_pods

ORDER = {
    "pods": "uid",
    "jobs": "submitted",
    "workloads": "time",
    "nodes": None,
    "actions": None,
    "events": "time",
    "metrics": None,
    "node_load": None,
    "series": None,
}
"""Every table, and what its rows are sorted by when they are shown or saved."""


@dataclass
class Tables:
    """Gives each table by its name, lazily. `end` is the time that the run reached."""

    sources: dict[str, pl.LazyFrame | Packed | Callable[[], pl.LazyFrame]] = field(repr=False)
    end: float
    partial: bool

    def __getitem__(self, name: str) -> pl.LazyFrame:
        """Return its rows in no order that can be relied on, but `workloads` by owner and then by time."""
        source = self.sources[name]
        if isinstance(source, pl.LazyFrame):
            return source
        return source() if callable(source) else source.unordered

    def _parts(self, name: str) -> Iterator[pl.DataFrame]:
        source, key = self.sources[name], ORDER[name]
        if key is None:
            yield collect(self[name])
        elif isinstance(source, pl.LazyFrame) or callable(source):
            yield collect(self[name].sort(key, maintain_order=True))
        else:
            yield from map(collect, source.parts(key))

    def whole(self, name: str) -> pl.DataFrame:
        return pl.concat(self._parts(name))

    def write(self, name: str, path: Path) -> None:
        rows = self[name]
        if ORDER[name] is not None:
            rows = register_io_source(lambda *_: self._parts(name), schema=rows.collect_schema())
        # Polars would report a full disk as a "transport error".
        packed = io.BytesIO()
        rows.sink_parquet(packed, compression_level=1, row_group_size=PART)
        path.write_bytes(packed.getbuffer())

    def columns(self, name: str) -> list[str]:
        return self[name].collect_schema().names()

    def resources(self) -> list[str]:
        """Return cpu, memory and each extended resource that some pod requests."""
        return [name.removesuffix("_request") for name in self.columns("pods") if name.endswith("_request")]

    def series(self, column: str) -> Series | None:
        """Return a column of `metrics` at every instant, or None if the run has no such column."""
        rows = collect(self["series"].filter(pl.col("name") == column).select("time", "value", "slope"))
        if not rows.is_empty():
            slopes = rows["slope"].to_numpy() if rows["slope"].count() else None
            return Series(rows["time"].to_numpy(), rows["value"].to_numpy(), slopes)
        return of_pods(self["pods"], column) if follows_pods(column) else None
