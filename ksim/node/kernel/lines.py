"""Quantities that move in straight lines, and when they cross."""

from collections.abc import Iterable
from math import inf
from typing import Final

Line = tuple[float, float]
"""A value now, and its change per second."""

NOTHING: Final[Line] = (0.0, 0.0)
TICK: Final = 1e-6


def total(lines: Iterable[Line]) -> Line:
    value = slope = 0.0
    for line in lines:
        value += line[0]
        slope += line[1]
    return value, slope


def seconds_to_exceed(used: Line, limit: float) -> float:
    """For bytes. Use that equals its limit is within it."""
    value, slope = used
    if value > limit + 0.5:
        return 0.0
    return max((limit - value) / slope, 0.0) if slope > 0 else inf
