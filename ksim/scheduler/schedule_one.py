"""The scheduling cycle: find feasible nodes, score them, pick one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ksim.cluster.cluster import Cluster
from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Node, Pod
from ksim.scheduler import search_kernels
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.filters import Nominated, run_filter_plugins
from ksim.scheduler.fit.nominator import Nominator
from ksim.scheduler.fit.score_cache import NodeScores
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import Only
from ksim.scheduler.framework.nodes import Nodes

_NO_ROWS: Ints = np.zeros(0, np.int64)
_MANY = 1000
_NO_MASK: Mask = np.zeros(0, np.bool_)
_search, _add_scores = search_kernels.search, search_kernels.add_scores


@dataclass(slots=True)
class Search:
    """What PreFilter left to be searched."""

    nodes: Nodes
    by: tuple[BuiltIn, ...] = ()
    """The plugins that narrowed it, or the one that refused the pod."""
    refusal: str | None = None


class SchedulingCycle:
    def __init__(self, cluster: Cluster, nominator: Nominator) -> None:
        self.cursor = 0
        """Where the next search starts, in upstream's order of nodes."""
        self.on_selecting: Callable[[Pod, Ints], object] | None = None
        """Told of the feasible rows before a node is picked. It must start no search of its own."""
        self._cluster, self._snapshot, self._nominator = cluster, cluster.snapshot, nominator
        self.everywhere = Search(Nodes(cluster.snapshot))
        self._ties = cluster.stream("scheduler", "ties")
        self._fixed = cluster.scenario.spec.scheduler.tie_break == "fixed"
        self._draws = iter(self._ties)
        self._draw = next(self._draws)
        """What settles the next tie."""
        self._window: Ints = np.zeros((3, 0), np.int64)
        """The rows that the last search found, their totals, and room for the kernel to work in."""
        self._width = 0

    def pre_filter(self, plan: ActivePlugins, pod: Pod) -> Search:
        by: list[BuiltIn] = []
        names: list[str] = []
        for plugin in plan.pre_filters:
            answer = plugin.pre_filter(pod, self.everywhere.nodes)
            if isinstance(answer, Only):
                names = [name for name in answer.names if not by or name in names]
                by.append(plugin)
            elif answer is not None:
                return Search(Nodes(self._snapshot, _NO_ROWS), (plugin,), answer)
        if not by:
            return self.everywhere
        nodes = [self._cluster.nodes.get(name) for name in dict.fromkeys(names)]
        return Search(
            Nodes(self._snapshot, np.array([node.row for node in nodes if node], np.int64)), tuple(by)
        )

    def ahead_of(self, pod: Pod) -> Nominated | None:
        return self._nominator.ahead_of(pod) if self._nominator.by_node else None

    def feasible(self, plan: ActivePlugins, pod: Pod, search: Search) -> Ints:
        """Return the rows in the window. It draws nothing, and moves the cursor only if it fails."""
        cursor = self.cursor
        count, row = self._find(plan, pod, search)
        if count:
            self.cursor = cursor
        return self._rows(count, row)

    def choose(self, plan: ActivePlugins, pod: Pod, search: Search) -> Node | None:
        """Return the best node in the window, and move the cursor past it. A single one is not scored."""
        count, row = self._find(plan, pod, search)
        if self.on_selecting is not None and count:
            self.on_selecting(pod, self._rows(count, row))
        if count > 1:
            if plan.scorers or self._fixed:
                row = self._best(plan, pod, count, row)
            self._draw = next(self._draws)
        return self._snapshot.nodes[row] if count else None

    def _find(self, plan: ActivePlugins, pod: Pod, search: Search) -> tuple[int, int]:
        """Return how many nodes the window has, and the best row by the scores of the score_cache."""
        snapshot = self._snapshot
        size = len(snapshot.nodes)
        if search is self.everywhere:
            order = snapshot.ordered() if snapshot.order is None else snapshot.order
            wanted = plan.full_window
        else:
            assert search.nodes.rows is not None
            order, wanted = search.nodes.rows, plan.window(len(search.nodes))
        if not len(order):
            return 0, 0
        ratings = pod.template.cache.get(plan.score_cache)
        if type(ratings) is not NodeScores or len(ratings.by_row) < size:
            ratings = plan.score_cache.of(pod.template)
        failed: Mask | None = _NO_MASK
        if plan.other_filters or ratings.scarce or self._nominator.by_node or pod.nominated is not None:
            ahead = self.ahead_of(pod)
            if pod.nominated is not None and self._fits_on(plan, pod, pod.nominated.row, ahead):
                return 1, pod.nominated.row
            failed = self._failed_rows(plan, pod, search, ahead, scarce=ratings.scarce)
        if failed is None:
            return 0, 0
        if size >= self._width:
            self._window, self._width = np.zeros((3, 2 * size), np.int64), 2 * size
        count, processed, row = _search.run(
            order,
            self.cursor,
            wanted,
            failed,
            snapshot.load_versions,
            snapshot.allocatable,
            snapshot.free,
            snapshot.defaults,
            ratings.recipe,
            plan.score_cache.rule,
            ratings.by_row,
            self._window,
            self._draw,
        )
        self.cursor = (self.cursor + processed) % size
        ratings.scarce = count < 2 and processed > _MANY
        return count, row

    def _fits_on(self, plan: ActivePlugins, pod: Pod, row: int, ahead: Nominated | None) -> bool:
        if row >= 0 and plan.only_room:
            return plan.filter_cache(pod).passes(pod, ahead, row)
        return (
            row >= 0
            and not run_filter_plugins(plan.filters, pod, Nodes(self._snapshot, np.array([row])), ahead)[0]
        )

    def _failed_rows(
        self, plan: ActivePlugins, pod: Pod, search: Search, ahead: Nominated | None, *, scarce: bool
    ) -> Mask | None:
        """Return what the search cannot tell by itself, by row, or None if all are known to fail."""
        if plan.only_room and search is self.everywhere:
            check = plan.filter_cache(pod)
            if not (ahead or scarce):
                return check.barred
            verdicts = check.verdicts(pod, ahead)
            return verdicts.failed if verdicts.passes else None
        if not (ahead or plan.other_filters):
            return _NO_MASK
        failed = run_filter_plugins(plan.filters if ahead else plan.other_filters, pod, search.nodes, ahead)
        if search is self.everywhere:
            return failed
        by_row = np.zeros(len(self._snapshot.nodes), np.bool_)
        by_row[search.nodes.rows] = failed
        return by_row

    def _rows(self, count: int, best: int) -> Ints:
        return np.array([best]) if count == 1 else self._window[0, :count].copy()

    def _best(self, plan: ActivePlugins, pod: Pod, count: int, row: int) -> int:
        """Return the best row by all the scores. `row` is the best by the score_cache's."""
        rows = self._window[0, :count].copy()
        nodes = Nodes(self._snapshot, rows)
        for plugin, weight in plan.scorers:
            scores = plugin.score_nodes(pod, nodes)
            if scores is not None:
                row = _add_scores.run(self._window, scores, weight, self._draw)
        if not self._fixed:
            return row
        totals = self._window[1, :count]
        best = rows[totals == totals.max()]
        ranks = self._snapshot.column("fixed order", self._rank, np.float64).values(best)
        return int(best[ranks.argmin()])

    def _rank(self, node: Node) -> float:
        return self._ties.at(node.id)
