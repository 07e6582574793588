"""Node-pressure eviction for memory. Of the looks every 10 s, only those that matter are made."""

from math import ceil, inf
from typing import TYPE_CHECKING

from ksim.api.node import MEMORY_PRESSURE, Taint
from ksim.api.quantity import MEMORY
from ksim.cluster.clock import FOREGROUND, Hold, Phase, Timer
from ksim.kubelet.admission import is_critical
from ksim.kubelet.lines import Line, seconds_to_exceed, total
from ksim.kubelet.pod_worker import PodWorker

if TYPE_CHECKING:
    from ksim.kubelet.kubelet import Kubelet

_PERIOD = 10.0
_LEAST_GRACE = 2.0
_CLEANUP_POLL, _CLEANUP_TIMEOUT = 1.0, 30.0


def _look_after(time: float) -> float:
    return (time + 1e-7) // _PERIOD * _PERIOD + _PERIOD


class EvictionManager:
    def __init__(self, kubelet: "Kubelet") -> None:
        self._kubelet = kubelet
        self._reported = False
        self._last_met = -inf
        self._met_since: dict[str, float] = {}
        """For `hard` and `soft`, while every look has found it met."""
        self._cleaning_up = False
        self._timer: Timer | None = None

    def start_under_pressure(self) -> None:
        """A dump shows the condition. It clears unless the simulated use keeps it up."""
        self._kubelet.pressure = self._reported = True
        self._last_met = self._kubelet.shared.clock.now
        self._look_at(_look_after(self._last_met), Hold.BACKGROUND)

    def watch(self, used: Line) -> None:
        """Make sure of a look soon after the pods' use, on its present course, meets a threshold."""
        room = self._kubelet.cgroups.room
        seconds = seconds_to_exceed(used, min(room.hard, room.soft))
        if seconds < inf and not self._cleaning_up:
            hold = FOREGROUND if not seconds and self._candidates() else Hold.BACKGROUND
            self._look_at(_look_after(self._kubelet.shared.clock.now + seconds), hold)

    def _look_at(self, time: float, hold: Hold) -> None:
        timer = self._timer
        if timer is not None and timer.pending:
            if (timer.due, timer.hold) <= (time, hold):
                return
            hold = min(hold, timer.hold)
            timer.cancel()
        self._timer = self._kubelet.shared.clock.at(
            time, EvictionManager._look, self, Phase.CONTROLLERS, hold
        )

    def _look(self) -> None:
        shared, room = self._kubelet.shared, self._kubelet.cgroups.room
        now, period = shared.clock.now, shared.settings.eviction_pressure_transition_period
        self._cleaning_up = False
        used = {one: total([c.memory(now)[0] for c in one.running]) for one in self._kubelet.workers()}
        line = total(used.values())
        self._met_since = {
            name: self._met_since.get(name, now)
            for name, level in (("hard", room.hard), ("soft", room.soft))
            if line[0] > level - (room.reclaim if name in self._met_since else 0) + 0.5
        }
        if self._met_since:
            self._last_met = now
        self._set_pressure(bool(self._met_since) or now - self._last_met < period)
        candidates = self._candidates()
        waited = now - self._met_since.get("soft", inf)
        overdue = waited >= shared.settings.eviction_soft_grace_period.get("memory.available", inf)
        if candidates and ("hard" in self._met_since or overdue):
            self._evict(min(candidates, key=lambda one: _rank(one, used[one][0])), line[0])
            return
        if self._met_since:
            self._look_at(_look_after(now), FOREGROUND if candidates else Hold.BACKGROUND)
        elif self._kubelet.pressure:
            self._look_at(ceil((self._last_met + period) / _PERIOD) * _PERIOD, FOREGROUND)
        self.watch(line)

    def _candidates(self) -> list[PodWorker]:
        return [one for one in self._kubelet.workers() if one.running and not is_critical(one.pod)]

    def _evict(self, worker: PodWorker, used: float) -> None:
        shared, room, hard = self._kubelet.shared, self._kubelet.cgroups.room, "hard" in self._met_since
        allowed = 0 if hard else shared.settings.eviction_max_pod_grace_period
        threshold = room.memory - (room.hard if hard else room.soft)
        message = (
            f"The node was low on resource: memory. Threshold quantity: {threshold / 2**20:.0f}Mi, "
            f"available: {max(room.memory - used, 0) / 2**10:.0f}Ki."
        )
        if self._kubelet.connected:
            shared.cluster.record(self._kubelet.node, "EvictionThresholdMet", "Attempting to reclaim memory")
        gone = worker.evict("Evicted", message, min(max(allowed, _LEAST_GRACE), worker.grace))
        now = shared.clock.now
        self._cleaning_up = True
        self._look_at(now + min(max(ceil(gone - now), _CLEANUP_POLL), _CLEANUP_TIMEOUT), FOREGROUND)

    def _set_pressure(self, pressure: bool) -> None:
        if pressure != self._kubelet.pressure:
            self._kubelet.pressure = pressure
            shared = self._kubelet.shared
            every = shared.settings.node_status_update_frequency
            posted = ceil(shared.clock.now / every - 1e-9) * every
            shared.clock.at(posted, EvictionManager.report, self, Phase.CONTROLLERS)

    def report(self) -> None:
        """Post the condition, which the node controller turns into a taint at once."""
        cluster, node = self._kubelet.shared.cluster, self._kubelet.node
        if self._kubelet.connected and self._kubelet.pressure != self._reported:
            self._reported = self._kubelet.pressure
            if self._kubelet.pressure:
                cluster.taint(node, Taint(key=MEMORY_PRESSURE, effect="NoSchedule"))
            else:
                cluster.untaint(node, MEMORY_PRESSURE)
            reason = "NodeHasInsufficientMemory" if self._kubelet.pressure else "NodeHasSufficientMemory"
            cluster.record(node, reason, f"Node {node.name} status is now: {reason}")


def _rank(worker: PodWorker, used: float) -> tuple[bool, int, float]:
    """Use above the request goes first, then the lower priority, then the larger excess."""
    excess = used - worker.pod.requests[MEMORY]
    return excess <= 0.5, worker.pod.priority, -excess
