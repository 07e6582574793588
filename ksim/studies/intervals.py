"""95% confidence intervals, by Student's t."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ksim.engine.draws import Floats

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A mean with its confidence interval."""

    mean: float
    margin: float | None
    """Half the width of the interval. One sample gives none."""


def margins(samples: Floats) -> Floats:
    """Return the margin of the mean of each column. There must be two rows or more."""
    from scipy import stats

    count = len(samples)
    half: Floats = stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * samples.std(axis=0, ddof=1) / np.sqrt(count)
    return half


def estimate(samples: Sequence[float]) -> Estimate:
    if len(samples) < 2:
        return Estimate(samples[0], None)
    if min(samples) == max(samples):
        return Estimate(samples[0], 0.0)
    return Estimate(float(np.mean(samples)), float(margins(np.array(samples))))


def paired_difference(before: Sequence[float], after: Sequence[float]) -> Estimate:
    # The last digits of a float are no difference.
    differences = np.where(np.isclose(after, before, rtol=1e-12, atol=0), 0.0, np.subtract(after, before))
    return estimate(differences.tolist())


def unpaired_difference(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Welch's interval, which does not assume equal variances."""
    from scipy import stats

    first, second = estimate(before), estimate(after)
    difference = second.mean - first.mean
    if first.margin is None or second.margin is None:
        return Estimate(difference, None)
    if not first.margin or not second.margin:
        return Estimate(difference, first.margin + second.margin)
    low, high = stats.ttest_ind(after, before, equal_var=False).confidence_interval(CONFIDENCE)
    return Estimate(difference, float(high - low) / 2)
