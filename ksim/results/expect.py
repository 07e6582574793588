"""Judges a Scenario's `expect` lines."""

import math
from typing import NotRequired, TypedDict

from ksim.api.phrases import some_of
from ksim.api.scenario.expect import Expectation, Measure
from ksim.api.scenario.metrics import OVER_TIME
from ksim.api.scenario.spec import ScenarioSpec
from ksim.results import query
from ksim.results.censoring import CUT_SHORT, may_be_censored, worst_case
from ksim.results.statistics import Window
from ksim.results.tables import Tables
from ksim.results.words import moment, of_metric


class Verdict(TypedDict):
    """What became of one expectation."""

    name: str
    metric: str
    scope: str
    """Its `match`, `each` and window, in words."""
    min: float | None
    max: float | None
    value: float | None
    """With `each`, that of the group that comes off worst."""
    passed: bool
    failing: dict[str, float | None]
    """With `each`, the groups that break it."""
    unreached: NotRequired[bool]
    """The run ended before its window."""
    worst_case: NotRequired[float | None]
    """`value`, if the jobs and pods that have not got through took for ever."""
    never_fit: NotRequired[bool]
    """It is broken only by the jobs that can never fit, which `value` leaves out."""


def window_of(measure: Measure, start: float | None = None, until: float | None = None) -> Window:
    """Take from `measure` what is not given, as far as that leaves a window."""
    if start is None:
        start = measure.from_ if until is None or measure.from_ <= until else 0.0
    if until is None:
        until = measure.until if measure.until is not None and measure.until >= start else math.inf
    return Window(start, until)


def judge(expectation: Expectation, tables: Tables, spec: ScenarioSpec) -> Verdict:
    metric, window = expectation.metric, window_of(spec.measure, expectation.from_, expectation.until)
    # What is counted by when it began gets no time to begin in a window that opens as the run is cut off.
    no_time = window.start == spec.end != 0 and metric.table not in (*OVER_TIME, "nodes")
    unreached = window.start > tables.end or (no_time and window.until > window.start)
    worst, groups = (None, {}) if unreached else _measured(expectation, tables, window)
    verdict = Verdict(
        name=expectation.name,
        metric=metric.name,
        scope=_scope(expectation),
        min=expectation.min,
        max=expectation.max,
        value=worst,
        passed=_margin(expectation, worst) >= 0,
        failing={name: value for name, value in groups.items() if _margin(expectation, value) < 0},
        unreached=unreached,
    )
    if worst is not None and may_be_censored(metric):
        verdict["worst_case"] = _measured(expectation, worst_case(tables, CUT_SHORT), window)[0]
        if verdict["passed"] and metric.table == "jobs":
            with_all = _measured(expectation, worst_case(tables, ["unschedulable"], pods=False), window)[0]
            if _margin(expectation, with_all) < 0:
                verdict["passed"], verdict["never_fit"] = False, True
    return verdict


def _measured(
    expectation: Expectation, tables: Tables, window: Window
) -> tuple[float | None, dict[str, float | None]]:
    """Return the value that comes off worst, and that of each group."""
    metric, match, each = expectation.metric, expectation.match, expectation.each
    groups = query.value_of_each(tables, metric, match, window, each) if each else {}
    values = list(groups.values()) or [query.value(tables, metric, match, window)]
    return min(values, key=lambda value: _margin(expectation, value)), groups


def last_moment(spec: ScenarioSpec) -> float:
    """Return the latest time that an expectation's window names."""
    windows = (window_of(spec.measure, expectation.from_, expectation.until) for expectation in spec.expect)
    return max((time for window in windows for time in window if time < math.inf), default=0.0)


def name_of(verdict: Verdict) -> str:
    return f"{verdict['metric']} ({verdict['scope']})" if verdict["scope"] else verdict["metric"]


def describe(verdict: Verdict) -> str:
    """Say what was expected and what was found."""
    metric, low, high = verdict["metric"], verdict["min"], verdict["max"]
    numbers = [verdict["value"], low, high]
    found, least, most = (of_metric(metric, number) for number in numbers)
    if len({found, least, most}) < len(set(numbers)):
        # Rounded, they would look the same.
        found, least, most = ("none" if number is None else f"{number:,.12g}" for number in numbers)
    wanted = least if low == high else f"{least} to {most}"
    if low is None or high is None:
        wanted = f"at most {most}" if low is None else f"at least {least}"
    missing = "lies after the end of the run" if verdict.get("unreached") else "has no rows"
    text = f"{name_of(verdict)} {missing if verdict['value'] is None else f'is {found}'}, expected {wanted}"
    if verdict.get("never_fit"):
        text += ", but only without the jobs that can never fit"
    if failing := [name or "(none)" for name in verdict["failing"]]:
        text += f"; broken by {some_of(failing)}"
    return f"{verdict['name']}: {text}" if verdict["name"] else text


def _margin(expectation: Expectation, value: float | None) -> float:
    """Return how far inside its bounds the value is. The last digits of a float do not break one."""
    if value is None:
        return -math.inf
    above = math.inf if expectation.min is None else value - expectation.min
    below = math.inf if expectation.max is None else expectation.max - value
    return min(above, below) + 1e-12 * max(abs(value), 1)


def _scope(expectation: Expectation) -> str:
    match = expectation.match
    parts = [str(match.owner)] if match.owner else []
    for name in ("namespace", "priority_class", "phase", "reason", "node", "zone"):
        if name in match.given:
            parts.append(f"{name.replace('_', ' ')} {getattr(match, name)}")
    parts += [f"{key}={value}" for key, value in match.labels.items()]
    if expectation.each:
        parts.append(f"each {expectation.each}")
    for word, time in (("from", expectation.from_), ("until", expectation.until)):
        if time is not None:
            parts.append(f"{word} {moment(time)}")
    return ", ".join(parts)
