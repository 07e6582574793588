"""A queue that fills at a rate, and that an owner's pods drain, oldest message first."""

from collections.abc import Callable
from math import ceil, floor, inf

import numpy as np

from ksim.api.scenario.external_metrics import ExternalMetric
from ksim.api.values.curves import Curve
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Trend
from ksim.cluster.records import Pod
from ksim.engine.clock import Hold, Timer
from ksim.engine.draws import Floats
from ksim.engine.series import Series

_NOISE = 1e-6
_SELDOM_BUSY = 0.1
"""Below this, the ten polls of KEDA's default cooldown are likely all to find it empty."""


class MessageQueue:
    """Its backlog is a straight line between changes of the rate or the pods, so it needs no timer."""

    def __init__(self, cluster: Cluster, entry: ExternalMetric) -> None:
        self._clock, self._entry = cluster.clock, entry
        self._rate = (entry.rate or Curve.flat(0.0)).in_steps()
        self._open_ended = cluster.scenario.spec.duration is None
        self.is_finite = not (self._rate.repeat or self._rate.values[-1])
        """Whether messages stop coming, so that a run without `duration` can wait for the last."""
        self._pods = 0
        self._times, self._values, self._slopes = [0.0], [entry.backlog], [0.0]
        self._next_break = inf
        self._readers: dict[Callable[[Hold], None], None] = {}
        self._emptied: Timer | None = None
        self._begin_piece(0.0, entry.backlog)
        (cluster.on.pod_started if entry.per_job else cluster.on.pod_serving).append(self._on_pod)

    def _begin_piece(self, time: float, backlog: float) -> None:
        rate, _, self._next_break = self._rate.piece_at(time)
        slope = rate - self._pods * (self._entry.per_pod or 0.0)
        if backlog < _NOISE:
            backlog, slope = 0.0, max(slope, 0.0)
        elif slope < 0:
            self._next_break = min(self._next_break, time + backlog / -slope)
        if time == self._times[-1]:
            del self._times[-1], self._values[-1], self._slopes[-1]
        self._times.append(time)
        self._values.append(backlog)
        self._slopes.append(slope)

    def _at(self, time: float) -> float:
        return self._values[-1] + self._slopes[-1] * (time - self._times[-1])

    def _advance(self) -> float:
        """Return the backlog now. When this is called makes no difference to later answers."""
        while (time := self._next_break) <= self._clock.now:
            self._begin_piece(time, self._at(time) if time > self._times[-1] else 0.0)
        return self._at(self._clock.now)

    def _on_pod(self, pod: Pod) -> None:
        entry = self._entry
        if entry.drained_by is None or not entry.drained_by.matches(pod.top.label, pod.namespace):
            return
        backlog = self._advance()
        if entry.per_job:
            backlog -= min(entry.per_job, floor(backlog + _NOISE))
        else:
            self._pods += 1 if pod.serving else -1
        self._begin_piece(self._clock.now, backlog)
        if self._open_ended:
            self._hold_until_empty()
        readers, self._readers = self._readers, {}
        for wake in readers:
            wake(Hold.BACKGROUND)

    def _hold_until_empty(self) -> None:
        if self._emptied is not None:
            self._emptied.cancel()
        if self._slopes[-1] < 0 and self.is_finite:
            self._clock.expect(self._next_break)
            self._emptied = self._clock.at(self._next_break, bool, None)

    def length(self, wake: Callable[[Hold], None]) -> Trend:
        """Return whole messages. While the pods keep up, there are still those that they work on."""
        self._readers[wake] = None
        backlog, now, slope = self._advance(), self._clock.now, self._slopes[-1]
        whole, until = floor(backlog + _NOISE), self._next_break
        if slope:
            until = min(until, max(now + (whole + (slope > 0) - _NOISE - backlog) / slope, now + _NOISE))
        busy = (
            min(self._rate.value(now) / self._entry.per_pod, self._pods or 1) if self._entry.per_pod else 0.0
        )
        return Trend(max(whole, ceil(busy - _NOISE) if busy >= _SELDOM_BUSY else 0), 0.0, until)

    def _series(self, times: Floats, values: Floats, slopes: Floats) -> Series:
        """Keep rounding from taking a line below 0."""
        widths = np.maximum(np.diff(times, append=self._clock.now), _NOISE)
        return Series(times, values, np.maximum(slopes, -values / widths))

    def backlog(self) -> Series:
        self._advance()
        return self._series(np.array(self._times), np.array(self._values), np.array(self._slopes))

    def delay(self) -> Series:
        """Return the age of the oldest message. Those of the first backlog came at time 0."""
        backlog, rate, end = self.backlog(), self._rate, self._clock.now
        arrived = np.array([rate.integral(time) for time in backlog.times])
        rates = np.array([rate.value(time) for time in backlog.times])
        taken = Series(backlog.times, arrived - backlog.values, rates - backlog.slope_at(backlog.times))
        # The age also turns when the oldest message is one that came as the rate changed.
        piece = np.maximum(np.searchsorted(np.maximum.accumulate(taken.values), arrived, "right") - 1, 0)
        speeds = taken.slope_at(taken.times)[piece]
        waits = np.divide(arrived - taken.values[piece], speeds, out=np.zeros(len(piece)), where=speeds > 0)
        times = np.unique(np.concatenate([taken.times, taken.times[piece] + waits]).round(6).clip(0, end))
        thirds = np.maximum(np.diff(times, append=end), _NOISE) / 3
        first, second = (
            np.where(
                backlog.at(moments) > 0,
                moments
                - np.minimum(rate.time_of_integral(taken.at(moments).clip(0)), moments)
                * (taken.at(moments) >= 0),
                0.0,
            )
            for moments in (times + thirds, times + 2 * thirds)
        )
        return self._series(times, (2 * first - second).clip(0).round(6), (second - first) / thirds)
