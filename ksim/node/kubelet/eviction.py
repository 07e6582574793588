"""Eviction for memory and disk. Of the looks every 10 s, only those that matter are made."""

from collections.abc import Iterator, Mapping
from math import ceil, inf
from typing import NamedTuple

from ksim.api.kubernetes.node import DISK_PRESSURE, MEMORY_PRESSURE, Taint
from ksim.api.scenario.kubelet_settings import MEMORY_AVAILABLE, NODEFS_AVAILABLE, Signal
from ksim.api.values.quantity import EPHEMERAL_STORAGE, MEMORY, format_amount
from ksim.cluster.records import Pod
from ksim.engine.clock import FOREGROUND, Hold, Phase, Timer
from ksim.engine.grid import next_tick
from ksim.node.kernel.capacity import Threshold
from ksim.node.kernel.lines import NOTHING, Line, seconds_to_exceed, total
from ksim.node.kubelet.admission import is_critical
from ksim.node.kubelet.container import Container
from ksim.node.kubelet.machine import Machine
from ksim.node.kubelet.pod_worker import PodWorker

_PERIOD = 10.0
_LEAST_GRACE = 2.0
_CLEANUP_POLL, _CLEANUP_TIMEOUT = 1.0, 30.0


class _Condition(NamedTuple):
    """What a signal leads to, in upstream's words."""

    name: str
    resource: str
    taint: str
    set: str
    cleared: str


_CONDITIONS: dict[Signal, _Condition] = {
    MEMORY_AVAILABLE: _Condition(
        "MemoryPressure", MEMORY, MEMORY_PRESSURE, "NodeHasInsufficientMemory", "NodeHasSufficientMemory"
    ),
    NODEFS_AVAILABLE: _Condition(
        "DiskPressure", EPHEMERAL_STORAGE, DISK_PRESSURE, "NodeHasDiskPressure", "NodeHasNoDiskPressure"
    ),
}


def _look_after(time: float) -> float:
    return (time + 1e-7) // _PERIOD * _PERIOD + _PERIOD


class EvictionManager:
    """Keeps a node's pressure conditions, and evicts one pod at a time while a threshold is met."""

    def __init__(self, machine: Machine, workers: Mapping[Pod, PodWorker]) -> None:
        self._machine, self._clock, self._pods = machine, machine.clock, workers
        self._settings = machine.cluster.scenario.spec.kubelet
        self.conditions: list[str] = []
        self._reported: list[str] = []
        self._last_met: dict[Signal, float] = {}
        self._met_since: dict[Threshold, float] = {}
        """While every look has found it met."""
        self._overdue: list[Threshold] = []
        """Met beyond their grace period. Only these have to be reclaimed from."""
        self._cleaning_up = False
        self._timer: Timer | None = None
        if machine.node.taints and any(taint.key == MEMORY_PRESSURE for taint in machine.node.taints):
            # A dump shows the condition. It clears unless the simulated use keeps it up.
            self.conditions = self._reported = ["MemoryPressure"]
            self._last_met[MEMORY_AVAILABLE] = self._clock.now
            self._look_at(_look_after(self._clock.now), Hold.BACKGROUND)

    def restart(self) -> None:
        """A kubelet that starts knows of no pressure."""
        self.conditions, self._last_met, self._met_since, self._overdue = [], {}, {}, []
        self._cleaning_up = False

    @property
    def _workers(self) -> list[PodWorker]:
        return [worker for worker in self._pods.values() if worker.holds_room]

    def watch_memory(self, used: Line) -> None:
        """Make sure of a look soon after the pods' use, on its present course, meets a threshold."""
        self._look_in(seconds_to_exceed(used, self._machine.cgroup.capacity.lowest(MEMORY_AVAILABLE)))

    def watch_disk(self) -> None:
        """The same for the disk and for each pod's limits on it, up to the next bend in what is written."""
        now, writers = self._clock.now, [worker for worker in self._workers if worker.program.writes]
        written = [_written(container, now) for worker in writers for container in worker.containers]
        limits = [
            (used, limit)
            for worker in writers
            if worker.outcome is None and not is_critical(worker.pod)
            for used, limit, _ in _disk_limits(worker, now)
        ]
        limits.append(
            (total(line for line, _ in written), self._machine.cgroup.capacity.lowest(NODEFS_AVAILABLE))
        )
        self._look_in(min(seconds_to_exceed(used, limit) for used, limit in limits))
        if (bend := min((until for _, until in written), default=inf)) < inf and not self._cleaning_up:
            self._look_at(max(next_tick(bend, _PERIOD), _look_after(now)), Hold.BACKGROUND)

    def _look_in(self, seconds: float) -> None:
        if seconds < inf and not self._cleaning_up:
            hold = FOREGROUND if not seconds and self._candidates() else Hold.BACKGROUND
            self._look_at(_look_after(self._clock.now + seconds), hold)

    def _look_at(self, time: float, hold: Hold) -> None:
        timer = self._timer
        if timer is not None and timer.pending:
            if (timer.due, timer.hold) <= (time, hold):
                return
            hold = min(hold, timer.hold)
            timer.cancel()
        self._timer = self._clock.at(time, EvictionManager.synchronize, self, Phase.CONTROLLERS, hold)

    def synchronize(self) -> None:
        now, self._cleaning_up = self._clock.now, False
        if not self._machine.powered:
            return
        used = {
            MEMORY_AVAILABLE: {w: total([c.memory(now)[0] for c in w.running]) for w in self._workers},
            NODEFS_AVAILABLE: {w: total([_written(c, now)[0] for c in w.containers]) for w in self._workers},
        }
        totals = {signal: total(lines.values()) for signal, lines in used.items()}
        self._observe(totals)
        candidates = self._candidates()
        gone = [
            self._evict(worker, why, 0, None)
            for worker in candidates
            if (why := _over_disk_limit(worker, now))
        ]
        if candidates and self._overdue and not gone:
            threshold = self._overdue[0]
            lines, resource = used[threshold.signal], _CONDITIONS[threshold.signal].resource
            victim = min(candidates, key=lambda worker: _rank(worker, resource, lines[worker][0]))
            gone = [self._reclaim(victim, threshold, totals[threshold.signal][0])]
        if gone:
            self._cleaning_up = True
            self._look_at(now + min(max(ceil(max(gone) - now), _CLEANUP_POLL), _CLEANUP_TIMEOUT), FOREGROUND)
            return
        if self._met_since:
            self._look_at(_look_after(now), FOREGROUND if candidates else Hold.BACKGROUND)
        elif self._last_met:
            over = min(self._last_met.values()) + self._settings.eviction_pressure_transition_period
            self._look_at(ceil(over / _PERIOD) * _PERIOD, FOREGROUND)
        self.watch_memory(totals[MEMORY_AVAILABLE])
        self.watch_disk()

    def _observe(self, totals: dict[Signal, Line]) -> None:
        now, settings = self._clock.now, self._settings
        self._met_since = {
            threshold: self._met_since.get(threshold, now)
            for threshold in self._machine.cgroup.capacity.thresholds
            if totals[threshold.signal][0]
            > threshold.level - threshold.reclaim * (threshold in self._overdue) + 0.5
        }
        self._overdue = [
            threshold
            for threshold, since in self._met_since.items()
            if threshold.hard or now - since >= settings.eviction_soft_grace_period[threshold.signal]
        ]
        lasting = {
            signal: met
            for signal, met in self._last_met.items()
            if now - met < settings.eviction_pressure_transition_period
        }
        self._last_met = lasting | {threshold.signal: now for threshold in self._met_since}
        conditions = [condition.name for signal, condition in _CONDITIONS.items() if signal in self._last_met]
        if conditions != self.conditions:
            self.conditions = conditions
            posted = next_tick(now, settings.node_status_update_frequency)
            self._clock.at(posted, EvictionManager.report, self, Phase.CONTROLLERS)

    def _candidates(self) -> list[PodWorker]:
        return [w for w in self._workers if (w.running or w.program.writes) and not is_critical(w.pod)]

    def _reclaim(self, worker: PodWorker, threshold: Threshold, used: float) -> float:
        resource, machine = _CONDITIONS[threshold.signal].resource, self._machine
        available = max(threshold.level + threshold.quantity - used, 0)
        message = (
            f"The node was low on resource: {resource}. "
            f"Threshold quantity: {threshold.quantity / 2**20:.0f}Mi, available: {available / 2**10:.0f}Ki."
        )
        if machine.connected:
            machine.cluster.record(machine.node, "EvictionThresholdMet", f"Attempting to reclaim {resource}")
        allowed = 0 if threshold.hard else self._settings.eviction_max_pod_grace_period
        return self._evict(worker, message, allowed, "TerminationByKubelet")

    @staticmethod
    def _evict(worker: PodWorker, message: str, allowed: float, disruption: str | None) -> float:
        return worker.evict("Evicted", message, min(max(allowed, _LEAST_GRACE), worker.grace), disruption)

    def report(self) -> None:
        """Post the conditions, which the node controller turns into taints at once."""
        cluster, node = self._machine.cluster, self._machine.node
        if not self._machine.connected:
            return
        reported, self._reported = self._reported, self.conditions
        for condition in _CONDITIONS.values():
            if (holds := condition.name in self.conditions) is not (condition.name in reported):
                if holds:
                    cluster.taint(node, Taint(key=condition.taint, effect="NoSchedule"))
                else:
                    cluster.untaint(node, condition.taint)
                reason = condition.set if holds else condition.cleared
                cluster.record(node, reason, f"Node {node.name} status is now: {reason}")


def _rank(worker: PodWorker, resource: str, used: float) -> tuple[bool, int, float]:
    """Use above the request goes first, then the lower priority, then the larger excess."""
    excess = used - worker.size.requests[resource]
    return excess <= 0.5, worker.pod.priority, -excess


def _written(container: Container, now: float) -> tuple[Line, float]:
    """A container's own layer goes when it stops, but an emptyDir stays."""
    program = container.program
    if program.disk and container.running:
        return container.read(program.disk, program.disk_curve, now)
    if program.volume and container.exit_code is not None:
        return (container.read(program.disk, program.disk_curve, container.since)[0][0], 0.0), inf
    return NOTHING, inf


def _disk_limits(worker: PodWorker, now: float) -> Iterator[tuple[Line, float, str]]:
    """Yield each use that has a limit, in the order in which upstream checks them, and what it then says."""
    lines = [(container.program, _written(container, now)[0]) for container in worker.containers]
    for volume in dict.fromkeys(program.volume for program, _ in lines if program.volume):
        if volume.empty_dir and (limit := volume.empty_dir.size_limit):
            message = f'Usage of EmptyDir volume "{volume.name}" exceeds the limit "{_size(limit)}".'
            yield total(line for program, line in lines if program.volume == volume), limit, message
    if limit := worker.size.limits[EPHEMERAL_STORAGE]:
        message = f"Pod ephemeral local storage usage exceeds the total limit of containers {_size(limit)}."
        yield total(line for _, line in lines), limit, message
    for program, line in lines:
        if program.volume is None and (limit := program.spec.limits.get(EPHEMERAL_STORAGE, 0)):
            yield (
                line,
                limit,
                f'Container {program.spec.name} exceeded its local ephemeral storage limit "{_size(limit)}".',
            )


def _over_disk_limit(worker: PodWorker, now: float) -> str | None:
    limits = _disk_limits(worker, now) if worker.program.writes and worker.outcome is None else ()
    return next((message for used, limit, message in limits if used[0] > limit + 0.5), None)


def _size(amount: int) -> str:
    return format_amount(EPHEMERAL_STORAGE, amount)
