"""Replicas and nodes over time."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ksim.figures import lines, style
from ksim.figures.style import BLUE, COLOURS, GREEN, ORANGE, PURPLE, VERMILION
from ksim.results.columns import collect
from ksim.results.series import of_owners, of_spans
from ksim.results.summary import Workload
from ksim.results.tables import Tables
from ksim.results.trouble import severity

_MOST_OWNERS = 5


def replicas(tables: Tables, owners: list[Workload]) -> Figure | None:
    if not owners or not tables.end:
        return None
    rows = collect(tables["workloads"])
    shown = sorted(owners, key=_how_calm)[:_MOST_OWNERS]
    keys = [(owner["namespace"], owner["owner"]) for owner in shown]
    groups = [rows.filter(namespace=namespace, owner=owner) for namespace, owner in keys]
    names = lines.owner_labels(keys)
    if len(shown) < len(owners):
        groups, names = [rows, *groups], [f"All {len(owners):,} owners", *names]
    figure, panels = style.new_figure(
        "Replicas desired, ready and serving", len(groups), height=2 + 1.3 * len(groups)
    )
    for axes, group, name in zip(panels, groups, names, strict=True):
        _draw_replicas(axes, group, tables.end)
        axes.set_title(name, pad=14 if axes is panels[0] else 4)
    return _finished(figure, panels, tables, legends=panels[:1])


def _how_calm(owner: Workload) -> tuple[float, ...]:
    moved = (owner["metrics"]["desired.max"] or 0) - (owner["metrics"]["desired.min"] or 0)
    return *severity(owner), -moved


def _draw_replicas(axes: Axes, rows: pl.DataFrame, end: float) -> None:
    # Each is thinner than the one beneath, so that all three show where they agree.
    lines.draw(axes, of_owners(rows, "desired"), end, "desired", "#CCCCCC", width=5)
    lines.draw(axes, of_owners(rows, "ready"), end, "ready", ORANGE, width=2.6)
    lines.draw(axes, of_owners(rows, "serving"), end, "serving", BLUE, width=1.1)
    style.count_axis(axes.yaxis, "Replicas")


def nodes(tables: Tables) -> Figure | None:
    table = collect(tables["nodes"])
    if not (table["added"].max() or table["removed"].count() or lines.varies(tables.series("ready_nodes"))):
        return None
    figure, panels = style.new_figure("Nodes")
    _draw_nodes(panels[0], tables)
    return _finished(figure, panels, tables, legends=panels)


def _draw_nodes(axes: Axes, tables: Tables) -> None:
    table = collect(tables["nodes"].select("added", pl.col("removed").fill_null(np.inf), "pool"))
    pools = table.partition_by("pool")
    groups = [(table, "in the cluster", "#CCCCCC", 5.0)]
    if 1 < len(pools) < len(COLOURS):
        groups += [
            (pool, style.label(f"pool {pool['pool'][0]}" if pool["pool"][0] else "no pool"), colour, 1.1)
            for pool, colour in zip(pools, COLOURS[1:], strict=False)
        ]
    for group, name, colour, width in groups:
        present = of_spans(group["added"].to_numpy(), group["removed"].to_numpy(), np.ones(len(group)))
        lines.draw(axes, present, tables.end, name, colour, width=width)
        if group is table:
            lines.draw(axes, tables.series("ready_nodes"), tables.end, "Ready", BLUE, width=2)
    style.count_axis(axes.yaxis, "Nodes")


def spike(tables: Tables) -> Figure | None:
    """Of the owners that were scaled. If none was, of all, provided that nodes were added and pods waited."""
    rows, end = collect(tables["workloads"]), tables.end
    moved = pl.col("desired").n_unique().over("namespace", "owner") > 1
    # A DaemonSet follows the nodes, not a load.
    scaled = rows.filter(moved, ~pl.col("owner").str.starts_with("DaemonSet/"))
    pending = tables.series("pending_pods")
    if not scaled.is_empty():
        rows = scaled
    elif not (collect(tables["nodes"].select(pl.col("added").max())).item() and lines.varies(pending)):
        return None
    if not lines.varies(of_owners(rows, "cpu_wanted")):
        return None
    figure, panels = style.new_figure("Load, replicas, pending pods and nodes", rows=4, height=7.5)
    load, pods, queue, machines = panels
    lines.draw(load, of_owners(rows, "cpu_wanted"), end, "wanted", VERMILION, width=2.2)
    lines.draw(load, of_owners(rows, "cpu_served"), end, "served", GREEN, filled=True, width=1.1)
    style.unit_axis(load.yaxis, "cores", "Load")
    owners = rows.select("namespace", "owner").unique().rows()
    load.set_title(
        lines.owner_labels(owners)[0] if len(owners) == 1 else f"{len(owners):,} owners together", pad=14
    )
    _draw_replicas(pods, rows, end)
    lines.draw(queue, pending, end, "pending", PURPLE, filled=True)
    style.count_axis(queue.yaxis, "Pending pods")
    _draw_nodes(machines, tables)
    return _finished(figure, panels, tables, legends=[load, pods, machines])


def _finished(figure: Figure, panels: list[Axes], tables: Tables, legends: list[Axes]) -> Figure:
    for axes in panels:
        style.from_zero(axes)
    for axes in legends:
        style.legend(axes)
    lines.mark_actions(panels, tables)
    style.time_axis(panels[-1].xaxis, tables.end)
    figure.align_ylabels()
    return figure
