"""What pods asked for against what they used, and what came of it."""

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ksim.api.phrases import number
from ksim.api.scenario.metrics import MetricUnit, parse_metric
from ksim.figures import lines, style
from ksim.figures.style import BLUE, GREY, ORANGE, PURPLE, VERMILION
from ksim.results.columns import collect
from ksim.results.query import in_window
from ksim.results.statistics import Window
from ksim.results.tables import Tables
from ksim.results.words import duration, resource_name

_MOST_RESOURCES = 4
_MOST_NAMED_NODES = 24
_MOST_OWNERS = 15


def utilisation(tables: Tables) -> Figure | None:
    rooms = {name: tables.series(f"{name}_allocatable") for name in tables.resources()}
    resources = [name for name, room in rooms.items() if room and room.values.any()][:_MOST_RESOURCES]
    if not resources:
        return None
    figure, panels = style.new_figure("Requested against used", rows=len(resources))
    for axes, resource in zip(panels, resources, strict=True):
        end = tables.end
        lines.draw(axes, rooms[resource], end, "allocatable", GREY, dashed=True)
        lines.draw(
            axes, tables.series(f"{resource}_requested"), end, "requested", BLUE, filled=True, width=2.2
        )
        lines.draw(axes, tables.series(f"{resource}_used"), end, "used", ORANGE, width=1.0)
        title = style.label(resource_name(resource))
        style.unit_axis(axes.yaxis, parse_metric(f"{resource}_used.max").unit, title)
        style.from_zero(axes)
    lines.mark_actions(panels, tables)
    style.time_axis(panels[-1].xaxis, tables.end)
    style.legend(panels[0])
    return figure


def heat_map(tables: Tables) -> Figure | None:
    load = collect(tables["node_load"])
    if load.is_empty():
        return None
    nodes = (
        collect(tables["nodes"]).sort("pool", "zone", maintain_order=True)["name"].unique(maintain_order=True)
    )
    rows = load["name"].replace_strict(nodes, np.arange(len(nodes))).to_numpy()
    starts, columns = np.unique(load["time"].to_numpy(), return_inverse=True)
    # Where no node was there, the slice before it ends and a gap begins.
    edges = np.union1d(starts, load["until"].to_numpy() if tables.end else [1.0])
    columns = np.searchsorted(edges, starts)[columns]
    figure, panels = style.new_figure("Each node's share requested and used", rows=2, columns=2, height=6.5)
    for axes, name in zip(
        panels, ("cpu_requested", "cpu_used", "memory_requested", "memory_used"), strict=True
    ):
        cells = np.full((len(nodes), len(edges) - 1), np.nan)
        cells[rows, columns] = load[name].to_numpy()
        colours = colormaps["viridis"].with_extremes(bad="white")
        mesh = axes.pcolormesh(
            edges, np.arange(len(nodes) + 1), cells, cmap=colours, vmin=0, vmax=1, rasterized=True
        )
        resource, _, what = name.partition("_")
        axes.set(title=f"{resource_name(resource)} {what}", ylim=(len(nodes), 0), xlim=(0, edges[-1]))
        axes.grid(visible=False)
        named = np.arange(0, len(nodes), -(-len(nodes) // _MOST_NAMED_NODES))
        axes.set_yticks(named + 0.5, [style.label(node) for node in nodes.gather(named)], fontsize=7)
        style.unit_axis(axes.xaxis, "seconds", "Time")
        axes.label_outer(remove_inner_ticks=True)
    title = "Share of the node's allocatable (white: not in the cluster)"
    figure.colorbar(mesh, ax=panels, format=PercentFormatter(xmax=1), label=title, aspect=40)
    return figure


def pressure(tables: Tables, window: Window) -> Figure | None:
    harms: dict[str, tuple[pl.Expr, MetricUnit, str]] = {
        "OOM kills": (pl.col("oom_kills").sum(), "number", VERMILION),
        "Evicted by a kubelet": ((pl.col("reason") == "Evicted").sum(), "number", PURPLE),
        "Time throttled": (pl.col("throttled_seconds").sum(), "seconds", BLUE),
    }
    totals = in_window(tables, "pods", window).group_by("namespace", "owner")
    owners = collect(totals.agg(total.alias(name) for name, (total, _, _) in harms.items()))
    worst = pl.max_horizontal((pl.col(name) / pl.col(name).max()).fill_nan(0) for name in harms)
    owners = owners.filter(worst > 0).sort(-worst, "namespace", "owner")
    if owners.is_empty():
        return None
    shown = owners.head(_MOST_OWNERS)
    title = "OOM kills, evictions and throttling"
    title += (
        f": the worst {len(shown)} of {len(owners):,} owners" if len(shown) < len(owners) else " by owner"
    )
    figure, panels = style.new_figure(title, columns=len(harms), height=1.4 + 0.3 * len(shown), sharex=False)
    for axes, (name, (_, unit, colour)) in zip(panels, harms.items(), strict=True):
        show = duration if unit == "seconds" else number
        bars = axes.barh(range(len(shown)), shown[name], color=colour, height=0.6)
        axes.bar_label(bars, [show(value) if value else "0" for value in shown[name]], padding=3)
        axes.set(title=name, xticks=[], yticks=[], ylim=(len(shown) - 0.5, -0.5))
        axes.set_xlim(0, 1.45 * (max(shown[name]) or 1))
        axes.spines["bottom"].set_visible(False)
    panels[0].set_yticks(range(len(shown)), lines.owner_labels(shown.select("namespace", "owner").rows()))
    panels[0].grid(visible=False)
    return figure
