"""Statistics of a column's values, and exact ones of a quantity over time."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from ksim.api.scenario.metrics import Statistic
from ksim.engine.draws import Floats
from ksim.engine.series import Series

Values = dict[Statistic, float | None]

_QUANTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
_HALVINGS = 60


class Window(NamedTuple):
    """From `start` up to but not including `until`. If they are equal, that one instant."""

    start: float = 0.0
    until: float = math.inf

    def holds(self, time: pl.Expr) -> pl.Expr:
        return time.is_between(self.start, self.until, "both" if self.start == self.until else "left")

    def stop(self, end: float) -> float:
        """Return where it closes, in a run that has reached `end`."""
        return max(min(self.until, end), self.start)


def of_values(column: pl.Series, statistics: Iterable[Statistic]) -> Values:
    known = column.drop_nulls()
    if known.is_empty() or not known.dtype.is_numeric():
        return {name: len(known) if name == "count" else None for name in statistics}
    # Sorted, so that a sum does not depend on the order of the rows.
    values = np.sort(known.to_numpy())
    return {name: _of_sorted(values, name) for name in statistics}


def _of_sorted(values: Floats, statistic: Statistic) -> float:
    match statistic:
        case "count":
            return len(values)
        case "min" | "max":
            extreme: float = values[0 if statistic == "min" else -1].item()
            return extreme
        case "sum" | "mean":
            total = float(values.sum(dtype=np.float64))
            if statistic == "mean":
                return total / len(values)
            return total if values.dtype.kind == "f" else round(total)
    share, index = math.modf(_QUANTILES[statistic] * (len(values) - 1))
    below, above = values[int(index)], values[int(index) + (share > 0)]
    return float(below + (above - below) * share)


def over_time(series: Series, window: Window, end: float, statistics: Iterable[Statistic]) -> Values:
    """The series may begin after 0. The state in which the run ended counts, though it lasts no time."""
    if window.until < series.times[0] or window.start < window.until == series.times[0]:
        return dict.fromkeys(statistics)
    start, stop = max(window.start, series.times[0]), window.stop(end)
    first = int(np.searchsorted(series.times, start, side="right")) - 1
    last = max(
        int(np.searchsorted(series.times, stop, "right" if stop < window.until else "left")), first + 1
    )
    if start < window.until:
        first = min(first, int(np.searchsorted(series.times, start)))  # An interruption at `start` counts.
    edges = np.append(series.times[first:last], stop)
    edges[0] = start
    lengths = np.diff(edges)
    begins = ends = series.values[first:last]
    if series.slopes is not None:
        slopes = series.slopes[first:last]
        begins = begins.copy()
        begins[0] += slopes[0] * (min(start, end) - series.times[first])
        ends = begins + slopes * lengths
    return {name: round(_of_pieces(begins, ends, lengths, name), 9) + 0.0 for name in statistics}


def _of_pieces(begins: Floats, ends: Floats, lengths: Floats, statistic: Statistic) -> float:
    if statistic == "min":
        return float(min(begins.min(), ends.min()))
    if statistic == "max":
        return float(max(begins.max(), ends.max()))
    total = float(lengths.sum())
    if not total:
        return 0.0 if statistic == "sum" else float(begins[-1])
    if statistic in _QUANTILES:
        return _quantile(np.minimum(begins, ends), np.maximum(begins, ends), lengths, _QUANTILES[statistic])
    area = float(((begins + ends) * lengths).sum() / 2)
    return area if statistic == "sum" else area / total


def _quantile(lows: Floats, highs: Floats, lengths: Floats, share: float) -> float:
    """Return the least value that is not exceeded for this share of the time."""
    flat = lows == highs
    if flat.all():
        return float(np.quantile(lows, share, weights=lengths, method="inverted_cdf"))
    rises = np.where(flat, 1.0, highs - lows)
    low, high, wanted = float(lows.min()), float(highs.max()), share * lengths.sum()
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        below = np.where(flat, lows <= middle, np.clip((middle - lows) / rises, 0, 1))
        low, high = (low, middle) if (below * lengths).sum() >= wanted else (middle, high)
    return high
