"""What a node has for its pods, and the levels of use at which its kubelet evicts."""

from math import inf
from typing import NamedTuple, Self

from ksim.api.scenario.kubelet_settings import MEMORY_AVAILABLE, NODEFS_AVAILABLE, KubeletSettings, Signal
from ksim.api.scenario.pools import NodePool
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, MEMORY
from ksim.api.values.units import Portion
from ksim.cluster.records import Node


class Threshold(NamedTuple):
    """An eviction threshold, in bytes."""

    signal: Signal
    hard: bool
    level: float
    """It is met when the pods use more than this."""
    quantity: float
    """What is left then."""
    reclaim: float


class Capacity(NamedTuple):
    """Millicores and bytes."""

    cpu: float
    memory: float
    """Above this the kernel kills."""
    total_memory: float
    thresholds: tuple[Threshold, ...]
    """In the order in which they are acted on."""

    @property
    def safe_memory(self) -> int:
        return int(min(self.memory, self.lowest(MEMORY_AVAILABLE)))

    def lowest(self, signal: Signal) -> float:
        return min(
            (threshold.level for threshold in self.thresholds if threshold.signal == signal), default=inf
        )

    @classmethod
    def of(cls, node: Node, pool: NodePool | None, settings: KubeletSettings) -> Self:
        """Allocatable is as given. Capacity is raised to hold it, the reservations and the hard threshold."""
        cpu, memory = node.allocatable[CPU], node.allocatable[MEMORY]
        given = max(node.capacity[MEMORY], memory)
        hard = settings.eviction_hard.get(MEMORY_AVAILABLE, Portion(0)).of(given)
        reserved = (pool.kube_reserved, pool.system_reserved) if pool else ()
        cores = max(node.capacity[CPU], cpu + sum(part.cpu for part in reserved))
        total = max(given, memory + hard + sum(part.memory for part in reserved), 1)
        free = max(total - (pool.system_use.memory if pool else 0), 0)
        for_pods = min(memory + hard, free)
        # Only a hard threshold is also enforced on the pods' own cgroup.
        thresholds = _thresholds(settings, MEMORY_AVAILABLE, given, for_pods, free)
        if disk := _disk(node, settings):
            thresholds += _thresholds(settings, NODEFS_AVAILABLE, disk, disk, disk)
        return cls(max(cores - (pool.system_use.cpu if pool else 0), 1), for_pods, total, thresholds)


def _disk(node: Node, settings: KubeletSettings) -> float:
    allocatable, hard = (
        node.allocatable[EPHEMERAL_STORAGE],
        settings.eviction_hard.get(NODEFS_AVAILABLE, Portion(0)),
    )
    needed = allocatable / max(1 - hard.amount, 0.01) if hard.share else allocatable + hard.amount
    return max(node.capacity[EPHEMERAL_STORAGE], needed) if allocatable else 0


def _thresholds(
    settings: KubeletSettings, signal: Signal, capacity: float, under_hard: float, under_soft: float
) -> tuple[Threshold, ...]:
    reclaim = settings.eviction_minimum_reclaim.get(signal, Portion(0)).of(int(capacity))
    sections = ((True, settings.eviction_hard, under_hard), (False, settings.eviction_soft, under_soft))
    return tuple(
        Threshold(signal, hard, room - quantity, quantity, reclaim)
        for hard, section, room in sections
        if (quantity := section.get(signal, Portion(0)).of(int(capacity)))
    )
