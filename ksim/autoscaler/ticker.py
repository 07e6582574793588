"""Runs the loop on upstream's grid, but only at the ticks at which it could decide anything new."""

from collections.abc import Callable
from functools import partial
from math import inf

from ksim.engine.clock import Clock, Hold, Phase, Timer, Waker, rounded
from ksim.engine.grid import next_tick

_MOMENT = 1e-6


class Ticker:
    """The loop asks it every question about time, and so it knows when an answer will change."""

    def __init__(self, clock: Clock, period: float, loop: Callable[[], object], always_tick: bool) -> None:
        self._clock, self._period, self._loop, self._always = clock, period, loop, always_tick
        self.era = 0
        """Two ticks of one era see the same cluster and get the same answers."""
        self._era_ends = inf
        self._last = -inf
        self._timers: dict[Hold, Timer] = {}
        self._woken: Hold | None = None
        # A waker puts the loop behind the other loops of its instant, whenever its timer was set.
        self._waker = Waker(clock, Phase.LOOPS, self._tick, partial(str, "the cluster autoscaler"))

    def wake(self, *_: object) -> None:
        """Something that the loop reads has changed."""
        if self._woken is not Hold.FOREGROUND:
            self._woken = Hold.FOREGROUND
            self.expect(self._clock.now)

    def nudge(self) -> None:
        """Like `wake`, for a change that may recur for ever."""
        if self._woken is None:
            self._woken = Hold.RETRY
            self.expect(self._clock.now, Hold.RETRY)

    def reached(self, time: float, hold: Hold = Hold.FOREGROUND) -> bool:
        if rounded(time) <= self._clock.now:
            return True
        self.expect(time, hold)
        return False

    def passed(self, time: float, hold: Hold = Hold.FOREGROUND) -> bool:
        return self.reached(time + _MOMENT, hold)

    def expect(self, time: float, hold: Hold = Hold.FOREGROUND) -> None:
        """Something will be different from then on."""
        self._era_ends = min(self._era_ends, self.visit(time, hold))

    def visit(self, time: float, hold: Hold = Hold.FOREGROUND) -> float:
        """Have the first tick from then on take place, and return its time."""
        due, timer = self.first_from(max(time, self._last + _MOMENT)), self._timers.get(hold)
        if timer is None or due < timer.due:
            if timer is not None:
                timer.cancel()
            self._timers[hold] = self._clock.at(due, Waker.wake, self._waker, Phase.LOOPS, hold)
        return due

    def first_from(self, time: float) -> float:
        return next_tick(time, self._period)

    def _tick(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self._timers, self._woken, self._last = {}, None, self._clock.now
        self.era += self._era_ends <= self._last
        self._era_ends = inf
        if self._always:
            self.visit(self._last, Hold.BACKGROUND)
        self._loop()
