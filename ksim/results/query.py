"""Works out metrics: which rows a `match` and a window mean, and their statistics."""

from collections.abc import Sequence

import polars as pl

from ksim.api.phrases import in_namespace
from ksim.api.scenario.expect import RowMatch
from ksim.api.scenario.metrics import OVER_TIME, Metric, Statistic
from ksim.engine.series import Series
from ksim.results.columns import collect
from ksim.results.job_metrics import OF_ALL_JOBS
from ksim.results.series import of_owners, of_pods
from ksim.results.statistics import Values, Window, of_values, over_time
from ksim.results.tables import Tables

_WHEN = {"pods": "created", "jobs": "submitted", "actions": "started"}
_GROUPS = {
    "owner": ["namespace", "owner"],
    "namespace": ["namespace"],
    "priorityClass": ["priority_class"],
    "node": ["node"],
    "zone": ["zone"],
}
_EVERYTHING = RowMatch()


def value(tables: Tables, metric: Metric, match: RowMatch, window: Window) -> float | None:
    """Return None if there are no rows to take the statistic of."""
    if metric.table == "metrics" and (match == _EVERYTHING or metric.statistic == "count"):
        return _of_cluster(tables, metric, window)
    return _value_of(_rows(tables, metric, match, window), tables, metric, window)


def value_of_each(
    tables: Tables, metric: Metric, match: RowMatch, window: Window, each: str
) -> dict[str, float | None]:
    """An owner is named `Kind/namespace/name`. Rows with no class, node or zone go under an empty name."""
    keys = ["name"] if (metric.table, each) == ("nodes", "node") else _GROUPS[each]
    rows = _rows(tables, metric, match, window)
    if metric.table not in OVER_TIME and metric.name not in OF_ALL_JOBS:
        rows = rows.select(*dict.fromkeys([*keys, *filter(None, [metric.column])]))
    groups = collect(rows).partition_by(keys, as_dict=True)
    values = {_name(key): _value_of(group.lazy(), tables, metric, window) for key, group in groups.items()}
    return dict(sorted(values.items()))


def _name(key: tuple[object, ...]) -> str:
    return in_namespace(str(key[1]), str(key[0])) if len(key) > 1 else str(key[0] or "")


def in_window(tables: Tables, table: str, window: Window) -> pl.LazyFrame:
    """Return the rows that began in it, or the nodes that were there, with their cost for that time."""
    rows = tables[table]
    if window == Window():
        return rows
    if table != "nodes":
        return rows.filter(window.holds(pl.col(_WHEN.get(table, "time"))))
    added, left = pl.col("added"), pl.col("removed").fill_null(tables.end)
    overlap = (left.clip(upper_bound=window.until) - added.clip(window.start)).clip(0)
    stayed = pl.col("removed").is_null() | (left > window.start)
    there = window.holds(added) | ((added < window.start) & stayed)
    return rows.filter(there).with_columns(pl.col("cost") * (overlap / (left - added)).fill_nan(0))


def _rows(tables: Tables, metric: Metric, match: RowMatch, window: Window) -> pl.LazyFrame:
    table = "pods" if metric.table == "metrics" else metric.table
    rows = tables[table] if metric.table in OVER_TIME else in_window(tables, table, window)
    if table == "pods":
        return rows.filter(_holds(match))
    if table == "nodes":
        return rows.filter(_equal(name=match.node, zone=match.zone))
    if table == "events":
        return _events(rows, tables, match)
    if table == "actions":
        return rows
    own = {"owner", "namespace"} | ({"priority_class"} if table == "jobs" else set())
    rows = rows.filter(_holds(RowMatch.model_construct(**{name: getattr(match, name) for name in own})))
    if match.given <= own:
        return rows
    keys = ["namespace", "owner", "job"] if table == "jobs" else ["namespace", "owner"]
    return rows.join(tables["pods"].filter(_holds(match)), on=keys, how="semi", maintain_order="left")


def _events(rows: pl.LazyFrame, tables: Tables, match: RowMatch) -> pl.LazyFrame:
    """An owner's events are its own and those of its pods."""
    rows = rows.filter(_equal(reason=match.reason, namespace=match.namespace))
    if match.node is not None:
        rows = rows.filter(_equal(kind="Node", name=match.node))
    if (owner := match.owner) is None:
        return rows
    pods = (
        tables["pods"]
        .filter(_holds(RowMatch.model_construct(owner=owner)))
        .select("namespace", "name", kind=pl.lit("Pod"))
    )
    of_its_pods = rows.join(pods, on=["kind", "namespace", "name"], how="semi", maintain_order="left")
    if owner.kind == "Pod":
        return of_its_pods
    return pl.concat(
        [rows.filter(_equal(kind=owner.kind, name=owner.name, namespace=owner.namespace)), of_its_pods]
    )


def _holds(match: RowMatch) -> pl.Expr:
    test = _equal(
        namespace=match.namespace, phase=match.phase, reason=match.reason, node=match.node, zone=match.zone
    )
    if match.priority_class is not None:
        test &= pl.col("priority_class").fill_null("") == match.priority_class
    if match.owner is not None:
        test &= _equal(owner=match.owner.owner, namespace=match.owner.namespace)
    for key, wanted in match.labels.items():
        test &= pl.format(",{},", "labels").str.contains(f",{key}={wanted},", literal=True)
    return test


def _equal(**wanted: str | None) -> pl.Expr:
    return pl.all_horizontal(
        True, *(pl.col(name) == text for name, text in wanted.items() if text is not None)
    )


def _value_of(rows: pl.LazyFrame, tables: Tables, metric: Metric, window: Window) -> float | None:
    if metric.table == "workloads" and metric.statistic == "count":
        rows = rows.filter(window.holds(pl.col("time")))
    if metric.column is None:
        return OF_ALL_JOBS[metric.name](rows, tables) if metric.name in OF_ALL_JOBS else count(rows)
    if metric.table not in OVER_TIME or metric.statistic == "count":
        return statistics_of(rows, metric.column, [metric.statistic])[metric.statistic]
    if metric.table == "workloads":
        series = of_owners(collect(rows), metric.column)
    else:
        series = of_pods(rows, metric.column) if count(rows) else None
    return statistics_over_time(tables, series, window, [metric.statistic])[metric.statistic]


def _of_cluster(tables: Tables, metric: Metric, window: Window) -> float | None:
    if metric.column is None or metric.statistic == "count":
        known = metric.column is None or metric.column in tables.columns("metrics")
        return count(in_window(tables, "metrics", window)) if known else 0
    series = tables.series(metric.column)
    return statistics_over_time(tables, series, window, [metric.statistic])[metric.statistic]


def statistics_over_time(
    tables: Tables, series: Series | None, window: Window, statistics: Sequence[Statistic]
) -> Values:
    """A run that went quiet stays as it is, but one that was cut short says nothing of later times."""
    if series is None or (tables.partial and window.start > tables.end):
        return dict.fromkeys(statistics)
    return over_time(series, window, tables.end, statistics)


def count(rows: pl.LazyFrame) -> int:
    return int(collect(rows.select(pl.len())).item())


def statistics_of(rows: pl.LazyFrame, column: str, statistics: Sequence[Statistic]) -> Values:
    known = column in rows.collect_schema()
    return of_values(collect(rows.select(column)).to_series() if known else pl.Series(), statistics)
