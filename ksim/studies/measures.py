"""Which metrics a study looks at, and how they are written."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ksim.api.errors import InputError
from ksim.api.metrics import MetricUnit, parse_metric
from ksim.results import Result
from ksim.results.expect import Verdict
from ksim.results.summary import Summary
from ksim.results.words import duration, in_unit

Measure = Callable[[Result], float | None]
Metrics = Iterable[str] | Mapping[str, str | Measure]

HEADLINES = {
    "pending_seconds.mean": "Mean pending time",
    "pending_seconds.p99": "p99 pending time",
    "serving.mean": "Mean serving replicas",
    "slowdown.p95": "p95 slowdown",
    "cost.sum": "Cost",
    "finished.count": "Jobs finished",
    "preemptions.sum": "Preemptions",
    "lost_gpu_seconds.sum": "GPU time lost",
    "lost_cpu_seconds.sum": "CPU time lost",
    "oom_kills.sum": "OOM kills",
    "restarts.sum": "Restarts",
    "throttled_seconds.sum": "Time throttled",
    "completion_seconds.mean": "Mean completion time",
    "scheduled.count": "Pods scheduled",
    "ready_nodes.mean": "Mean ready nodes",
    "cpu_requested.mean": "Mean CPU requested",
}


class Gauge(NamedTuple):
    """A metric, and how to get it from a run whose summary lacks it."""

    name: str
    unit: MetricUnit
    how: str | Measure | None

    @property
    def title(self) -> str:
        return HEADLINES.get(self.name, self.name)

    def words(self, value: float | None) -> str:
        if value is None:
            return "none"
        text = duration(abs(value)) if self.unit == "seconds" else in_unit(abs(value), self.unit)
        return f"-{text}" if value < 0 else text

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
        seen.update(name for name in HEADLINES if summary["metrics"].get(name))
        for verdict in summary["expectations"]:
            name, metric = name_of(verdict), verdict["metric"]
            expected[name] = Gauge(name, parse_metric(metric).unit, None if verdict["scope"] else metric)
    return [
        *expected.values(),
        *gauges_of(name for name in HEADLINES if name in seen and name not in expected),
    ]


def name_of(verdict: Verdict) -> str:
    return f"{verdict['metric']} ({verdict['scope']})" if verdict["scope"] else verdict["metric"]


def values_in(summary: Summary) -> dict[str, float | None]:
    return summary["metrics"] | {name_of(verdict): verdict["value"] for verdict in summary["expectations"]}
