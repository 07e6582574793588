"""The nodes that exist or are on their way, at one moment. A set of them is an integer with a bit for each.

The bits go in the order in which Karpenter tries nodes, so a pod's node is the lowest bit that is left.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ksim.api.kubernetes.node import Taint
from ksim.autoscalers.karpenter.catalog import bits_of, mask_of
from ksim.autoscalers.karpenter.pod_data import (
    NodeFilter,
    PodData,
    TopologyRule,
    rule_of_term,
    untolerated,
)
from ksim.autoscalers.karpenter.requirements import Requirements
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.cluster.cache.peers import Ints
from ksim.cluster.records import Node
from ksim.cluster.rules import NodeRules
from ksim.engine.transient import Transient

_NAME = attrgetter("name")
_NAME_TYPE = "S253"
_Reader = Callable[[Mapping[str, str], tuple[Taint, ...]], object]


class Domains(NamedTuple):
    """The values of one label."""

    of_node: list[str | None]
    nodes_in: dict[str, int]
    numbers: Ints
    """For each node, the place of its value in `nodes_in`, counted from 1."""


class Layout:
    """What holds until a node or a claim comes, goes or changes."""

    def __init__(self, state: ClusterState, earlier: "Layout | None") -> None:
        self._state, self._snapshot = state, state.cluster.snapshot
        self.version = (self._snapshot.layout, state.version)
        self._by_name: Ints = self._sort_rows(earlier._by_name if earlier else np.arange(0))
        self.uninitialized = sorted(state.uninitialized, key=_NAME)
        last_rows = np.array([node.row for node in self.uninitialized], np.int64)
        is_first = np.ones(len(self._by_name), bool)
        is_first[last_rows[last_rows >= 0]] = False
        self._first_rows = self._by_name[is_first[self._by_name]]
        self.rows: Ints = np.concatenate((self._first_rows, last_rows))
        self.initialized = len(self._first_rows)
        self._first_positions = np.empty_like(self._by_name)
        self._first_positions[self._first_rows] = np.arange(self.initialized)
        self._last_positions = dict(zip(self.uninitialized, count(self.initialized)))
        self.active = (1 << len(self.rows)) - 1 - sum(1 << self.position(node) for node in state.marked)
        self.registered = bits_of(self.rows >= 0)
        self._counted: dict[tuple[str, NodeFilter], Ints] = {}
        self._bits: dict[Hashable, int] = {}
        self._domains: dict[str, Domains] = {}

    def _sort_rows(self, earlier: Ints) -> Ints:
        """The earlier order is nearly right, and a stable sort makes use of that."""
        names = self._snapshot.column(Layout, lambda node: node.name.encode(), _NAME_TYPE).values()
        rows = np.concatenate((earlier[earlier < len(names)], np.arange(len(earlier), len(names))))
        return rows[names[rows].argsort(kind="stable")]

    def position(self, node: Node) -> int:
        position = self._last_positions.get(node)
        return self._first_positions.item(node.row) if position is None else position

    def node_at(self, position: int) -> Node:
        if position < self.initialized:
            return self._snapshot.nodes[self.rows.item(position)]
        return self.uninitialized[position - self.initialized]

    def _column(self, key: Hashable, read: _Reader, dtype: type) -> NDArray[Any]:
        column = self._snapshot.column(key, lambda node: read(node.labels, node.taints), dtype)
        rest = [read(node.labels, self._state.taints_of(node)) for node in self.uninitialized]
        return np.concatenate((column.values()[self._first_rows], np.array(rest, dtype)))

    def _where(self, key: Hashable, test: _Reader) -> int:
        bits = self._bits[key] = bits_of(self._column(key, test, bool))
        return bits

    def meeting(self, requirements: Requirements) -> int:
        if (bits := self._bits.get(requirements)) is None:
            bits = self._where(requirements, lambda labels, _: requirements.admits(labels))
        return bits

    def tolerated_by(self, nodes: NodeRules) -> int:
        if (bits := self._bits.get(key := (Layout, nodes))) is None:
            bits = self._where(key, lambda _, taints: not untolerated(nodes, taints))
        return bits

    def passing(self, node_filter: NodeFilter) -> int:
        if (bits := self._bits.get(node_filter)) is None:
            bits = 0 if node_filter.alternatives else -1
            for requirements in node_filter.alternatives:
                bits |= self.meeting(requirements)
            if node_filter.tolerations is not None:
                bits &= self.tolerated_by(node_filter.tolerations)
            self._bits[node_filter] = bits
        return bits

    def counted(self, key: str, node_filter: NodeFilter) -> Ints:
        """Return the numbers of the nodes' domains, with 0 for those whose pods do not count."""
        numbers = self._counted.get((key, node_filter))
        if numbers is None:
            counted = mask_of(self.passing(node_filter) & self.registered, len(self.rows))
            numbers = self._counted[key, node_filter] = self.domains(key).numbers * counted
        return numbers

    def domains(self, key: str) -> Domains:
        if key not in self._domains:
            of_node = self._column((Domains, key), lambda labels, _: labels.get(key), object).tolist()
            number = {value: index for index, value in enumerate(dict.fromkeys((None, *of_node)))}
            numbers = np.fromiter(map(number.__getitem__, of_node), np.int64, len(of_node))
            nodes_in = {value: bits_of(numbers == number[value]) for value in number if value is not None}
            self._domains[key] = Domains(of_node, nodes_in, numbers)
        return self._domains[key]


class ExistingNodes(Transient):
    """The room and the pods on those nodes. Simulations share it until any pod comes or goes."""

    def __init__(self, state: ClusterState, earlier: "ExistingNodes | None") -> None:
        self.state, self._snapshot = state, state.cluster.snapshot
        self.pools = {name: pool for name, pool in state.pools().items() if pool.spec.static_nodes is None}
        layout = earlier.layout if earlier else None
        same = layout is not None and layout.version == (self._snapshot.layout, state.version)
        self.layout: Layout = layout if layout and same else Layout(state, layout)
        self._free: dict[str, Ints] = {}
        self._fitting: dict[tuple[str, int], int] = {}
        self._room: dict[PodData, int] = {}
        self._homes: dict[PodData, int] = {}
        self.gets_claim: dict[PodData, bool] = {}
        self._levels: dict[TopologyRule, list[int]] = {}
        self._totals: dict[TopologyRule, dict[str, int]] = {}

    def free(self, resource: str) -> Ints:
        if resource not in self._free:
            layout, index = self.layout, self._snapshot.resources.get(resource)
            free = (
                np.zeros(len(layout.rows), np.int64)
                if index is None
                else self._snapshot.free[index][layout.rows]
            )
            for position, node in enumerate(layout.uninitialized, layout.initialized):
                if node.row < 0:
                    free[position] = node.allocatable[resource]
            for node, missing in self.state.daemons_missing().items():
                free[layout.position(node)] -= missing[resource]
            self._free[resource] = free
        return self._free[resource]

    def room(self, data: PodData) -> int:
        """Return the nodes that could take this pod, topology aside."""
        bits = self._room.get(data)
        if bits is None:
            layout = self.layout
            bits = layout.active & layout.meeting(data.requirements) & layout.tolerated_by(data.nodes)
            for request in data.requests:
                if request not in self._fitting:
                    self._fitting[request] = bits_of(self.free(request[0]) >= request[1])
                bits &= self._fitting[request]
            self._room[data] = bits
        return bits

    def homes(self, data: PodData) -> int:
        """Return the nodes that might take this pod. No simulation adds to them."""
        bits = self._homes.get(data)
        if bits is None:
            bits = self.room(data)
            for rule in data.apart:
                bits = bits and bits & ~self.levels(rule)[0]
            self._homes[data] = bits
        return bits

    def counts(self, rule: TopologyRule) -> Ints:
        """Return how many of the group's pods each registered node has, whether or not the node counts."""
        peers = self._snapshot.peers
        tally = peers.matching(rule.query) if rule.carried is None else peers.carrying(rule.carried)
        return tally.per_row[self.layout.rows]

    def levels(self, rule: TopologyRule) -> list[int]:
        """Return the nodes with more than 0 such pods, more than 1, and so on as far as the rule cares."""
        levels = self._levels.get(rule)
        if levels is None:
            counts, counted = (
                self.counts(rule),
                self.layout.passing(rule.node_filter) & self.layout.registered,
            )
            levels = self._levels[rule] = [bits_of(counts > 0) & counted]
            while levels[-1] and len(levels) <= rule.max_skew:
                levels.append(bits_of(counts > len(levels)) & counted)
        return levels

    def totals(self, rule: TopologyRule) -> dict[str, int]:
        """Return the counts by domain. Those that a pool could supply are there even if they have none."""
        totals = self._totals.get(rule)
        if totals is None:
            totals = self._totals[rule] = dict.fromkeys(self.supplied(rule), 0)
            sums = np.bincount(self.layout.counted(rule.key, rule.node_filter), self.counts(rule)).tolist()
            for domain, total in zip(self.layout.domains(rule.key).nodes_in, sums[1:], strict=False):
                if total:
                    totals[domain] = int(total)
        return totals

    def supplied(self, rule: TopologyRule) -> list[str]:
        tolerations = rule.node_filter.tolerations
        pools = (
            pool
            for pool in self.pools.values()
            if not (tolerations and untolerated(tolerations, pool.taints))
        )
        return [domain for pool in pools for domain in pool.domains(rule.key)]

    def rules_for(self, data: PodData) -> tuple[TopologyRule, ...]:
        """Return the pod's own, and those of other pods' anti-affinity to it."""
        selects = self.state.reader.selects
        return (*data.topology, *[rule for rule in self._inverse_rules if selects(rule, data)])

    @cached_property
    def _inverse_rules(self) -> list[TopologyRule]:
        """One for each required anti-affinity term that a bound or waiting pod has."""
        peers = self._snapshot.peers
        terms = [term for term in peers.terms if term.anti and term.weight is None and term in peers.holders]
        waiting = dict.fromkeys(pod.template.rules for pod in self.state.provisionable())
        terms += [term for rules in waiting for term in rules.terms if term.anti and term.weight is None]
        return [rule_of_term(term, True) for term in dict.fromkeys(terms)]
