"""Pods that share one runtime: they advance only together, and are interrupted together."""

from collections.abc import Callable
from math import inf

from ksim.cluster.cluster import Cluster
from ksim.cluster.eviction import stop
from ksim.cluster.records import SUCCEEDED, Health, Pod, Work
from ksim.engine.workqueue import WorkQueue
from ksim.node.programs.attempt import Attempt, Ledger
from ksim.node.programs.behaviors import ContainerBehavior
from ksim.node.programs.task import Host, Pace


class Member:
    """One pod's part in its gang's attempt."""

    def __init__(self, gang: "Gang", pod: Pod, host: Host, started: float) -> None:
        self.gang, self.pod, self.started = gang, pod, started
        self.host: Host | None = host
        self.pace: Pace | None = None
        self.paced_at = started
        self.idle_since = started

    @property
    def remaining(self) -> float:
        attempt, work = self.gang.attempt, self.gang.work
        return attempt.remaining if attempt else (inf if work.seconds is None else work.seconds - work.saved)

    @property
    def unsaved(self) -> float:
        return self.gang.attempt.unsaved if self.gang.attempt else 0.0

    def set_pace(self, pace: Pace | None) -> None:
        if self.host is not None and (pace or self.pace):
            self.pace, self.paced_at = pace, self.gang.now
            self.gang.follow_slowest()

    def pace_at(self, time: float) -> Pace | None:
        if self.pace is None:
            return None
        served, served_slope, wanted, wanted_slope, until = self.pace
        passed = time - self.paced_at
        wanted += wanted_slope * passed
        return (
            Pace(served + served_slope * passed, served_slope, wanted, wanted_slope, until)
            if wanted > 0
            else None
        )

    def stop(self, *, graceful: bool) -> None:
        if self.host is not None:
            self.gang.lose(self.pod, graceful=graceful)


class Gang:
    """It is the host of its own attempt."""

    restarts = 0

    def __init__(self, work: Work, ledger: Ledger, interrupt: Callable[[Pod, Pod], None]) -> None:
        self.work, self._ledger, self._interrupt = work, ledger, interrupt
        self.attempt: Attempt | None = None
        self.bound: dict[Pod, Member | None] = {}
        """The bound pods of this round, each with its part once it runs."""
        self.finishers: dict[Pod, None] = {}
        """The pods of the round that succeeded, which a partition may keep from saying so."""
        self._running = 0

    @property
    def now(self) -> float:
        return self._ledger.clock.now

    def join(self, behavior: ContainerBehavior, pod: Pod, host: Host) -> Member:
        member = Member(self, pod, host, self.now)
        if pod not in self.bound:  # Its round was given up while it was starting.
            member.host = None
            return member
        self.bound[pod] = member
        self._running += 1
        if self.attempt is None and self._running >= self.work.gang:
            self.attempt = Attempt(self._ledger, behavior, pod, self.work, self)
            if behavior.speed is not None:
                nodes = {member.node: member.node.labels for member in self.bound if member.node}
                self.attempt.set_speed(behavior.speed.on(nodes.values()))
            self.follow_slowest()
        return member

    def follow_slowest(self) -> None:
        if self.attempt is not None:
            paces = [pace for member in self.bound.values() if member and (pace := member.pace_at(self.now))]
            self.attempt.set_pace(min(paces, key=lambda pace: pace.served / pace.wanted, default=None))

    def exited(self, code: int) -> None:
        members = [member for member in self.bound.values() if member]
        hosts = [self._release(member, wasted=bool(code)) for member in members]
        self.attempt, self.finishers = None, {} if code else {member.pod: None for member in members}
        self.bound = dict.fromkeys(self.bound) if code else {}
        for host in hosts:
            if host is not None:
                host.exited(code)

    def lose(self, pod: Pod, *, graceful: bool) -> None:
        """A pod drops out. If too few are left, the round is over for all."""
        if pod not in self.bound:
            return
        enough = self._running - (self.bound[pod] is not None) if self.attempt else len(self.bound) - 1
        if enough >= self.work.gang:
            if member := self.bound[pod]:
                self._release(member, wasted=True)
            self.bound[pod] = None
            if not pod.active:
                del self.bound[pod]
            self.follow_slowest()
            return
        if self.attempt is not None:
            self.attempt.stop(graceful=graceful)
        for other, member in self.bound.items():
            if member is not None:
                self._release(member, wasted=True)
            self._interrupt(other, pod)
        self.attempt, self.bound = None, {}

    def _release(self, member: Member, *, wasted: bool) -> Host | None:
        attempt, now = self.attempt, self.now
        useful = max(attempt.kept_at - max(attempt.resumed_at, member.started), 0.0) if attempt else 0.0
        self._ledger.charge(self.work, member.pod, now - member.started - useful)
        host, member.host, member.idle_since = member.host, None, now if wasted else now - useful
        self._running -= 1
        return host


class Gangs:
    """Made with the first gang, so that other runs do not pay for its watchers."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster, self._ledger = cluster, ledger
        self._gangs: dict[Work, Gang] = {}
        self._causes: dict[Pod, Pod] = {}
        self._doomed = WorkQueue[Pod](cluster.clock, self._delete)
        cluster.on.pod_bound.append(self._on_bound)
        cluster.on.pod_terminating.append(self._on_leaving)

    def of(self, work: Work | None) -> Gang | None:
        return None if work is None else self._gangs.get(work)

    def add(self, pod: Pod, work: Work) -> None:
        if work.members is None:
            work.members = {}
        work.members[pod] = None
        if work not in self._gangs:
            self._gangs[work] = Gang(work, self._ledger, self._interrupt)

    def has_finished(self, pod: Pod, work: Work) -> bool:
        """Whether it did its part in a round that succeeded and has not been given up."""
        return pod in self._gangs[work].finishers

    def remove(self, pod: Pod, work: Work) -> None:
        if pod.phase != SUCCEEDED:
            self._on_leaving(pod)
        if work.members is not None:
            work.members.pop(pod, None)
        if not work.members:
            self._gangs.pop(work, None)

    def _on_bound(self, pod: Pod) -> None:
        if pod.active and (gang := self.of(pod.work)):
            gang.bound[pod] = None

    def _on_leaving(self, pod: Pod) -> None:
        if gang := self.of(pod.work):
            if gang.work.retried and gang.work.closed is None and pod in gang.finishers:
                gang.finishers = {}  # Nobody has heard of the success, so the work is done again.
            gang.lose(pod, graceful=pod.node is not None and pod.node.health is Health.UP)

    def _interrupt(self, pod: Pod, cause: Pod) -> None:
        self._causes[pod] = cause
        self._doomed.add(pod)

    def _delete(self, pod: Pod) -> None:
        cause = self._causes.pop(pod)
        stop(self._cluster, [pod], "GangInterrupted", cause.disruption, cause.preempted_by)
