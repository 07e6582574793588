"""A quantity over time, kept exactly."""

from typing import NamedTuple

import numpy as np

from ksim.engine.draws import Floats


class Series(NamedTuple):
    """Piecewise linear: from `times[i]` until the next, it is `values[i] + slopes[i] * (t - times[i])`.

    `times` rise strictly and start at 0. Each value is the settled state of its instant.
    """

    times: Floats
    values: Floats
    slopes: Floats | None = None
    """None for steps."""

    @classmethod
    def of_changes(cls, times: Floats, jumps: Floats, slope_jumps: Floats | None = None) -> "Series":
        """Sum changes of value and of slope, given in any order, starting from 0."""
        moments, index = np.unique(np.append(times, 0.0), return_inverse=True)
        rises = np.bincount(index[:-1], jumps, len(moments)).astype(np.float64)
        if slope_jumps is None:
            return cls(moments, np.cumsum(rises))
        slopes = np.cumsum(np.bincount(index[:-1], slope_jumps, len(moments)), dtype=np.float64)
        rises[1:] += slopes[:-1] * np.diff(moments)
        return cls(moments, np.cumsum(rises), slopes)

    def at(self, times: Floats) -> Floats:
        index = np.searchsorted(self.times, times, side="right") - 1
        values: Floats = self.values[index]
        if self.slopes is not None:
            values = values + self.slopes[index] * (times - self.times[index])
        return values

    def slope_at(self, times: Floats) -> Floats:
        if self.slopes is None:
            return np.zeros(len(times))
        return self.slopes[np.searchsorted(self.times, times, side="right") - 1]
