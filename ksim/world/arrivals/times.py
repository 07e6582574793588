"""When a stream's work arrives. The n-th arrival always takes the n-th draw."""

import math

import numpy as np

from ksim.api.scenario.arrivals import Arrivals
from ksim.api.values.distributions import Floats
from ksim.api.values.units import LONGEST_DURATION
from ksim.cluster.cluster import Cluster

_BLOCK = 1024


class ArrivalTimes:
    """Hands out the times of one stream, a block at a time."""

    def __init__(self, cluster: Cluster, stream: Arrivals, offsets: Floats | None = None) -> None:
        """`offsets` are those of a trace's jobs."""
        self._stream, self._offsets = stream, offsets
        self._draws = cluster.stream("arrivals", stream.name, "time")
        self._drawn = 0
        spec = cluster.scenario.spec
        self._until = LONGEST_DURATION if stream.until is None else stream.until
        if spec.finish_jobs and spec.duration is not None:
            self._until = min(self._until, math.nextafter(spec.duration, math.inf))
        self._left = math.inf if stream.count is None else stream.count
        self._reached = stream.from_ if stream.rate is None else stream.rate.integral(stream.from_)
        """Where the next block starts: a time, or with a `rate` the area under its curve."""

    def next_block(self) -> list[float]:
        """It is empty once the stream has ended."""
        if not self._left:
            return []
        times = np.round(self._draw(), 6)
        kept = int(min(self._left, int(np.searchsorted(times, self._until))))
        self._drawn += _BLOCK
        self._left = self._left - kept if kept == _BLOCK else 0
        block: list[float] = times[:kept].tolist()
        return block

    def _draw(self) -> Floats:
        stream, start = self._stream, self._reached
        if stream.rate is not None:
            areas = start - np.cumsum(np.log(self._draws.many(self._drawn, _BLOCK)))
            self._reached = float(areas[-1])
            return stream.rate.time_of_integral(areas)
        if stream.every is not None:
            gaps = stream.every.quantile(self._draws.many(self._drawn, _BLOCK))
            offsets: Floats = np.concatenate([[0.0], np.cumsum(gaps)])
            self._reached += float(offsets[-1])
            return start + offsets[:-1]
        assert self._offsets is not None
        return start + self._offsets[self._drawn : self._drawn + _BLOCK]
