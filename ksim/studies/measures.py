"""Which metrics a study looks at, and how they are written."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ksim.api.errors import InputError
from ksim.api.scenario.metrics import MetricUnit, parse_metric
from ksim.results import Result
from ksim.results.expect import name_of
from ksim.results.summary import Summary
from ksim.results.words import duration, in_unit

Measure = Callable[[Result], float | None]
Metrics = Iterable[str] | Mapping[str, str | Measure]

_SPREADS = {
    "pending_seconds": "pending time",
    "completion_seconds": "completion time",
    "queued_seconds": "time queued",
    "slowdown": "slowdown",
    "bounded_slowdown": "bounded slowdown",
}
# The usual metrics, the most telling first.
_HEADLINES = {
    "pending_seconds.mean": "mean pending time",
    "pending_seconds.p99": "p99 pending time",
    "serving.mean": "mean number of serving replicas",
    "cost.sum": "cost",
    "slowdown.p95": "p95 slowdown",
    "finished.count": "number of jobs finished",
    "preemptions.sum": "number of job preemptions",
    "migrations.sum": "number of migrations",
    "lost_gpu_seconds.sum": "GPU time lost",
    "lost_cpu_seconds.sum": "CPU time lost",
    "oom_kills.sum": "number of OOM kills",
    "restarts.sum": "number of restarts",
    "throttled_seconds.sum": "time throttled",
    "completion_seconds.mean": "mean completion time",
    "makespan": "makespan",
    "goodput": "goodput",
    "fairness": "fairness between users",
    "scheduled.count": "number of pods scheduled",
    "ready_nodes.mean": "mean number of ready nodes",
    "cpu_requested.mean": "mean CPU requested",
}


class Gauge(NamedTuple):
    """A metric, and how to get it from a run whose summary lacks it."""

    name: str
    unit: MetricUnit
    how: str | Measure | None

    @property
    def title(self) -> str:
        """Its name in words, if it has one."""
        column, _, statistic = self.name.partition(".")
        if column in _SPREADS and statistic in ("mean", "max", "p50", "p95", "p99"):
            return f"{statistic} {_SPREADS[column]}"
        return _HEADLINES.get(self.name, self.name)

    def words(self, value: float | None) -> str:
        if value is None:
            return "none"
        text = duration(abs(value)) if self.unit == "seconds" else in_unit(abs(value), self.unit)
        return f"-{text}" if value < 0 else text

    def spread(self, mean: float, margin: float | None) -> str:
        """Times are rounded to microseconds, which leaves margins that are not worth showing."""
        shown = margin is not None and margin > 1e-6 * abs(mean)
        return f"{self.words(mean)} ± {self.words(margin)}" if shown else self.words(mean)

    def signed(self, value: float) -> str:
        return f"{'+' if value > 0 else ''}{self.words(value)}"


def gauges_of(metrics: Metrics) -> list[Gauge]:
    metrics = [metrics] if isinstance(metrics, str) else metrics
    named = metrics if isinstance(metrics, Mapping) else {name: name for name in metrics}
    try:
        return [
            Gauge(name, "number" if callable(how) else parse_metric(how).unit, how)
            for name, how in named.items()
        ]
    except ValueError as error:
        raise InputError(f"metric: {error}") from None


def usual_gauges(summaries: Iterable[Summary]) -> list[Gauge]:
    """Return what `expect` looks at, and then the headline metrics that are not all zero."""
    expected: dict[str, Gauge] = {}
    seen: set[str] = set()
    for summary in summaries:
        seen.update(name for name in _HEADLINES if summary["metrics"].get(name))
        for verdict in summary["expectations"]:
            name, metric = name_of(verdict), verdict["metric"]
            expected[name] = Gauge(name, parse_metric(metric).unit, None if verdict["scope"] else metric)
    return [
        *expected.values(),
        *gauges_of(name for name in _HEADLINES if name in seen and name not in expected),
    ]


def diverse_first(gauges: Iterable[Gauge]) -> list[Gauge]:
    """Put first one metric of each column, so that the first few do not all say the same."""
    gauges = list(gauges)
    first = {re.sub(r"\.\w+$", "", gauge.name): gauge for gauge in reversed(gauges)}
    return sorted(gauges, key=lambda gauge: gauge not in first.values())


def values_in(summary: Summary) -> dict[str, float | None]:
    return summary["metrics"] | {name_of(verdict): verdict["value"] for verdict in summary["expectations"]}
