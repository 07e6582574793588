"""Turns rows of the use log into series and integrals, all rows at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ksim.api.errors import SimulationError
from ksim.api.values.curves import Curve
from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.node.programs.values import Load, UseCurve
from ksim.node.usage.log import END, FIRST, NODE, SECOND, START

Ints = NDArray[np.intp]

_CELLS_AT_ONCE = 1 << 20
_MOST_PIECES = 20_000_000


class Pieces(NamedTuple):
    """Straight stretches of use."""

    start: Floats
    end: Floats
    value: Floats
    slope: Floats | None = None

    @property
    def last_value(self) -> Floats:
        return self.value if self.slope is None else self.value + self.slope * (self.end - self.start)


def _ranges(first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Return each row's number once for each index from its first to its last, and those indices."""
    counts = np.maximum(last - first + 1, 0)
    row = np.repeat(np.arange(len(counts)), counts)
    return row, np.arange(len(row)) - np.repeat(np.cumsum(counts) - counts - first, counts)


class Unrolled:
    """A curve's pieces, numbered on through its repeats."""

    def __init__(self, times: Floats, values: Floats, slopes: Floats, repeat: float | None = None) -> None:
        self._repeat, self._times, self._values, self._slopes = repeat or 0.0, times, values, slopes
        widths = np.diff(times, append=repeat or times[-1])
        self._areas = np.append(0.0, np.cumsum(widths * (values + slopes * widths / 2)))

    @classmethod
    def of(cls, curve: Curve) -> "Unrolled":
        return cls(np.array(curve.times), np.array(curve.values), np.array(curve.slopes), curve.repeat)

    @classmethod
    def as_read(cls, use: UseCurve, until: float) -> "Unrolled":
        """Return it as containers read it. For a load, that is the part of one pod."""
        whole = cls.of(use.curve)
        if not isinstance(use, Load):
            return whole
        start, _, value, slope = whole.pieces(np.array([[0.0, 0.0, 0.0, until, 1.0, 0.0]]))
        changes, counts = np.append(0.0, use.changes.whole()), np.append(0.0, use.counts.whole())
        times = np.union1d(start, changes)
        piece = np.searchsorted(start, times, side="right") - 1
        pods = counts[np.searchsorted(changes, times, side="right") - 1]
        slopes, pods = np.zeros(len(times)) if slope is None else slope[piece], np.where(pods, pods, np.inf)
        return cls(times, (value[piece] + slopes * (times - start[piece])) / pods, slopes / pods)

    def _number(self, times: Floats) -> Ints:
        rounds, rest = np.divmod(times, self._repeat) if self._repeat else (np.zeros_like(times), times)
        piece = np.maximum(np.searchsorted(self._times, rest, side="right") - 1, 0)
        return rounds.astype(np.intp) * len(self._times) + piece

    def _begins(self, number: Ints) -> Floats:
        rounds, piece = np.divmod(number, len(self._times))
        begins: Floats = rounds * self._repeat + self._times[piece]
        return begins if self._repeat else np.where(rounds > 0, np.inf, begins)

    def integral(self, times: Floats) -> Floats:
        number = self._number(times)
        rounds, piece = np.divmod(number, len(self._times))
        width = times - self._begins(number)
        inside = width * (self._values[piece] + self._slopes[piece] * width / 2)
        areas: Floats = rounds * self._areas[-1] + self._areas[piece] + inside
        return areas

    def pieces(self, rows: Floats) -> Pieces:
        """Rows that began with the run are summed first, so a curve is cut up once however many follow it."""
        shared = rows[:, SECOND] == 0
        factor = series([Pieces(rows[shared, START], rows[shared, END], rows[shared, FIRST])], clean=False)
        own = rows[~shared]
        start, end = np.append(factor.times[:-1], own[:, START]), np.append(factor.times[1:], own[:, END])
        scale = np.append(factor.values[:-1], own[:, FIRST])
        origin = np.append(np.zeros(len(factor.times) - 1), own[:, SECOND])
        first, last = self._number(start - origin), self._number(end - origin)
        if (count := int((last - first).sum())) > _MOST_PIECES:
            raise SimulationError(
                f"A curve of use that repeats every {self._repeat:g}s has {count:,} pieces over all its "
                f"containers, and the most is {_MOST_PIECES:,}. Use fewer points, a shorter run, or `load`."
            )
        row, number = _ranges(first, last)
        piece, begins = number % len(self._times), origin[row] + self._begins(number)
        start = np.maximum(start[row], np.round(begins, 6))
        end = np.maximum(np.minimum(end[row], np.round(origin[row] + self._begins(number + 1), 6)), start)
        value = scale[row] * (self._values[piece] + self._slopes[piece] * (start - begins))
        return Pieces(start, end, value, scale[row] * self._slopes[piece] if self._slopes.any() else None)


def series(parts: Sequence[Pieces], *, clean: bool = True) -> Series:
    """Return the sum. `clean` drops what rounding leaves behind when stretches end."""
    times = np.concatenate([column for part in parts for column in (part.start, part.end)])
    jumps = np.concatenate([column for part in parts for column in (part.value, -part.last_value)])
    bends = None
    if any(part.slope is not None and part.slope.any() for part in parts):
        each = [np.zeros_like(part.value) if part.slope is None else part.slope for part in parts]
        bends = np.concatenate([column for slope in each for column in (slope, -slope)])
    summed = Series.of_changes(times, jumps, bends)
    if not clean:
        return summed
    slopes = summed.slopes
    if slopes is not None:
        slopes = np.where(np.abs(slopes) > 1e-12 * np.abs(slopes).max(), slopes, 0.0)
    return Series(summed.times, np.maximum(np.round(summed.values, 6), 0.0), slopes)


def add_flat(table: Floats, rows: Floats, amounts: Floats, edges: Floats) -> None:
    """Add constant use to a table of nodes by bins. Its cost does not grow with the bins that a row spans."""
    nodes, bins = table.shape
    level = np.zeros(nodes * (bins + 1))
    partial = np.zeros_like(level)
    for column, sign in ((START, 1.0), (END, -1.0)):
        times = np.clip(rows[:, column], edges[0], edges[-1])
        place = np.minimum(np.searchsorted(edges, times, side="right"), bins)
        cell = rows[:, NODE].astype(np.intp) * (bins + 1) + place
        level += sign * np.bincount(cell, amounts, len(level))
        partial += sign * np.bincount(cell - 1, amounts * (edges[place] - times), len(level))
    table += np.cumsum(level.reshape(nodes, -1), axis=1)[:, :-1] * np.diff(edges)
    table += partial.reshape(nodes, -1)[:, :-1]


def add_moving(table: Floats, rows: Floats, curve: Unrolled | None, edges: Floats) -> None:
    """Add use that follows a curve or, with none, take away the rows of the shortfall."""
    bins = table.shape[1]
    step = max(_CELLS_AT_ONCE // bins, 1)
    for offset in range(0, len(rows), step):
        chunk = rows[offset : offset + step]
        first = np.maximum(np.searchsorted(edges, chunk[:, START], side="right") - 1, 0)
        row, place = _ranges(first, np.minimum(np.searchsorted(edges, chunk[:, END]) - 1, bins - 1))
        cells = chunk[row]
        start, end = np.maximum(cells[:, START], edges[place]), np.minimum(cells[:, END], edges[place + 1])
        if curve is None:
            areas = (start - end) * (
                cells[:, FIRST] + cells[:, SECOND] * ((start + end) / 2 - cells[:, START])
            )
        else:
            origin = cells[:, SECOND]
            areas = cells[:, FIRST] * (curve.integral(end - origin) - curve.integral(start - origin))
        np.add.at(table, (cells[:, NODE].astype(np.intp), place), areas)
