"""The scheduling cycle: find feasible nodes, score them, pick one."""

from typing import NamedTuple

import numpy as np

from ksim.cluster.cluster import Cluster
from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Node, Pod
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.filtering import Ahead, rejected
from ksim.scheduler.framework import Only, Scores
from ksim.scheduler.kernel import Kernel
from ksim.scheduler.nodes import Nodes
from ksim.scheduler.nominator import Nominator
from ksim.scheduler.plan import Plan

_NO_ROWS: Ints = np.zeros(0, np.int64)


class Search(NamedTuple):
    """What PreFilter left to be searched."""

    nodes: Nodes
    by: tuple[BuiltIn, ...] = ()
    """The plugins that narrowed it, or the one that refused the pod."""
    refusal: str | None = None


@Kernel
def _window(failed: Mask, order: Ints, start: int, wanted: int, found: Ints) -> tuple[int, int]:
    """Find the first feasible nodes from `start` on. Return how many, and how many count as processed.

    Upstream stops on meeting one feasible node too many, and that one is the next search's first.
    """
    size = len(order)
    if failed.all():
        return 0, size
    count, position = 0, start % size
    for processed in range(size):
        found[count] = order[position]
        count += 0 if failed[order[position]] else 1
        if count > wanted:
            return wanted, processed
        position = position + 1 if position + 1 < size else 0
    return count, size


@Kernel
def _draw_best(totals: Scores, draw: float) -> int:
    """Return the position of one of the highest totals, each as likely as the others."""
    best, ties = totals.max(), 0
    for total in totals:
        ties += 1 if total == best else 0
    skip = int(draw * ties)
    for position in range(len(totals)):
        if totals[position] == best:
            if skip == 0:
                return position
            skip -= 1
    return 0


class Cycle:
    def __init__(self, cluster: Cluster, nominator: Nominator) -> None:
        self.cursor = 0
        """Where the next search starts, in upstream's order of nodes."""
        self._cluster, self._snapshot, self._nominator = cluster, cluster.snapshot, nominator
        self.everywhere = Search(Nodes(cluster.snapshot))
        self._ties = cluster.stream("scheduler", "ties")
        self._fixed = cluster.scenario.spec.scheduler.tie_break == "fixed"

    def pre_filter(self, plan: Plan, pod: Pod) -> Search:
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

    def ahead_of(self, pod: Pod) -> Ahead | None:
        return self._nominator.ahead_of(pod) if self._nominator.by_node else None

    def feasible(self, plan: Plan, pod: Pod, search: Search) -> Ints:
        """Return the rows in this attempt's window, and move the cursor past them."""
        nodes, snapshot = search.nodes, self._snapshot
        ahead = self._nominator.ahead_of(pod) if self._nominator.by_node else None
        if nodes.rows is None:
            order, wanted = snapshot.order, plan.full_window
        else:
            order, wanted = np.arange(len(nodes)), plan.window(len(nodes))
        if not len(order):
            return _NO_ROWS
        if pod.nominated is not None and pod.nominated.row >= 0:
            rows = np.array([pod.nominated.row])
            if not rejected(plan.filters, pod, Nodes(snapshot, rows), ahead)[0]:
                return rows
        failed, found = rejected(plan.filters, pod, nodes, ahead), np.empty(wanted + 1, np.int64)
        count, processed = _window.run(failed, order, self.cursor, wanted, found)
        self.cursor = (self.cursor + processed) % len(snapshot.nodes)
        return found[:count] if nodes.rows is None else nodes.rows[found[:count]]

    def select(self, plan: Plan, pod: Pod, rows: Ints) -> Node:
        """Score the feasible nodes and return the best. A single one is not scored."""
        if len(rows) == 1:
            return self._snapshot.nodes[int(rows[0])]
        nodes, totals = Nodes(self._snapshot, rows), None
        for plugin, weight in plan.scorers:
            scores = plugin.score_nodes(pod, nodes)
            if scores is not None:
                scores = scores if weight == 1 else scores * weight
                totals = scores if totals is None else totals + scores
        if totals is None:
            totals = np.zeros(len(rows), np.int64)
        if self._fixed:
            best = rows[totals == totals.max()]
            ranks = self._snapshot.column("fixed order", self._rank, np.float64).values(best)
            return self._snapshot.nodes[int(best[ranks.argmin()])]
        return self._snapshot.nodes[rows.item(_draw_best.run(totals, self._ties.next()))]

    def _rank(self, node: Node) -> float:
        return self._ties.at(node.id)
