"""The moments at which a polling loop would look, for loops that sleep in between."""

import math

from ksim.engine.clock import rounded

_HALF_MICROSECOND = 5e-7


def next_tick(time: float, period: float, start: float = 0.0) -> float:
    """Return the first of `start`, `start + period`, ... that is not before `time`."""
    return rounded(start + math.ceil((time - start - _HALF_MICROSECOND) / period) * period)
