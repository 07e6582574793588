"""Where nodes come from: the Scenario's pools."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import NamedTuple

import numpy as np

from ksim.api.base import ObjectMeta
from ksim.api.errors import suggest
from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes.karpenter import CAPACITY_TYPE, INSTANCE_TYPE, EC2NodeClass
from ksim.api.kubernetes.storage import CSINode
from ksim.api.scenario.pools import NodePool
from ksim.api.values.distributions import Constant, Distribution
from ksim.api.values.quantity import CPU, MEMORY
from ksim.api.values.units import format_duration
from ksim.cluster.cluster import Cluster
from ksim.cluster.offering import Catalog, Offering
from ksim.cluster.protocols import NodeOwner
from ksim.cluster.records import Health, Node
from ksim.world.cloud.aws import PROVIDER
from ksim.world.cloud.instance_types import InstanceTypes
from ksim.world.cloud.offerings import like_node, of_adopted, of_instance_type, of_pool

_DEFAULT_PROVISION_TIME = 90.0
_LONGEST_JOIN = 900.0
"""A node that turned Ready later than this after it registered had been Ready before."""


class Shortage(NamedTuple):
    """Why there are no new nodes for a pool or a zone. None stands for all."""

    pool: str | None
    zone: str | None
    why: str
    labels: frozenset[tuple[str, str]] = frozenset()
    """It is only of the nodes that would have these."""


@dataclass(slots=True)
class _Pool:
    """A pool of the Scenario, and the Node objects that it has adopted."""

    spec: NodePool
    adopted: list[Node] = field(default_factory=list)
    offerings: dict[str | None, Offering] = field(default_factory=dict)
    """Of a new node, for each of the pool's zones."""
    named: int = 0


class PoolCloud:
    """A `cluster.protocols.Cloud` that sells what the Scenario's pools describe."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kubelet = cluster.scenario.spec.kubelet
        self._pools = {spec.name: _Pool(spec) for spec in cluster.scenario.spec.node_pools}
        self._offering_of: dict[Node, Offering] = {}
        self._given_names: set[str] = set()
        self._csi_nodes = {obj.name: obj.spec for obj in cluster.scenario.of(CSINode)}
        self._joined = {
            node.name: seconds
            for node in cluster.scenario.of(node_api.Node)
            if node.ready_since and node.metadata.creation_timestamp
            if 0 < (seconds := node.ready_since - node.metadata.creation_timestamp) < _LONGEST_JOIN
        }
        """How long each node of a dump took from registering to Ready."""
        self.instance_types = InstanceTypes(cluster.scenario)
        self.owner: NodeOwner | None = None
        self.shortages: dict[Shortage, None] = {}
        self.on_restock: list[Callable[[], object]] = []
        """Called once, when the next shortage ends."""

    def adopt(self, node: Node) -> None:
        """Give a Node object to the first pool whose `adopt` labels it has."""
        self._given_names.add(node.name)
        node.hourly_cost = self.price(node.labels)
        offering = like_node(node)
        for pool in self._pools.values():
            if pool.spec.adopt is not None and pool.spec.adopt.items() <= node.labels.items():
                pool.adopted.append(node)
                offering = of_adopted(node, pool.spec, self._kubelet)
                node.pool, node.hourly_cost = offering.pool, offering.hourly_cost
                break
        self._offering_of[node] = replace(offering, csi_node=self._csi_nodes.get(node.name))

    def populate(self) -> None:
        """Add the nodes that the pools have at time 0."""
        for pool in self._pools.values():
            if pool.spec.trace is not None:
                self._populate_from_list(pool)
            elif pool.adopted:
                self._resize_adopted(pool)
            else:
                self._populate_alike(pool)

    def _populate_alike(self, pool: _Pool) -> None:
        spec = pool.spec
        if spec.instance_type is None and not {CPU, MEMORY} <= spec.allocatable.keys():
            raise self._cluster.scenario.error(
                ("nodePools", spec.name, "adopt"),
                "no Node in the input has these labels, or an earlier pool took them all. "
                "Correct them, or give the pool `allocatable` with cpu and memory.",
            )
        if spec.instance_type is None:
            offerings = self._set_zones(pool, of_pool(spec, self._kubelet))
        else:
            offerings = self._set_instance_type(pool, spec.instance_type)
        count = spec.count.of(0) if spec.count else spec.autoscale.min if spec.autoscale else 0
        for index in range(count):
            self.create(offerings[index % len(offerings)])

    def _set_instance_type(self, pool: _Pool, name: str) -> list[Offering]:
        spec, catalog = pool.spec, self.instance_types.catalog(PROVIDER, None, also=name)
        sold = [
            offering for offering in catalog.offerings if offering.labels[CAPACITY_TYPE] == spec.capacity_type
        ]
        found = next((offering for offering in sold if offering.labels[INSTANCE_TYPE] == name), None)
        if found is None:
            advice = suggest(name, {offering.labels[INSTANCE_TYPE] for offering in sold})
            message = (
                f"the cloud has no {spec.capacity_type} type {name!r}. {advice} Or describe it under `cloud`."
            )
            raise self._cluster.scenario.error(("nodePools", spec.name, "instanceType"), message)
        if catalog.assumed and name not in {node.labels.get(INSTANCE_TYPE) for node in self._offering_of}:
            self._cluster.assume(*catalog.assumed)
        for zone in spec.zones or (found.zone,):
            placed = found.in_zone(zone)
            pool.offerings[zone] = of_instance_type(
                replace(placed, hourly_cost=self.price(placed.labels)), spec
            )
        return list(pool.offerings.values())

    def _populate_from_list(self, pool: _Pool) -> None:
        spec, scenario = pool.spec, self._cluster.scenario
        rows = scenario.node_lists[spec.name]
        count = len(rows) if spec.count is None else spec.count.of(len(rows))
        # One order for every count, so that a larger sample holds the smaller.
        order = np.argsort(self._cluster.stream("node list", spec.name).many(0, len(rows))).tolist()
        self._set_zones(pool, of_pool(spec, self._kubelet, rows[order[0]]))
        zones = self.zones(spec.name)
        for index, row in enumerate(sorted(order[:count])):
            self.create(of_pool(spec, self._kubelet, rows[row]).in_zone(zones[index % len(zones)]))

    def _resize_adopted(self, pool: _Pool) -> None:
        spec, nodes = pool.spec, pool.adopted
        found = {node.zone: self._offering_of[node] for node in reversed(nodes)}
        for zone in spec.zones or dict.fromkeys(node.zone for node in nodes):
            pool.offerings[zone] = found.get(zone) or self._offering_of[nodes[0]].in_zone(zone)
        count = len(nodes) if spec.count is None else spec.count.of(0)
        sizes = Counter(node.zone for node in nodes)
        for _ in range(count - len(nodes)):
            zone = min(pool.offerings, key=sizes.__getitem__)
            sizes[zone] += 1
            self.create(pool.offerings[zone])
        for _ in range(len(nodes) - count):
            zone = max(sizes, key=sizes.__getitem__)
            sizes[zone] -= 1
            self.terminate(
                next(node for node in reversed(nodes) if node.zone == zone and node.removed is None)
            )

    @staticmethod
    def _set_zones(pool: _Pool, offering: Offering) -> list[Offering]:
        zones = pool.spec.zones or (offering.zone,)
        pool.offerings = {zone: offering.in_zone(zone) for zone in zones}
        return list(pool.offerings.values())

    def catalog(self, group: str, node_class: EC2NodeClass | None) -> Catalog:
        return self.instance_types.catalog(group, node_class)

    def price(self, labels: Mapping[str, str]) -> float | None:
        return self.instance_types.price(labels)

    def zones(self, pool: str) -> tuple[str | None, ...]:
        return tuple(self._pools[pool].offerings)

    def offering(self, pool: str, zone: str | None) -> Offering:
        offerings = self._pools[pool].offerings
        return offerings.get(zone) or next(iter(offerings.values())).in_zone(zone)

    def provision_time(self, pool: str | None) -> Distribution:
        return self._given_time(pool) or Constant(self._observed_time(pool) or _DEFAULT_PROVISION_TIME)

    def assume_provision_time(self, pool: str | None) -> None:
        if self._given_time(pool) is None:
            observed = self._observed_time(pool)
            self._cluster.assume(
                f"A new node is Ready after {format_duration(observed or _DEFAULT_PROVISION_TIME)}",
                "the timestamps of the dump's nodes, which leave out the boot"
                if observed
                else "ksim's default",
                f"nodePools: [{{name: {pool}, provisionTime: 3m}}]"
                if pool in self._pools
                else "cloud: {provisionTime: 3m}",
            )

    def draw_provision_time(self, replaced: Node) -> float:
        self.assume_provision_time(replaced.pool)
        return self.provision_time(replaced.pool).at(
            self._cluster.stream("replacement", replaced.name).next()
        )

    def _given_time(self, pool: str | None) -> Distribution | None:
        spec = self._pools[pool].spec if pool in self._pools else None
        own = spec and ((spec.autoscale and spec.autoscale.provision_time) or spec.provision_time)
        return own or self._cluster.scenario.spec.cloud.provision_time

    def _observed_time(self, pool: str | None) -> float | None:
        adopted = self._pools[pool].adopted if pool in self._pools else []
        own = [node.name for node in adopted if node.name in self._joined]
        return median_low(map(self._joined.__getitem__, own or self._joined)) if self._joined else None

    @property
    def has_shortage(self) -> bool:
        return bool(self.shortages)

    def can_supply(self, pool: str, zone: str | None, labels: Mapping[str, str] | None = None) -> bool:
        return self.shortage(pool, zone, labels) is None

    def shortage(
        self, pool: str | None, zone: str | None, labels: Mapping[str, str] | None = None
    ) -> Shortage | None:
        for short in self.shortages:
            if short.labels and labels is None and pool in self._pools:
                labels = self.offering(pool, zone).labels
            if (
                short.pool in (None, pool)
                and short.zone in (None, zone)
                and short.labels <= (labels or {}).items()
            ):
                return short
        return None

    def set_short(self, shortage: Shortage, short: bool) -> None:
        if short:
            self.shortages[shortage] = None
        elif shortage in self.shortages:
            del self.shortages[shortage]
            for waiting in self.on_restock:
                self._cluster.clock.soon(waiting)
            self.on_restock.clear()

    def create(self, offering: Offering) -> Node:
        assert offering.pool is not None
        pool = self._pools[offering.pool]
        while (name := f"{offering.pool}-{pool.named}") in self._given_names or name in self._cluster.nodes:
            pool.named += 1
        pool.named += 1
        return self._join(name, offering)

    def launch_like(self, node: Node) -> Node:
        """Add a node that is as this one was when new. It need not belong to a pool."""
        offering = self._offering_of.get(node) or like_node(node)
        if offering.pool in self._pools:
            return self.create(offering)
        return self._join(self._cluster.generate_name(f"{node.name}-"), offering)

    def _join(self, name: str, offering: Offering) -> Node:
        node = offering.node(name)
        self.join(node, offering)
        return node

    def join(self, node: Node, offering: Offering) -> None:
        self._offering_of[node] = offering
        if offering.csi_node is not None:
            metadata = ObjectMeta(name=node.name, namespace="")
            self._cluster.store.apply(CSINode(kind="CSINode", metadata=metadata, spec=offering.csi_node))
        self._cluster.add_node(node)

    def delete_node(self, node: Node) -> None:
        """Do as `kubectl delete node` does, which waits for the node's owner to drain it."""
        if not (self.owner and self.owner.finalize(node)):
            self.terminate(node, "Deleted")

    def terminate(self, node: Node, reason: str | None = None) -> None:
        if node.removed is None:
            node.removal_reason = reason
            self._cluster.set_health(node, Health.FAILED)
            self._cluster.remove_node(node)
