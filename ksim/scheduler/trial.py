"""Trying placements out on the snapshot. No watcher hears of them, and all are taken back."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from ksim.api.kubernetes.node import Taint
from ksim.cluster.cache.peers import Mask
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.filters import node_statuses
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.preemption.victims import stopped_with
from ksim.scheduler.queue.retry_when import FitError
from ksim.scheduler.schedule_one import SchedulingCycle


class Trial:
    """The filters see each change at once, and a `with` block undoes its own. Call no verb inside one."""

    def __init__(self, cycle: SchedulingCycle) -> None:
        self._cycle, self._fit, self.snapshot = cycle, cycle.fit, cycle.fit.snapshot
        self._undo: list[Callable[[], None]] = []
        self._blocks: list[int] = []

    def __enter__(self) -> Self:
        self._blocks.append(self.mark())
        return self

    def __exit__(self, *_: object) -> None:
        self.revert(self._blocks.pop())

    def mark(self) -> int:
        """Return a point to revert to."""
        return len(self._undo)

    def revert(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    # Changing

    def add_node(self, node: Node) -> None:
        self._undo.append(partial(setattr, self.snapshot, "order", self.snapshot.order))
        self.snapshot.add_node(node)
        self._undo.append(partial(self.snapshot.remove_node, node))

    def add_pod(self, pod: Pod, node: Node) -> None:
        """The pod must be on no other node. It need not exist in the cluster."""
        self.snapshot.add_pod(pod, node)
        self._undo.append(partial(self.snapshot.remove_pod, pod, node))

    def remove_pod(self, pod: Pod, node: Node | None) -> None:
        if node is not None and pod in node.held:
            self.snapshot.remove_pod(pod, node)
            self._undo.append(partial(self.snapshot.add_pod, pod, node))

    def ignore_nominations(self, pods: Container[Pod]) -> None:
        nominator = self._fit.nominator
        self._undo.append(partial(setattr, nominator, "by_node", nominator.by_node))
        kept = {node: [pod for pod in there if pod not in pods] for node, there in nominator.by_node.items()}
        nominator.by_node = {node: there for node, there in kept.items() if there}

    @contextmanager
    def tainted(self, node: Node, taint: Taint) -> Iterator[None]:
        """The taint goes at the end of this block, and other changes stay."""
        before, node.taints = node.taints, (*node.taints, taint)
        self.snapshot.update_node(node)
        yield
        node.taints = before
        self.snapshot.update_node(node)

    # Placing as the scheduler would

    def schedule(self, pod: Pod, *, scored: bool = True) -> Node | None:
        """Put the pod on the best node, or unscored on the first that fits, which draws no number."""
        cycle, plugins = self._cycle, self._fit.plugins_for(pod)
        candidates = self._fit.run_pre_filter_plugins(plugins, pod)
        start = cycle.feasible.next_start_node_index
        feasible = cycle.find_nodes_that_fit_pod(plugins, pod, candidates)
        if not feasible.count:
            return None
        if scored:
            node = cycle.prioritize_nodes(plugins, pod, feasible).select_host()
        else:
            node, feasible.next_start_node_index = self.snapshot.nodes[feasible.rows()[0]], start
        self.add_pod(pod, node)
        return node

    def preempt(self, pod: Pod) -> FitError:
        """Ask PostFilter for a pod that fits nowhere. Its victims, if any, go at once with their gangs."""
        plugins = self._fit.plugins_for(pod)
        error = self._cycle.diagnoser.diagnose(plugins, pod, self._fit.run_pre_filter_plugins(plugins, pod))
        if error.preemption is not None:
            for victim in stopped_with(error.preemption.victims):
                self.remove_pod(victim, victim.assumed or victim.node)
            self.add_pod(pod, error.preemption.node.record)
        return error

    # Asking as an autoscaler would: with no scores, and no room kept for nominated pods

    def rejected_rows(self, pod: Pod) -> Mask:
        plugins = self._fit.plugins_for(pod)
        candidates = self._fit.run_pre_filter_plugins(plugins, pod)
        return self._fit.rejected_rows(plugins.filters, pod, candidates, None)

    def first_fit(self, pod: Pod, among: Mask, start: int = 0, hint: Node | None = None) -> Node | None:
        """Return the hinted node if the pod fits there, or else the first from the row `start` on."""
        plugins, hinted = self._fit.plugins_for(pod), hint is not None and hint.row >= 0 and among[hint.row]
        if hint and hinted and plugins.only_room and self._fit.fits(plugins, pod, hint, nominees=False):
            return hint
        fitting = among & ~self.rejected_rows(pod) if len(among) else among
        if hint and hinted and fitting[hint.row]:
            return hint
        rows = fitting.nonzero()[0]
        return self.snapshot.nodes[rows[rows.searchsorted(start) % len(rows)]] if len(rows) else None

    def check_predicates(self, pod: Pod, node: Node) -> list[str]:
        """Return why the pod does not fit on a node that PreFilter cannot know, in the filters' words."""
        plugins = self._fit.plugins_for(pod)
        candidates = self._fit.run_pre_filter_plugins(plugins, pod)
        if candidates.by:
            return [candidates.refusal or "PreFilter filtered the Node out"]
        statuses = node_statuses(plugins.filters, pod, Nodes.of(self.snapshot, node))
        return [status.reason for status in statuses if status.reason]
