"""Spread, affinity and anti-affinity during one simulation."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from math import inf
from typing import NamedTuple

from ksim.api.kubernetes.node import HOSTNAME, Taint
from ksim.autoscalers.karpenter.catalog import bits_of
from ksim.autoscalers.karpenter.pod_data import PodData, TopologyRule, untolerated
from ksim.autoscalers.karpenter.requirements import Requirements, conflict
from ksim.autoscalers.karpenter.scheduling.existing_nodes import ExistingNodes
from ksim.cluster.records import Pod

SPREAD, AFFINITY = "topology spread", "pod affinity"


class Placement(NamedTuple):
    """Where a pod went. A new claim has a position after those of the nodes, and the other two fields."""

    position: int
    requirements: Requirements | None = None
    taints: tuple[Taint, ...] = ()


class TopologyGroup:
    """Counts one kind of pod in each domain, or for hostnames on each node.

    It must not keep the `Topology`: a cycle would leave every simulation to the garbage collector.
    """

    __slots__ = ("_existing", "_levels", "_passing", "_reader", "by_host", "counts", "rule")

    def __init__(self, rule: TopologyRule, topology: "Topology") -> None:
        self.rule, self.by_host, self._reader = rule, rule.key == HOSTNAME, topology.reader
        self._existing = existing = topology.existing
        self._passing = existing.layout.passing(rule.node_filter)
        self.counts: dict[str, int] = {}
        self._levels = existing.levels(rule).copy() if self.by_host else []
        if self.by_host:
            if rule.kind == AFFINITY:
                staying = existing.counts(rule)
                for position in topology.leaving(rule):
                    staying[position] -= 1
                self._levels[0] &= bits_of(staying > 0)
            return
        self.counts = counts = existing.totals(rule).copy()
        domains = existing.layout.domains(rule.key)
        for position in topology.leaving(rule):
            if self._passing >> position & 1 and (domain := domains.of_node[position]) is not None:
                counts[domain] -= 1
                if not counts[domain] and domain not in existing.supplied(rule):
                    del counts[domain]
        present = topology.among & existing.layout.registered & self._passing if rule.carried is None else 0
        for domain, nodes in domains.nodes_in.items():
            if domain not in counts and nodes & present:
                counts[domain] = 0

    def _raise(self, bit: int) -> None:
        for index, level in enumerate(self._levels):
            if not level & bit:
                self._levels[index] = level | bit
                return
        if len(self._levels) <= self.rule.max_skew:
            self._levels.append(bit)

    def record(self, placement: Placement) -> None:
        rule, (position, requirements, taints) = self.rule, placement
        if requirements is None:
            if not self._passing >> position & 1:
                return
        else:
            alternatives, tolerations = rule.node_filter
            if tolerations and untolerated(tolerations, taints):
                return
            if alternatives and all(conflict(requirements, wanted, frozenset()) for wanted in alternatives):
                return
        if self.by_host:
            self._raise(1 << position)
            return
        if requirements is None:
            domains = [self._existing.layout.domains(rule.key).of_node[position]]
        elif rule.kind in (SPREAD, AFFINITY):
            domains = [requirements.get(rule.key).only_value]
        else:
            # The claim may end up in any of them, so they are all taken.
            domains = list(requirements.get(rule.key).values)
        for domain in domains:
            if domain is not None:
                self.counts[domain] = self.counts.get(domain, 0) + 1

    def allowed_nodes(self, data: PodData) -> int:
        """For hostnames, the answer covers the new claims too."""
        rule, levels = self.rule, self._levels
        if not self.by_host:
            nodes_in = self._existing.layout.domains(rule.key).nodes_in
            return sum(nodes_in.get(domain, 0) for domain in self.allowed_domains(data))
        if rule.kind == AFFINITY:
            return levels[0] or -self._reader.selects(rule, data)
        most = rule.max_skew - self._reader.selects(rule, data) if rule.kind == SPREAD else 0
        return ~levels[most] if most < len(levels) else -1

    def allowed_domains(self, data: PodData) -> list[str]:
        rule, counts, wanted = self.rule, self.counts, data.required[0].by_key.get(self.rule.key)
        supported = (
            counts if wanted is None else {domain: counts[domain] for domain in counts if wanted.has(domain)}
        )
        if rule.kind == SPREAD:
            least = 0 if len(supported) < rule.min_domains else min(supported.values(), default=inf)
            most = least + rule.max_skew - self._reader.selects(rule, data)
            return [domain for domain, count in counts.items() if count <= most]
        found = [domain for domain, count in supported.items() if bool(count) == (rule.kind == AFFINITY)]
        # The first pod of a group that selects itself may go anywhere.
        first = rule.kind == AFFINITY and not found and self._reader.selects(rule, data)
        return list(supported) if first else found


class Topology:
    """The groups of one simulation. Each is made when a pod first needs it, and then catches up."""

    def __init__(self, existing: ExistingNodes, among: int, leaving: Mapping[int, list[Pod]]) -> None:
        self.existing, self.reader = existing, existing.state.reader
        self.among = among
        """The nodes that may be used."""
        self._groups: dict[TopologyRule, TopologyGroup] = {}
        self._binding: dict[PodData, list[TopologyGroup]] = {}
        self._groups_at: dict[Hashable, list[TopologyGroup]] = {}
        self._placed_at: dict[Hashable, list[tuple[PodData, Placement]]] = defaultdict(list)
        self._leaving_at: dict[Hashable, list[tuple[Pod, PodData, int]]] = defaultdict(list)
        """These go by anchor, so that a group meets only the pods that it may count."""
        for position, pods in leaving.items():
            for pod in pods:
                data = self.reader.read(pod)
                for anchor in data.anchors:
                    self._leaving_at[anchor].append((pod, data, position))

    def leaving(self, rule: TopologyRule) -> Iterator[int]:
        """Yield the node of each pod that counts for the group and is placed anew."""
        for pod, data, position in self._leaving_at.get(rule.anchor, ()):
            if (rule.carried is not None or pod.terminating is None) and self.reader.counts(rule, data):
                yield position

    def groups_for(self, data: PodData) -> list[TopologyGroup]:
        groups = self._binding.get(data)
        if groups is None:
            groups = self._binding[data] = [*map(self._group, self.existing.rules_for(data))]
        return groups

    def _group(self, rule: TopologyRule) -> TopologyGroup:
        group = self._groups.get(rule)
        if group is None:
            group = self._groups[rule] = TopologyGroup(rule, self)
            self._groups_at.setdefault(rule.anchor, []).append(group)
            for data, placement in self._placed_at.get(rule.anchor, ()):
                if self.reader.counts(rule, data):
                    group.record(placement)
        return group

    def record(self, data: PodData, placement: Placement) -> None:
        for anchor in data.anchors:
            self._placed_at[anchor].append((data, placement))
            for group in self._groups_at.get(anchor, ()):
                if self.reader.counts(group.rule, data):
                    group.record(placement)
