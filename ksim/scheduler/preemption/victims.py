"""Each node's minimal victims, worked out on all the nodes at once: upstream's SelectVictimsOnNode."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ksim.cluster.apiserver.budgets import Budget, Budgets
from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.scheduler.kernel import Kernel
from ksim.scheduler.nodes import Grid, Layer, Nodes, Slots
from ksim.scheduler.preemption.residents import PRIORITY, REQUESTS, by_importance, resident_table


@Kernel
def _take_off(table: Ints, chosen: Mask, free: Ints) -> None:
    for position in range(len(table)):
        for slot in range(table.shape[1]):
            if chosen[position, slot]:
                for index in range(len(free)):
                    free[index, position] += table[position, slot, REQUESTS + index]


@Kernel
def _next_turn(table: Ints, turns: Ints, failed: Mask, chosen: Mask, free: Ints, turn_of: Ints) -> int:
    """On each node, take off again the pod that did not fit, and put back the next. Return on how many."""
    width, tried = table.shape[1], 0
    for position in range(len(table)):
        turn = turn_of[position]
        if 0 <= turn < width and failed[position]:
            chosen[position, turns[position, turn]] = True
            for index in range(len(free)):
                free[index, position] += table[position, turns[position, turn], REQUESTS + index]
        turn += 1
        while turn < width and not chosen[position, turns[position, turn]]:
            turn += 1
        turn_of[position] = turn
        if turn < width:
            tried += 1
            chosen[position, turns[position, turn]] = False
            for index in range(len(free)):
                free[index, position] -= table[position, turns[position, turn], REQUESTS + index]
    return tried


class Victims:
    """Grids by node and slot. A node's slots are in upstream's order of importance."""

    def __init__(self, nodes: Nodes, rows: Ints, priority: int, spare: Callable[[Pod], bool] | None) -> None:
        self.nodes = nodes
        self.table = resident_table(nodes.snapshot, rows)
        self._slots = Slots(partial(_grid, nodes, self.table.shape[1]))
        self.chosen: Mask = self.table[:, :, PRIORITY] < priority
        """At first all that may be evicted, and after `minimise` only the victims."""
        if spare is not None:
            self.chosen[self.chosen] = [not spare(pod) for pod in self._slots.pods[self.chosen]]
        self.violations: Ints = np.zeros(len(rows), np.int64)
        """How many of each node's victims break a budget."""
        self.helps: Mask = np.zeros(len(rows), np.bool_)
        """The nodes on which the pod fits without their victims."""

    def minimise(
        self, fails: Callable[[Nodes], Mask], budgets: Budgets, key: Callable[[Pod], Any] | None = None
    ) -> None:
        """Take all off, and put each back that leaves room: those under a budget first, then by `key`."""
        chosen, free = self.chosen, self.nodes.free_matrix()
        _take_off.run(self.table, chosen, free)
        failed = fails(self._without(chosen, free))
        self.helps = ~failed
        chosen[failed.nonzero()[0]] = False
        rank = self._ranks(key)
        violating = self._charge(budgets, rank) if budgets else None
        if violating is not None:
            rank = rank + chosen.shape[1] * ~violating
        turns = rank if key is None and violating is None else rank.argsort(axis=1)
        turn_of = np.full(len(chosen), -1)
        while _next_turn.run(self.table, turns, failed, chosen, free, turn_of):
            failed = fails(self._without(chosen, free))
        if violating is not None:
            self.violations = (chosen & violating).sum(axis=1)

    def on(self, position: int) -> list[Pod]:
        pods = by_importance(self.nodes.node(position))
        return [pods[slot] for slot in self.chosen[position].nonzero()[0].tolist()]

    def _without(self, absent: Mask, free: Ints) -> Nodes:
        layer = Layer(self._slots, lambda: -absent.astype(np.int64))
        return Nodes(self.nodes.snapshot, self.nodes.rows, free, (layer,))

    def _ranks(self, key: Callable[[Pod], Any] | None) -> Ints:
        """Return each pod's turn to be put back. Those with the highest key come first."""
        ranks = _in_slot_order(*self.chosen.shape)
        if key is not None:
            ranks = ranks.copy()
            for position, pods in enumerate(self._slots.pods):
                keys = {slot: key(pods[slot]) for slot in self.chosen[position].nonzero()[0].tolist()}
                ranks[position, sorted(keys, key=keys.__getitem__, reverse=True)] = range(len(keys))
        return ranks

    def _charge(self, budgets: Budgets, rank: Ints) -> Mask:
        """Return the pods that would take a budget below zero, if all before them went too."""
        allowed: dict[Budget, int] = {}
        violating = np.zeros_like(self.chosen)
        for position, pods in enumerate(self._slots.pods):
            charged: dict[Budget, int] = {}
            slots = self.chosen[position].nonzero()[0]
            for slot in slots[rank[position, slots].argsort()].tolist():
                for budget in guarding(budgets, pods[slot]):
                    if budget not in allowed:
                        allowed[budget] = budget.allowed
                    charged[budget] = charged.get(budget, 0) + 1
                    if charged[budget] > allowed[budget]:
                        violating[position, slot] = True
        return violating


@lru_cache(maxsize=16)
def _in_slot_order(nodes: int, width: int) -> Ints:
    return np.tile(np.arange(width), (nodes, 1))


def _grid(nodes: Nodes, width: int) -> Grid:
    grid = np.full((len(nodes), width), None, np.object_)
    for position in range(len(grid)):
        pods = by_importance(nodes.node(position))
        grid[position, : len(pods)] = pods
    return grid


def guarding(budgets: Budgets, pod: Pod) -> list[Budget]:
    """To the scheduler, an empty selector covers nothing, and nothing covers a pod with no labels."""
    return [budget for budget in budgets.covering(pod) if budget.record.selector] if pod.labels else []
