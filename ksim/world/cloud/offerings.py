"""What a new node is like: described by its pool, read from a node list, or copied from a dump."""

from ksim.api.scenario.data import TraceNode
from ksim.api.scenario.kubelet_settings import KubeletSettings
from ksim.api.scenario.pools import GPU_MODEL, NodePool
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from ksim.cluster.offering import Offering
from ksim.cluster.records import Node
from ksim.cluster.size import Amounts

DEFAULT_ROOM = {PODS: 110, EPHEMERAL_STORAGE: 100 * 2**30}
_PLATFORM = {"os": "linux", "arch": "amd64"}
# These tell of the state of one machine, so a copy of it does not have them.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)


def like_node(node: Node) -> Offering:
    taints = tuple(taint for taint in node.taints if not taint.key.startswith(_PASSING_TAINTS))
    return Offering(node.labels, node.allocatable, node.capacity, taints, node.pool, node.hourly_cost)


def of_pool(pool: NodePool, kubelet: KubeletSettings, row: TraceNode | None = None) -> Offering:
    labels = dict(pool.adopt or {})
    for key, default in _PLATFORM.items():
        value = pool.labels.get(f"kubernetes.io/{key}", default)
        labels |= {f"kubernetes.io/{key}": value, f"beta.kubernetes.io/{key}": value}
    if row is not None and row.gpu_model:
        labels[GPU_MODEL] = row.gpu_model
    room = Amounts({**DEFAULT_ROOM, **(row.allocatable if row else {}), **pool.allocatable})
    capacity = _capacity(room, pool, kubelet)
    return Offering({**labels, **pool.labels}, room, capacity, pool.taints, pool.name, pool.hourly_cost)


def of_adopted(node: Node, pool: NodePool, kubelet: KubeletSettings) -> Offering:
    """Return the copy of an adopted node, with what the pool itself says laid over it."""
    room = Amounts(node.allocatable | pool.allocatable)
    reserves = pool.model_fields_set & {"kube_reserved", "system_reserved"}
    worked_out = _capacity(room, pool, kubelet)
    capacity = Amounts(
        node.capacity | {name: worked_out[name] for name in (room if reserves else pool.allocatable)}
    )
    taints = {(taint.key, taint.effect): taint for taint in (*like_node(node).taints, *pool.taints)}
    cost = node.hourly_cost if pool.hourly_cost is None else pool.hourly_cost
    return Offering({**node.labels, **pool.labels}, room, capacity, tuple(taints.values()), pool.name, cost)


def of_instance_type(sold: Offering, pool: NodePool) -> Offering:
    """Return what the cloud sells, with what the pool itself says laid over it."""
    capacity = Amounts(sold.capacity)
    for resource, amount in pool.allocatable.items():
        capacity[resource] += amount - sold.allocatable[resource]
    room, labels = Amounts(sold.allocatable | pool.allocatable), {**sold.labels, **pool.labels}
    cost = sold.hourly_cost if pool.hourly_cost is None else pool.hourly_cost
    return Offering(labels, room, capacity, pool.taints, pool.name, cost, sold.csi_node)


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
