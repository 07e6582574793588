"""Curves of several cases laid over each other: the mean over seeds, in its 95% band."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ksim.api.scenario.metrics import MetricUnit
from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.figures import style
from ksim.figures.waiting import wait_axes
from ksim.results.columns import collect
from ksim.results.query import in_window
from ksim.results.result import tables_of, window_in
from ksim.results.series import of_owners
from ksim.results.tables import Tables
from ksim.results.words import resource_name
from ksim.studies.grid import VARIANT, text_of
from ksim.studies.intervals import margins
from ksim.studies.study import Run, Sweep

DASHES = ("-", "--", "-.", ":")
BAND_NOTE = "Means over seeds, with 95% confidence bands"

_SLICES = 120
_MOST_CASES = 6
_WAIT_GRID = np.append(0.0, np.geomspace(1e-3, 1e10, 13 * 40 + 1))
_COUNTS = {
    "queue_length": ("Pods waiting for a node", "Pending pods"),
    "serving": ("Replicas serving, of all workloads", "Serving replicas"),
    "nodes": ("Nodes that are ready", "Ready nodes"),
}

Curves = Mapping[str, Floats]
"""By case: a row for each seed."""


class _Samples(NamedTuple):
    """What is drawn of one run. Its tables need not be kept."""

    waits: Floats | None
    counts: dict[str, Floats]
    shares: dict[str, Floats]


def overlays(study: Sweep) -> dict[str, Figure]:
    finished = [runs for runs in study.cases.values() if runs]
    picked = np.unique(np.linspace(0, len(finished) - 1, _MOST_CASES).round().astype(int))
    legend_title, names = case_names(study, [finished[index][0] for index in picked])
    edges = np.linspace(0, max(run.summary["duration"] for at in picked for run in finished[at]), _SLICES + 1)
    cases = {
        name: [_sample(run, edges) for run in finished[at]] for name, at in zip(names, picked, strict=True)
    }
    figures = {"pending_distribution": _distribution(cases)}
    if edges[-1]:
        figures["utilisation"] = _utilisation(cases, edges)
        figures |= {name: _count(cases, edges, name) for name in _COUNTS}
    notes = [BAND_NOTE] if any(len(runs) > 1 for runs in cases.values()) else []
    notes += [f"Showing {len(picked)} of {len(finished):,} cases"] if len(picked) < len(finished) else []
    for figure in filter(None, figures.values()):
        finish(figure, legend_title, ". ".join(notes))
    return {name: figure for name, figure in figures.items() if figure}


def case_names(study: Sweep, runs: Sequence[Run], without: str | None = None) -> tuple[str, list[str]]:
    """Return a title that says what was varied, and for each run its values alone."""
    keys = [key for key in study.varied if key != without]
    title = ",\n".join(map(style.label, keys)) if keys != [VARIANT] else ""
    names = [", ".join(text_of(run.values[key]) for key in keys if key in run.values) for run in runs]
    short = [style.label(name) for name in names]
    if len(set(short)) < len(set(names)):
        short = [f"{number}: {name}" for number, name in enumerate(short, 1)]
    return title, short


def finish(figure: Figure, legend_title: str, note: str) -> None:
    axes = figure.axes[0]
    style.legend(axes)
    if legend := axes.get_legend():
        legend.set_title(legend_title)
        legend.get_title().set_fontsize(8)
    axes.set_title(note, color=style.GREY, fontsize=8.5)


def _sample(run: Run, edges: Floats) -> _Samples:
    result = run.result
    tables = tables_of(result)
    waits = collect(in_window(tables, "pods", window_in(result)).select("pending_seconds")).to_series().sort()
    reached = np.searchsorted(waits.to_numpy(), _WAIT_GRID * (1 + 1e-9), side="right")
    counts = {
        "queue_length": tables.series("pending_pods"),
        "serving": of_owners(collect(tables["workloads"]), "serving"),
        "nodes": tables.series("ready_nodes"),
    }
    return _Samples(
        reached / len(waits) if len(waits) else None,
        {name: _slice_means(series, edges, tables.end) for name, series in counts.items()},
        _shares(tables, edges),
    )


def _shares(tables: Tables, edges: Floats) -> dict[str, Floats]:
    shares = {}
    for name in tables.resources():
        held, room = (
            _slice_means(tables.series(f"{name}_{what}"), edges, tables.end)
            for what in ("requested", "allocatable")
        )
        shares[name] = held / np.where(room > 0, room, np.nan)
    return shares


def _slice_means(steps: Series | None, edges: Floats, end: float) -> Floats:
    """Return the exact mean between each two edges, and NaN once the run has ended."""
    stops = np.minimum(edges, end)
    widths = np.where(np.diff(stops) > 0, np.diff(stops), np.nan)
    if steps is None:
        return 0 * widths
    times = np.append(steps.times, max(end, steps.times[-1]))
    area = np.append(0.0, np.cumsum(steps.values * np.diff(times)))
    means: Floats = np.diff(np.interp(stops, times, area)) / widths
    return means


def _draw(axes: Axes, x: Floats, curves: Curves, top: float | None = None) -> None:
    """Each value holds from its `x` to the next."""
    for index, (name, rows) in enumerate(curves.items()):
        rows, colour = np.column_stack([rows, rows[:, -1]])[:, : len(x)], style.COLOURS[index]
        mean = rows.mean(axis=0)
        axes.step(
            x, mean, where="post", color=colour, linestyle=DASHES[index % len(DASHES)], label=name, lw=1.3
        )
        if len(rows) > 1:
            low, high = (np.clip(mean + side * margins(rows), 0, top) for side in (-1, 1))
            axes.fill_between(x, low, high, step="post", color=colour, alpha=0.16, linewidth=0)


def _distribution(cases: Mapping[str, Sequence[_Samples]]) -> Figure | None:
    blank = [np.full(len(_WAIT_GRID), np.nan)]
    curves = {
        name: np.array([run.waits for run in runs if run.waits is not None] or blank)
        for name, runs in cases.items()
    }
    every = np.concatenate(list(curves.values()))
    if not (short := np.flatnonzero((every < 1).any(axis=0))).size:
        return None
    begun = _WAIT_GRID[np.argmax((every - every[:, :1] > 0.02 * (1 - every[:, :1])).any(axis=0))]
    figure, [axes] = style.new_figure("How long pods waited for a node")
    _draw(axes, _WAIT_GRID, curves, top=1)
    wait_axes(axes, begun, _WAIT_GRID[short[-1] + 1])
    return figure


def _utilisation(cases: Mapping[str, Sequence[_Samples]], edges: Floats) -> Figure | None:
    held = [
        name for runs in cases.values() for run in runs for name, row in run.shares.items() if (row > 0).any()
    ]
    if not (resources := list(dict.fromkeys(held))[:4]):
        return None
    figure, panels = style.new_figure("Share of the cluster that is requested", rows=len(resources))
    blank = np.full(_SLICES, np.nan)
    for axes, resource in zip(panels, resources, strict=True):
        curves = {
            name: np.array([run.shares.get(resource, blank) for run in runs]) for name, runs in cases.items()
        }
        _over_time(axes, edges, curves, "share", style.label(resource_name(resource)))
    style.time_axis(panels[-1].xaxis, edges[-1])
    return figure


def _count(cases: Mapping[str, Sequence[_Samples]], edges: Floats, which: str) -> Figure | None:
    curves = {name: np.array([run.counts[which] for run in runs]) for name, runs in cases.items()}
    # Level lines say no more than the table does.
    if not any(np.ptp(row[~np.isnan(row)]) > 1e-6 for rows in curves.values() for row in rows if row[0] >= 0):
        return None
    title, name = _COUNTS[which]
    figure, [axes] = style.new_figure(title)
    _over_time(axes, edges, curves, "number", name)
    style.time_axis(axes.xaxis, edges[-1])
    return figure


def _over_time(axes: Axes, edges: Floats, curves: Curves, unit: MetricUnit, title: str) -> None:
    whole = unit == "share" and not any((rows > 1 + 1e-9).any() for rows in curves.values())
    _draw(axes, edges, curves, top=1 if whole else None)
    style.unit_axis(axes.yaxis, unit, title)
    style.from_zero(axes)
