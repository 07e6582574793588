"""What a cloud sells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ksim.api.kubernetes.node import BETA_ZONE, HOSTNAME, ZONE, Taint
from ksim.api.kubernetes.storage import CSINodeSpec
from ksim.cluster.records import Node
from ksim.cluster.size import Amounts
from ksim.engine.history import Immutable


@dataclass(frozen=True, slots=True)
class Offering(Immutable):
    """One type of machine, in one zone and at one price. A pool is one offering for each of its zones.

    As on a node, the labels tell its zone, its instance type and its capacity type.
    """

    labels: Mapping[str, str]
    allocatable: Amounts
    capacity: Amounts
    taints: tuple[Taint, ...]
    pool: str | None = None
    hourly_cost: float | None = None
    csi_node: CSINodeSpec | None = None
    """Its storage drivers and their attach limits, if it is the copy of a node that has them."""

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE, self.labels.get(BETA_ZONE))

    def in_zone(self, zone: str | None) -> "Offering":
        if zone is None or zone == self.zone:
            return self
        # Storage drivers repeat the zone under keys of their own.
        labels = {
            key: zone if value == self.zone and key.endswith("zone") else value
            for key, value in self.labels.items()
        }
        return replace(self, labels=labels | {ZONE: zone})

    def node(self, name: str) -> Node:
        """Return what a new node would be like, without adding it to the cluster."""
        node = Node(name, {**self.labels, HOSTNAME: name}, self.allocatable, self.capacity, self.taints)
        node.pool, node.hourly_cost = self.pool, self.hourly_cost
        return node
