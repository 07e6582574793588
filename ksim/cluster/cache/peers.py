"""How many pods of some kind each node holds. Counts are made on first use and then kept up to date."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ksim.api.kubernetes.selectors import NOTHING, Selector
from ksim.cluster.cache.selector_index import Pair, rarest_pairs
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import HostPort, Rules, Term

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

_COUNTS_KEPT = 2_000_000
_FEWEST_KEPT = 256
_FEW_DOMAINS = 6


class Scope(NamedTuple):
    """The namespaces that are named or selected."""

    names: tuple[str, ...]
    selector: Selector = NOTHING


class PodQuery(NamedTuple):
    """Which pods to count."""

    selector: Selector
    scopes: tuple[Scope, ...]
    """A pod must be in each."""
    live_only: bool = False
    """Leave out terminating pods."""


class Domains:
    """Each row's topology domain, as a number below `count`, or -1 for none."""

    def __init__(self, of_row: Ints, count: int) -> None:
        self.of_row, self.count = of_row, count
        self._rows_in: dict[bytes, Mask] = {}

    @cached_property
    def present(self) -> Ints:
        """The domains that have a node."""
        return np.unique(self.of_row[self.of_row >= 0])

    @cached_property
    def partial(self) -> bool:
        """Whether some row is in no domain."""
        return bool((self.of_row < 0).any())

    def rows_in(self, marked: Mask) -> Mask:
        """Turn a mask by domain, whose last element is for none, into one by row. Do not write to it."""
        if self.count > _FEW_DOMAINS:
            return marked.take(self.of_row)
        if (rows := self._rows_in.get(key := marked.tobytes())) is None:
            rows = self._rows_in[key] = marked.take(self.of_row)
        return rows

    def within(self, eligible: Mask) -> "Domains":
        return self if eligible.all() else Domains(np.where(eligible, self.of_row, -1), self.count)


class Tally:
    """The count on each node of the pods that answer a query, or that carry a mark."""

    def __init__(self, peers: "Peers", weigh: Callable[[Pod], int], live_only: bool) -> None:
        self.weigh = weigh
        """What any pod would add to the count."""
        self.live_only = live_only
        self.per_row: Ints = np.zeros(peers.rows, np.int64)
        self.total = 0
        self.dropped = False
        """It is no longer kept up to date. Ask for it again."""
        self.groups: dict[_Group, None] = {}
        self.anchors: list[Pair | None] = []
        self._peers = peers
        self._layout = peers.layout
        self._per_domain: dict[Domains, Ints] = {}
        # A memoryview sets an element in a third of the time that NumPy takes. No copy takes a tally along.
        self._per_row = self.per_row.data
        self._summed: list[tuple[memoryview, memoryview]] = []

    def per_domain(self, domains: Domains) -> Ints:
        """Return the count in each domain. A last, extra element is 0, for rows that are in none."""
        if self._layout != self._peers.layout:
            self._layout, self._per_domain, self._summed = self._peers.layout, {}, []
        sums = self._per_domain.get(domains)
        if sums is None:
            sums = self._per_domain[domains] = np.zeros(domains.count + 1, np.int64)
            rows = self.per_row.nonzero()[0]
            np.add.at(sums, domains.of_row[rows], self.per_row[rows])
            sums[-1] = 0
            self._summed.append((domains.of_row.data, sums.data))
        return sums

    def add(self, row: int, amount: int) -> None:
        self._per_row[row] += amount
        self.total += amount
        if self._layout == self._peers.layout:
            for of_row, sums in self._summed:
                if (domain := of_row[row]) >= 0:
                    sums[domain] += amount


class _Group:
    """Pods that no selector can tell apart."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.members: dict[Pod, Node] = {}
        self.tallies: dict[Tally, None] = {}


class Peers:
    """Counts the pods on each node by selector, and by the terms, ports and claims that they bring."""

    def __init__(self, nodes: list[Node]) -> None:
        self.namespace_labels: Callable[[str], Mapping[str, str]]
        self.rows = 0
        self.layout = 0
        self.indexed = False
        """Whether any query was made. Until then, labels cost nothing."""
        self.holders: dict[Hashable, dict[Pod, Node]] = {}
        """The pods that carry each mark."""
        self.terms: dict[Term, int] = {}
        """The affinity terms of all pods that are held or nominated, and of some that were. Numbered."""
        self.terms_version = 0
        """Grows when `terms_selecting` may give another answer."""
        self._terms_at: dict[Pair | None, list[Term]] = {}
        self.ports: dict[HostPort, None] = {}
        """Likewise their host ports."""
        self.nominations = 0
        self._terms_kept = self._groups_kept = _FEWEST_KEPT
        self._nodes = nodes
        self._tallies: dict[Hashable, Tally] = {}
        self._groups: dict[Hashable, _Group] = {}
        self._groups_with: dict[Pair, dict[_Group, None]] = {}
        self._anchored: dict[Pair | None, dict[Tally, PodQuery]] = {}

    def __getstate__(self) -> dict[str, object]:
        """A copy counts afresh."""
        caches = ("_tallies", "_groups", "_groups_with", "_anchored")
        return {**vars(self), "indexed": False, **{name: {} for name in caches}}

    def matches(self, query: PodQuery, rules: Rules) -> bool:
        return query.selector.matches(rules.labels) and all(
            rules.namespace in scope.names
            or (
                scope.selector is not NOTHING
                and scope.selector.matches(self.namespace_labels(rules.namespace))
            )
            for scope in query.scopes
        )

    def matching(self, query: PodQuery) -> Tally:
        tally = self._tallies.pop(query, None) or self._tally_query(query)
        self._tallies[query] = tally
        return tally

    def carrying(self, mark: Hashable) -> Tally:
        tally = self._tallies.pop(mark, None)
        if tally is None:
            tally = self._new_tally(lambda pod: pod.template.rules.marks.count(mark), live_only=False)
            for pod, node in self.holders.get(mark, {}).items():
                tally.add(node.row, tally.weigh(pod))
        self._tallies[mark] = tally
        return tally

    def count(self, pod: Pod, node: Node, sign: int) -> None:
        rules = pod.template.rules
        for mark in rules.marks:
            self._count_mark(mark, pod, node, sign)
        if self.indexed:
            group = self._groups.get(rules.identity) or self._add_group(rules)
            for tally in group.tallies:
                if pod.terminating is None or not tally.live_only:
                    tally.add(node.row, sign)
            if sign > 0:
                group.members[pod] = node
            else:
                del group.members[pod]

    def count_as_terminating(self, pod: Pod, node: Node) -> None:
        if self.indexed:
            for tally in self._groups[pod.template.rules.identity].tallies:
                if tally.live_only:
                    tally.add(node.row, -1)

    def learn(self, rules: Rules) -> bool:
        """Note the rules' terms and ports. Return whether a term is new, and so may bear on other pods."""
        if rules.host_ports:
            self.ports.update(dict.fromkeys(rules.host_ports))
        if all(map(self.terms.__contains__, rules.terms)):
            return False
        terms = rules.terms
        if len(self.terms) > self._terms_kept and not self.nominations:
            terms = (*(term for term in self.terms if term in self.holders), *terms)
            self._terms_kept = max(_FEWEST_KEPT, 2 * (len(terms) - len(rules.terms)))
            self.terms, self._terms_at = {}, {}
        for term in terms:
            if term not in self.terms:
                self.terms[term] = len(self.terms)
                for anchor in rarest_pairs(term.selector, self._terms_at):
                    self._terms_at.setdefault(anchor, []).append(term)
        self.terms_version += 1
        return True

    def terms_selecting(self, rules: Rules) -> list[Term]:
        """Return the known terms that select pods with these rules, oldest first."""
        near = (term for anchor in (None, *rules.labels.items()) for term in self._terms_at.get(anchor, ()))
        queries = {
            term: PodQuery(term.selector, (Scope(term.namespaces, term.namespace_selector),)) for term in near
        }
        return sorted(
            (term for term in queries if self.matches(queries[term], rules)), key=self.terms.__getitem__
        )

    def resize(self, rows: int) -> None:
        if rows != self.rows:
            self.rows = rows
            self.forget()

    def forget(self) -> None:
        """Drop every tally, and all that depends on the labels of namespaces."""
        self.terms_version += 1
        for key in list(self._tallies):
            self._drop_tally(key)

    def _count_mark(self, mark: Hashable, pod: Pod, node: Node, sign: int) -> None:
        holders = self.holders.get(mark) or self.holders.setdefault(mark, {})
        if sign > 0:
            holders[pod] = node
        else:
            holders.pop(pod, None)
            if not holders:
                del self.holders[mark]
        if tally := self._tallies.get(mark):
            tally.add(node.row, sign)

    def _new_tally(self, weigh: Callable[[Pod], int], *, live_only: bool) -> Tally:
        if len(self._tallies) >= max(_FEWEST_KEPT, _COUNTS_KEPT // self.rows):
            self._drop_tally(next(iter(self._tallies)))
        return Tally(self, weigh, live_only)

    def _tally_query(self, query: PodQuery) -> Tally:
        if not self.indexed:
            self.indexed = True
            for node in self._nodes:
                for pod in node.held:
                    rules = pod.template.rules
                    (self._groups.get(rules.identity) or self._add_group(rules)).members[pod] = node
        tally = self._new_tally(
            lambda pod: self.matches(query, pod.template.rules), live_only=query.live_only
        )
        tally.anchors = rarest_pairs(query.selector, self._groups_with)
        for anchor in tally.anchors:
            self._anchored.setdefault(anchor, {})[tally] = query
            for group in self._groups_at(anchor):
                if self.matches(query, group.rules):
                    group.tallies[tally] = tally.groups[group] = None
                    for pod, node in group.members.items():
                        if pod.terminating is None or not query.live_only:
                            tally.add(node.row, 1)
        return tally

    def _groups_at(self, anchor: Pair | None) -> Iterable[_Group]:
        return self._groups.values() if anchor is None else self._groups_with.get(anchor, ())

    def _drop_tally(self, key: Hashable) -> None:
        tally = self._tallies.pop(key)
        tally.dropped = True
        for group in tally.groups:
            del group.tallies[tally]
        for anchor in tally.anchors:
            del self._anchored[anchor][tally]
            if not self._anchored[anchor]:
                del self._anchored[anchor]

    def _add_group(self, rules: Rules) -> _Group:
        # A trial empties and refills groups all the time, so the empty ones go only now and then.
        if len(self._groups) > self._groups_kept:
            for empty in [group for group in self._groups.values() if not group.members]:
                self._drop_group(empty)
            self._groups_kept = max(_FEWEST_KEPT, 2 * len(self._groups))
        group = self._groups[rules.identity] = _Group(rules)
        for pair in rules.labels.items():
            self._groups_with.setdefault(pair, {})[group] = None
        for anchor in (None, *rules.labels.items()):
            for tally, query in self._anchored.get(anchor, {}).items():
                if self.matches(query, rules):
                    group.tallies[tally] = tally.groups[group] = None
        return group

    def _drop_group(self, group: _Group) -> None:
        del self._groups[group.rules.identity]
        for tally in group.tallies:
            del tally.groups[group]
        for pair in group.rules.labels.items():
            del self._groups_with[pair][group]
            if not self._groups_with[pair]:
                del self._groups_with[pair]
