from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from pydantic import Field

from ksim.api.kubernetes.node import HOSTNAME
from ksim.api.kubernetes.selectors import Selector
from ksim.cluster.cache.peers import Ints, Mask, PodQuery, Scope, Tally
from ksim.cluster.records import Pod
from ksim.cluster.rules import Rules, Term
from ksim.engine.kernel import Kernel
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import MAX_NODE_SCORE, PluginArgs, Reads, Rejection, Scores
from ksim.scheduler.framework.nodes import NodeInfo, Nodes


@Kernel
def _add_weighted(raw: Scores, rows: Ints, of_row: Ints, counts: Ints, weight: int) -> None:
    for position in range(len(rows)):
        raw[position] += weight * counts[of_row[rows[position]]]


@Kernel
def _normalize_score(raw: Scores) -> bool:
    """Return whether they differ."""
    least = raw.min()
    span = raw.max() - least
    for position in range(len(raw) if span else 0):
        raw[position] = int(MAX_NODE_SCORE * ((raw[position] - least) / span))
    return bool(span)


class InterPodAffinity(BuiltIn):
    """Draws pods towards other pods, or keeps them apart."""

    reads = Reads.OTHER_PODS
    hints_on = On.POD_GONE | On.POD_BOUND | On.POD_RELABELLED | On.NODE

    class Args(PluginArgs):
        hard_pod_affinity_weight: int = Field(default=1, ge=0, le=100)
        ignore_preferred_terms_of_existing_pods: bool = False

    args: Args

    def applies(self, rules: Rules) -> bool:
        theirs = self._others_terms(rules)
        return any(term.weight is None for term in rules.terms) or bool(_required(theirs, anti=True))

    def scores(self, rules: Rules) -> bool:
        return bool(rules.terms or self._others_terms(rules))

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        rules, peers = pod.template.rules, self.snapshot.peers
        lonely = self._lacks_company(rules, nodes)
        yield Rejection(lonely, "node(s) didn't match pod affinity rules", False)
        shunned = np.zeros(len(nodes), np.bool_)
        for term in _required(rules.terms, anti=True):
            shunned |= self._in_domain(peers.matching(_query((term,))), term.topology_key, nodes) > 0
        yield Rejection(shunned & ~lonely, "node(s) didn't match pod anti-affinity rules")
        unwelcome = np.zeros(len(nodes), np.bool_)
        for term in _required(self._others_terms(rules), anti=True):
            unwelcome |= self._in_domain(peers.carrying(term), term.topology_key, nodes) > 0
        yield Rejection(
            unwelcome & ~(lonely | shunned), "node(s) didn't satisfy existing pods anti-affinity rules"
        )

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        rules, peers = pod.template.rules, self.snapshot.peers
        weighted = [
            (term, peers.matching(_query((term,)))) for term in rules.terms if term.weight is not None
        ]
        if not weighted and self.args.ignore_preferred_terms_of_existing_pods:
            return None
        weighted += [(term, peers.carrying(term)) for term in self._others_terms(rules) if self._weight(term)]
        rows, raw = nodes.rows, np.zeros(len(nodes), np.int64)
        assert rows is not None
        for term, tally in weighted:
            domains = self.snapshot.domains(term.topology_key)
            _add_weighted.run(raw, rows, domains.of_row, tally.per_domain(domains), self._weight(term))
        return raw if _normalize_score.run(raw) else None

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        rules = pod.template.rules
        if event.pod is None:
            return self._node_hint(rules, event)
        other, before = event.pod.template.rules, event.rules_before
        if event.kind == On.POD_GONE:
            return self._repels(rules, other) or self._repels(other, rules, incoming=False)
        if before is None:
            return self._attracts(rules, other)
        return (self._attracts(rules, other) and not self._attracts(rules, before)) or (
            self._repels(rules, before) and not self._repels(rules, other)
        )

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        rules, peers = pod.template.rules, self.snapshot.peers
        here = Nodes.of(self.snapshot, node.record)
        if self._lacks_company(rules, here)[0]:
            terms = _required(rules.terms, anti=False)
            keys = " and ".join(dict.fromkeys(term.topology_key for term in terms))
            wanted = _query(terms).selector
            return f"the pod must share its {keys} with a pod that has {wanted}, and there is none"
        for term in _required(rules.terms, anti=True):
            if self._in_domain(peers.matching(_query((term,))), term.topology_key, here)[0]:
                return f"anti-affinity: a pod with {term.selector} is in the same {term.topology_key}"
        for term in _required(self._others_terms(rules), anti=True):
            if self._in_domain(peers.carrying(term), term.topology_key, here)[0]:
                return f"a pod in the same {term.topology_key} has anti-affinity to pods with {term.selector}"
        return None

    def _lacks_company(self, rules: Rules, nodes: Nodes) -> Mask:
        terms = _required(rules.terms, anti=False)
        unlabelled, absent = np.zeros(len(nodes), np.bool_), np.zeros(len(nodes), np.bool_)
        if not terms:
            return absent
        query = _query(terms)
        tally, anywhere = self.snapshot.peers.matching(query), np.zeros(len(nodes), np.int64)
        for term in terms:
            domains = self.snapshot.domains(term.topology_key)
            unlabelled |= nodes.take(domains.of_row) < 0
            absent |= self._in_domain(tally, term.topology_key, nodes) <= 0
            anywhere += tally.per_domain(domains).sum() + nodes.change(tally)
        # The first pod of a group that wants its own company may go anywhere.
        if self.snapshot.peers.matches(query, rules):
            absent &= anywhere > 0
        return unlabelled | absent

    def _in_domain(self, tally: Tally, topology_key: str, nodes: Nodes) -> Ints:
        domains = self.snapshot.domains(topology_key)
        of_row = nodes.take(domains.of_row)
        counts: Ints = tally.per_domain(domains).take(of_row)
        return counts + nodes.change(tally) * (of_row >= 0) if nodes.layers else counts

    def _others_terms(self, rules: Rules) -> list[Term]:
        """Return the terms, of any pod so far, that select this one."""
        known, peers = rules.cache.get(self), self.snapshot.peers
        if not isinstance(known, tuple) or known[0] != peers.terms_version:
            known = rules.cache[self] = peers.terms_version, peers.terms_selecting(rules)
        terms: list[Term] = known[1]
        return terms

    def _weight(self, term: Term) -> int:
        if term.weight is None:
            return 0 if term.anti else self.args.hard_pod_affinity_weight
        return -term.weight if term.anti else term.weight

    def _attracts(self, rules: Rules, other: Rules) -> bool:
        terms = _required(rules.terms, anti=False)
        return bool(terms) and self.snapshot.peers.matches(_query(terms), other)

    def _repels(self, rules: Rules, other: Rules, *, incoming: bool = True) -> bool:
        queries = (_query((term,), incoming=incoming) for term in _required(rules.terms, anti=True))
        return any(self.snapshot.peers.matches(query, other) for query in queries)

    def _node_hint(self, rules: Rules, event: ClusterEvent) -> bool:
        if event.node is None:
            return False
        labels, before = event.node.labels, event.before
        if before is None:
            wanted = _required(rules.terms, anti=False)
            return not wanted or any(term.topology_key in labels for term in wanted)
        keys = [term.topology_key for term in rules.terms] + [HOSTNAME]
        return any(labels.get(key) != before.labels.get(key) for key in keys)


def _required(terms: Iterable[Term], *, anti: bool) -> tuple[Term, ...]:
    return tuple([term for term in terms if term.weight is None and term.anti == anti])


@lru_cache(maxsize=4096)
def _query(terms: tuple[Term, ...], *, incoming: bool = True) -> PodQuery:
    """One pod must match all of them.

    For the incoming pod's own terms, Kubernetes 1.34 also tries the namespace selector on no labels at all.
    So one with only NotIn and DoesNotExist selects every namespace.
    """
    selector = Selector(requirement for term in terms for requirement in term.selector)
    scopes = (
        Scope(term.namespaces, Selector() if incoming and by_label.matches({}) else by_label)
        for term in terms
        for by_label in [term.namespace_selector]
    )
    return PodQuery(selector, tuple(scopes))
