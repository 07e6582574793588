"""What a new node is like: described by its pool, read from a node list, or copied from a dump."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ksim.api.kubernetes.node import BETA_ZONE, HOSTNAME, ZONE, Taint
from ksim.api.scenario.data import TraceNode
from ksim.api.scenario.kubelet_settings import KubeletSettings
from ksim.api.scenario.pools import GPU_MODEL, NodePool
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from ksim.cluster.records import Node
from ksim.cluster.size import Amounts

_DEFAULT_ROOM = {PODS: 110, EPHEMERAL_STORAGE: 100 * 2**30}
_PLATFORM = {"os": "linux", "arch": "amd64"}
# These tell of the state of one machine, so a copy of it does not have them.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)


@dataclass(frozen=True, slots=True)
class Shape:
    labels: Mapping[str, str]
    allocatable: Amounts
    capacity: Amounts
    taints: tuple[Taint, ...]

    @classmethod
    def of(cls, node: Node) -> "Shape":
        taints = tuple(taint for taint in node.taints if not taint.key.startswith(_PASSING_TAINTS))
        return cls(node.labels, node.allocatable, node.capacity, taints)

    @classmethod
    def new(cls, pool: NodePool, kubelet: KubeletSettings, row: TraceNode | None = None) -> "Shape":
        labels = dict(pool.adopt or {})
        for key, default in _PLATFORM.items():
            value = pool.labels.get(f"kubernetes.io/{key}", default)
            labels |= {f"kubernetes.io/{key}": value, f"beta.kubernetes.io/{key}": value}
        if row is not None and row.gpu_model:
            labels[GPU_MODEL] = row.gpu_model
        room = Amounts({**_DEFAULT_ROOM, **(row.allocatable if row else {}), **pool.allocatable})
        return cls({**labels, **pool.labels}, room, _capacity(room, pool, kubelet), pool.taints)

    def under(self, pool: NodePool, kubelet: KubeletSettings) -> "Shape":
        """Return the copy of an adopted node, with what the pool itself says laid over it."""
        room = Amounts(self.allocatable | pool.allocatable)
        reserves = pool.model_fields_set & {"kube_reserved", "system_reserved"}
        worked_out = _capacity(room, pool, kubelet)
        changed = {name: worked_out[name] for name in (room if reserves else pool.allocatable)}
        taints = {(taint.key, taint.effect): taint for taint in (*self.taints, *pool.taints)}
        return Shape(
            {**self.labels, **pool.labels}, room, Amounts(self.capacity | changed), tuple(taints.values())
        )

    def in_zone(self, zone: str | None) -> "Shape":
        before = self.labels.get(ZONE, self.labels.get(BETA_ZONE))
        if zone is None or zone == before:
            return self
        # Storage drivers repeat the zone under keys of their own.
        labels = {
            key: zone if value == before and key.endswith("zone") else value
            for key, value in self.labels.items()
        }
        return replace(self, labels=labels | {ZONE: zone})

    def node(self, name: str, pool: NodePool | None) -> Node:
        node = Node(name, {**self.labels, HOSTNAME: name}, self.allocatable, self.capacity, self.taints)
        if pool is not None:
            node.pool, node.hourly_cost = pool.name, pool.hourly_cost
        return node


def _capacity(allocatable: Amounts, pool: NodePool, kubelet: KubeletSettings) -> Amounts:
    """Add back what the kubelet takes off: both reservations and the hard eviction threshold."""
    capacity = Amounts(allocatable)
    capacity[CPU] += pool.kube_reserved.cpu + pool.system_reserved.cpu
    capacity[MEMORY] += pool.kube_reserved.memory + pool.system_reserved.memory
    threshold = kubelet.eviction_hard.get("memory.available")
    if threshold is not None and not threshold.share:
        capacity[MEMORY] += int(threshold.amount)
    elif threshold is not None and threshold.amount < 1:
        capacity[MEMORY] = round(capacity[MEMORY] / (1 - threshold.amount))
    return capacity
