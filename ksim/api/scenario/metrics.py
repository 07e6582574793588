"""The names of metrics, which the summary, `expect`, `size` and `compare` share."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from ksim.api.errors import suggest
from ksim.api.fields import quote
from ksim.api.values.units import is_share, parse_duration, parse_number, parse_share, parse_size

Statistic = Literal["mean", "min", "max", "sum", "count", "p50", "p95", "p99"]
MetricUnit = Literal["seconds", "cores", "bytes", "share", "number", "text"]

STATISTICS: tuple[Statistic, ...] = get_args(Statistic)


def _columns(**names_by_unit: str) -> dict[str, MetricUnit]:
    return {name: unit for unit in get_args(MetricUnit) for name in names_by_unit.get(unit, "").split()}


# A column named without its table is that of the first table here that has it.
TABLES: dict[str, dict[str, MetricUnit]] = {
    "workloads": _columns(number="desired ready serving", cores="cpu_wanted cpu_served"),
    "pods": _columns(
        seconds="created scheduled started ready terminating ended pending_seconds throttled_seconds",
        cores="cpu_request",
        bytes="memory_request",
        number="priority restarts oom_kills",
        text="uid namespace name owner job priority_class qos node zone phase reason preempted_by labels",
    ),
    "jobs": _columns(
        seconds="work_seconds submitted finished queued_seconds run_seconds completion_seconds "
        "work_cpu_seconds work_gpu_seconds lost_cpu_seconds lost_gpu_seconds",
        number="attempts preemptions needless_preemptions migrations slowdown bounded_slowdown",
        text="job namespace owner user priority_class outcome",
    ),
    "metrics": _columns(
        number="pending_pods running_pods ready_nodes gpu_fragmented",
        cores="cpu_allocatable cpu_requested cpu_used",
        bytes="memory_allocatable memory_requested memory_used",
    ),
    "nodes": _columns(
        seconds="added removed",
        number="cost",
        share="cpu_requested cpu_used memory_requested memory_used",
        text="name pool zone instance_type capacity_type removal_reason",
    ),
    "actions": _columns(seconds="started finished", text="name do outcome blocker"),
    "events": _columns(seconds="time last_time", number="count", text="kind namespace name reason message"),
}
OVER_TIME = ("workloads", "metrics")
"""The tables whose statistics are weighted by time."""

_OF_ALL_JOBS = _columns(seconds="makespan", share="goodput", number="fairness")
"""Metrics that are no statistic of one column."""

_EXTENDED = {
    "pods": re.compile(r"[^/]+/[^/]+_request"),
    "metrics": re.compile(r"[^/]+/[^/]+_(allocatable|requested|used)|.+_(backlog|delay_seconds)"),
}
"""The columns that a table has for each extended resource, and for each queue."""


def follows_pods(column: str) -> bool:
    """Whether a column of `metrics` is a sum over the rows of `pods`, and so can be had for some of them."""
    return column.endswith(("_pods", "_requested")) or ("/" in column and column.endswith("_used"))


@dataclass(frozen=True)
class Metric:
    """A statistic of a column. With no column it counts the table's rows, or is one such as `makespan`."""

    name: str
    table: str
    column: str | None
    statistic: Statistic

    @property
    def unit(self) -> MetricUnit:
        if self.column is None or self.statistic == "count":
            return _OF_ALL_JOBS.get(self.name, "number")
        if self.table in OVER_TIME and self.statistic == "sum":
            return "number"
        return TABLES[self.table].get(
            self.column, "seconds" if self.column.endswith("_seconds") else "number"
        )

    def parse_value(self, value: object) -> float:
        """Read a bound such as `30s` or `2Gi`, into the unit of the column."""
        if self.unit == "seconds":
            # A total of seconds may be far longer than any one duration.
            return parse_duration(value) if isinstance(value, str) else parse_number(value)
        if self.unit in ("cores", "bytes"):
            return parse_size(value)
        return parse_share(value) if self.unit == "share" and is_share(value) else parse_number(value)

    def __str__(self) -> str:
        return self.name


def parse_metric(value: object) -> Metric:
    if isinstance(value, str) and value in _OF_ALL_JOBS:
        return Metric(value, "jobs", None, "count")
    if not isinstance(value, str) or "." not in value:
        raise ValueError(
            f"{quote(value)} is not a metric. Write a column and a statistic, as in pending_seconds.p99, "
            f"or one of: {', '.join(_OF_ALL_JOBS)}."
        )
    subject, _, last = value.rpartition(".")
    statistic = next((name for name in STATISTICS if name == last), None)
    if statistic is None:
        raise ValueError(f"{quote(last)} is not a statistic. {suggest(last, STATISTICS)}")
    if subject in TABLES:
        if statistic != "count":
            raise ValueError(
                f"`{subject}` is a table. Write {subject}.count, or {subject}.COLUMN.{statistic}."
            )
        return Metric(value, subject, None, statistic)
    first, _, rest = subject.partition(".")
    tables, column = ([first], rest) if first in TABLES else (list(TABLES), subject)
    for table in tables:
        if column in TABLES[table] or (table in _EXTENDED and _EXTENDED[table].fullmatch(column)):
            if TABLES[table].get(column) == "text" and statistic != "count":
                raise ValueError(f"`{column}` holds text, which can only be counted. Write {subject}.count.")
            return Metric(value, table, column, statistic)
    known = {name for table in tables for name in TABLES[table]}
    raise ValueError(f"unknown column {quote(column)}. {suggest(column, known)}")
