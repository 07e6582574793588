"""The figures of a sweep or a comparison."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ksim.api.errors import InputError
from ksim.figures import style
from ksim.figures.overlays import BAND_NOTE, DASHES, case_names, finish, overlays
from ksim.studies.comparison import Contrast
from ksim.studies.difference import Difference
from ksim.studies.grid import VARIANT, split_unit, text_of
from ksim.studies.intervals import Estimate, estimate
from ksim.studies.measures import Gauge, Metrics
from ksim.studies.sources import Source, gather
from ksim.studies.study import Run, Sweep, is_comparable, read_gauges, telling_gauges

_MOST_ROWS = 40
_MOST_TICKS = 10
_MARKERS = "osD^v<>P"


class _Point(NamedTuple):
    run: Run
    """The case's first."""
    samples: list[float]
    estimate: Estimate


@style.styled
def of_study(
    *sources: Source | Mapping[str, Source],
    metrics: Metrics | None = None,
    baseline: str | float | None = None,
) -> dict[str, Figure]:
    """Return figures by name, for what `ksim.compare` takes. A metric's figure has the metric's name."""
    study = gather(*sources)
    if not study.runs:
        raise InputError("No run has finished, so there is nothing to draw.")
    gauges = telling_gauges(study, metrics)
    values = {run: read_gauges(run, gauges) for run in study.runs}
    figures = {}
    for gauge in gauges:
        samples = {
            runs[0]: [value for run in runs if (value := values[run][gauge.name]) is not None]
            for runs in study.cases.values()
            if runs
        }
        if points := [_Point(run, some, estimate(some)) for run, some in samples.items() if some]:
            figures[gauge.name] = _against_value(study, gauge, points) or _by_case(study, gauge, points)
    if is_comparable(study) and (differences := Contrast(study, gauges, baseline).differences):
        figures["differences"] = _differences(study, differences)
    return figures | overlays(study)


def _title(gauge: Gauge) -> str:
    title = style.label(gauge.title)
    return title if gauge.title == gauge.name or title[1].isdigit() else title[0].upper() + title[1:]


def _positions(points: Sequence[_Point], key: str) -> tuple[list[float], str] | None:
    """Return the values at this path as numbers, and their unit, if they share one."""
    parts = [split_unit(text_of(point.run.values.get(key))) for point in points]
    known = [part for part in parts if part is not None]
    if (
        key == VARIANT
        or len(known) < len(parts)
        or len({unit for _, unit in known}) > 1
        or len(set(known)) < 2
    ):
        return None
    return [float(number) for number, _ in known], known[0][1]


def _against_value(study: Sweep, gauge: Gauge, points: Sequence[_Point]) -> Figure | None:
    scales = {key: found for key in study.varied if (found := _positions(points, key))}
    if not scales:
        return None
    key = max(scales, key=lambda key: len(set(scales[key][0])))
    xs, unit = scales[key]
    legend_title, names = case_names(study, [point.run for point in points], without=key)
    lines: dict[str, dict[float, _Point]] = {}
    for x, name, point in sorted(zip(xs, names, points, strict=True), key=lambda row: row[0]):
        lines.setdefault(name, {})[x] = point
    shown = list(dict.fromkeys(names))[: len(style.COLOURS)]
    figure, [axes] = style.new_figure(f"{_title(gauge)} against {style.label(key)}")
    for index, name in enumerate(shown):
        _line(axes, lines[name], name, index)
    _value_axis(axes, sorted(set(xs)), style.label(key) + (f" ({unit})" if unit else ""))
    style.unit_axis(axes.yaxis, gauge.unit, _title(gauge))
    if all(sample >= 0 for point in points for sample in point.samples):
        style.from_zero(axes)
    notes = [BAND_NOTE] if any(len(point.samples) > 1 for point in points) else ["One seed"]
    notes += [f"Showing {len(shown)} of {len(lines):,} lines"] if len(shown) < len(lines) else []
    finish(figure, legend_title, ". ".join(notes))
    return figure


def _line(axes: Axes, points: Mapping[float, _Point], name: str, index: int) -> None:
    colour, x = style.COLOURS[index], list(points)
    means, margins = np.array([point.estimate for point in points.values()], dtype=float).T
    axes.plot(
        x, means, color=colour, label=name, marker=_MARKERS[index], ms=4.5, ls=DASHES[index % len(DASHES)]
    )
    axes.fill_between(x, means - margins, means + margins, color=colour, alpha=0.16, linewidth=0)


def _value_axis(axes: Axes, values: Sequence[float], title: str) -> None:
    if values[0] > 0 and values[-1] / values[0] >= 30 and np.median(values) < values[-1] / 4:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if len(values) <= _MOST_TICKS:
        axes.set_xticks(values)
    style.unit_axis(axes.xaxis, "number", title)


def _by_case(study: Sweep, gauge: Gauge, points: Sequence[_Point]) -> Figure:
    shown = points[:_MOST_ROWS]
    figure, [axes] = style.new_figure(_title(gauge), height=1.5 + 0.35 * len(shown))
    for row, (_, samples, (mean, margin)) in enumerate(shown):
        axes.plot(samples, [row + 0.22] * len(samples), "|", color=style.GREY, alpha=0.6)
        axes.errorbar(mean, row, xerr=margin, color=style.BLUE, marker="o", capsize=3)
    title, names = case_names(study, [point.run for point in shown])
    _rows(axes, names, title)
    style.unit_axis(axes.xaxis, gauge.unit, _title(gauge))
    if all(sample >= 0 for point in shown for sample in point.samples):
        axes.set_xlim(np.array([-0.02, 1.06]) * (axes.dataLim.x1 or 1))
    many = any(len(point.samples) > 1 for point in shown)
    note = "Means with 95% confidence intervals. Each tick is a seed" if many else "One seed"
    finish(figure, "", note + (f". Showing {len(shown)} of {len(points):,} cases" if shown != points else ""))
    return figure


def _rows(axes: Axes, names: Sequence[str], title: str = "") -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_ylabel(title, fontsize=8)
    axes.grid(visible=False, axis="y")


def _bounds(axes: Axes, row: int, difference: Difference) -> None:
    """A censored difference has no point: only an arrow from the bound that it has."""
    if difference.conclusion == "no verdict":
        axes.text(0, row, " no verdict", color=style.GREY, fontsize=8.5, va="center")
        return
    for end, marker in zip(difference.interval, "><", strict=True):
        if end is not None:
            axes.plot(end, row, marker=marker, color=style.BLUE)


def _differences(study: Sweep, differences: Sequence[Difference]) -> Figure:
    every = list(dict.fromkeys(difference.case for difference in differences))
    cases = every[: _MOST_ROWS // 2]
    gauges = list(dict.fromkeys(difference.gauge for difference in differences))
    baselines = list(dict.fromkeys(difference.baseline for difference in differences))
    title = (
        f"Difference from {style.label(baselines[0]) if len(baselines) == 1 else 'the baseline of each case'}"
    )
    title += f": {len(cases)} of {len(every):,} cases" if cases != every else ""
    height = 0.7 + len(gauges) * (0.75 + 0.22 * len(cases))
    figure, panels = style.new_figure(title, rows=len(gauges), height=height, sharex=False)
    _, names = case_names(study, [study.cases[case][0] for case in cases])
    for axes, gauge in zip(panels, gauges, strict=True):
        axes.axvline(0, color=style.GREY, linewidth=0.9)
        for difference in differences:
            if difference.gauge == gauge and difference.case in cases and difference.bounds:
                _bounds(axes, cases.index(difference.case), difference)
            elif difference.gauge == gauge and difference.case in cases:
                clear = difference.conclusion in ("higher", "lower")
                colour = style.BLUE if clear else style.GREY
                mean, margin = difference.change
                face = colour if clear else "white"
                axes.errorbar(
                    mean,
                    cases.index(difference.case),
                    xerr=margin,
                    color=colour,
                    marker="o",
                    mfc=face,
                    capsize=3,
                )
        _rows(axes, names)
        style.unit_axis(axes.xaxis, gauge.unit, "")
        axes.set_title(_title(gauge))
    note = (
        "Bars are 95% intervals, and arrows are bounds. Hollow: no difference, within the noise, or one seed."
    )
    figure.supxlabel(note, color=style.GREY, fontsize=8.5)
    return figure
