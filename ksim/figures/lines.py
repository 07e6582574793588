"""Draws exact series, and marks the events of a scenario on them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ksim.api.phrases import in_namespace
from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.figures.style import GREY, label
from ksim.results.columns import collect
from ksim.results.tables import Tables

_COLUMNS = 800
_MOST_MARKS = 60
_LETTER = 0.012
"""About how much of a time axis one letter of a caption covers."""


def corners(series: Series, end: float) -> tuple[Floats, Floats]:
    """Return the points of its line. Of too many, the first, lowest, highest and last at each x are kept."""
    stops = np.append(series.times[1:], end or 1.0)
    reached = series.values + (0 if series.slopes is None else series.slopes * (stops - series.times))
    x, y = np.column_stack([series.times, stops]).ravel(), np.column_stack([series.values, reached]).ravel()
    if len(x) <= 4 * _COLUMNS:
        return x, y
    firsts = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], _COLUMNS, endpoint=False)))
    lasts = np.append(firsts[1:], len(x)) - 1
    lows, highs = np.minimum.reduceat(y, firsts), np.maximum.reduceat(y, firsts)
    return (
        np.column_stack([x[firsts], x[firsts], x[lasts], x[lasts]]).ravel(),
        np.column_stack([y[firsts], lows, highs, y[lasts]]).ravel(),
    )


def draw(
    axes: Axes,
    series: Series | None,
    end: float,
    name: str,
    colour: str,
    *,
    dashed: bool = False,
    filled: bool = False,
    width: float = 1.4,
) -> None:
    if series is not None:
        x, y = corners(series, end)
        axes.plot(x, y, color=colour, label=name, linestyle="--" if dashed else "-", linewidth=width)
        if filled:
            axes.fill_between(x, y, color=colour, alpha=0.15, linewidth=0)


def varies(series: Series | None) -> bool:
    return series is not None and bool(np.ptp(series.values) or np.any(series.slopes))


def mark_actions(panels: Sequence[Axes], tables: Tables) -> None:
    """Draw a line at the start of each, and shade the time it took. The top panel gets the names."""
    actions = collect(tables["actions"].select("name", "do", "started", "finished"))
    if len(actions) > _MOST_MARKS:
        for axes in panels:
            axes.plot(
                actions["started"],
                np.ones(len(actions)),
                "|",
                color=GREY,
                transform=axes.get_xaxis_transform(),
            )
        return
    for _, _, started, finished in actions.iter_rows():
        for axes in panels:
            axes.axvline(started, color=GREY, linewidth=0.7, linestyle=":", zorder=1)
            if finished != started:
                stop = tables.end if finished is None else finished
                axes.axvspan(started, stop, color=GREY, alpha=0.08, linewidth=0, zorder=0)
    names = [(started, label(name or verb)) for name, verb, started, _ in actions.iter_rows()]
    for started, text in _captions(names, tables.end):
        panels[0].annotate(
            text,
            (started, 1),
            xycoords=("data", "axes fraction"),
            xytext=(0, 2),
            textcoords="offset points",
            color=GREY,
            fontsize=8,
        )


def _captions(names: Sequence[tuple[float, str]], end: float) -> list[tuple[float, str]]:
    """Names that would overlap share a caption."""
    captions: dict[float, str] = {}
    group: list[str] = []
    first = taken_until = -np.inf
    for started, name in names:
        if started > taken_until:
            first, group = started, []
        if name not in group:
            group.append(name)
        captions[first] = ", ".join(group if len(group) <= 3 else [*group[:2], "…"])
        taken_until = first + _LETTER * (len(captions[first]) + 1) * end
    return list(captions.items())


def owner_labels(owners: Sequence[tuple[str, str]]) -> list[str]:
    """Take namespaces and owners. The namespace is shown only if it tells some apart."""
    several = len({namespace for namespace, _ in owners}) > 1
    return [label(in_namespace(owner, namespace) if several else owner) for namespace, owner in owners]
