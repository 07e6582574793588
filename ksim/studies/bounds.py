"""Between what a metric lies, when some jobs or pods had not got through at the end of a run."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ksim.api.scenario.metrics import parse_metric
from ksim.results import Result
from ksim.results.censoring import CUT_SHORT, is_endless, may_be_censored, worst_case
from ksim.results.expect import name_of
from ksim.results.result import tables_of
from ksim.results.summary import Summary, jobs_cut_short
from ksim.studies.measures import Gauge


class Reading(NamedTuple):
    """A metric as the run shows it, and the bounds of what it would have come to."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, worst: float | None) -> "Reading":
        if worst is None or math.isnan(worst):
            return cls(value, -math.inf, math.inf)
        if worst != value and is_endless(worst):
            worst = math.copysign(math.inf, worst)
        elif math.isclose(worst, value, rel_tol=1e-12):
            worst = value
        return cls(value, min(value, worst), max(value, worst))

    @property
    def censored(self) -> bool:
        return self.low < self.high


def mark(readings: Sequence[Reading]) -> str:
    """Return what goes before their mean, if that is not the whole truth."""
    if not any(reading.censored for reading in readings):
        return ""
    return "≥ " if all(reading.low == reading.value for reading in readings) else "~ "


def is_at_risk(summary: Summary, gauges: Iterable[Gauge]) -> bool:
    """Whether the tables must be read to tell if one of these is censored."""
    counts = summary["counts"]
    return bool(jobs_cut_short(counts) or counts["pods_never_scheduled"]) and any(map(_is_exposed, gauges))


def _is_exposed(gauge: Gauge) -> bool:
    return callable(gauge.how) or may_be_censored(parse_metric(gauge.how or gauge.name.partition(" (")[0]))


def worst_values(result: Result, gauges: Sequence[Gauge], *, unschedulable: bool) -> dict[str, float | None]:
    """Return the gauges that may be censored, in the worst case."""
    outcomes = (*CUT_SHORT, "unschedulable") if unschedulable else CUT_SHORT
    worst = _worst_result(result, outcomes, whole=any(callable(gauge.how) for gauge in gauges))
    verdicts = {name_of(verdict): verdict for verdict in result.summary["expectations"]}
    values: dict[str, float | None] = {}
    for name, _, how in filter(_is_exposed, gauges):
        if how is not None:
            values[name] = worst.metric(how) if isinstance(how, str) else how(worst)
        elif name in verdicts:
            never_fit = unschedulable and parse_metric(verdicts[name]["metric"]).table == "jobs"
            values[name] = None if never_fit else verdicts[name].get("worst_case")
    return values


def _worst_result(result: Result, outcomes: Collection[str], *, whole: bool) -> Result:
    """With `whole`, the metrics of its summary follow suit, since a user's function may read them."""
    worst = Result(worst_case(tables_of(result), outcomes), result.summary.copy(), bool)
    if whole:
        metrics = result.summary["metrics"]
        exposed = [name for name in metrics if may_be_censored(parse_metric(name))]
        worst.summary["metrics"] = metrics | {name: worst.metric(name) for name in exposed}
    return worst
