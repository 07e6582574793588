"""Simulated time: a SimPy environment whose instants have a stated order."""

from collections.abc import Callable
from enum import IntEnum
from heapq import heapify, heappop, heappush
from itertools import chain, repeat
from math import floor, inf
from operator import call
from typing import TYPE_CHECKING, Any, Final, TypeVar

import simpy
from simpy.core import BoundClass, EmptySchedule
from simpy.events import NORMAL, URGENT, EventPriority

from ksim.api.errors import SimulationError

T = TypeVar("T")
_Entry = tuple[float, EventPriority, int, Any]

_MOST_ROUNDS = 200_000
_PRUNE_AT = 4096
_CROWDED = 256
_SHELF_SPAN = 512.0
_FED = 24
_step = simpy.Environment.step


class Phase:
    """The order within one instant. A plain SimPy timeout falls in WORLD."""

    FIRST: Final = URGENT
    """Where SimPy starts a process."""
    WORLD: Final = NORMAL
    KUBELET: Final = EventPriority(2)
    CONTROLLERS: Final = EventPriority(3)
    KUEUE: Final = EventPriority(4)
    SCHEDULER: Final = EventPriority(5)
    LOOPS: Final = EventPriority(6)
    SAMPLING: Final = EventPriority(7)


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


class Timer:
    """Calls `action(argument)` at `due`. `Clock.at` makes it, and it waits in SimPy's queue."""

    __slots__ = ("action", "argument", "due", "env", "hold")

    env: "Clock"
    action: Any
    """None once it has fired or is cancelled."""
    argument: object
    due: float
    hold: Hold

    @property
    def pending(self) -> bool:
        return self.action is not None

    def cancel(self) -> None:
        """Do nothing if it has fired or is cancelled already."""
        if self.action is not None:
            self.action = self.argument = None
            self.env.forget(self)


class _Environment(simpy.Environment):
    __slots__ = ("_now",)


class Clock(_Environment):
    """A SimPy environment. ksim's own components set timers on it, which unlike processes can be copied."""

    if not TYPE_CHECKING:
        now = _Environment._now  # read a dozen times for each pod, so the slot itself and no property

    _queue: list[_Entry]

    def __init__(self) -> None:
        super().__init__(0.0)
        self.foreground = 0
        """How many foreground timers are pending."""
        self.horizon = 0.0
        """The latest moment given to `expect`."""
        self.woken: list[_Entry] = []
        """The rest of this instant's queue. Kept apart, it spares each pod two trips through a large heap."""
        self._shelves: dict[int, list[_Entry]] = {}
        """Distant timers, by the number of their span. They join the queue a few at a time."""
        self._cancelled, self._prune_at = 0, _PRUNE_AT
        self._rounds = 0
        """How many wakers have run in this instant."""

    def __getstate__(self) -> object:
        """Leave out `process`, `timeout` and their like, which SimPy binds to each environment."""
        bound = {name for name, value in vars(simpy.Environment).items() if isinstance(value, BoundClass)}
        return {name: value for name, value in vars(self).items() if name not in bound}, {"_now": self._now}

    def schedule(self, event: simpy.Event, priority: EventPriority = NORMAL, delay: float = 0) -> None:
        heappush(self._queue, (rounded(self._now + delay), priority, next(self._eid), event))

    def peek(self) -> float:
        return self._now if self.woken else super().peek()

    def step(self) -> None:
        if self.play(inf, 1, stop_when_quiet=False):
            raise EmptySchedule

    def at(
        self,
        time: float,
        action: Callable[[T], object],
        argument: T,
        phase: EventPriority = NORMAL,
        hold: Hold = FOREGROUND,
    ) -> Timer:
        """Call `action(argument)` at a finite `time`, or in this instant if that has passed."""
        timer = Timer()
        timer.env = self
        timer.action = action
        timer.argument = argument
        timer.hold = hold
        if hold is FOREGROUND:
            self.foreground += 1
        timer.due = due = floor(time * 1e6 + 0.5) / 1e6  # `rounded`, without the call
        if due <= self._now:
            timer.due = due = self._now
        elif due - self._now > _SHELF_SPAN and (self._shelves or len(self._queue) > _CROWDED):
            shelf = self._shelves.get(span := floor(due / _SHELF_SPAN)) or self._new_shelf(span)
            shelf.append((due, phase, next(self._eid), timer))
            return timer
        heappush(self._queue, (due, phase, next(self._eid), timer))
        return timer

    def soon(self, action: Callable[[], object], phase: EventPriority = NORMAL) -> None:
        """Call it later in this instant."""
        self.at(self._now, call, action, phase)

    def _new_shelf(self, span: int) -> list[_Entry]:
        if span not in self._shelves:
            self._shelves[span] = []
            self._before(span * _SHELF_SPAN, self._open, span)
        return self._shelves[span]

    def _before(self, time: float, action: Callable[[int], None], span: int) -> None:
        """Call it ahead of all else at that time."""
        timer = Timer()
        timer.env, timer.action, timer.argument, timer.due, timer.hold = (
            self,
            action,
            span,
            time,
            Hold.BACKGROUND,
        )
        heappush(self._queue, (time, URGENT, next(self._eid), timer))

    def _open(self, span: int) -> None:
        self._shelves[span].sort(reverse=True)
        self._feed(span)

    def _feed(self, span: int) -> None:
        """Move the shelf's next few timers to the queue."""
        shelf = self._shelves[span]
        for entry in reversed(shelf[-_FED:]):
            heappush(self._queue, entry)
        del shelf[-_FED:]
        if shelf:
            self._before(shelf[-1][0], self._feed, span)
        else:
            del self._shelves[span]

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
        retries = (
            timer
            for timer in timers
            if isinstance(timer, Timer) and timer.pending and timer.hold is Hold.RETRY
        )
        return max((timer.due for timer in retries), default=None)

    def play(self, until: float, most_events: int, *, stop_when_quiet: bool) -> bool:
        """Play events up to and including `until`. Return whether there is none left to play now."""
        queue, woken = self._queue, self.woken
        for _ in repeat(None, most_events):
            if woken and not (queue and queue[0] < woken[0]):
                waker = heappop(woken)[3]
                self._rounds += 1
                if self._rounds > _MOST_ROUNDS:
                    raise self._unsettled(waker)
                waker.awake = False
                waker.action()
                continue
            if not queue:
                return True
            due, _, _, timer = queue[0]
            if due > self._now:
                if due > until or (stop_when_quiet and not self.foreground):
                    return True
                self._now, self._rounds = due, 0
            if type(timer) is not Timer:
                _step(self)
                continue
            heappop(queue)
            if (action := timer.action) is not None:
                argument = timer.argument
                timer.action = timer.argument = None
                if timer.hold is FOREGROUND:
                    self.foreground -= 1
                action(argument)
        return False

    def _unsettled(self, waker: "Waker") -> SimulationError:
        return SimulationError(
            f"At {self._now:g}s the cluster never settles: {waker.describe()} keeps changing while no "
            "time passes. Give the pods involved a `startup`, `runtime` or `shutdown` above 0s."
        )

    def skip_to(self, time: float) -> None:
        """Move on to a moment before which no event is left."""
        if time > self._now:
            self._now, self._rounds = time, 0


def _is_cancelled(event: object) -> bool:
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
            clock = self._clock
            heappush(clock.woken, (clock.now, self._phase, next(clock._eid), self))
