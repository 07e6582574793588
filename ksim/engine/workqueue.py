"""The one way in which a component waits for things to go stale."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from simpy.events import EventPriority

from ksim.engine.clock import Clock, Hold, Phase, Timer, Waker, rounded

T = TypeVar("T", bound=Hashable)


class WorkQueue(Generic[T]):
    """Calls `sync(item)` later in the instant, once for each item that was added, in that order."""

    def __init__(
        self, clock: Clock, sync: Callable[[T], object], phase: EventPriority = Phase.CONTROLLERS
    ) -> None:
        self._clock, self._sync = clock, sync
        self._waker = Waker(clock, phase, self._drain, self._describe)
        self._stale: dict[T, None] = {}
        self._timers: dict[T, Timer] = {}
        self._failures: dict[T, int] = {}

    def add(self, item: T) -> None:
        self._stale[item] = None
        if not self._waker.awake:
            self._waker.wake()

    def add_at(self, item: T, time: float, hold: Hold = Hold.FOREGROUND) -> None:
        """Add it later. As upstream, an item has one timer, and the earlier time wins."""
        timer = self._timers.get(item)
        if timer is not None:
            if (timer.due, timer.hold) <= (rounded(time), hold):
                return
            timer.cancel()
        self._timers[item] = self._clock.at(time, self._on_timer, item, hold=hold)

    def retry(self, item: T, first: float = 0.005, most: float = 1000.0) -> None:
        """Add it after a delay that doubles until `forget` is called."""
        failures = self._failures.get(item, 0)
        self._failures[item] = failures + 1
        self.add_at(item, self._clock.now + min(first * 2.0 ** min(failures, 40), most), Hold.RETRY)

    def retries(self, item: T) -> int:
        return self._failures.get(item, 0)

    def forget(self, item: T) -> None:
        self._failures.pop(item, None)

    def cancel(self, item: T) -> None:
        """Drop its timer, if it has one."""
        timer = self._timers.pop(item, None)
        if timer is not None:
            timer.cancel()

    def _on_timer(self, item: T) -> None:
        del self._timers[item]
        self.add(item)

    def _drain(self) -> None:
        stale, self._stale = self._stale, {}
        for item in stale:
            self._sync(item)

    def _describe(self) -> str:
        return ", ".join(map(str, list(self._stale)[:5]))
