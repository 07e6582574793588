"""Periodic loops that sleep through the ticks at which they would have nothing to do."""

from collections.abc import Callable
from math import inf

from simpy.events import EventPriority

from ksim.engine.clock import Clock, Hold, Phase, Timer
from ksim.engine.grid import next_tick


class Ticker:
    """Calls `on_tick` at those of `start`, `start + period`, ... that were asked for."""

    __slots__ = ("_clock", "_on_tick", "_phase", "_timers", "period", "start")

    def __init__(
        self,
        clock: Clock,
        period: float,
        on_tick: Callable[[], object],
        phase: EventPriority = Phase.LOOPS,
        start: float = 0.0,
    ) -> None:
        self._clock, self._on_tick, self._phase = clock, on_tick, phase
        self.period, self.start = period, start
        self._timers: dict[Hold, Timer] = {}
        """The earliest request of each kind."""

    def first_from(self, time: float) -> float:
        return next_tick(time, self.period, self.start)

    def request(self, time: float, hold: Hold = Hold.FOREGROUND) -> float:
        """Have the first tick from then on take place, unless an earlier one does. Return its time."""
        if time == inf:
            return inf
        due, timer = self.first_from(time), self._timers.get(hold)
        if timer is None or due < timer.due:
            if timer is not None:
                timer.cancel()
            self._timers[hold] = self._clock.at(due, Ticker._tick, self, self._phase, hold)
        return due

    def cancel(self) -> None:
        """Drop all requests. A tick does so too, and the loop then asks for what it still needs."""
        for timer in self._timers.values():
            timer.cancel()
        self._timers.clear()

    def _tick(self) -> None:
        self.cancel()
        self._on_tick()
