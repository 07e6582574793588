"""Runs the loop on upstream's grid, but only at the ticks at which it could decide anything new."""

from collections.abc import Callable
from functools import partial
from math import inf

from ksim.cluster.records import Pod
from ksim.engine.clock import Clock, Hold, Phase, Waker, rounded
from ksim.engine.ticker import Ticker

_MOMENT = 1e-6


class LoopTrigger:
    """The loop asks it every question about time, and so it knows when an answer will change."""

    def __init__(
        self, clock: Clock, period: float, loop: Callable[[], object], always_tick: bool, name: str
    ) -> None:
        self._clock, self._loop, self._always = clock, loop, always_tick
        self.era = 0
        """Two ticks of one era see the same cluster and get the same answers."""
        self._era_ends = inf
        self._last = -inf
        self._woken: Hold | None = None
        # A waker puts the loop behind the other loops of its instant, whenever its timer was set.
        waker = Waker(clock, Phase.LOOPS, self._tick, partial(str, name))
        self._ticker = Ticker(clock, period, waker.wake)

    def wake(self, *_: object) -> None:
        """Something that the loop reads has changed."""
        if self._woken is not Hold.FOREGROUND:
            self._woken = Hold.FOREGROUND
            self.expect(self._clock.now)

    def restart(self) -> None:
        """A loop has just ended off the grid. The next comes a whole period from now."""
        self._ticker.cancel()
        self._ticker.start = self._last = self._clock.now
        self._woken = None
        self.wake()

    def nudge(self) -> None:
        """Like `wake`, for a change that may recur for ever."""
        if self._woken is None:
            self._woken = Hold.RETRY
            self.expect(self._clock.now, Hold.RETRY)

    def on_pod_status(self, pod: Pod) -> None:
        """Budgets follow a pod's status. One that has restarted may go on doing so."""
        if pod.restarts:
            self.nudge()
        else:
            self.wake()

    def reached(self, time: float, hold: Hold = Hold.FOREGROUND) -> bool:
        if rounded(time) <= self._clock.now:
            return True
        self.expect(time, hold)
        return False

    def passed(self, time: float, hold: Hold = Hold.FOREGROUND) -> bool:
        return self.reached(time + _MOMENT, hold)

    def waited(self, since: float, wait: float, hold: Hold = Hold.FOREGROUND) -> bool:
        """Whether more than `wait` has gone by since the loop at `since`.

        Upstream sleeps a whole interval after each loop's work, so n loops take a little over n intervals.
        """
        return self.reached(since + max(wait, _MOMENT), hold)

    def expect(self, time: float, hold: Hold = Hold.FOREGROUND) -> None:
        """Something will be different from then on."""
        self._era_ends = min(self._era_ends, self.visit(time, hold))

    def visit(self, time: float, hold: Hold = Hold.FOREGROUND) -> float:
        """Have the first tick from then on take place, and return its time."""
        return self._ticker.request(max(time, self._last + _MOMENT), hold)

    def first_from(self, time: float) -> float:
        return self._ticker.first_from(time)

    def _tick(self) -> None:
        self._ticker.cancel()
        self._woken, self._last = None, self._clock.now
        self.era += self._era_ends <= self._last
        self._era_ends = inf
        if self._always:
            self.visit(self._last, Hold.BACKGROUND)
        self._loop()
