"""Measured use against the old and the new requests."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ksim.api.values.quantity import CPU, MEMORY, parse_amount
from ksim.figures import style
from ksim.results.words import resource_name
from ksim.studies.rightsizing import Advice
from ksim.studies.rightsizing.advice import contents_of
from ksim.studies.rightsizing.findings import Change, ContainerChange

_MOST_DRAWN = 20
_LINES = (
    ("before", "requests", "Request today", style.GREY, "--"),
    ("after", "requests", "New request", style.GREEN, "-"),
    ("after", "limits", "New limit", style.VERMILION, ":"),
)


def of_advice(advice: Advice) -> dict[str, Figure]:
    """Return a figure for each container of the changes that save most, and of those that cost most."""
    return {figure.get_suptitle(): figure for figure in _figures(advice)}


def _figures(advice: Advice) -> Iterator[Figure]:
    findings, _ = contents_of(advice)
    ranked = list(enumerate(findings["changes"], 1))
    costly = [(rank, change) for rank, change in ranked[_MOST_DRAWN:] if change["nodes_saved"] < 0]
    for rank, change in (*ranked[:_MOST_DRAWN], *costly[-_MOST_DRAWN // 2 :]):
        for container in change["containers"]:
            yield _container(advice, rank, change, container)


@style.styled
def _container(advice: Advice, rank: int, change: Change, container: ContainerChange) -> Figure:
    findings, uses = contents_of(advice)
    name = f"{change['namespace']}/{change['owner']}"
    figure, panels = style.new_figure(
        f"{rank}. {style.label(name)}, {style.label(container['name'])}", 1, 2, height=2.4
    )
    subject = change["namespace"], change["owner"], container["name"]
    measured = {
        use["resource"]: use["highest"]
        for use in uses
        if (use["namespace"], use["owner"], use["container"]) == subject
    }
    window = findings["reported_on"]
    for axes, resource in zip(panels, (CPU, MEMORY), strict=True):
        highest = np.array(measured.get(resource, [None]), dtype=float) / _unit(resource)
        times = np.linspace(0, window["until"], len(highest), endpoint=False)
        axes.plot(times, highest, color=style.BLUE, linewidth=1, label="Busiest pod")
        _levels(axes, container, resource)
        if window["from"]:
            axes.axvspan(
                window["from"], window["until"], color=style.GREY, alpha=0.12, linewidth=0, label="Later days"
            )
        style.unit_axis(axes.yaxis, "cores" if resource == CPU else "bytes", resource_name(resource))
        style.time_axis(axes.xaxis, window["until"])
        style.from_zero(axes)
    style.legend(panels[1])
    return figure


def _levels(axes: Axes, container: ContainerChange, resource: str) -> None:
    sides = {"before": container["before"], "after": container["after"]}
    for side, section, label, colour, dashes in _LINES:
        if amount := sides[side][section].get(resource):
            level = parse_amount(resource, amount) / _unit(resource)
            axes.axhline(level, color=colour, linestyle=dashes, linewidth=1.3, label=label)


def _unit(resource: str) -> float:
    return 1000.0 if resource == CPU else 1.0
