"""The exact series that follow from the rows of a table."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ksim.api.values.quantity import is_extended
from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.results.columns import collect

_MILLI = 1000
_RESIZES = pl.List(pl.Struct({"time": pl.Float64, "cpu": pl.Float64, "memory": pl.Int64}))


def series_table(series: Mapping[str, Series]) -> pl.LazyFrame:
    """What the pods' own rows cannot tell."""
    return pl.concat(
        pl.LazyFrame(
            {"time": steps.times, "value": steps.values}
            | ({} if steps.slopes is None else {"slope": steps.slopes})
        ).select(
            pl.lit(name).alias("name"),
            pl.col("time", "value").cast(pl.Float64),
            slope=pl.lit(None, pl.Float64) if steps.slopes is None else pl.col("slope"),
        )
        for name, steps in series.items()
    )


def extended_requests(pods: pl.LazyFrame) -> list[str]:
    return [name.removesuffix("_request") for name in pods.collect_schema() if is_extended(name)]


def with_earlier_requests(pods: pl.LazyFrame) -> pl.LazyFrame:
    """Add a row for each resize. It ends then, and holds what the pod requested more before than after."""
    if "resizes" not in (columns := pods.collect_schema()):
        return pods
    resizes = pods.drop_nulls("resizes").with_columns(pl.col("resizes").str.json_decode(_RESIZES))
    field = pl.col("resizes").struct.field
    rows = resizes.explode("resizes").with_columns(
        *(pl.lit(0, columns[name]).alias(name) for name in columns if is_extended(name)),
        ended=field("time"),
        cpu_request=-field("cpu"),
        memory_request=-field("memory"),
    )
    return pl.concat([pods.drop("resizes"), rows.drop("resizes")])


def of_pods(pods: pl.LazyFrame, column: str) -> Series | None:
    """Return how many of these pods wait or run, or what they hold, at every instant."""
    resource, _, what = column.rpartition("_")
    start, stop, amount = pl.col("started"), pl.col("ended"), pl.lit(1.0)
    if column == "pending_pods":
        start, stop = pl.col("created"), pl.coalesce("scheduled", "ended")
    elif column != "running_pods":
        if f"{resource}_request" not in pods.collect_schema():
            return None
        pods = with_earlier_requests(pods)
        start, amount = (
            pl.col("scheduled" if what == "requested" else "started"),
            pl.col(f"{resource}_request"),
        )
    # Whole numbers add up and cancel exactly.
    scale = 1 if resource == "memory" else _MILLI
    spans = pods.select(
        start=start, stop=stop.fill_null(np.inf), amount=(amount.cast(pl.Float64) * scale).round()
    )
    held = collect(spans.filter((pl.col("start") < pl.col("stop")) & (pl.col("amount") != 0)))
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
    if follows.all() and column == "serving":
        return Series(times, values.astype(np.float64))  # With its interruptions, which take no time.
    jumps = values - np.append(0, follows * (values[:-1] + slopes[:-1] * np.diff(times)))
    turns = slopes - np.append(0, follows * slopes[:-1])
    total = Series.of_changes(times, jumps, turns if turns.any() else None)
    skip = int(times.min() > 0)
    return Series(
        total.times[skip:], total.values[skip:], None if total.slopes is None else total.slopes[skip:]
    )
