"""A job's attempts, and the account of what they lose."""

from collections import Counter
from dataclasses import dataclass
from math import inf

from ksim.api.values.quantity import CPU
from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import gpus_held
from ksim.cluster.records import Pod, Work
from ksim.engine.clock import FOREGROUND
from ksim.node.programs.behaviors import ContainerBehavior
from ksim.node.programs.task import Host, Pace, Task

_ATTEMPTS_EXPECTED = 100
"""A job that needs more is taken to be in a loop, so it no longer keeps a run without `duration` going."""


class Ledger:
    """What the jobs of a run share."""

    def __init__(self, cluster: Cluster) -> None:
        self.clock, self.on_paced = cluster.clock, cluster.on.work_paced
        self.exits: dict[Work, Counter[str]] = {}
        """How often each container of a job has run to its end, if its exit code is drawn."""
        spec = cluster.scenario.spec
        self.open_ended = spec.end is None
        self._applies_for_ever = any(event.every for event in spec.events) and any(
            event.do == "apply" for event in spec.events
        )

    def draw_exit(self, behavior: ContainerBehavior, pod: Pod, host: Host) -> tuple[Host, int]:
        """Return whom to tell of the exit, and its code. An interrupted run uses up no draw of its job."""
        work, name, codes = pod.work, behavior.name, behavior.exit_codes
        assert codes is not None
        if work is None or work.closed is not None:
            return host, codes.at(pod.index, host.restarts)
        exits = self.exits.setdefault(work, Counter())
        return _Counted(host, exits, name), codes.at(work.index, exits[name])

    def charge(self, work: Work, pod: Pod, seconds: float) -> None:
        """Count the pod's requests as lost for this long."""
        work.lost_cpu_seconds += pod.requests[CPU] / 1000 * seconds
        work.lost_gpu_seconds += gpus_held(pod.template.size) * seconds

    def expect(self, pod: Pod, time: float) -> None:
        """Keep a run without `duration` going until then, unless such pods may come for ever."""
        if not self.open_ended:
            return
        label = pod.top.label
        repeats = label.startswith("CronJob/") or (
            self._applies_for_ever and pod.created > 0 and not label.startswith("Arrivals/")
        )
        in_a_loop = pod.work is not None and pod.work.attempts > _ATTEMPTS_EXPECTED
        if not (repeats or in_a_loop) and time < inf:
            self.clock.expect(time)


@dataclass(frozen=True, slots=True)
class _Counted:
    """Stands before a host, and counts its exits."""

    host: Host
    exits: Counter[str]
    name: str

    @property
    def restarts(self) -> int:
        return self.host.restarts

    def exited(self, code: int) -> None:
        self.exits[self.name] += 1
        self.host.exited(code)


class Attempt(Task):
    """A run of the container that carries a job's work, or of a whole gang."""

    __slots__ = ("_abandoned", "_ledger", "_pod", "_work", "idle_since", "started")

    idle_since: float
    """Once it has stopped: all its pod's time from then on is lost, unless the pod succeeds."""

    def __init__(self, ledger: Ledger, behavior: ContainerBehavior, pod: Pod, work: Work, host: Host) -> None:
        code, total = 0, inf if work.seconds is None else work.seconds
        if behavior.exit_codes is not None:
            host, code = ledger.draw_exit(behavior, pod, host)
        Task.__init__(self, ledger.clock, host, total, work.saved, behavior.checkpoint, code, FOREGROUND)
        self._ledger, self._pod, self._work = ledger, pod, work
        work.running_since = self.started = self.kept_at
        self._abandoned = False
        work.attempts += 1
        if pod.scheduled and (waited := pod.scheduled - (work.stopped or work.submitted)) > 0:
            work.queued_seconds += waited
        if ledger.on_paced:
            self._tell_pace()
        if behavior.speed is not None and pod.node is not None and not work.gang:
            self.set_speed(behavior.speed.on([pod.node.labels]))
        if ledger.open_ended and self.due > ledger.clock.horizon:
            ledger.expect(pod, self.due)

    def set_pace(self, pace: Pace | None) -> None:
        super().set_pace(pace)
        self._ledger.expect(self._pod, self.due)
        if self.host is not None and not self._abandoned:
            self._tell_pace()

    def _tell_pace(self) -> None:
        pace = self._pace
        for watch in self._ledger.on_paced:
            watch(self._work, self.remaining, 1.0 if pace is None else pace.served / pace.wanted)

    def abandon(self) -> None:
        """Another pod goes on from its last checkpoint. It runs on, but nothing more of it is kept."""
        if self.host is not None:
            self._advance()
            self._halted(self._since, False)
            self._abandoned = True

    def _halted(self, now: float, succeeded: bool) -> None:
        if self._abandoned:
            return
        work = self._work
        work.run_seconds += now - self.started
        work.running_since, work.stopped = None, now
        if succeeded:
            self.idle_since = self.resumed_at
        else:
            self.idle_since = now
            work.saved = max(work.saved, self.kept)
        for watch in self._ledger.on_paced:
            restore = self._checkpoint.restore if work.saved and self._checkpoint else 0.0
            watch(work, 0.0 if succeeded else self._total - work.saved + restore, None)
        lost = (now - self.kept_at) + (self.resumed_at - self.started)
        if lost and not work.gang:  # A gang charges each of its members.
            self._ledger.charge(work, self._pod, lost)
