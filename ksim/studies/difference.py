"""How one metric differs between two cases, and what may be concluded from that."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from ksim.studies.bounds import Reading, mark
from ksim.studies.intervals import Estimate, paired_difference, unpaired_difference
from ksim.studies.measures import Gauge

Conclusion = Literal["higher", "lower", "same", "within noise", "one seed", "no verdict"]


class Difference(NamedTuple):
    """One metric of one case, against its baseline."""

    case: str
    baseline: str
    gauge: Gauge
    before: float
    change: Estimate
    seeds: int
    paired: bool
    marks: tuple[str, str]
    """What goes before each of the two means."""
    bounds: tuple[float, float] | None
    """If a reading is censored: the interval that holds whatever would have become of the rest."""

    @classmethod
    def of(
        cls,
        case: str,
        base: str,
        gauge: Gauge,
        old: Sequence[Reading],
        new: Sequence[Reading],
        *,
        paired: bool,
    ) -> "Difference":
        subtract = paired_difference if paired else unpaired_difference

        def end(before: Sequence[float], after: Sequence[float], sign: int) -> float:
            if not all(map(math.isfinite, (*before, *after))):
                return sign * math.inf
            mean, margin = subtract(before, after)
            return mean + sign * (margin or 0.0)

        (before, old_lows, old_highs), (after, new_lows, new_highs) = (
            zip(*side, strict=True) for side in (old, new)
        )
        marks = mark(old), mark(new)
        bounds = (end(old_highs, new_lows, -1), end(old_lows, new_highs, 1)) if any(marks) else None
        seeds = min(len(old), len(new))
        return cls(case, base, gauge, fmean(before), subtract(before, after), seeds, paired, marks, bounds)

    @property
    def after(self) -> float:
        return self.before + self.change.mean

    @property
    def conclusion(self) -> Conclusion:
        mean, margin = self.change
        if self.bounds and self.bounds[0] <= 0 <= self.bounds[1]:
            return "no verdict"
        if margin is None:
            return "one seed"
        if self.bounds or abs(mean) > margin:
            return "higher" if mean > 0 else "lower"
        return "within noise" if margin else "same"

    @property
    def interval(self) -> tuple[float | None, float | None]:
        """An end that is open, or that one seed cannot give, is None."""
        mean, margin = self.change
        if self.bounds is None:
            return (None, None) if margin is None else (mean - margin, mean + margin)
        low, high = (end if math.isfinite(end) else None for end in self.bounds)
        return low, high
