"""How long pods waited for a node, and how many at once."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from ksim.api.phrases import counted
from ksim.figures import lines, style
from ksim.figures.style import COLOURS
from ksim.results.columns import collect
from ksim.results.query import in_window
from ksim.results.series import of_pods
from ksim.results.statistics import Window
from ksim.results.tables import Tables

_WAITS = (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 21600, 86400, 864_000, 8_640_000, 86_400_000)
_MOST_POINTS = 2000
_MOST_BINS = 60
_PODS_PER_BIN = 20


def _classes(tables: Tables, window: Window | None = None) -> list[tuple[str, str, pl.DataFrame]]:
    """Return the name, colour and pods of each priority class, highest first. A class keeps its colour."""
    name = pl.col("priority_class").fill_null("no class")
    ranked = tables["pods"].group_by(name).agg(pl.col("priority").max())
    names = collect(ranked).sort("priority", "priority_class", descending=[True, False])["priority_class"]
    if len(names) > len(COLOURS):
        names = names.head(len(COLOURS) - 1)
        name = pl.when(name.is_in(names.to_list())).then(name).otherwise(pl.lit("other classes"))
        names = names.append(pl.Series(["other classes"]))
    pods = in_window(tables, "pods", window or Window())
    columns = ("created", "scheduled", "started", "ended", "pending_seconds")
    groups = [collect(pods.filter(name == class_name).select(columns)) for class_name in names]
    return [
        (style.label(class_name), colour, group)
        for class_name, colour, group in zip(names, COLOURS, groups, strict=False)
        if len(group)
    ]


def wait_axes(axes: Axes, short: float, longest: float) -> float:
    """Set up a distribution of waits, logarithmic from about `short`. Return its right end."""
    linear_below = max(tick for tick in _WAITS if tick <= max(short, _WAITS[0]))
    right = max(longest * 1.3, linear_below)
    axes.set_xscale("symlog", linthresh=linear_below, linscale=0.5)
    axes.set_xticks([0, *(tick for tick in _WAITS if linear_below <= tick <= right)])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(style.seconds_tick))
    axes.set(xlim=(-0.1 * linear_below, right), ylim=(0, 1.02), xlabel="Pending time (logarithmic)")
    style.unit_axis(axes.yaxis, "share", "Pods that waited no longer")
    return right


def distribution(tables: Tables, window: Window) -> Figure | None:
    classes = _classes(tables, window)
    waits = [np.sort(pods["pending_seconds"].to_numpy()) for _, _, pods in classes]
    waited = np.concatenate([[0.0], *waits])
    if not (waited := waited[waited > 0]).size:
        return None
    figure, [axes] = style.new_figure("How long pods waited for a node")
    right = wait_axes(axes, float(np.quantile(waited, 0.02)), waited.max())
    for (name, colour, pods), values in zip(classes, waits, strict=True):
        ranks = np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).astype(int))
        never = pods["scheduled"].null_count()
        note = counted(len(pods), "pod") + (f",\n{never:,} never scheduled" if never else "")
        x, y = [0, *values[ranks], right], [0, *((ranks + 1) / len(values)), 1]
        axes.step(x, y, where="post", color=colour, label=f"{name}\n{note}")
    style.legend(axes)
    return figure


def over_time(tables: Tables) -> Figure | None:
    if not collect(tables["pods"].select(pl.col("pending_seconds").max())).item():
        return None
    classes = _classes(tables)
    figure, panels = style.new_figure("Pending time, by when a pod was created", rows=2)
    wait, created = pl.col("pending_seconds"), pl.col("created")
    for name, colour, pods in classes:
        bins = min(max(len(pods) // _PODS_PER_BIN, _MOST_BINS // 3), _MOST_BINS)
        along = ((created - created.min()) / (created.max() - created.min())).fill_nan(0)
        slot = (along * bins).floor().clip(0, bins - 1).alias("slot")
        points = pods.group_by(slot).agg(created.mean(), p50=wait.median(), p95=wait.quantile(0.95, "linear"))
        points = points.sort("slot")
        for axes, column in zip(panels, ("p50", "p95"), strict=True):
            axes.plot(points["created"], points[column], color=colour, label=name, marker="o", markersize=3)
    for axes, title in zip(panels, ("Median", "95th percentile"), strict=True):
        style.unit_axis(axes.yaxis, "seconds", title)
        style.from_zero(axes)
    lines.mark_actions(panels, tables)
    style.time_axis(panels[-1].xaxis, tables.end)
    style.legend(panels[0])
    return figure


def queue_length(tables: Tables) -> Figure | None:
    total = tables.series("pending_pods")
    if total is None or not total.values.any():
        return None
    figure, [axes] = style.new_figure("Pods waiting for a node")
    classes = _classes(tables)
    if len(classes) > 1:
        lines.draw(axes, total, tables.end, "all", "#BBBBBB", filled=True, width=2.5)
    for name, colour, pods in classes:
        waiting = of_pods(pods.lazy(), "pending_pods")
        lines.draw(axes, waiting, tables.end, name, colour, filled=len(classes) == 1, width=1.1)
    style.count_axis(axes.yaxis, "Pending pods")
    style.from_zero(axes)
    lines.mark_actions([axes], tables)
    style.time_axis(axes.xaxis, tables.end)
    if len(classes) > 1:
        style.legend(axes)
    return figure
