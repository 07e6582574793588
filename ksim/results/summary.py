"""The summary: what `ksim run --json` prints, and `summary.json` holds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NotRequired, TypedDict

import polars as pl

from ksim.api.scenario.arrivals import TraceSample
from ksim.api.scenario.metrics import Statistic
from ksim.engine.series import Series
from ksim.results.columns import collect
from ksim.results.expect import Verdict
from ksim.results.job_metrics import OF_ALL_JOBS
from ksim.results.nodes import PoolCost
from ksim.results.query import count, in_window, statistics_over_time
from ksim.results.statistics import Window, of_values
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
    events_by_cause: NotRequired[dict[str, int]]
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
    return named(column, statistics_over_time(tables, series, window, LEVELS))


def by_priority_class(tables: Tables, window: Window, overall: Metrics) -> dict[str, Metrics]:
    """Highest first. Pods with no class go under an empty name."""
    name = pl.col("priority_class").fill_null("")
    pods = in_window(tables, "pods", window).group_by(name).agg(pl.col("priority").max())
    names = (
        collect(pods).sort("priority", "priority_class", descending=[True, False])["priority_class"].to_list()
    )
    jobs = collect(in_window(tables, "jobs", window).select(name.unique().sort())).to_series()
    names += [class_name for class_name in jobs if class_name not in names]
    if len(names) == 1:
        return {names[0]: dict(overall)}
    return {class_name: row_metrics(tables, window, name == class_name) for class_name in names}


def counts(tables: Tables, window: Window, metrics: Metrics, stuck: int, causes: dict[str, int]) -> Counts:
    pods, scheduled, jobs = (int(metrics[f"{name}.count"] or 0) for name in ("pods", "scheduled", "jobs"))
    reasons = in_window(tables, "pods", window).select("reason").drop_nulls().group_by("reason").len()
    others = in_window(tables, "jobs", window).filter(pl.col("finished").is_null())
    outcomes = Counter(dict(collect(others.group_by("outcome").len()).iter_rows()))
    return Counts(
        pods=pods,
        pods_never_scheduled=pods - scheduled,
        pods_by_reason=dict(sorted(collect(reasons).iter_rows())),
        events_by_cause=causes,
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


def assumptions(assumed: Mapping[tuple[str, str, str], Iterable[str]]) -> list[Assumption]:
    """Return a cluster's `assumed` as the summary lists it."""
    return [
        Assumption(what=what, subjects=list(filter(None, subjects)), source=source, change=change)
        for (what, source, change), subjects in assumed.items()
    ]


def shares_of_resources(metrics: Metrics) -> Iterator[tuple[str, float, float]]:
    """Yield each resource that the nodes have, and the mean shares of it that were requested and used."""
    for name, room in metrics.items():
        resource, found, _ = name.partition("_allocatable.mean")
        if found and room:
            requested, used = (metrics[f"{resource}_{what}.mean"] or 0 for what in ("requested", "used"))
            yield resource, requested / room, used / room
