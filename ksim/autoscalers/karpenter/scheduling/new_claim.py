"""A node that a simulation would buy: its pods, and all the offerings that could still hold them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ksim.api.values.quantity import format_amount
from ksim.autoscalers.karpenter.node_pool import NodePool
from ksim.autoscalers.karpenter.pod_data import PodData, untolerated
from ksim.autoscalers.karpenter.requirements import Requirements, add, conflict, narrowed
from ksim.autoscalers.karpenter.scheduling.topology import AFFINITY, SPREAD, TopologyGroup
from ksim.cluster.records import Pod
from ksim.cluster.rules import HostPort
from ksim.cluster.size import Amounts


class Attempt(NamedTuple):
    """One try of one pod."""

    pod: Pod
    data: PodData
    volumes: tuple[Requirements, ...]
    groups: list[TopologyGroup]
    lot: int
    """Chooses among equal domains."""


def format_amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{resource} {format_amount(resource, amount)}" for resource, amount in amounts.items())


def ports_clash(wanted: Iterable[HostPort], taken: tuple[HostPort, ...]) -> bool:
    return any(port.conflicts_with(other) for port in wanted for other in taken)


class NewClaim:
    """Upstream's `scheduling.NodeClaim`."""

    __slots__ = ("options", "pods", "pool", "ports", "position", "requests", "requirements")

    def __init__(self, pool: NodePool, options: int, position: int) -> None:
        self.pool, self.options, self.position = pool, options, position
        self.requirements = pool.requirements
        self.requests = Amounts(pool.daemon_overhead)
        self.ports = pool.daemon_ports
        self.pods: list[Pod] = []

    @property
    def launchable(self) -> int:
        """What the provider chooses from. It passes over metal and accelerators if it can."""
        types = self.pool.types
        options = self.options & types.compatible(self.requirements)
        return options if self.requirements.with_min_values else options & ~types.exotic or options

    def add(self, attempt: Attempt, relax_min_values: bool = False) -> str | None:
        """Take the pod, or say why not."""
        pool, data = self.pool, attempt.data
        if pool.taints and (taint := untolerated(data.nodes, pool.taints)):
            return f"did not tolerate taint {taint}"
        if why := conflict(self.requirements, data.requirements, pool.types.well_known):
            return f"incompatible requirements, {why}"
        if data.rules.host_ports and ports_clash(data.rules.host_ports, self.ports):
            return "a daemon has its host port"
        fitting = pool.types.fitting(self.options, self.requests, data.requests)
        if self.pods and not fitting:
            return "it is full"
        for volume in attempt.volumes:
            requirements = add(self.requirements, data.requirements)
            if volume and (why := conflict(requirements, volume, pool.types.well_known)):
                why = f"incompatible volume requirements, {why}"
                continue
            narrowest = self._with_topology(
                attempt, add(requirements, volume) if volume else requirements, fitting
            )
            why = (
                narrowest
                if isinstance(narrowest, str)
                else self._take(attempt, narrowest, fitting, relax_min_values)
            )
            if why is None:
                break
        return why

    def _with_topology(self, attempt: Attempt, given: Requirements, fitting: int) -> Requirements | str:
        requirements, types = given, self.pool.types
        for group in attempt.groups:
            rule = group.rule
            if group.by_host:
                possible = bool(group.allowed_nodes(attempt.data) >> self.position & 1)
            else:
                domains = group.allowed_domains(attempt.data)
                if (part := requirements.by_key.get(rule.key)) is not None:
                    domains = list(filter(part.has, domains))
                possible = bool(domains) and (part is not None or rule.key in types.well_known)
                if possible and (
                    rule.kind == SPREAD or (rule.kind == AFFINITY and not group.counts[domains[0]])
                ):
                    domains = [
                        self._emptiest(group, domains, fitting & types.compatible(requirements), attempt.lot)
                    ]
                if possible:
                    requirements = narrowed(requirements, rule.key, frozenset(domains))
            if not possible:
                return f"unsatisfiable topology constraint for {rule.kind}, key={rule.key}"
        return requirements

    def _emptiest(self, group: TopologyGroup, domains: list[str], options: int, lot: int) -> str:
        """Upstream draws among equals in each pass, until it hits one that has an offering."""
        least = min(map(group.counts.__getitem__, domains))
        equal = [domain for domain in domains if group.counts[domain] == least]
        if len(equal) > 1:
            having = self.pool.types.having
            equal = sorted([domain for domain in equal if options & having(group.rule.key, domain)] or equal)
        return equal[lot % len(equal)]

    def _take(self, attempt: Attempt, requirements: Requirements, fitting: int, relax: bool) -> str | None:
        types = self.pool.types
        options = fitting & types.compatible(requirements)
        if not options:
            return "it is full" if self.pods else self._why_no_type(attempt.data, requirements)
        while short := types.short_of_values(options, requirements):
            if not relax:
                return f"minValues requirement is not met for label {short.key}"
            lowered = short._replace(min_values=types.count_values(options, short.key))
            requirements = Requirements.of(lowered if part == short else part for part in requirements)
        self.options, self.requirements = options, requirements
        self.ports += attempt.data.rules.host_ports
        self.pods.append(attempt.pod)
        for resource, amount in attempt.data.requests:
            self.requests[resource] += amount
        return None

    def _why_no_type(self, data: PodData, requirements: Requirements) -> str:
        types, pool = self.pool.types, self.pool
        compatible = types.compatible(requirements)
        fitting = types.fitting(compatible, self.requests, data.requests)
        if not compatible:
            return f"no instance type met all requirements ({requirements})"
        if not fitting:
            needed = format_amounts({name: amount + self.requests[name] for name, amount in data.requests})
            return (
                f"no instance type that meets the requirements has enough resources ({needed}, with daemons)"
            )
        if not fitting & pool.available:
            return "no instance type has the required offering: those that fit had no capacity just now"
        return "all instance types that fit exceed limits for nodepool"
