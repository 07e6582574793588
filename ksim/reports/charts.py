"""The charts of one run."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from ksim.api.scenario.metrics import MetricUnit
from ksim.engine.series import Series
from ksim.reports.layout import Chart, Level, Line
from ksim.results import Result, trouble
from ksim.results.columns import collect
from ksim.results.result import tables_of
from ksim.results.series import of_pods
from ksim.results.summary import Shortfall, Summary, Workload
from ksim.results.words import duration, moment, resource_name

_SLICES = 300
_MOST_POINTS = 3000
_WAIT_SLICES = 60
_MOST_ROWS = 8
_MOST_LINES = 4
_MOST_MARKS = 12

Bar = tuple[int, float, float, str]
"""Its row, its start, its end and its words."""


def picture_of(result: Result) -> Chart | None:
    """The one that shows the answer: who was short, or else who waited, or else how full the nodes were."""
    if not result.summary["duration"]:
        return None
    waited = result.summary["metrics"]["pending_pods.max"]
    return _shortfalls(result.summary) or (_queue(result, by_class=True) if waited else _utilisation(result))


def curves_of(result: Result) -> list[Chart]:
    """Those of the timeline."""
    if not result.summary["duration"]:
        return []
    waited = collect(tables_of(result)["pods"].select(pl.col("pending_seconds").max())).item()
    waits = [_queue(result, by_class=False), _pending_time(result)] if waited else []
    return [*waits, _utilisation(result), _nodes(result)]


def marks_of(summary: Summary) -> list[tuple[float, str]]:
    """Many would hide the curves, and some of them would mislead, so it is all or none."""
    actions = summary["actions"] if summary["counts"]["actions"] <= _MOST_MARKS else []
    return [(action["started"], action["name"] or action["do"]) for action in actions]


def _thinned(series: Series, end: float) -> tuple[list[float], list[float]]:
    """Of too many points, each slice of time keeps its lowest, highest and last, so no peak is lost."""
    points = pl.DataFrame({"time": series.times, "value": series.values}).with_row_index()
    index, value = pl.col("index"), pl.col("value")
    kept = points.group_by((pl.col("time") * _SLICES / (end or 1)).floor()).agg(
        low=index.get(value.arg_min()), high=index.get(value.arg_max()), last=index.last()
    )
    rows = (
        np.union1d([0], kept.drop("time").to_numpy())
        if len(points) > _MOST_POINTS
        else np.arange(len(points))
    )
    return [*series.times[rows].round(3).tolist(), end], series.values[[*rows, -1]].round(4).tolist()


def _over_time(result: Result, title: str, lines: Sequence[Line], unit: MetricUnit, note: str = "") -> Chart:
    summary = result.summary
    return Chart(title, unit, lines, note, end=summary["duration"], marks=marks_of(summary))


def _shortfalls(summary: Summary) -> Chart | None:
    found, end = trouble.trouble_of(summary["workloads"]), summary["duration"]
    named = [*found.down, *found.never_served, *found.short]
    held = [action for action in summary["actions"] if action["blocker"]][: _MOST_ROWS // 4]
    rows = [(f"{row['name'] or row['do']} at {moment(row['started'])}", row["outcome"]) for row in held]
    blocked: list[Bar] = [
        (row, action["started"], action["finished"] or end, action["outcome"])
        for row, action in enumerate(held)
    ]
    short: list[Bar] = []
    down: list[Bar] = []
    for row, (name, owner) in enumerate(named[: _MOST_ROWS - len(held)], len(held)):
        rows.append((name, _in_brief(owner)))
        outages = owner.get("outages", [])
        short += [_bar(row, span) for span in owner["below_desired"] if span not in outages]
        down += [_bar(row, span) for span in outages]
        if owner["reached_desired"] is None:
            bar = row, 0.0, end, f"{owner['serving']} of {owner['desired']} at the end"
            (short if owner["metrics"]["serving.max"] else down).append(bar)
    if not rows:
        return None
    kinds: list[tuple[str, Level, list[Bar]]] = [
        ("Event held up", "note", blocked),
        ("Short of replicas", "warning", short),
        ("No pod serving", "bad", down),
    ]
    lines = [
        Line(name, [stop - start for _, start, stop, _ in bars], row_of, level, base=starts, text=texts)
        for name, level, bars in kinds
        if bars
        for row_of, starts, _, texts in [zip(*bars, strict=True)]
    ]
    shown = len(rows) - len(held)
    note = f"The worst {shown} of {len(named):,}" if shown < len(named) else ""
    title = "When workloads were short of replicas" if named else "When events were held up"
    return Chart(title, "seconds", lines, note, rows, end, marks_of(summary))


def _in_brief(owner: Workload) -> str:
    if owner.get("times_down"):
        return f"down {duration(owner['seconds_down'])}" if owner["seconds_down"] else "interrupted"
    if owner["reached_desired"] is None:
        return f"{owner['serving']} of {owner['desired']} at the end"
    worst = min(owner["below_desired"], key=lambda span: span["least_serving"])
    return f"{worst['least_serving']} of {worst['desired']} at worst"


def _bar(row: int, span: Shortfall) -> Bar:
    lasted = duration(span["until"] - span["from"])
    return row, span["from"], span["until"], f"{span['least_serving']} of {span['desired']} for {lasted}"


def _queue(result: Result, *, by_class: bool) -> Chart:
    tables, classes = tables_of(result), list(result.summary["priority_classes"])
    groups = {"Pending": tables["pods"]}
    if by_class and 1 < len(classes) <= _MOST_LINES:
        its_class = pl.col("priority_class").fill_null("")
        groups = {name or "No priority class": tables["pods"].filter(its_class == name) for name in classes}
    lines = [
        Line(name, *_thinned(series, tables.end), index, dashed=index % 2 == 1)
        for index, (name, pods) in enumerate(groups.items())
        if (series := of_pods(pods, "pending_pods"))
    ]
    return _over_time(result, "Pods waiting for a node", lines, "number")


def _pending_time(result: Result) -> Chart:
    tables, waited = tables_of(result), pl.col("pending_seconds")
    slices = (
        tables["pods"]
        .group_by(slice=(pl.col("created") * _WAIT_SLICES / tables.end).floor())
        .agg(pl.col("created").min(), Longest=waited.max(), Median=waited.median())
    )
    rows = collect(slices.sort("slice").with_columns(pl.all().round(3)))
    lines = [
        Line(name, [*rows["created"], tables.end], [*rows[name], rows[name][-1]], index, dashed=bool(index))
        for index, name in enumerate(("Longest", "Median"))
    ]
    return _over_time(result, "Pending time", lines, "seconds", "By when pods were created")


def _utilisation(result: Result) -> Chart:
    return _over_time(result, "Share of the cluster", list(_shares(result)), "share")


def _shares(result: Result) -> Iterator[Line]:
    samples = result.metrics.gather_every(len(result.metrics) // (4 * _SLICES) + 1)
    times = samples["time"].round(3).to_list()
    for index, resource in enumerate(tables_of(result).resources()[:_MOST_LINES]):
        room = pl.col(f"{resource}_allocatable")
        for what in ("requested", "used"):
            shares = samples.select(pl.when(room > 0).then(pl.col(f"{resource}_{what}") / room).round(4))
            name = f"{resource_name(resource)} {what}"
            yield Line(name, times, shares.to_series().to_list(), index, dashed=what == "used")


def _nodes(result: Result) -> Chart:
    tables = tables_of(result)
    ready = tables.series("ready_nodes")
    return _over_time(
        result, "Ready nodes", [Line("Ready", *_thinned(ready, tables.end))] if ready else [], "number"
    )
