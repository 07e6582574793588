"""The summary's entry for each long-running owner: when it was short of replicas, or had none."""

from collections.abc import Container

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.results.columns import collect
from ksim.results.statistics import Window, over_time
from ksim.results.summary import MOST_LISTED, Metrics, Shortfall, Workload, levels
from ksim.results.tables import Tables


def summarise_workloads(tables: Tables, window: Window, dumped: Container[tuple[str, str]]) -> list[Workload]:
    """The table must be by owner, and then by time. `dumped` names the owners from a dump."""
    cpu = ("cpu_wanted", "cpu_wanted_slope", "cpu_served", "cpu_served_slope")
    rows = collect(
        tables["workloads"].select("namespace", "owner", "time", "desired", "ready", "serving", *cpu)
    )
    owners = rows.group_by("namespace", "owner", maintain_order=True).len()
    numbers = rows.drop("namespace", "owner").cast(pl.Float64).to_numpy().T
    blocks = np.split(numbers, owners["len"].cum_sum().to_numpy(), axis=1)
    return [
        _workload(tables, window, namespace, owner, block, (namespace, owner) in dumped)
        for (namespace, owner, _), block in zip(owners.iter_rows(), blocks, strict=False)
    ]


def _workload(
    tables: Tables, window: Window, namespace: str, owner: str, block: Floats, dumped: bool
) -> Workload:
    times, desired, ready, serving = block[:4]
    metrics: Metrics = {}
    for column, values in (("desired", desired), ("ready", ready), ("serving", serving)):
        metrics |= levels(tables, column, Series(times, values), window)
    # Wanting none is not yet being up, unless it never wants more.
    full = np.flatnonzero((serving >= desired) & ((desired > 0) | ~desired.any()))
    been_up = np.arange(len(times)) >= (full[0] if len(full) else len(times))
    spans = _spans(block, been_up & (serving < desired), window, tables.end)
    # A first start is no outage. One that never serves is told of apart.
    in_service = (serving.cumsum() > 0) | (dumped and serving.any())
    outages = _spans(block, in_service & (serving == 0) & (desired > 0), window, tables.end)
    wanted, served = (
        over_time(Series(times, *pair), window, tables.end, ["sum"])["sum"] or 0.0
        for pair in (block[4:6], block[6:])
    )
    unserved = max(round(wanted - served, 3), 0.0)
    return Workload(
        namespace=namespace,
        owner=owner,
        desired=int(desired[-1]),
        ready=int(ready[-1]),
        serving=int(serving[-1]),
        reached_desired=float(times[full[0]]) if len(full) else None,
        metrics=metrics,
        seconds_below_desired=_length(spans),
        times_below_desired=len(spans),
        below_desired=_longest(spans),
        seconds_down=_length(outages),
        times_down=len(outages),
        outages=_longest(outages),
        unserved_cpu_seconds=unserved,
        unserved_share=round(unserved / wanted, 6) if wanted else 0.0,
    )


def _length(spans: list[Shortfall]) -> float:
    return round(sum(span["until"] - span["from"] for span in spans), 6)


def _longest(spans: list[Shortfall]) -> list[Shortfall]:
    longest = sorted(spans, key=lambda span: span["from"] - span["until"])[:MOST_LISTED]
    return sorted(longest, key=lambda span: span["from"])


def _spans(block: Floats, below: NDArray[np.bool_], window: Window, end: float) -> list[Shortfall]:
    """Join the rows that are `below`."""
    times, desired, _, serving = block[:4]
    stops = np.append(times[1:], np.inf)
    shown = below & ((stops > window.start) | (times >= window.start)) & (times < window.until)
    spans: list[Shortfall] = []
    for first, after in np.flatnonzero(np.diff(shown, prepend=False, append=False)).reshape(-1, 2):
        worst = first + int(serving[first:after].argmin())
        spans.append(
            {
                "from": max(float(times[first]), window.start),
                "until": min(float(stops[after - 1]), window.stop(end)),
                "least_serving": int(serving[worst]),
                "desired": int(desired[worst]),
                "recovered": bool(after < len(times) and not below[after]),
            }
        )
    return spans
