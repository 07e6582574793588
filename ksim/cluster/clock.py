"""Simulated time: a SimPy environment whose instants have a stated order."""

from collections.abc import Callable
from enum import IntEnum
from heapq import heapify, heappop, heappush
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, TypeVar

import simpy
from simpy.events import NORMAL, URGENT, EventPriority

from ksim.api.errors import SimulationError

T = TypeVar("T")
_Entry = tuple[float, EventPriority, int, simpy.Event]

_MOST_ROUNDS = 200_000
_PRUNE_AT = 4096
_CROWDED = 256
_SHELF_SPAN = 512.0
_allocate = object.__new__
_step = simpy.Environment.step


class Phase:
    """The order within one instant. A plain SimPy timeout falls in WORLD."""

    WORLD: Final = NORMAL
    KUBELET: Final = EventPriority(2)
    CONTROLLERS: Final = EventPriority(3)
    SCHEDULER: Final = EventPriority(4)
    LOOPS: Final = EventPriority(5)
    SAMPLING: Final = EventPriority(6)


class Hold(IntEnum):
    """Whether a timer keeps a run without `duration` going."""

    FOREGROUND = 0
    """Yes: finite work, scripted events, start-ups, grace periods, tolerations, scale-down waits."""
    RETRY = 1
    """For one more round, in case it changes something."""
    BACKGROUND = 2
    """No: restarts and repeats."""


FOREGROUND: Final = Hold.FOREGROUND


def rounded(time: float) -> float:
    """Round to microseconds, so that moments reached by different sums coincide."""
    return (time * 1e6 + 0.5) // 1.0 / 1e6


class Timer(simpy.Event):
    """Calls `action(argument)` at `due`. A process may also yield it. `Clock.at` makes it."""

    __slots__ = ("action", "argument", "callbacks", "due", "env", "hold")

    env: "Clock"
    action: Callable[[Any], object] | None
    argument: object
    due: float
    hold: Hold
    _ok = True
    _value = None

    @property
    def pending(self) -> bool:
        return self.action is not None

    def cancel(self) -> None:
        """Do nothing if it has fired or is cancelled already."""
        if self.action is not None:
            self.action = self.argument = None
            self.callbacks.clear()
            self.env.forget(self)


def _fire(timer: Timer) -> None:
    action, argument = timer.action, timer.argument
    timer.action = timer.argument = None
    if timer.hold is FOREGROUND:
        timer.env.foreground -= 1
    if action is not None:
        action(argument)


def _nothing(_: object) -> None:
    pass


class Clock(simpy.Environment):
    if not TYPE_CHECKING:
        now = property(attrgetter("_now"))  # read a dozen times for each pod, so without a Python call

    def __init__(self) -> None:
        super().__init__(0.0)
        self.foreground = 0
        """How many foreground timers are pending."""
        self.horizon = 0.0
        """The latest moment given to `expect`."""
        self._woken: list[tuple[float, EventPriority, int, Any]] = []
        """The rest of this instant's queue. Kept apart, it spares each pod two trips through a large heap."""
        self._shelves: dict[float, list[_Entry]] = {}
        """Distant timers, by when their span starts. They join the queue then, which keeps it small."""
        self._cancelled, self._prune_at = 0, _PRUNE_AT
        self._instant = 0.0
        self._rounds = 0

    def schedule(self, event: simpy.Event, priority: EventPriority = NORMAL, delay: float = 0) -> None:
        heappush(self._queue, (rounded(self._now + delay), priority, next(self._eid), event))

    def call_soon(self, waker: "Waker", phase: EventPriority) -> None:
        heappush(self._woken, (self._now, phase, next(self._eid), waker))

    def peek(self) -> float:
        return self._now if self._woken else super().peek()

    def step(self) -> None:
        woken, queue = self._woken, self._queue
        if not woken or (queue and queue[0] < woken[0]):
            _step(self)
            return
        waker = heappop(woken)[3]
        if self._now != self._instant:
            self._instant, self._rounds = self._now, 0
        self._rounds += 1
        if self._rounds > _MOST_ROUNDS:
            raise SimulationError(
                f"At {self._now:g}s the cluster never settles: {waker.describe()} keeps changing while no "
                "time passes. Give the pods involved a `startup`, `runtime` or `shutdown` above 0s."
            )
        waker.awake = False
        waker.action()

    def at(
        self,
        time: float,
        action: Callable[[T], object],
        argument: T,
        phase: EventPriority = NORMAL,
        hold: Hold = FOREGROUND,
    ) -> Timer:
        """Call `action(argument)` at a finite `time`, or in this instant if that has passed."""
        timer = _allocate(Timer)
        timer.env = self
        timer.callbacks = [_fire]
        timer.action = action
        timer.argument = argument
        timer.hold = hold
        due = (time * 1e6 + 0.5) // 1.0 / 1e6  # `rounded`, without the call
        timer.due = due = due if due > self._now else self._now
        if hold is FOREGROUND:
            self.foreground += 1
        entry = (due, phase, next(self._eid), timer)
        if len(self._queue) > _CROWDED and due - self._now > _SHELF_SPAN:
            start = due // _SHELF_SPAN * _SHELF_SPAN
            shelf = self._shelves.get(start)
            (self._new_shelf(start) if shelf is None else shelf).append(entry)
        else:
            heappush(self._queue, entry)
        return timer

    def _new_shelf(self, start: float) -> list[_Entry]:
        shelf = self._shelves.setdefault(start, [])
        opener = simpy.Event(self)
        opener.callbacks.append(lambda _: self._unshelve(start))
        opener._ok = True
        heappush(self._queue, (start, URGENT, next(self._eid), opener))
        return shelf

    def _unshelve(self, start: float) -> None:
        for entry in self._shelves.pop(start):
            if not _is_cancelled(entry[3]):
                heappush(self._queue, entry)

    def sleep(self, seconds: float, phase: EventPriority = NORMAL, hold: Hold = FOREGROUND) -> Timer:
        """Return a timer for a process to yield."""
        return self.at(self._now + seconds, _nothing, None, phase, hold)

    def expect(self, time: float) -> None:
        """Note that something that cannot go on for ever is due then, such as the end of a job.

        A run without `duration` that is still busy long after the last such moment is in a loop.
        """
        if time > self.horizon:
            self.horizon = time

    def forget(self, timer: Timer) -> None:
        if timer.hold is FOREGROUND:
            self.foreground -= 1
        self._cancelled += 1
        if self._cancelled > self._prune_at:
            for entries in (self._queue, *self._shelves.values()):
                entries[:] = [entry for entry in entries if not _is_cancelled(entry[3])]
            heapify(self._queue)
            self._cancelled = 0
            self._prune_at = max(_PRUNE_AT, len(self._queue) + sum(map(len, self._shelves.values())))

    def last_retry(self) -> float | None:
        """Return when the last of the pending retries is due."""
        timers = (entry[3] for entry in chain(self._queue, *self._shelves.values()))
        retries = (one for one in timers if isinstance(one, Timer) and one.pending and one.hold is Hold.RETRY)
        return max((timer.due for timer in retries), default=None)

    def play(self, until: float, most_events: int, *, stop_when_quiet: bool) -> bool:
        """Play events up to and including `until`. Return whether there is none left to play now."""
        queue, woken, step = self._queue, self._woken, self.step
        for _ in range(most_events):
            if woken:
                step()
                continue
            if not queue or (due := queue[0][0]) > until:
                return True
            if stop_when_quiet and not self.foreground and due > self._now:
                return True
            _step(self)
        return False

    def skip_to(self, time: float) -> None:
        """Move on to a moment before which no event is left."""
        self._now = max(self._now, time)


def _is_cancelled(event: simpy.Event) -> bool:
    return isinstance(event, Timer) and not event.pending


class Waker:
    """Runs `action` later in this instant, once, however often it is woken before that."""

    __slots__ = ("_clock", "_phase", "action", "awake", "describe")

    def __init__(
        self, clock: Clock, phase: EventPriority, action: Callable[[], object], describe: Callable[[], str]
    ) -> None:
        self._clock, self._phase, self.action, self.describe = clock, phase, action, describe
        self.awake = False

    def wake(self) -> None:
        if not self.awake:
            self.awake = True
            self._clock.call_soon(self, self._phase)
