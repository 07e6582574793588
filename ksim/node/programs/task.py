"""Progress through a stretch of work, at a speed that its nodes and the CPU set."""

from math import floor, inf, log1p
from typing import NamedTuple, Protocol

from ksim.api.scenario.behaviors import Checkpoint
from ksim.engine.clock import Clock, Hold, Phase, Timer

_TICK = 1e-6
_KUBELET = Phase.KUBELET


class Pace(NamedTuple):
    """The CPU that a container gets and wants from now, in millicores, each with its change per second."""

    served: float
    served_slope: float
    wanted: float
    wanted_slope: float
    until: float
    """If anything moves, another pace is given by then."""


_UNTHROTTLED = Pace(1.0, 0.0, 1.0, 0.0, inf)


class Host(Protocol):
    """A container, as its program sees it."""

    @property
    def restarts(self) -> int: ...

    def exited(self, code: int) -> None:
        """The program came to its end."""


class Process(Protocol):
    """One run of a program that can end by itself."""

    def set_pace(self, pace: Pace | None) -> None:
        """With None, it gets all the CPU that it wants."""

    def stop(self, *, graceful: bool) -> None:
        """Stop its work, as on SIGTERM or SIGKILL. Only the first call counts."""


def work_done(pace: Pace | None, seconds: float) -> float:
    """Return the integral of served over wanted CPU."""
    if pace is None:
        return seconds
    served, served_slope, wanted, wanted_slope, _ = pace
    growth = max(wanted_slope * seconds / wanted, -1 + 1e-12)
    if abs(growth) < 1e-5:  # The closed form cancels here, and its series is as good.
        mean = served * (1 - growth / 2) + served_slope * seconds * (1 / 2 - growth / 3)
    else:
        ratio = log1p(growth) / growth
        mean = served * ratio + served_slope * seconds * (1 - ratio) / growth
    return mean * seconds / wanted


def seconds_for(pace: Pace | None, work: float, most: float) -> float:
    """Invert `work_done`. If a moving pace does not get there in `most` seconds, return a lower bound."""
    if pace is None:
        return work
    if not (pace.served_slope or pace.wanted_slope):
        return work * pace.wanted / pace.served if pace.served > 0 else inf
    if (left := work - work_done(pace, most)) > 0:
        return most + left
    low, high = 0.0, most
    while high - low > _TICK / 2:
        middle = (low + high) / 2
        low, high = (middle, high) if work_done(pace, middle) < work else (low, middle)
    return (low + high) / 2


class Task:
    """One run of a program with a runtime. It tells its host when it comes to its end."""

    __slots__ = (
        "_checkpoint",
        "_clock",
        "_done",
        "_hold",
        "_pace",
        "_since",
        "_speed",
        "_timer",
        "_total",
        "exit_code",
        "host",
        "kept",
        "kept_at",
        "resumed_at",
    )

    def __init__(
        self,
        clock: Clock,
        host: Host,
        total: float,
        saved: float,
        checkpoint: Checkpoint | None,
        exit_code: int,
        hold: Hold,
    ) -> None:
        self._clock, self._total, self._checkpoint, self._hold = clock, total, checkpoint, hold
        self.host: Host | None = host
        """None once it has stopped."""
        self.exit_code = exit_code
        self.kept = saved
        """The work that would survive a kill."""
        self._since = self.kept_at = self.resumed_at = now = clock.now
        """Only the time from `resumed_at` to `kept_at` went into work that is kept."""
        self._done = done = saved - checkpoint.restore if saved and checkpoint else saved
        self._pace: Pace | None = None
        self._speed = 1.0
        self._timer: Timer | None = None
        if total < inf:
            self._timer = clock.at(now + total - done, Task._finish, self, _KUBELET, hold)

    @property
    def due(self) -> float:
        """When it ends at its present pace."""
        return inf if self._timer is None else self._timer.due

    @property
    def remaining(self) -> float:
        return self._total - self._position() if self.host else self._total - self.kept

    @property
    def unsaved(self) -> float:
        """The time since the last checkpoint that a SIGTERM now would leave."""
        checkpoint, now = self._checkpoint, self._clock.now
        if checkpoint is None:
            return now - self.kept_at
        return 0.0 if checkpoint.on_termination else now - self._last_checkpoint(self._position())[1]

    def set_speed(self, speed: float) -> None:
        """Say, as it starts, how much work a second brings with all the CPU that it wants."""
        self._speed = speed
        self.set_pace(None)

    def set_pace(self, pace: Pace | None) -> None:
        if (speed := self._speed) != 1:
            served, served_slope, *rest = pace or _UNTHROTTLED
            pace = Pace(served * speed, served_slope * speed, *rest)
        if self.host is None or pace == self._pace:
            return
        self._advance()
        self._pace = pace
        if self._timer is not None:
            self._timer.cancel()
        now, left = self._since, max(self._total - self._done, 0.0)
        due = now + seconds_for(pace, left, pace.until - now if pace else inf)
        self._timer = self._clock.at(due, Task._finish, self, _KUBELET, self._hold) if due < inf else None

    def stop(self, *, graceful: bool) -> None:
        if self.host is None:
            return
        self._advance()
        if graceful and self._checkpoint and self._checkpoint.on_termination and self._done > self.kept:
            self.kept, self.kept_at = min(self._done, self._total), self._since
        if self._timer is not None:
            self._timer.cancel()
        self.host = self._timer = None
        self._halted(self._since, False)

    def _finish(self) -> None:
        if self._checkpoint is not None:
            self._advance()
        host, code = self.host, self.exit_code
        self.host = self._timer = None
        now = self._clock.now
        if not code:
            self.kept_at = now
        self._halted(now, not code)
        if host is not None:
            host.exited(code)

    def _halted(self, now: float, succeeded: bool) -> None:
        """For a task whose time is accounted for."""

    def _position(self) -> float:
        return self._done + work_done(self._pace, self._clock.now - self._since)

    def _advance(self) -> None:
        done = self._position()
        if self._done + _TICK < self.kept <= done + _TICK:
            self.kept_at = self.resumed_at = self._time_of(self.kept)
        self.kept, self.kept_at = self._last_checkpoint(done)
        self._done, self._since = done, self._clock.now

    def _last_checkpoint(self, done: float) -> tuple[float, float]:
        """Return its work and its time. None is taken at the very end."""
        every = self._checkpoint.every if self._checkpoint else None
        if every is not None:
            count = floor((min(done + _TICK, self._total - _TICK) - self.kept) / every)
            if count > 0:
                return self.kept + count * every, self._time_of(self.kept + count * every)
        return self.kept, self.kept_at

    def _time_of(self, work: float) -> float:
        """Return when it reached `work`, which was since the last advance."""
        passed = self._clock.now - self._since
        return self._since + min(seconds_for(self._pace, max(work - self._done, 0.0), passed), passed)
