"""Values that change with time, in straight pieces."""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import JsonValue

from ksim.api.fields import FieldError, Parsed, checked_map, within
from ksim.api.values.distributions import Floats, Unit
from ksim.api.values.units import SCALAR, parse_duration, parse_period, parse_rate

CURVE_FORMS = ("steps", "ramp")
_HALF_TICK = 5e-7  # Times are whole microseconds, so a time this near to a breakpoint is on it.


@dataclass(frozen=True)
class Curve:
    """Piece i starts at `times[i]` with `values[i]` and moves by `slopes[i]` a second. `times[0]` is 0."""

    times: tuple[float, ...]
    values: tuple[float, ...]
    slopes: tuple[float, ...]
    repeat: float | None = None

    @classmethod
    def flat(cls, value: float) -> Self:
        return cls((0.0,), (value,), (0.0,))

    @classmethod
    def through(
        cls, points: Sequence[tuple[float, float]], *, ramp: bool, repeat: float | None = None
    ) -> Self:
        """Join (time, value) points, which are in order. The ends hold, or with `repeat` lead round."""
        points = list(points)
        if repeat is not None:
            (first, first_value), (last, last_value) = points[0], points[-1]
            points = [(last - repeat, last_value)] * (first > 0) + points
            points += [(first + repeat, first_value)] * (last < repeat)
        elif points[0][0] > 0:
            points.insert(0, (0.0, points[0][1]))
        slopes = [(v1 - v0) / (t1 - t0) if ramp else 0.0 for (t0, v0), (t1, v1) in pairwise(points)]
        pieces: list[tuple[float, float, float]] = []
        for (time, value), slope in zip(points, [*slopes, 0.0], strict=True):
            goes_on_flat = pieces and not slope and pieces[-1][1:] == (value, 0.0)
            if not goes_on_flat and (repeat is None or time < repeat):
                pieces.append((max(time, 0.0), value - slope * min(time, 0.0), slope))
        starts, values, moves = zip(*pieces, strict=True)
        return cls(starts, values, moves, repeat if len(starts) > 1 or moves[0] else None)

    @property
    def constant(self) -> float | None:
        """The value, if it never changes."""
        return self.values[0] if self.slopes == (0.0,) else None

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""
        seen = [*self.values, self.values[-1] + self.slopes[-1] * ((self.repeat or 0.0) - self.times[-1])]
        return min(seen), max(seen)

    def _locate(self, time: float) -> tuple[float, int]:
        """Return when the round that holds `time` began, and the piece."""
        begun = (time + _HALF_TICK) // self.repeat * self.repeat if self.repeat else 0.0
        return begun, max(bisect_right(self.times, time - begun + _HALF_TICK) - 1, 0)

    def value(self, time: float) -> float:
        """At a step, this is the new value."""
        return self.piece_at(time)[0]

    def piece_at(self, time: float) -> tuple[float, float, float]:
        """Return the value, the slope and the next breakpoint."""
        begun, piece = self._locate(time)
        slope = self.slopes[piece]
        value = self.values[piece] + slope * max(time - begun - self.times[piece], 0.0)
        if piece + 1 < len(self.times):
            return value, slope, round(begun + self.times[piece + 1], 6)
        return value, slope, round(begun + self.repeat, 6) if self.repeat else math.inf

    def peak(self, start: float, end: float) -> tuple[float, float]:
        """Return the greatest value from `start` to the first breakpoint after `end`, and that point."""
        if self.repeat and self.repeat <= end - start:
            return self.bounds[1], math.inf
        peak = 0.0
        while start < end:
            value, slope, until = self.piece_at(start)
            peak, start = max(peak, value + slope * (until - start) if slope > 0 else value), until
        return peak, start

    def scaled(self, factor: float) -> "Curve":
        values, slopes = (tuple(factor * value for value in row) for row in (self.values, self.slopes))
        return Curve(self.times, values, slopes, self.repeat)

    def in_steps(self) -> "Curve":
        """Cut each ramp into steps at its mean: of a minute at most, and 60 or more if each gets a second."""
        points = []
        ends = (*self.times[1:], self.repeat or self.times[-1])
        for time, end, value, slope in zip(self.times, ends, self.values, self.slopes, strict=True):
            count = math.ceil(max((end - time) / 60, min(end - time, 60))) if slope else 1
            width = (end - time) / count
            points += [(round(time + n * width, 6), value + slope * (n + 0.5) * width) for n in range(count)]
        return Curve.through(points, ramp=False, repeat=self.repeat)

    def at_most(self, level: float) -> "Curve":
        pieces = []
        ends = (*self.times[1:], self.repeat or math.inf)
        for time, end, value, slope in zip(self.times, ends, self.values, self.slopes, strict=True):
            above = value > level or (value == level and slope > 0)
            pieces.append((time, level, 0.0) if above else (time, value, slope))
            if slope and time < (crossing := time + (level - value) / slope) < end:
                pieces.append((crossing, level, slope if above else 0.0))
        times, values, slopes = zip(*pieces, strict=True)
        return Curve(times, values, slopes, self.repeat)

    def plus(self, other: "Curve", until: float) -> "Curve":
        if self.constant is not None:
            return replace(other, values=tuple(value + self.constant for value in other.values))
        return (
            other.plus(self, until) if other.constant is not None else self._with(other, operator.add, until)
        )

    def times_curve(self, other: "Curve", until: float) -> "Curve":
        if self.constant is not None:
            return other.scaled(self.constant)
        return (
            self.scaled(other.constant)
            if other.constant is not None
            else self._with(other, operator.mul, until)
        )

    def _with(self, other: "Curve", combine: Callable[[float, float], float], until: float) -> "Curve":
        """Join the combined values at the breakpoints of both. After `until` the value holds."""
        pieces: list[tuple[float, float, float]] = []
        time = 0.0
        while True:
            (own, own_slope, own_end), (theirs, their_slope, their_end) = (
                self.piece_at(time),
                other.piece_at(time),
            )
            value, end = combine(own, theirs), min(own_end, their_end)
            if end == math.inf or time >= until:
                times, values, slopes = zip(*pieces, (time, value, 0.0), strict=True)
                return Curve(times, values, slopes)
            width = end - time
            pieces.append(
                (
                    time,
                    value,
                    (combine(own + own_slope * width, theirs + their_slope * width) - value) / width,
                )
            )
            time = end

    @cached_property
    def _areas(self) -> Floats:
        """The area up to the start of each piece, and then up to the end of a round."""
        widths = np.diff([*self.times, self.repeat or self.times[-1]])
        areas = widths * (np.array(self.values) + np.array(self.slopes) * widths / 2)
        return np.concatenate([[0.0], np.cumsum(areas)])

    def integral(self, time: float) -> float:
        """The area from 0 to `time`."""
        begun, piece = self._locate(time)
        width = time - begun - self.times[piece]
        rounds = round(begun / self.repeat) if self.repeat else 0
        inside = width * (self.values[piece] + self.slopes[piece] * width / 2)
        return float(rounds * self._areas[-1] + self._areas[piece] + inside)

    def time_of_integral(self, areas: Floats) -> Floats:
        """When each area is reached, or infinity. This turns a unit Poisson stream into one at this rate."""
        begun: Floats | float = 0.0
        if self.repeat:
            rounds, areas = np.divmod(areas, self._areas[-1])
            begun = rounds * self.repeat
        piece = np.searchsorted(self._areas[:-1], areas, side="right") - 1
        left = areas - self._areas[piece]
        value, slope = np.array(self.values)[piece], np.array(self.slopes)[piece]
        mean = (value + np.sqrt(np.maximum(value**2 + 2 * slope * left, 0.0))) / 2
        width = np.divide(left, mean, out=np.where(left > 0, np.inf, 0.0), where=mean > 0)
        times: Floats = begun + np.array(self.times)[piece] + width
        return times


def is_curve(value: object) -> bool:
    return isinstance(value, dict) and any(form in value for form in CURVE_FORMS)


def parse_curve(value: object, unit: Unit) -> Curve:
    """Read a constant or a curve. The points of a CSV file were put in its place by the loader."""
    if not isinstance(value, dict):
        return Curve.flat(unit(value))
    given = checked_map(value, optional=[*CURVE_FORMS, "repeat"])
    forms = [form for form in CURVE_FORMS if form in given]
    if len(forms) != 1:
        raise ValueError("a curve has either `steps` or `ramp`, as in {ramp: {0h: 2, 12h: 30}}.")
    with within(forms[0]):
        points = _parse_points(given[forms[0]], unit)
    with within("repeat"):
        repeat = parse_period(given["repeat"]) if "repeat" in given else None
        if repeat is not None and repeat < points[-1][0]:
            raise ValueError(f"the curve runs to {points[-1][0]:g}s. Repeat it no sooner than that.")
    return Curve.through(points, ramp=forms[0] == "ramp", repeat=repeat)


def _parse_points(value: object, unit: Unit) -> list[tuple[float, float]]:
    if not isinstance(value, dict) or not value:
        raise ValueError(
            "write a map of times to values, such as {0s: 2, 1h: 30}, or the name of a CSV file."
        )
    points: dict[float, float] = {}
    for key, given in value.items():
        with within(str(key)):
            time, number = parse_duration(key), unit(given)
        if time in points:
            raise FieldError((str(key),), "this time is given twice. Remove one.")
        points[time] = number
    return sorted(points.items())


_POINTS: JsonValue = {"type": ["object", "string"], "additionalProperties": SCALAR}
CURVE_PROPERTIES: dict[str, JsonValue] = {"steps": _POINTS, "ramp": _POINTS, "repeat": SCALAR}

RateCurve = Annotated[
    Curve,
    Parsed(
        lambda value: parse_curve(value, parse_rate),
        {"type": ["string", "object"], "properties": CURVE_PROPERTIES, "additionalProperties": False},
    ),
]
