"""Each node's minimal victims, worked out on all the nodes at once: upstream's SelectVictimsOnNode."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ksim.cluster.apiserver.budgets import Budget, Budgets
from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.scheduler.nodes import Grid, Layer, Nodes, Slots
from ksim.scheduler.preemption.residents import PRIORITY, REQUESTS, START, by_importance, resident_table


class Victims:
    """Grids by node and slot. A node's slots are in upstream's order of importance."""

    def __init__(self, nodes: Nodes, rows: Ints, priority: int, spare: Callable[[Pod], bool] | None) -> None:
        self.nodes = nodes
        self._table = resident_table(nodes.snapshot, rows)
        self.priority: Ints = self._table[:, :, PRIORITY]
        self.start: Ints = self._table[:, :, START]
        self._slots = Slots(self._grid)
        self.chosen: Mask = self.priority < priority
        """At first all that may be evicted, and after `minimise` only the victims."""
        if spare is not None:
            self.chosen[self.chosen] = [not spare(pod) for pod in self._slots.pods[self.chosen]]
        self.violating: Mask = np.zeros_like(self.chosen)
        self.helps: Mask = np.zeros(len(rows), np.bool_)
        """The nodes on which the pod fits without their victims."""

    def minimise(
        self, fails: Callable[[Nodes], Mask], budgets: Budgets, key: Callable[[Pod], Any] | None = None
    ) -> None:
        """Take all off, and put each back that leaves room: first those that a budget guards, then by `key`."""
        requests = self._table[:, :, REQUESTS:]
        free = self.nodes.free_matrix() + np.einsum("ns,nsr->rn", self.chosen, requests, order="C")
        self.helps = ~fails(self._without(self.chosen, free))
        self.chosen &= self.helps[:, None]
        rank = self._ranks(key)
        if budgets:
            self._charge(budgets, rank)
        width = self.chosen.shape[1]
        turns = (rank + width * (~self.violating + 2 * ~self.chosen)).argsort(axis=1)
        lines = np.arange(len(turns))
        for slots in turns.T[: self.chosen.sum(axis=1).max()]:
            due = self.chosen[lines, slots]
            trial = self.chosen.copy()
            trial[lines, slots] = False
            demand = requests[lines, slots].T * due
            back = due & ~fails(self._without(trial, np.subtract(free, demand, order="C")))
            self.chosen[lines, slots] = due & ~back
            free -= demand * back

    def on(self, position: int) -> list[Pod]:
        pods = by_importance(self.nodes.node(position))
        return [pods[slot] for slot in self.chosen[position].nonzero()[0].tolist()]

    @cached_property
    def violations(self) -> Ints:
        count: Ints = (self.chosen & self.violating).sum(axis=1)
        return count

    def _without(self, absent: Mask, free: Ints) -> Nodes:
        layer = Layer(self._slots, lambda: -absent.astype(np.int64))
        return Nodes(self.nodes.snapshot, self.nodes.rows, free, (layer,))

    def _grid(self) -> Grid:
        grid = np.full(self.priority.shape, None, np.object_)
        for position in range(len(grid)):
            pods = by_importance(self.nodes.node(position))
            grid[position, : len(pods)] = pods
        return grid

    def _ranks(self, key: Callable[[Pod], Any] | None) -> Ints:
        """Return each pod's turn to be put back. Those with the highest key come first."""
        ranks: Ints = np.broadcast_to(np.arange(self.chosen.shape[1]), self.chosen.shape)
        if key is not None:
            ranks = ranks.copy()
            for position, pods in enumerate(self._slots.pods):
                keys = {slot: key(pods[slot]) for slot in self.chosen[position].nonzero()[0].tolist()}
                ranks[position, sorted(keys, key=keys.__getitem__, reverse=True)] = range(len(keys))
        return ranks

    def _charge(self, budgets: Budgets, rank: Ints) -> None:
        allowed: dict[Budget, int] = {}
        for position, pods in enumerate(self._slots.pods):
            charged: dict[Budget, int] = {}
            slots = self.chosen[position].nonzero()[0]
            for slot in slots[rank[position, slots].argsort()].tolist():
                for budget in guarding(budgets, pods[slot]):
                    if budget not in allowed:
                        allowed[budget] = budget.allowed
                    charged[budget] = charged.get(budget, 0) + 1
                    if charged[budget] > allowed[budget]:
                        self.violating[position, slot] = True


def guarding(budgets: Budgets, pod: Pod) -> list[Budget]:
    """To the scheduler, an empty selector covers nothing, and nothing covers a pod with no labels."""
    return [budget for budget in budgets.covering(pod) if budget.record.selector] if pod.labels else []
