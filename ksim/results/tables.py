"""A run's tables, whether just made or read back, and the exact series that follow from them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from ksim.api.metrics import follows_pods
from ksim.api.quantity import is_extended
from ksim.cluster.draws import Floats
from ksim.cluster.series import Series
from ksim.results.columns import PART, Packed, collect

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

_MILLI = 1000


@dataclass
class Tables:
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
        try:
            with path.open("wb") as file:
                rows.sink_parquet(file, compression_level=1, row_group_size=PART)
        except pl.exceptions.ComputeError as error:
            raise OSError(f"{path.name} could not be written: {str(error).rpartition(': ')[2]}") from None

    def columns(self, name: str) -> list[str]:
        return self[name].collect_schema().names()

    def series(self, column: str) -> Series | None:
        """Return a column of `metrics` at every instant, or None if the run has no such column."""
        rows = collect(self["series"].filter(pl.col("name") == column).select("time", "value", "slope"))
        if not rows.is_empty():
            slopes = rows["slope"].to_numpy() if rows["slope"].count() else None
            return Series(rows["time"].to_numpy(), rows["value"].to_numpy(), slopes)
        return of_pods(self["pods"], column) if follows_pods(column) else None


def series_table(series: Mapping[str, Series]) -> pl.LazyFrame:
    """What the pods' own rows cannot tell."""
    return pl.concat(
        pl.LazyFrame(
            {"time": one.times, "value": one.values} | ({} if one.slopes is None else {"slope": one.slopes})
        ).select(
            pl.lit(name).alias("name"),
            pl.col("time", "value").cast(pl.Float64),
            slope=pl.lit(None, pl.Float64) if one.slopes is None else pl.col("slope"),
        )
        for name, one in series.items()
    )


def extended_requests(pods: pl.LazyFrame) -> list[str]:
    return [name.removesuffix("_request") for name in pods.collect_schema() if is_extended(name)]


def of_pods(pods: pl.LazyFrame, column: str) -> Series | None:
    """Return how many of these pods wait or run, or what they hold, at every instant."""
    resource, _, what = column.rpartition("_")
    start, stop, amount = pl.col("started"), pl.col("ended"), pl.lit(1.0)
    if column == "pending_pods":
        start, stop = pl.col("created"), pl.coalesce("scheduled", "ended")
    elif column != "running_pods":
        if f"{resource}_request" not in pods.collect_schema():
            return None
        start, amount = (
            pl.col("scheduled" if what == "requested" else "started"),
            pl.col(f"{resource}_request"),
        )
    # Whole numbers add up and cancel exactly.
    scale = 1 if resource == "memory" else _MILLI
    spans = pods.select(
        start=start, stop=stop.fill_null(np.inf), amount=(amount.cast(pl.Float64) * scale).round()
    )
    held = collect(spans.filter((pl.col("start") < pl.col("stop")) & (pl.col("amount") > 0)))
    steps = of_spans(held["start"].to_numpy(), held["stop"].to_numpy(), held["amount"].to_numpy())
    np.divide(steps.values, scale, out=steps.values)
    return steps


def of_spans(starts: Floats, stops: Floats, amounts: Floats) -> Series:
    """Add up amounts that each last from a start to a stop, which may be infinity."""
    stopped = np.isfinite(stops)
    times = np.concatenate([[0.0], starts, stops[stopped]])
    order = np.argsort(times)
    times = times[order]
    values = np.concatenate([[0.0], amounts, -amounts[stopped]])[order]
    del order
    np.cumsum(values, out=values)
    settled = np.append(times[1:] != times[:-1], True)
    return Series(times, values) if settled.all() else Series(times[settled], values[settled])


def of_owners(rows: pl.DataFrame, column: str) -> Series | None:
    """Sum a column of `workloads` over these rows, which are by owner. It begins with the first of them."""
    if rows.is_empty():
        return None
    times, values = rows["time"].to_numpy(), rows[column].to_numpy()
    slopes = rows[f"{column}_slope"].to_numpy() if f"{column}_slope" in rows else np.zeros(len(rows))
    namespace, owner = rows["namespace"], rows["owner"]
    follows = ((namespace[1:] == namespace[:-1]) & (owner[1:] == owner[:-1])).to_numpy()
    jumps = values - np.append(0, follows * (values[:-1] + slopes[:-1] * np.diff(times)))
    turns = slopes - np.append(0, follows * slopes[:-1])
    total = Series.of_changes(times, jumps, turns if turns.any() else None)
    skip = int(times.min() > 0)
    return Series(
        total.times[skip:], total.values[skip:], None if total.slopes is None else total.slopes[skip:]
    )
