"""Everything about a pod but its size, with the placement rules in a form that caches can be keyed by."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat
from typing import NamedTuple

from ksim.api.kubernetes.node import Taint
from ksim.api.kubernetes.placement import (
    NodeAffinity,
    PodAffinity,
    PodAffinityTerm,
    Toleration,
    TopologySpreadConstraint,
)
from ksim.api.kubernetes.pod import PodSpec
from ksim.api.kubernetes.selectors import NOTHING, LabelSelector, Requirement, Selector
from ksim.engine.history import Immutable

ANY_ADDRESS = "0.0.0.0"


@dataclass(frozen=True, eq=False)
class NodeRules(Immutable):
    """What a pod asks of a node's labels and taints. Make it with `node_rules`, which shares equal ones."""

    selector: Selector
    affinity: NodeAffinity | None
    tolerations: tuple[Toleration, ...]

    def __reduce__(self) -> tuple[object, ...]:
        """An unpickled simulation must go on sharing it with equal rules that come later."""
        return node_rules, (self.selector, self.affinity, self.tolerations)

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        """Whether the node selector and the required node affinity both hold."""
        required = self.affinity.required if self.affinity else None
        return self.selector.matches(labels) and (required is None or required.matches(name, labels))

    def untolerated(self, taints: tuple[Taint, ...], *effects: str) -> list[Taint]:
        return [taint for taint in taints if taint.effect in effects and not self.tolerates(taint)]

    def tolerates(self, taint: Taint) -> bool:
        return any(map(Toleration.tolerates, self.tolerations, repeat(taint)))


@lru_cache(maxsize=4096)
def node_rules(
    selector: Selector, affinity: NodeAffinity | None, tolerations: tuple[Toleration, ...]
) -> NodeRules:
    return NodeRules(selector, affinity, tolerations)


class HostPort(NamedTuple):
    """A port of the node that a container takes."""

    port: int
    protocol: str
    address: str

    def conflicts_with(self, other: "HostPort") -> bool:
        addresses = (self.address, other.address)
        return self[:2] == other[:2] and (self.address == other.address or ANY_ADDRESS in addresses)


class Term(NamedTuple):
    """A pod affinity or anti-affinity term, with the label keys merged into its selector."""

    anti: bool
    weight: int | None
    """None for a required term."""
    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector


class Spread(NamedTuple):
    """A topology spread constraint, with the label keys merged into its selector."""

    constraint: TopologySpreadConstraint
    selector: Selector


class Claim(NamedTuple):
    """A PersistentVolumeClaim that a pod uses."""

    namespace: str
    name: str


def merged_selector(
    given: LabelSelector | None,
    labels: Mapping[str, str],
    match: tuple[str, ...],
    mismatch: tuple[str, ...] = (),
) -> Selector:
    if given is None:
        return NOTHING
    keys = [(key, "In") for key in match] + [(key, "NotIn") for key in mismatch]
    return given.selector & Selector(
        Requirement(key, op, (labels[key],)) for key, op in keys if key in labels
    )


@dataclass(frozen=True, eq=False, slots=True)
class _Given:
    """Apart from `Rules`, whose cached properties rule out slots, since every pod reads these many times."""

    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: PodSpec
    nodes: NodeRules
    gates: tuple[str, ...]
    claims: tuple[str, ...]
    priority: int = 0
    priority_class: str = ""
    may_preempt: bool = True
    cache: dict[object, object] = field(init=False, default_factory=dict, repr=False)
    """For a component to keep what it works out from these rules, under a key of its own."""


class Rules(_Given):
    """Read labels, tolerations, gates, claims and priority here: admission has not changed them in `spec`."""

    @cached_property
    def identity(self) -> str:
        """All that a selector can see. It is a text, since a text remembers its hash."""
        return repr((self.namespace, sorted(self.labels.items())))

    @cached_property
    def host_ports(self) -> tuple[HostPort, ...]:
        spec = self.spec
        running = (*(init for init in spec.init_containers if init.restart_policy), *spec.containers)
        return tuple(
            HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
            for container in running
            for port in container.ports
            if (number := port.host_port or (port.container_port if spec.host_network else 0))
        )

    @cached_property
    def images(self) -> tuple[str, ...]:
        """One for each container, in starting order, named as a node lists them."""
        names = (container.image for container in (*self.spec.init_containers, *self.spec.containers))
        return tuple(name if name.rfind(":") > name.rfind("/") else f"{name}:latest" for name in names)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        affinity = self.spec.affinity
        if affinity is None:
            return ()
        return (*self._terms(affinity.pod_affinity, False), *self._terms(affinity.pod_anti_affinity, True))

    @cached_property
    def spread(self) -> tuple[Spread, ...]:
        return tuple(
            Spread(given, merged_selector(given.label_selector, self.labels, given.match_label_keys))
            for given in self.spec.topology_spread_constraints
        )

    @cached_property
    def marks(self) -> tuple[Hashable, ...]:
        """What this pod brings to a node that bears on other pods. A term given twice counts twice."""
        return (*self.host_ports, *self.terms, *(Claim(self.namespace, name) for name in self.claims))

    def _terms(self, affinity: PodAffinity | None, anti: bool) -> list[Term]:
        if affinity is None:
            return []
        weighted: list[tuple[int | None, PodAffinityTerm]] = [(None, term) for term in affinity.required]
        weighted += [(given.weight, given.pod_affinity_term) for given in affinity.preferred]
        return [
            Term(
                anti,
                weight,
                term.topology_key,
                merged_selector(
                    term.label_selector, self.labels, term.match_label_keys, term.mismatch_label_keys
                ),
                term.namespaces or ((self.namespace,) if term.namespace_selector is None else ()),
                NOTHING if term.namespace_selector is None else term.namespace_selector.selector,
            )
            for weight, term in weighted
        ]
