import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self
from weakref import ref

import numpy as np
from pydantic import model_validator

from ksim.api.kubernetes.node import HOSTNAME, ZONE
from ksim.api.kubernetes.placement import TopologySpreadConstraint
from ksim.api.kubernetes.scheduling import Service
from ksim.api.kubernetes.selectors import Selector
from ksim.cluster.cache.peers import Domains, Ints, Mask, PodQuery, Scope, Tally
from ksim.cluster.cache.selector_index import SelectorIndex
from ksim.cluster.records import Node, Pod, Record
from ksim.cluster.rules import NodeRules, Rules, Spread
from ksim.engine.draws import Floats
from ksim.engine.kernel import Kernel
from ksim.engine.transient import Transient
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import MAX_NODE_SCORE, PluginArgs, Reads, Rejection, Scores
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.plugins.taint_toleration import HARD

_REASON = "node(s) didn't match pod topology spread constraints"
_SPREAD_OWNERS = ("ReplicationController", "ReplicaSet", "StatefulSet")
_SYSTEM_DEFAULTS = tuple(
    TopologySpreadConstraint(max_skew=skew, topology_key=key, when_unsatisfiable="ScheduleAnyway")
    for key, skew in ((HOSTNAME, 3), (ZONE, 5))
)


@dataclass(slots=True)
class _Constraint:
    """A constraint, worked out against the layout."""

    given: TopologySpreadConstraint
    query: PodQuery
    domains: Domains
    counted: Domains
    """Only the nodes whose pods count."""
    selects_itself: bool
    tally: "ref[Tally] | None" = None
    """Weak, as each Job has its own and may last long."""


@dataclass(slots=True)
class _Constraints(Transient):
    """Those of one set of rules, in one layout."""

    layout: int
    hard: list[_Constraint]
    soft: list[_Constraint]
    ignored: Ints | None
    """By row, whether a node lacks a key of the soft constraints and so scores 0. None if none does."""


@Kernel
def _find_skews(
    counts: Ints, present: Ints, min_domains: int, itself: bool, most: int, skews: Ints, over: Mask
) -> None:
    """Work out by how much each domain would exceed the emptiest with the pod in it, and if too much."""
    least = 0
    if len(present) >= min_domains:
        least = counts[present[0]]
        for domain in present:
            least = min(least, counts[domain])
    for domain in range(len(counts)):
        skews[domain] = counts[domain] + (1 if itself else 0) - least
        over[domain] = skews[domain] > most


@Kernel
def _add_crowding(
    rows: Ints,
    of_row: Ints,
    counts: Ints,
    by_node: bool,
    max_skew: int,
    last: bool,
    raw: Floats,
    scores: Scores,
) -> None:
    """Add one constraint's share to `raw`. After the `last`, turn that into `scores`, and clear it.

    `counts` are by row or by domain, and weigh more among more domains.
    """
    size = len(rows)
    if not by_node:
        # Under the system's defaults, the nodes without the label make one more domain.
        seen = np.zeros(len(counts), np.bool_)
        for row in rows:
            seen[of_row[row]] = True
        size = int(seen.sum())
    weight = math.log(size + 2)
    for position in range(len(rows)):
        at = np.uint64(rows[position])
        if of_row[at] >= 0:
            raw[position] += counts[at if by_node else np.uint64(of_row[at])] * weight + (max_skew - 1)
    if not last:
        return
    least, most = 2**62, 0
    for position in range(len(rows)):
        scores[position] = int(raw[position] + 0.5)
    for position in range(len(rows)):
        least, most = min(least, scores[position]), max(most, scores[position])
    for position in range(len(rows)):
        scores[position] = int((most + least - scores[position]) * 100 / most) if most else MAX_NODE_SCORE
        raw[position] = 0.0


class PodTopologySpread(BuiltIn):
    """Spreads a group of pods over zones, nodes or any other topology."""

    reads = Reads.OTHER_PODS
    hints_on = On.ANY & ~On.STORAGE

    class Args(PluginArgs):
        defaulting_type: Literal["System", "List"] = "System"
        default_constraints: tuple[TopologySpreadConstraint, ...] = ()

        @model_validator(mode="after")
        def _check(self) -> Self:
            if self.default_constraints and self.defaulting_type == "System":
                raise ValueError("defaultConstraints need `defaultingType: List`.")
            return self

    args: Args

    def __init__(self) -> None:
        self._services = SelectorIndex[Record[Service]]()
        for service in self.cluster.store.all(Service):
            self._on_service(service)
        self.cluster.store.watch(Service, self._on_service)
        # Kept from one attempt to the next, as making an array costs as much as filling it.
        self._raw: Floats = np.zeros(0)
        self._scores: Scores = np.empty(0, np.int64)
        self._skew_arrays: tuple[Ints, Mask] = np.empty(0, np.int64), np.empty(0, np.bool_)

    def applies(self, rules: Rules) -> bool:
        given = rules.spec.topology_spread_constraints or self.args.default_constraints
        return any(constraint.when_unsatisfiable == "DoNotSchedule" for constraint in given)

    def scores(self, rules: Rules) -> bool:
        return bool(rules.labels or rules.spread)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        failed = None
        for constraint in self._constraints(pod).hard:
            skewed = self._too_skewed(constraint, nodes)
            if constraint.domains.partial:
                missing = nodes.take(constraint.domains.of_row) < 0
                skewed = skewed & ~missing
                missing = missing if failed is None else missing & ~failed
                yield Rejection(missing, f"{_REASON} (missing required label)", False)
                failed = missing if failed is None else failed | missing
            skewed = skewed if failed is None else skewed & ~failed
            yield Rejection(skewed, _REASON)
            failed = skewed if failed is None else failed | skewed

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        constraints = self._constraints(pod)
        if not constraints.soft:
            return None
        if constraints.ignored is None:
            return self._score(constraints.soft, nodes)
        scores = np.zeros(len(nodes), np.int64)
        positions = (nodes.take(constraints.ignored) == 0).nonzero()[0]
        if len(positions):
            scores[positions] = self._score(constraints.soft, nodes.subset(positions))
        return scores

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        hard, peers = self._constraints(pod).hard, self.snapshot.peers
        if event.pod is not None:
            after, before = event.pod.template.rules, event.rules_before
            return any(
                peers.matches(constraint.query, after)
                != (before is not None and peers.matches(constraint.query, before))
                for constraint in hard
            )
        node, keys = event.node, [constraint.given.topology_key for constraint in hard]
        if node is None or event.before is None:
            return node is not None and all(key in node.labels for key in keys)
        relabelled = any(node.labels.get(key) != event.before.labels.get(key) for key in keys)
        return relabelled or (node.taints != event.before.taints and all(key in node.labels for key in keys))

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        for constraint in self._constraints(pod).hard:
            key, most = constraint.given.topology_key, constraint.given.max_skew
            if key not in node.labels:
                return f"the label {key}, over which the pod must spread, is missing"
            if (skew := self._skews(constraint)[0][constraint.domains.of_row[node.record.row]]) > most:
                return (
                    f"{key}={node.labels[key]} would have {skew} more pods with {constraint.query.selector} "
                    f"than the emptiest domain, and maxSkew is {most}"
                )
        return None

    def _too_skewed(self, constraint: _Constraint, nodes: Nodes) -> Mask:
        if nodes.layers:
            return self._skews_if_changed(constraint, nodes) > constraint.given.max_skew
        over = self._skews(constraint)[1]
        if nodes.rows is None:
            return constraint.domains.rows_in(over)
        return over.take(constraint.domains.of_row.take(nodes.rows))

    def _skews(self, constraint: _Constraint) -> tuple[Ints, Mask]:
        counts, given = self._per_domain(constraint), constraint.given
        if len(self._skew_arrays[0]) != len(counts):
            self._skew_arrays = np.empty(len(counts), np.int64), np.empty(len(counts), np.bool_)
        skews, over = self._skew_arrays
        present, itself = constraint.counted.present, constraint.selects_itself
        _find_skews.run(counts, present, given.min_domains or 1, itself, given.max_skew, skews, over)
        return skews, over

    def _skews_if_changed(self, constraint: _Constraint, nodes: Nodes) -> Ints:
        """Return each node's skew under its own dry run, which can also move the emptiest domain."""
        counted, counts = constraint.counted, self._per_domain(constraint)
        # Upstream adjusts by every pod that matches, also a terminating one that it never counted.
        change = nodes.change(self.snapshot.peers.matching(constraint.query._replace(live_only=False)))
        before = counts[nodes.take(constraint.domains.of_row)]
        after: Ints = before + change * (nodes.take(counted.of_row) >= 0)
        if len(counted.present) < (constraint.given.min_domains or 1):
            return after + constraint.selects_itself
        least, second = np.sort(np.append(counts[counted.present], np.iinfo(np.int32).max))[:2]
        elsewhere = np.where(before == least, second, least)
        skews: Ints = (
            after + constraint.selects_itself - np.where(after == before, least, np.minimum(after, elsewhere))
        )
        return skews

    def _score(self, soft: list[_Constraint], nodes: Nodes) -> Scores:
        rows = nodes.rows
        assert rows is not None
        if len(self._raw) != len(rows):
            self._raw, self._scores = np.zeros(len(rows)), np.empty(len(rows), np.int64)
        for constraint in soft:
            given = constraint.given
            by_node = given.topology_key == HOSTNAME
            tally = self._tally(constraint) if by_node else None
            if tally is not None:
                counts = tally.per_row
            else:
                counts = (
                    np.zeros(len(self.snapshot.nodes), np.int64) if by_node else self._per_domain(constraint)
                )
            of_row, last = constraint.domains.of_row, constraint is soft[-1]
            _add_crowding.run(rows, of_row, counts, by_node, given.max_skew, last, self._raw, self._scores)
        return self._scores

    def _tally(self, constraint: _Constraint) -> Tally | None:
        """An empty selector counts no pod."""
        tally = constraint.tally() if constraint.tally else None
        if (tally is None or tally.dropped) and constraint.query.selector:
            tally = self.snapshot.peers.matching(constraint.query)
            constraint.tally = ref(tally)
        return tally

    def _per_domain(self, constraint: _Constraint) -> Ints:
        tally = self._tally(constraint)
        return (
            tally.per_domain(constraint.counted)
            if tally
            else np.zeros(constraint.counted.count + 1, np.int64)
        )

    def _constraints(self, pod: Pod) -> _Constraints:
        rules = pod.template.rules
        key = (self, None if rules.spread or pod.owner is None else pod.owner.uid)
        known = rules.cache.get(key)
        if isinstance(known, _Constraints) and known.layout == self.snapshot.layout:
            return known
        spread = rules.spread or self._defaults(pod)
        hard = [given for given in spread if given.constraint.when_unsatisfiable == "DoNotSchedule"]
        soft = [given for given in spread if given.constraint.when_unsatisfiable == "ScheduleAnyway"]
        hard_keys = tuple(given.constraint.topology_key for given in hard)
        by_system = not rules.spread and self.args.defaulting_type == "System"
        soft_keys = () if by_system else tuple(given.constraint.topology_key for given in soft)
        partial = [domains for key in soft_keys if (domains := self.snapshot.domains(key)).partial]
        known = rules.cache[self, key[1]] = _Constraints(
            self.snapshot.layout,
            [self._resolve(given, rules, hard_keys) for given in hard],
            [self._resolve(given, rules, soft_keys) for given in soft],
            np.sum([domains.of_row < 0 for domains in partial], axis=0) if partial else None,
        )
        return known

    def _defaults(self, pod: Pod) -> tuple[Spread, ...]:
        """A pod with no constraints gets the defaults, if a Service or a controller selects it."""
        selector, owner = Selector(), pod.owner
        for service in self._services.selecting(pod.namespace, pod.labels):
            selector &= service.selector or Selector()
        if owner is not None and owner.kind in _SPREAD_OWNERS and owner.selector is not None:
            selector &= owner.selector
        defaults = (
            _SYSTEM_DEFAULTS if self.args.defaulting_type == "System" else self.args.default_constraints
        )
        return tuple(Spread(constraint, selector) for constraint in defaults) if selector else ()

    def _on_service(self, service: Record[Service]) -> None:
        self._services.put(service, service.namespace, None if service.deleted else service.selector or None)

    def _resolve(self, spread: Spread, rules: Rules, keys: tuple[str, ...]) -> _Constraint:
        given, snapshot = spread.constraint, self.snapshot
        domains = snapshot.domains(given.topology_key)
        policies = (given.node_affinity_policy == "Honor", given.node_taints_policy == "Honor")
        key = ("counted", keys, rules.nodes, policies)

        def count_in() -> Domains:
            column = snapshot.column(key, lambda node: _counts(node, keys, rules.nodes, *policies), np.bool_)
            return domains.within(column.values())

        counted = snapshot.memo((key, given.topology_key), count_in)
        query = PodQuery(spread.selector, (Scope((rules.namespace,)),), live_only=True)
        return _Constraint(given, query, domains, counted, spread.selector.matches(rules.labels))


def _counts(node: Node, keys: tuple[str, ...], rules: NodeRules, by_affinity: bool, by_taints: bool) -> bool:
    return (
        all(key in node.labels for key in keys)
        and (not by_affinity or rules.selects(node.name, node.labels))
        and not (by_taints and rules.untolerated(node.taints, *HARD))
    )
