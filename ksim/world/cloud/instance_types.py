"""Which instance types the cloud has: those written out, those that AWS describes, and those of a dump."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes.karpenter import (
    ARCH,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    NODE_POOL,
    ON_DEMAND,
    OS,
    SPOT,
    EC2NodeClass,
    NodePool,
    capacity_type_of,
)
from ksim.api.kubernetes.node import REGION, ZONE
from ksim.api.kubernetes.storage import CSINode, CSINodeSpec
from ksim.api.scenario.cloud import DEVICES, FACTS, InstanceType, Machine
from ksim.api.scenario.loaded import Scenario
from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.offering import Catalog, Offering
from ksim.cluster.records import Node
from ksim.cluster.size import Amounts
from ksim.world.cloud import aws, generic
from ksim.world.cloud.offerings import DEFAULT_ROOM

_DEFAULT_ZONES = ("a", "b", "c")
_ZONE_ID = "topology.k8s.aws/zone-id"
_OTHER_FACTS = ("category", "family", "generation", "size", "cpu", "memory", "capability-flex", "tenancy")
_OF_TYPE = (
    ARCH,
    OS,
    f"{aws.PROVIDER}/instance-",
    f"{aws.AUTO_MODE}/instance-",
    "karpenter.azure.com/sku-",
    "nvidia.com/gpu.",
)
_GENERIC = (
    "The instance types are a generic catalogue, with shapes read from any names that the input gives",
    "ksim's default, as the input describes none",
    "cloud: {ec2InstanceTypes: types.json, prices: prices.csv}",
)
_FROM_DUMP = (
    "The cloud has only the instance types that the dump's nodes have, in each zone and capacity type",
    "the dump",
    "cloud: {ec2InstanceTypes: types.json}",
)


class InstanceTypes:
    """Makes the offerings for a node class. A type goes by the first source that has it."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._settings, self._prices = scenario, scenario.spec.cloud, scenario.cloud.prices
        self._written = {given.name: given for given in self._settings.instance_types}

    @cached_property
    def _seen(self) -> dict[str, node_api.Node]:
        """A node of each type, one of Karpenter's if there is any."""
        nodes = sorted(self._scenario.of(node_api.Node), key=lambda node: NODE_POOL in node.metadata.labels)
        whole = (node for node in nodes if {CPU, MEMORY} <= node.status.allocatable.keys())
        return {
            node.metadata.labels[INSTANCE_TYPE]: node
            for node in whole
            if INSTANCE_TYPE in node.metadata.labels
        }

    def _named(self, *keys: str) -> list[str]:
        """Return the values that NodePools ask for."""
        pools = (obj for obj in self._scenario.all_objects() if isinstance(obj, NodePool))
        parts = (part for pool in pools for part in pool.spec.template.spec.requirements)
        return [
            value for part in parts if part.key in keys and part.operator == "In" for value in part.values
        ]

    @cached_property
    def zones(self) -> dict[str, dict[str, str]]:
        """With the labels that go with each."""
        found: dict[str, dict[str, str]] = {}
        for labels in (node.metadata.labels for node in self._scenario.of(node_api.Node)):
            if ZONE in labels:
                known = found.setdefault(labels[ZONE], {})
                known |= {
                    key: labels[key] for key in labels if key in (REGION, _ZONE_ID) or key.endswith("/zone")
                }
        named = [zone for pool in self._scenario.spec.node_pools for zone in pool.zones]
        named += [zone for given in self._written.values() for zone in given.zones]
        priced = sorted({zone for _, _, zone in self._prices if zone})
        zones = self._settings.zones or (*(found or priced), *named, *self._named(ZONE)) or _DEFAULT_ZONES
        return {zone: found.get(zone, {}) for zone in zones}

    def price(self, labels: Mapping[str, str]) -> float | None:
        name, kind = labels.get(INSTANCE_TYPE, ""), capacity_type_of(labels) or ON_DEMAND
        costs: Mapping[str, float | None] = (
            dict(self._written[name].hourly_cost.items()) if name in self._written else {}
        )
        known = (
            costs.get(kind),
            *(self._prices.get((name, kind, zone)) for zone in (labels.get(ZONE, ""), "")),
        )
        return next((price for price in known if price is not None), None)

    def catalog(self, group: str, node_class: EC2NodeClass | None, also: str = "") -> Catalog:
        """`also` names a type that a generic catalogue should have."""
        machines: Iterable[Machine] = self._scenario.cloud.machines
        described, made_up = bool(machines), not (machines or self._written or self._seen)
        if made_up:
            families = self._named(*(aws.label(prefix, "family") for prefix in (aws.PROVIDER, aws.AUTO_MODE)))
            machines = generic.machines(families, (*self._named(INSTANCE_TYPE), also))
        node_class = node_class or EC2NodeClass()
        types = {name: _like_node(name, node, group) for name, node in self._seen.items()}
        for machine in machines:
            memory = (
                self._seen[machine.name].status.capacity.get(MEMORY, 0) if machine.name in self._seen else 0
            )
            types[machine.name] = aws.instance_type(machine, group, node_class.spec, memory)
        exotic = {
            name
            for name, kind in types.items()
            if "metal" in name or any(map(kind.capacity.get, DEVICES[:-1]))
        }
        offerings = [
            offering
            for kind in (types | self._written).values()
            for offering in self._offerings(kind, node_class)
        ]
        if made_up:
            # Its own families have no generation, so a pool that asks for one would get nothing.
            offerings = [offering.without_label(aws.label(group, "generation")) for offering in offerings]
        elif described:
            priced = {kind for _, kind, _ in self._prices}
            offerings = [offering for offering in offerings if self._is_on_sale(offering, priced)]
        facts = (*FACTS, *_OTHER_FACTS) if types else ()
        absent = FACTS if described else [fact for fact in facts if fact.startswith(("gpu-", "accelerator-"))]
        return Catalog(
            tuple(offerings),
            frozenset(
                aws.label(group, fact)
                for fact in absent
                if not (made_up and fact in ("gpu-name", "gpu-memory", "accelerator-name"))
            ),
            frozenset((*(aws.label(group, fact) for fact in facts), *([_ZONE_ID] if types else ()))),
            frozenset(exotic - self._written.keys()),
            _GENERIC if made_up else None if described or self._written else _FROM_DUMP,
        )

    def possible_nodes(self, pool: NodePool) -> Iterator[Node]:
        """Yield one with each set of labels that a node of this pool may have, and some that it may not."""
        template = pool.spec.template
        own = {**template.metadata.labels, NODE_POOL: pool.name}
        named = [{part.key: value} for part in template.spec.requirements for value in part.values]
        classes = (
            obj for obj in self._scenario.of(EC2NodeClass) if obj.name == template.spec.node_class_ref.name
        )
        offerings = self.catalog(template.spec.node_class_ref.group, next(classes, None)).offerings
        places = {
            (offering.zone, offering.labels[CAPACITY_TYPE]): offering.labels for offering in offerings
        }.values()
        for labels in (
            *(offering.labels for offering in offerings),
            *({**place, **pair} for place in places for pair in named),
        ):
            yield Node("", {**labels, **own}, Amounts(), Amounts(), pool=pool.name)

    def _is_on_sale(self, offering: Offering, priced: set[str]) -> bool:
        """Like upstream, leave out what the price lists do not have, unless the input has it."""
        name, kind = offering.labels[INSTANCE_TYPE], offering.labels[CAPACITY_TYPE]
        if offering.hourly_cost is not None or name in self._seen or name in self._written:
            return True
        on_demand = {**offering.labels, CAPACITY_TYPE: ON_DEMAND}
        return kind not in priced and (ON_DEMAND not in priced or self.price(on_demand) is not None)

    def _offerings(self, kind: InstanceType, node_class: EC2NodeClass) -> Iterator[Offering]:
        capacity = Amounts({**DEFAULT_ROOM, **kind.capacity})
        room = Amounts(
            {name: max(amount - kind.overhead.get(name, 0), 0) for name, amount in capacity.items()}
        )
        subnets = {subnet.zone: subnet.zone_id for subnet in node_class.status.subnets if subnet.zone}
        drivers = self._drivers.get(self._seen[kind.name].name) if kind.name in self._seen else None
        for zone in kind.zones or self._settings.zones or subnets or self.zones:
            place = {**self.zones.get(zone, {}), ZONE: zone} | (
                {_ZONE_ID: subnets[zone]} if subnets.get(zone) else {}
            )
            for capacity_type in kind.hourly_cost or (ON_DEMAND,):
                labels = {ARCH: "amd64", OS: "linux", **kind.labels, **place}
                labels |= {INSTANCE_TYPE: kind.name, CAPACITY_TYPE: capacity_type}
                yield Offering(labels, room, capacity, (), None, self.price(labels), drivers)

    @cached_property
    def _drivers(self) -> dict[str, CSINodeSpec]:
        return {obj.name: obj.spec for obj in self._scenario.of(CSINode)}


def _like_node(name: str, node: node_api.Node, group: str) -> InstanceType:
    room = node.status.allocatable
    capacity = room | node.status.capacity
    labels = {aws.label(group, fact): value for fact, value in aws.facts_in_name(name).items()}
    labels |= {aws.label(group, "cpu"): str(capacity[CPU] // 1000)} if labels else {}
    return InstanceType.model_construct(
        name=name,
        capacity=capacity,
        overhead={resource: amount - room.get(resource, amount) for resource, amount in capacity.items()},
        labels=labels
        | {key: value for key, value in node.metadata.labels.items() if key.startswith(_OF_TYPE)},
        zones=(),
        hourly_cost={ON_DEMAND: None, SPOT: None},
    )
