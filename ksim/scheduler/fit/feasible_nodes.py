"""Upstream's search for enough feasible nodes, and the choice among them."""

from copy import copy

import numpy as np

from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.checker import FitChecker, PreFilterResult
from ksim.scheduler.fit.score_cache import NodeScores
from ksim.scheduler.framework.interface import Scores
from ksim.scheduler.search_kernels import add_scores, search

_NO_MASK: Mask = np.zeros(0, np.bool_)


class FeasibleNodes:
    """The nodes that the last search found, with their total scores. The next search overwrites them."""

    def __init__(self, cluster: Cluster, fit: FitChecker) -> None:
        self._snapshot, self._fit, self._nominator = cluster.snapshot, fit, fit.nominator
        self.next_start_node_index = 0
        self.count = 0
        self._best = 0
        """One of the rows with the highest total so far."""
        self._found: Ints = np.zeros((3, 0), np.int64)
        """The rows, their totals, and room for the kernel to work in."""
        self._width = 0
        self._fixed_ties = cluster.scenario.spec.scheduler.tie_break == "fixed"
        self._ties = cluster.stream("scheduler", "ties")
        self._draw = self._ties.next()
        """What settles the next tie."""

    def scratch_copy(self) -> "FeasibleNodes":
        """Return one whose searches start at the same node, and leave this one as it is."""
        scratch = copy(self)
        scratch._width = 0
        return scratch

    def only(self, node: Node) -> "FeasibleNodes":
        self.count, self._best = 1, node.row
        return self

    def find_nodes_that_pass_filters(
        self, plugins: ActivePlugins, pod: Pod, candidates: PreFilterResult
    ) -> "FeasibleNodes":
        """Search from where the last search stopped. The kernel filters and scores by resources itself."""
        snapshot, order = self._snapshot, candidates.nodes.rows
        size, self.count = len(snapshot.nodes), 0
        if order is None:
            order = snapshot.ordered() if snapshot.order is None else snapshot.order
            wanted = plugins.nodes_to_find
        else:
            wanted = plugins.profile.num_feasible_nodes_to_find(len(order))
        if not len(order):
            return self
        scores = pod.template.cache.get(plugins.score_cache)
        if type(scores) is not NodeScores or len(scores.by_row) < size:
            scores = plugins.score_cache.of(pod.template)
        needs_mask = plugins.other_filters or self._nominator.by_node
        rejected = self._rejected(plugins, pod, candidates) if needs_mask else _NO_MASK
        if rejected is None:
            return self
        if size >= self._width:
            self._found, self._width = np.zeros((3, 2 * size), np.int64), 2 * size
        self.count, processed, self._best = search.run(
            order,
            self.next_start_node_index,
            wanted,
            rejected,
            snapshot.load_versions,
            snapshot.allocatable,
            snapshot.free,
            snapshot.defaults,
            scores.recipe,
            plugins.score_cache.rule,
            scores.by_row,
            self._found,
            self._draw,
        )
        self.next_start_node_index = (self.next_start_node_index + processed) % size
        return self

    def rows(self) -> Ints:
        return np.array([self._best]) if self.count == 1 else self._found[0, : self.count].copy()

    def add_scores(self, scores: Scores, weight: int) -> None:
        self._best = add_scores.run(self._found, scores, weight, self._draw)

    def select_host(self) -> Node:
        """Return a node with the highest total. A draw settles a tie, or else the seeded order of nodes."""
        if self.count > 1:
            self._draw = self._ties.next()
            if self._fixed_ties:
                rows, totals = self._found[:2, : self.count]
                tied = rows[totals == totals.max()]
                ranks = self._snapshot.column("fixed order", self._rank, np.float64).values(tied)
                self._best = tied[ranks.argmin()]
        return self._snapshot.nodes[self._best]

    def _rank(self, node: Node) -> float:
        return self._ties.at(node.id)

    def _rejected(self, plugins: ActivePlugins, pod: Pod, candidates: PreFilterResult) -> Mask | None:
        """Return what the kernel cannot tell by itself, by row, or None if all are known to fail."""
        nominated = self._nominator.ahead_of(pod)
        if plugins.only_room and candidates is self._fit.all_nodes:
            cache = plugins.filter_cache(pod)
            if not nominated:
                return cache.barred
            shortages = cache.shortages(pod, nominated)
            return shortages.failed if shortages.passes else None
        filters = plugins.filters if nominated else plugins.other_filters
        return self._fit.rejected_rows(filters, pod, candidates, nominated) if filters else _NO_MASK
