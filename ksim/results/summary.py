"""The summary: what `ksim run --json` prints, and `summary.json` holds."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ksim.api.scenario.arrivals import TraceSample
from ksim.api.scenario.metrics import Statistic
from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.results.columns import collect
from ksim.results.expect import Verdict
from ksim.results.job_metrics import OF_ALL_JOBS
from ksim.results.nodes import PoolCost
from ksim.results.query import count, in_window, reaches
from ksim.results.statistics import Window, of_values, over_time
from ksim.results.tables import Tables

FORMAT = 1

Metrics = dict[str, float | None]

_SPREAD: tuple[Statistic, ...] = ("mean", "p50", "p95", "p99", "max")
LEVELS: tuple[Statistic, ...] = ("mean", "min", "max")
_PODS: Mapping[str, Sequence[Statistic]] = {
    "scheduled": ["count"],
    "pending_seconds": _SPREAD,
    "restarts": ["sum"],
    "oom_kills": ["sum"],
    "throttled_seconds": ["sum"],
}
_JOBS: Mapping[str, Sequence[Statistic]] = {
    "finished": ["count"],
    "work_seconds": ["sum"],
    "queued_seconds": _SPREAD,
    "completion_seconds": _SPREAD,
    "slowdown": _SPREAD,
    "bounded_slowdown": _SPREAD,
    "preemptions": ["sum"],
    "migrations": ["sum"],
    "needless_preemptions": ["sum"],
    "lost_cpu_seconds": ["sum"],
    "lost_gpu_seconds": ["sum"],
}
MOST_LISTED = 100

Span = TypedDict("Span", {"from": float, "until": float})


class Shortfall(Span):
    """A time in which fewer replicas served than were desired."""

    least_serving: int
    desired: int
    recovered: bool


AtMaximum = TypedDict("AtMaximum", {"from": float, "seconds": float, "max_replicas": int, "most_wanted": int})


class Workload(TypedDict):
    """A stored result may lack the keys that are not required."""

    namespace: str
    owner: str
    desired: int
    ready: int
    serving: int
    reached_desired: float | None
    metrics: Metrics
    seconds_below_desired: float
    times_below_desired: int
    below_desired: list[Shortfall]
    seconds_down: NotRequired[float]
    times_down: NotRequired[int]
    outages: NotRequired[list[Shortfall]]
    unserved_cpu_seconds: NotRequired[float]
    unserved_share: NotRequired[float]
    at_maximum: NotRequired[AtMaximum]
    only_lost_nodes: NotRequired[bool]


class Counts(TypedDict):
    pods: int
    pods_never_scheduled: int
    pods_by_reason: dict[str, int]
    jobs: int
    jobs_unfinished: int
    jobs_failed: int
    jobs_deleted: NotRequired[int]
    jobs_unschedulable: NotRequired[int]
    nodes: int
    actions: int
    stuck: int


class Cost(TypedDict):
    node_hours: float
    cost: float | None
    idle_cost: float | None
    pools: list[PoolCost]


class Waiting(TypedDict):
    what: str
    since: float
    why: str


class ActionRow(TypedDict):
    name: str | None
    do: str
    started: float
    finished: float | None
    outcome: str
    blocker: str | None
    blockers: NotRequired[list[str]]


class Assumption(TypedDict):
    what: str
    subjects: list[str]
    source: str
    change: str


class Summary(TypedDict):
    format: int
    ksim: str
    seed: int
    plugins: list[dict[str, str]]
    workload: str
    traces: NotRequired[dict[str, TraceSample]]
    """What the seed draws of each stream's trace."""
    duration: float
    measure: dict[str, float | None]
    """`from` and `until` as the Scenario gave them."""
    window: Span
    partial: bool
    passed: bool
    counts: Counts
    metrics: Metrics
    priority_classes: dict[str, Metrics]
    workloads: list[Workload]
    cost: Cost
    stuck: list[Waiting]
    actions: list[ActionRow]
    expectations: list[Verdict]
    warnings: list[str]
    assumed: NotRequired[list[Assumption]]


def jobs_cut_short(counts: Counts) -> dict[str, int]:
    """Return how many jobs did not succeed, by their outcome."""
    outcomes = {
        "unfinished": counts["jobs_unfinished"],
        "failed": counts["jobs_failed"],
        "deleted": counts.get("jobs_deleted", 0),
        "unschedulable": counts.get("jobs_unschedulable", 0),
    }
    return {outcome: jobs for outcome, jobs in outcomes.items() if jobs}


def blockers_of(action: ActionRow) -> list[str]:
    return action.get("blockers", [action["blocker"]] if action["blocker"] else [])


def row_metrics(tables: Tables, window: Window, where: pl.Expr | None = None) -> Metrics:
    """Return the usual metrics of pods and jobs."""
    metrics: Metrics = {}
    for table, columns in (("pods", _PODS), ("jobs", _JOBS)):
        within = in_window(tables, table, window)
        rows = collect((within if where is None else within.filter(where)).select(*columns))
        metrics[f"{table}.count"] = len(rows)
        for column, statistics in columns.items():
            metrics |= named(column, of_values(rows[column], statistics))
    return metrics


def of_all_jobs(tables: Tables, window: Window) -> Metrics:
    return {name: measure(in_window(tables, "jobs", window), tables) for name, measure in OF_ALL_JOBS.items()}


def named(column: str, values: Mapping[Statistic, float | None]) -> Metrics:
    return {f"{column}.{statistic}": value for statistic, value in values.items()}


def levels(tables: Tables, column: str, series: Series | None, window: Window) -> Metrics:
    known = series is not None and reaches(tables, window)
    return named(
        column, over_time(series, window, tables.end, LEVELS) if known and series else dict.fromkeys(LEVELS)
    )


def by_priority_class(tables: Tables, window: Window, overall: Metrics) -> dict[str, Metrics]:
    """Highest first. Pods with no class go under an empty name."""
    name = pl.col("priority_class").fill_null("")
    pods = in_window(tables, "pods", window).group_by(name).agg(pl.col("priority").max())
    names = (
        collect(pods).sort("priority", "priority_class", descending=[True, False])["priority_class"].to_list()
    )
    jobs = collect(in_window(tables, "jobs", window).select(name.unique().sort())).to_series()
    names += [one for one in jobs if one not in names]
    if len(names) == 1:
        return {names[0]: dict(overall)}
    return {one: row_metrics(tables, window, name == one) for one in names}


def counts(tables: Tables, window: Window, metrics: Metrics, stuck: int) -> Counts:
    pods, scheduled, jobs = (int(metrics[f"{name}.count"] or 0) for name in ("pods", "scheduled", "jobs"))
    reasons = in_window(tables, "pods", window).select("reason").drop_nulls().group_by("reason").len()
    others = in_window(tables, "jobs", window).filter(pl.col("finished").is_null())
    outcomes = Counter(dict(collect(others.group_by("outcome").len()).iter_rows()))
    return Counts(
        pods=pods,
        pods_never_scheduled=pods - scheduled,
        pods_by_reason=dict(sorted(collect(reasons).iter_rows())),
        jobs=jobs,
        jobs_unfinished=outcomes["unfinished"],
        jobs_failed=outcomes["failed"],
        jobs_deleted=outcomes["deleted"],
        jobs_unschedulable=outcomes["unschedulable"],
        nodes=count(in_window(tables, "nodes", window)),
        actions=count(tables["actions"]),
        stuck=stuck,
    )


def cost(pools: list[PoolCost]) -> Cost:
    costs = [pool["cost"] for pool in pools if pool["cost"] is not None]
    return Cost(
        node_hours=sum(pool["node_hours"] for pool in pools),
        cost=sum(costs) if costs else None,
        idle_cost=sum(pool["idle_cost"] or 0 for pool in pools) if costs else None,
        pools=pools,
    )


def workloads(tables: Tables, window: Window, dumped: Container[tuple[str, str]]) -> list[Workload]:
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
