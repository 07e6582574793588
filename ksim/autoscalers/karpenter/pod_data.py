"""A pod as Karpenter's scheduler reads it. Preferences count as requirements until they are relaxed."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from ksim.api.kubernetes.node import HOSTNAME, Taint
from ksim.api.kubernetes.placement import Toleration
from ksim.api.values.quantity import PODS
from ksim.autoscalers.karpenter.requirements import Requirements, add
from ksim.cluster.cache.peers import Peers, PodQuery, Scope
from ksim.cluster.records import Pod
from ksim.cluster.rules import NodeRules, Rules, Spread, Term, node_rules
from ksim.cluster.template import Template
from ksim.engine.transient import Transient

_SOFT_TAINTS = Toleration(operator="Exists", effect="PreferNoSchedule")


class NodeFilter(NamedTuple):
    """Which nodes count for a spread constraint."""

    alternatives: tuple[Requirements, ...] = ()
    tolerations: NodeRules | None = None


_ALL_NODES = NodeFilter()


@dataclass(frozen=True, eq=False)
class TopologyRule:
    """What the pods of one topology group have in common. Make it with `topology_rule`, which shares them."""

    kind: Literal["topology spread", "pod affinity", "pod anti-affinity"]
    key: str
    query: PodQuery
    max_skew: int = 0
    min_domains: int = 0
    node_filter: NodeFilter = _ALL_NODES
    carried: Term | None = None
    """Makes it an inverse group: it counts the pods that have this term, and binds those that it selects."""

    @cached_property
    def anchor(self) -> Hashable:
        """It is among the `anchors` of every pod that counts."""
        needed = (
            (key, values[0])
            for key, operator, values in self.query.selector
            if (operator, len(values)) == ("In", 1)
        )
        return self.carried or next(needed, None)


topology_rule = lru_cache(2**14)(TopologyRule)


@lru_cache(2**14)
def rule_of_term(term: Term, inverse: bool) -> TopologyRule:
    query = PodQuery(term.selector, (Scope(term.namespaces, term.namespace_selector),), live_only=True)
    kind: Literal["pod affinity", "pod anti-affinity"] = "pod anti-affinity" if term.anti else "pod affinity"
    return topology_rule(kind, term.topology_key, query, carried=term if inverse else None)


@lru_cache(2**12)
def untolerated(nodes: NodeRules, taints: tuple[Taint, ...]) -> Taint | None:
    """Unlike the kube-scheduler, Karpenter heeds PreferNoSchedule too."""
    return next((taint for taint in taints if not nodes.tolerates(taint)), None)


@lru_cache(2**12)
def required_alternatives(nodes: NodeRules) -> tuple[Requirements, ...]:
    """Return the node selector with each of the required terms."""
    selector, required = (
        Requirements.of_expressions(nodes.selector),
        nodes.affinity and nodes.affinity.required,
    )
    terms = required.node_selector_terms if required else ()
    return tuple(add(selector, Requirements.of_expressions(term.on_labels)) for term in terms) or (selector,)


@dataclass(frozen=True, eq=False)
class PodData(Transient):
    """It stands for all the pods of one template, at one stage of relaxing."""

    rules: Rules
    requests: tuple[tuple[str, int], ...]
    nodes: NodeRules
    required: tuple[Requirements, ...]
    preferred: tuple[Requirements, ...]
    terms: tuple[Term, ...]
    spread: tuple[Spread, ...]

    @cached_property
    def selected_by(self) -> dict[TopologyRule, bool]:
        return {}

    @cached_property
    def anchors(self) -> frozenset[Hashable]:
        required = (term for term in self.rules.terms if term.weight is None)
        return frozenset((None, *self.rules.labels.items(), *required))

    @cached_property
    def requirements(self) -> Requirements:
        return add(self.required[0], self.preferred[0]) if self.preferred else self.required[0]

    @cached_property
    def topology(self) -> tuple[TopologyRule, ...]:
        return (*map(self._rule_of_spread, self.spread), *(rule_of_term(term, False) for term in self.terms))

    @cached_property
    def apart(self) -> tuple[TopologyRule, ...]:
        """Its anti-affinity by hostname."""
        return tuple(
            rule_of_term(term, False) for term in self.terms if term.anti and term.topology_key == HOSTNAME
        )

    def _rule_of_spread(self, spread: Spread) -> TopologyRule:
        given = spread.constraint
        node_filter = NodeFilter(
            self.required if given.node_affinity_policy == "Honor" and all(self.required) else (),
            self.nodes if given.node_taints_policy == "Honor" else None,
        )
        query = PodQuery(spread.selector, (Scope((self.rules.namespace,)),), live_only=True)
        return topology_rule(
            "topology spread", given.topology_key, query, given.max_skew, given.min_domains or 0, node_filter
        )

    @cached_property
    def relaxed(self) -> "PodData | None":
        """The next stage, with one alternative or preference less."""
        if len(self.required) > 1:
            return replace(self, required=self.required[1:])
        if soft_terms := [term for term in self.terms if term.weight is not None]:
            first = min(soft_terms, key=lambda term: (term.anti, -(term.weight or 0)))
            return replace(self, terms=tuple(term for term in self.terms if term is not first))
        if self.preferred:
            return replace(self, preferred=self.preferred[1:])
        if soft := next((spread for spread in self.spread if not _is_hard(spread)), None):
            return replace(self, spread=tuple(spread for spread in self.spread if spread is not soft))
        return None

    @cached_property
    def tolerating_soft_taints(self) -> "PodData | None":
        nodes = self.nodes
        if _SOFT_TAINTS in nodes.tolerations:
            return None
        return replace(self, nodes=node_rules(nodes.selector, None, (*nodes.tolerations, _SOFT_TAINTS)))


class PodReader:
    """Reads each template once. Make another when a namespace's labels change."""

    def __init__(self, peers: Peers, preferences: bool) -> None:
        self._peers, self._preferences = peers, preferences

    def read(self, pod: Pod) -> PodData:
        known = pod.template.cache.get(self)
        if not isinstance(known, PodData):
            known = pod.template.cache[self] = _read(pod.template, self._preferences)
        return known

    def selects(self, rule: TopologyRule, data: PodData) -> bool:
        known = data.selected_by.get(rule)
        if known is None:
            known = data.selected_by[rule] = self._peers.matches(rule.query, data.rules)
        return known

    def counts(self, rule: TopologyRule, data: PodData) -> bool:
        return rule.anchor in data.anchors and (rule.carried is not None or self.selects(rule, data))


def _is_hard(spread: Spread) -> bool:
    return spread.constraint.when_unsatisfiable == "DoNotSchedule"


def _read(template: Template, preferences: bool) -> PodData:
    rules, affinity = template.rules, template.rules.nodes.affinity
    preferred = sorted(affinity.preferred if affinity and preferences else (), key=lambda term: -term.weight)
    return PodData(
        rules,
        (*((name, amount) for name, amount in template.size.requests.items() if amount), (PODS, 1)),
        rules.nodes,
        required_alternatives(rules.nodes),
        tuple(Requirements.of_expressions(term.preference.on_labels) for term in preferred),
        tuple(term for term in rules.terms if preferences or term.weight is None),
        tuple(spread for spread in rules.spread if preferences or _is_hard(spread)),
    )
