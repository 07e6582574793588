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

    def without_label(self, key: str) -> "Offering":
        return replace(self, labels={other: value for other, value in self.labels.items() if other != key})

    def node(self, name: str) -> Node:
        """Return what a new node would be like, without adding it to the cluster."""
        node = Node(name, {**self.labels, HOSTNAME: name}, self.allocatable, self.capacity, self.taints)
        node.pool, node.hourly_cost = self.pool, self.hourly_cost
        return node


@dataclass(frozen=True, slots=True)
class Catalog(Immutable):
    """Every instance type that the cloud has for one node class, in each zone and capacity type."""

    offerings: tuple[Offering, ...]
    absent_labels: frozenset[str]
    """A type that lacks one of these is known not to have it, even if no other type has it either."""
    open_labels: frozenset[str]
    """Pods may ask for these. If no type has one, it is not known, and a node gets what was asked for."""
    exotic: frozenset[str]
    """The types that are launched only if no other will do."""
    assumed: tuple[str, str, str] | None
    """Where it comes from, unless the Scenario gave it."""
