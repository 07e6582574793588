"""Shows a plan to the real filters and scores. The snapshot is changed only when, and where, they look."""

from collections.abc import Iterable

from ksim.cluster.cache.peers import Ints
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.checker import PreFilterResult
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.gangs.placement import all_fit, in_free_room
from ksim.scheduler.jobs.table import COMES, JobTable
from ksim.scheduler.schedule_one import SchedulingCycle
from ksim.scheduler.trial import Trial

Moves = list[tuple[Pod, Node, int]]
"""A plan's pods that come to a node or leave it, in order."""


class PlanTrial(Trial):
    """The trial of one decision. A policy may weigh several plans, and it holds one at a time."""

    def __init__(self, cycle: SchedulingCycle, table: JobTable) -> None:
        super().__init__(cycle)
        self._in_flux, self._nominated = table.in_flux, table.nominated
        self._moves: Moves | None = None
        self._shown = 0
        self._settled: set[Node] = set()

    def clear(self) -> None:
        self.revert(0)
        self._moves, self._shown, self._settled = None, 0, set()

    def show(self, moves: Moves, places: Ints | None = None) -> None:
        """With `places`, only the rows that have some need be right."""
        if moves is not self._moves:
            self.clear()
            self._moves = moves
            if self._nominated:
                self.ignore_nominations(self._nominated)
        wanted = (node for node in self._in_flux if places is None or (node.row >= 0 and places[node.row]))
        self._settle(wanted)
        for pod, node, sign in moves[self._shown :]:
            self._settle((node,))
            self._move(pod, node, sign)
        self._shown = len(moves)

    def choose(self, pods: list[Pod], places: Ints, *, anywhere: bool) -> list[Node] | None:
        """Return a node for each pod, within the number of places on each row. It leaves no trace."""
        if anywhere and len(pods) > 1:
            found = in_free_room(self._cycle, pods, len(pods)).nodes
            return [found[pod] for pod in pods] if len(found) == len(pods) else None
        cycle, nodes, places = self._cycle, list[Node](), places.copy()
        with self:
            for pod in pods:
                plugins, rows = self._fit.plugins_for(pod), places.nonzero()[0]
                allowed = self._fit.run_pre_filter_plugins(plugins, pod)
                if allowed.nodes.rows is not None:
                    rows = allowed.nodes.rows[places[allowed.nodes.rows] > 0]
                among = PreFilterResult(Nodes(self.snapshot, rows))
                feasible = cycle.feasible.find_nodes_that_pass_filters(plugins, pod, among)
                if not feasible.count:
                    return None
                nodes.append(node := cycle.prioritize_nodes(plugins, pod, feasible).select_host())
                places[node.row] -= 1
                if len(nodes) < len(pods):
                    self.add_pod(pod, node)
        return nodes

    def all_fit(self, pods: list[Pod], nodes: list[Node]) -> bool:
        return all_fit(self._cycle, zip(pods, nodes, strict=True))

    def _settle(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._settled:
                self._settled.add(node)
                for pod, sign in self._in_flux.get(node, {}).items():
                    self._move(pod, node, sign)

    def _move(self, pod: Pod, node: Node, sign: int) -> None:
        (self.add_pod if sign == COMES else self.remove_pod)(pod, node)
