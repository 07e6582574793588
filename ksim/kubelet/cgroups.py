"""A node's kernel. It computes the next moment at which anything crosses a limit, and sleeps until then."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple, Self

from ksim.api.kubelet_settings import KubeletSettings, Signal
from ksim.api.pools import NodePool
from ksim.api.quantity import CPU, MEMORY
from ksim.api.units import Portion
from ksim.cluster.clock import Hold, Phase, Timer
from ksim.cluster.program import Pace
from ksim.cluster.records import Node
from ksim.kubelet import oom
from ksim.kubelet.container import Container
from ksim.kubelet.cpu import Division
from ksim.kubelet.lines import TICK, Line, seconds_to_exceed, total

if TYPE_CHECKING:
    from ksim.kubelet.kubelet import Kubelet

_SIGNAL: Signal = "memory.available"
_LEAST_WANTED = 1e-9


class Room(NamedTuple):
    """What a node has for its pods, in millicores and bytes."""

    cpu: float
    memory: float
    """Above this the kernel kills."""
    capacity: float
    hard: float
    """Pods that use more than this are evicted. Infinity if there is no threshold."""
    soft: float
    reclaim: float

    @property
    def safe_memory(self) -> int:
        return int(min(self.memory, self.hard, self.soft))

    @classmethod
    def of(cls, node: Node, pool: NodePool | None, settings: KubeletSettings) -> Self:
        """Allocatable is as given. Capacity is raised to hold it, the reservations and the threshold."""
        cpu, memory = node.allocatable[CPU], node.allocatable[MEMORY]
        given = max(node.capacity[MEMORY], memory)
        hard, soft, reclaim = (
            section.get(_SIGNAL, Portion(0)).of(given)
            for section in (settings.eviction_hard, settings.eviction_soft, settings.eviction_minimum_reclaim)
        )
        reserved = (pool.kube_reserved, pool.system_reserved) if pool else ()
        cores = max(node.capacity[CPU], cpu + sum(one.cpu for one in reserved))
        capacity = max(given, memory + hard + sum(one.memory for one in reserved), 1)
        room = max(min(memory + hard, capacity - (pool.system_use.memory if pool else 0)), 0)
        cores = max(cores - (pool.system_use.cpu if pool else 0), 1)
        return cls(cores, room, capacity, room - hard if hard else inf, room - soft if soft else inf, reclaim)


class Cgroups:
    __slots__ = ("_dividing", "_kubelet", "_shared", "_spare_cpu", "_spare_memory", "_timer", "room")

    def __init__(self, kubelet: "Kubelet", room: Room) -> None:
        self._kubelet, self.room = kubelet, room
        self._shared = kubelet.shared
        self._spare_cpu = int(room.cpu)
        self._spare_memory = room.safe_memory
        """What is left when every container is at its peak. While there is some, nothing can happen."""
        self._dividing = False
        self._timer: Timer | None = None

    def __str__(self) -> str:
        return str(self._kubelet)

    def resize(self, room: Room) -> None:
        before, self.room = self.room, room
        self.add(int(before.cpu) - int(room.cpu), before.safe_memory - room.safe_memory)

    def add(self, cpu_peak: int, memory_peak: int) -> None:
        """Note that a container has started or, with negative peaks, stopped."""
        self._spare_cpu -= cpu_peak
        self._spare_memory -= memory_peak
        if self._dividing or self._spare_cpu < 0 or self._spare_memory < 0:
            self._shared.stale.add(self)

    def settle(self) -> None:
        now = self._shared.clock.now
        due = self._enforce_memory(now) if self._spare_memory < 0 else inf
        if self._dividing or self._spare_cpu < 0:
            self._dividing = self._spare_cpu < 0
            due = min(due, self._divide_cpu(now))
        if self._timer is not None:
            self._timer.cancel()
        if due < inf:
            wake = self._shared.stale.add
            self._timer = self._shared.clock.at(
                max(due, now + TICK), wake, self, Phase.WORLD, Hold.BACKGROUND
            )

    def _enforce_memory(self, now: float) -> float:
        """Kill until every limit holds. Return when to look again."""
        while True:
            pools = self._memory_pools()
            everyone = pools[-1][1]
            used: dict[Container, Line] = {}
            breaks = inf
            for container in everyone:
                used[container], until = container.memory(now)
                if until < breaks:
                    breaks = until
            due = breaks
            for limit, containers in pools:
                seconds = seconds_to_exceed(total([used[one] for one in containers]), limit)
                if seconds == 0 or (seconds < TICK and now + TICK * 1.5 < breaks):
                    victim = oom.victim(containers, limit, self.room.capacity, now)
                    victim.worker.oom_kill(victim)
                    break
                due = min(due, now + seconds)
            else:
                self._kubelet.eviction.watch(total(used.values()))
                return due

    def _memory_pools(self) -> list[tuple[float, list[Container]]]:
        """Return each limit with the containers under it: their own, their pods', and last the node's."""
        pods = [(one.pod.template.size.pod_limits, one.running) for one in self._kubelet.workers()]
        everyone = [one for _, running in pods for one in running]
        pools = [
            (one.conduct.memory_limit, [one])
            for one in everyone
            if one.conduct.memory_peak > one.conduct.memory_limit
        ]
        pools += [(limits[MEMORY], running) for limits, running in pods if limits.get(MEMORY)]
        return [*pools, (self.room.memory, everyone)]

    def _divide_cpu(self, now: float) -> float:
        """Give each container its CPU. Return until when that holds."""
        workers = [
            one for one in self._kubelet.workers() if one.holds_room or one.throttled_since is not None
        ]
        claims, breaks = [], inf
        for worker in workers:
            parts = []
            for container in worker.containers:
                if container.running:
                    wanted, until = container.wanted(now)
                    parts.append((container, wanted))
                    if until < breaks:
                        breaks = until
            claims.append((worker.pod.template.size, parts))
        division = Division(self.room.cpu, claims, quotas=self._shared.settings.cpu_cfs_quota)
        until = min(now + division.holds_for + TICK / 2, breaks)
        for place, worker in enumerate(workers):
            for (container, wanted), served in zip(claims[place][1], division.served[place], strict=True):
                if container.short is not None or served != wanted:
                    self._serve(container, wanted, served, now, until)
            if division.throttled[place] is (worker.throttled_since is None):
                worker.set_throttled(division.throttled[place])
        return until if self._dividing else inf

    def _serve(self, container: Container, wanted: Line, served: Line, now: float, until: float) -> None:
        short = None if served == wanted else (wanted[0] - served[0], wanted[1] - served[1])
        moves = bool(wanted[1] or served[1])
        if short != container.short or moves:
            self._shared.log.add_shortfall(container, now)
            container.short, container.short_since = short, now
            container.tell_of_use()
        if container.process is not None:
            pace = Pace(*served, max(wanted[0], _LEAST_WANTED), wanted[1], until if moves else inf)
            container.process.set_pace(pace if short else None)
