"""Judges a Scenario's `expect` lines."""

import math
from typing import TypedDict

from ksim.api.expect import Expectation, Measure
from ksim.results import query
from ksim.results.statistics import Window
from ksim.results.tables import Tables
from ksim.results.words import moment


class Verdict(TypedDict):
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


def window_of(measure: Measure, start: float | None = None, until: float | None = None) -> Window:
    """Take from `measure` what is not given, as far as that leaves a window."""
    if start is None:
        start = measure.from_ if until is None or measure.from_ <= until else 0.0
    if until is None:
        until = measure.until if measure.until is not None and measure.until >= start else math.inf
    return Window(start, until)


def judge(expectation: Expectation, tables: Tables, measure: Measure) -> Verdict:
    metric, window = expectation.metric, window_of(measure, expectation.from_, expectation.until)
    groups: dict[str, float | None] = {}
    if expectation.each:
        groups = query.value_of_each(tables, metric, expectation.match, window, expectation.each)
    values = list(groups.values()) or [query.value(tables, metric, expectation.match, window)]
    worst = min(values, key=lambda value: _margin(expectation, value))
    return Verdict(
        name=expectation.name,
        metric=metric.name,
        scope=_scope(expectation),
        min=expectation.min,
        max=expectation.max,
        value=worst,
        passed=_margin(expectation, worst) >= 0,
        failing={name: value for name, value in groups.items() if _margin(expectation, value) < 0},
    )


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
