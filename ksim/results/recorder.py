"""Watches a cluster, and makes a Result of what has happened so far."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from importlib.metadata import version

import numpy as np
import polars as pl

from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Cloud, Meter
from ksim.cluster.records import Action
from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.inputs import write_resolved
from ksim.results import summary
from ksim.results.availability import AvailabilityLog
from ksim.results.columns import collect
from ksim.results.digest import workload_digest
from ksim.results.events import ActionLog, EventLog, actions_table
from ksim.results.expect import judge, window_of
from ksim.results.fragmentation import FragmentationLog
from ksim.results.jobs import JobLog
from ksim.results.nodes import NodeHistory, NodeLog
from ksim.results.pods import PodLog
from ksim.results.query import in_window, statistics_of
from ksim.results.result import Result
from ksim.results.series import extended_requests, of_owners, of_pods, of_spans, series_table
from ksim.results.statistics import Window
from ksim.results.summary import MOST_LISTED, ActionRow, Metrics, Summary, Waiting
from ksim.results.tables import Tables
from ksim.results.words import duration
from ksim.results.workload_summary import summarise_workloads
from ksim.results.workloads import WorkloadLog

_STEPS = (0.01, 0.1, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_USUAL_SAMPLES = 1000
_MOST_SAMPLES = 1_000_000


class Recorder:
    """Holds a log for each table."""

    def __init__(self, cluster: Cluster, meter: Meter) -> None:
        self._cluster, self._meter = cluster, meter
        self._pods = PodLog(cluster, meter)
        self._jobs = JobLog(cluster)
        self._workloads = WorkloadLog(cluster, meter)
        self._availability = AvailabilityLog(cluster)
        self._nodes = NodeLog(cluster, meter)
        self._events = EventLog(cluster)
        sharing = cluster.scenario.spec.scheduler.gpu_sharing
        self._fragments = FragmentationLog(cluster) if sharing else None
        self._actions = ActionLog(cluster)
        self.queues: Callable[[], Mapping[str, Series]] = dict
        """Gives the backlog and delay of each queue of `externalMetrics`."""

    def result(
        self,
        cloud: Cloud,
        partial: bool = False,
        plugins: Iterable[Mapping[str, str]] = (),
        unplayed: Iterable[str] = (),
        annotations: Collection[str] = (),
    ) -> Result:
        """Return the run so far. Asking changes nothing, and running on does not change the answer."""
        cluster = self._cluster
        self._meter.refresh()
        spec, end = cluster.scenario.spec, cluster.clock.now
        window, warnings = window_of(spec.measure), [*cluster.warnings, *unplayed]
        if window.start > end and not partial:
            warnings.append("The run ended before `measure.from`, so the summary counts no pod and no job.")
        pods, history = self._pods.table(), self._nodes.history()
        nodes = history.tables(pods.with_column("node_id").unordered, window)
        tables = Tables({"pods": pods, "jobs": self._jobs.table(cloud)}, end, partial)
        tables.sources |= {
            "workloads": self._workloads.table(),
            "nodes": nodes.nodes,
            "node_load": nodes.load,
            "actions": actions_table(self._actions.all()),
            "events": (events := self._events.table(pods)),
        }
        of_rows = summary.row_metrics(tables, window)
        of_time = self._add_series(tables, history, window, _sample_times(end, spec.measure.step, warnings))
        stuck = [
            Waiting(what=what, since=since, why=why) for ask in cluster.on.stuck for what, since, why in ask()
        ]
        verdicts = [judge(expectation, tables, spec) for expectation in spec.expect]
        workloads = summarise_workloads(tables, window, self._availability.dumped)
        self._availability.add_to(workloads, window)
        report = Summary(
            format=summary.FORMAT,
            ksim=version("ksim-kubernetes"),
            seed=cluster.seed,
            plugins=[dict(plugin) for plugin in plugins],
            workload=workload_digest(cluster.scenario),
            traces={stream.name: stream.trace.sample for stream in spec.arrivals if stream.trace},
            duration=end,
            measure={"from": spec.measure.from_, "until": spec.measure.until},
            window={"from": window.start, "until": window.stop(end)},
            partial=partial,
            passed=all(verdict["passed"] for verdict in verdicts),
            counts=summary.counts(tables, window, of_rows, len(stuck), events.causes(window)),
            metrics=of_rows
            | summary.of_all_jobs(tables, window)
            | of_time
            | _of_owners_and_nodes(tables, window),
            priority_classes=summary.by_priority_class(tables, window, of_rows),
            workloads=workloads,
            cost=summary.cost(nodes.pools),
            stuck=stuck[:MOST_LISTED],
            actions=_listed(self._actions.all()),
            expectations=verdicts,
            warnings=warnings,
            assumed=summary.assumptions(cluster.assumed),
        )
        return Result(
            tables,
            report,
            functools.partial(write_resolved, cluster.scenario, seed=cluster.seed, annotations=annotations),
        )

    def _add_series(self, tables: Tables, nodes: NodeHistory, window: Window, times: Floats) -> Metrics:
        """Add the tables `series` and `metrics`, and return the statistics of the latter."""
        resources = [
            CPU,
            MEMORY,
            *sorted(nodes.extended_resources().union(extended_requests(tables["pods"]))),
        ]
        stored = {"ready_nodes": nodes.ready()}
        stored |= {f"{name}_allocatable": nodes.allocatable(name) for name in resources}
        stored |= {f"{name}_used": self._meter.of_cluster(name) for name in (CPU, MEMORY)}
        counts = ["pending_pods", "running_pods", "ready_nodes"]
        amounts = [f"{name}_{what}" for name in resources for what in ("allocatable", "requested", "used")]
        if self._fragments is not None:
            stored["gpu_fragmented"] = self._fragments.series()
            amounts.append("gpu_fragmented")
        of_queues = self.queues()
        stored |= of_queues
        amounts += of_queues
        samples, metrics = {"time": times}, Metrics()
        for column in counts + amounts:
            series = stored.get(column) or of_pods(tables["pods"], column)
            if series is None:
                series = stored[column] = of_spans(*np.empty((3, 0)))
            samples[column] = np.maximum(series.at(times), 0).round(9)
            metrics |= summary.levels(tables, column, series, window)
            del series  # A million pods make it large, so it goes before the next is built.
        tables.sources["series"] = series_table(stored)
        tables.sources["metrics"] = pl.LazyFrame(samples).with_columns(pl.col(counts).cast(pl.Int64))
        return metrics


def _of_owners_and_nodes(tables: Tables, window: Window) -> Metrics:
    metrics = summary.named("cost", statistics_of(in_window(tables, "nodes", window), "cost", ["sum"]))
    rows = collect(tables["workloads"])
    for column in ("desired", "ready", "serving", "cpu_wanted", "cpu_served"):
        metrics |= summary.levels(tables, column, of_owners(rows, column), window)
    return metrics


def _listed(actions: list[Action]) -> list[ActionRow]:
    """Of too many, those that were blocked come first."""
    kept = sorted(actions, key=lambda action: action.blocker is None)[:MOST_LISTED]
    return [
        ActionRow(
            name=action.name,
            do=action.do,
            started=action.started,
            finished=action.finished,
            outcome=action.outcome,
            blocker=action.blocker and action.blocker.partition("\n")[0],
            blockers=action.blocker.split("\n") if action.blocker else [],
        )
        for action in sorted(kept, key=lambda action: action.started)
    ]


def _sample_times(end: float, step: float | None, warnings: list[str]) -> Floats:
    if step is None or end / step > _MOST_SAMPLES:
        least = end / (_USUAL_SAMPLES if step is None else _MOST_SAMPLES)
        coarser = next((usual for usual in _STEPS if usual >= least), np.ceil(least / 86400) * 86400)
        if step is not None:
            warnings.append(
                f"`measure.step` would give over {_MOST_SAMPLES:,} rows of `metrics`, "
                f"so they are {duration(coarser)} apart instead."
            )
        step = coarser
    times = (np.arange(int(end / step) + 1, dtype=np.float64) * step).round(6)
    return np.append(times[times < end], end)
