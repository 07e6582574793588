"""When a stream's work arrives. The n-th arrival always takes the n-th draw."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from ksim.api.scenario.arrivals import Arrivals
from ksim.api.values.curves import Curve
from ksim.api.values.distributions import Distribution, Floats
from ksim.api.values.units import LONGEST_DURATION
from ksim.cluster.cluster import Cluster
from ksim.engine.draws import Stream

_BLOCK = 1024


def arrival_times(cluster: Cluster, stream: Arrivals) -> Iterator[Floats]:
    """Yield the times in blocks, none of them empty."""
    left = math.inf if stream.count is None else stream.count
    until = LONGEST_DURATION if stream.until is None else stream.until
    for block in _unbounded(cluster, stream):
        times = np.round(block, 6)
        kept = int(min(left, int(np.searchsorted(times, until))))
        if kept:
            yield times[:kept]
        if kept < len(times):
            return
        left -= kept


def _unbounded(cluster: Cluster, stream: Arrivals) -> Iterator[Floats]:
    draws = cluster.stream("arrivals", stream.name, "time")
    if stream.rate is not None:
        return _poisson(stream.rate, stream.from_, draws)
    if stream.every is not None:
        return _periodic(stream.every, stream.from_, draws)
    offsets = cluster.scenario.traces[stream.name].arrival
    return (stream.from_ + offsets[start : start + _BLOCK] for start in range(0, len(offsets), _BLOCK))


def _poisson(rate: Curve, start: float, draws: Stream) -> Iterator[Floats]:
    area = rate.integral(start)
    for first in count(0, _BLOCK):
        areas = area - np.cumsum(np.log(draws.many(first, _BLOCK)))
        area = float(areas[-1])
        yield rate.time_of_integral(areas)


def _periodic(period: Distribution, start: float, draws: Stream) -> Iterator[Floats]:
    for first in count(0, _BLOCK):
        offsets = np.concatenate([[0.0], np.cumsum(period.quantile(draws.many(first, _BLOCK)))])
        yield start + offsets[:-1]
        start += float(offsets[-1])
