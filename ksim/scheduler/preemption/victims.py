"""Each node's minimal victims, worked out on all the nodes at once: upstream's SelectVictimsOnNode."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ksim.cluster.apiserver.budgets import Budget, Budgets
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Pod
from ksim.engine.kernel import Kernel
from ksim.scheduler.fit.room import PRIORITY, REQUESTS, by_importance, pod_table
from ksim.scheduler.framework.nodes import Layer, Nodes, Slots, grid_of
from ksim.scheduler.search_kernels import NO_LINES


class Room(NamedTuple):
    """All that decides whether the pod fits, as `FilterCache` gives it."""

    needs: Ints
    kept: Ints


_NO_ROOM = Room(NO_LINES, NO_LINES)
_UNSIGNED = 2**31 - 1
"""Like `np.uint64`, it shows the compiler that an index does not count from the end."""


@Kernel
def _take_off(
    table: Ints,
    rows: Ints,
    priority: int,
    given: Ints,
    needs: Ints,
    kept: Ints,
    chosen: Mask,
    free: Ints,
    failed: Mask,
) -> None:
    """Take off the `chosen` that have a lower priority. Mark the nodes that still lack the `needs`.

    What is `kept` is taken out of `given` only for the length of the call.
    """
    for line in range(len(kept)):
        given[kept[line, 1], kept[line, 0]] -= kept[line, 2]
    for position in range(len(rows)):
        row = np.uint64(rows[position])
        for index in range(len(given)):
            free[position, index] = given[index, row]
        for slot in range(table.shape[1]):
            chosen[position, slot] &= table[row, slot, PRIORITY] < priority
            if chosen[position, slot]:
                for index in range(len(given)):
                    free[position, index] += table[row, slot, REQUESTS + index]
        for line in range(len(needs)):
            failed[position] |= free[position, np.uint64(needs[line, 0])] < needs[line, 1]
    for line in range(len(kept)):
        given[kept[line, 1], kept[line, 0]] += kept[line, 2]


@Kernel
def _reprieve(
    table: Ints, rows: Ints, turns: Ints, needs: Ints, failed: Mask, chosen: Mask, free: Ints, turn_of: Ints
) -> int:
    """On each node, put the pods back in turn, unless one would leave less than the `needs`.

    With no `needs` the filters must judge, so it stops after each turn, and returns how many nodes had one.
    The next call takes off again the pods on the nodes that then `failed`.
    """
    width, resources, tried = table.shape[1], free.shape[1], 0
    for position in range(len(rows)):
        row, turn = np.uint64(rows[position]), turn_of[position]
        if failed[position] and turn < 0:
            chosen[position, :] = False
        elif failed[position] and turn < width:
            chosen[position, turns[position, turn]] = True
            for index in range(resources):
                free[position, index] += table[row, turns[position, turn], REQUESTS + index]
        turn_of[position] = width
        for later in range(turn + 1, width):
            slot = np.uint64(turns[position, np.uint64(later)])
            fits = chosen[position, slot]
            for line in range(len(needs)):
                index = needs[line, 0] & _UNSIGNED
                fits &= free[position, index] - table[row, slot, REQUESTS + index] >= needs[line, 1]
            if fits:
                chosen[position, slot] = False
                for index in range(resources):
                    free[position, index] -= table[row, slot, REQUESTS + index]
                if not len(needs):
                    turn_of[position], tried = later, tried + 1
                    break
    return tried


class Victims:
    """Grids by node and slot. A node's slots are in upstream's order of importance."""

    def __init__(
        self, snapshot: Snapshot, rows: Ints, priority: int, spare: Callable[[Pod], bool] | None
    ) -> None:
        self.nodes, self.rows, self._priority = Nodes(snapshot, rows), rows, priority
        self.table = table = pod_table(snapshot, rows)
        """By row, where the others are by position."""
        self._slots = Slots(
            lambda: grid_of([by_importance(snapshot.nodes[row]) for row in rows], table.shape[1])
        )
        self.chosen: Mask = np.empty((len(rows), self.table.shape[1]), np.bool_)
        """At first all that are not spared, and in the end only the victims."""
        self.chosen.fill(True)
        if spare is not None:
            lower = self.table[rows, :, PRIORITY] < priority
            self.chosen[lower] = [not spare(pod) for pod in self._slots.pods[lower]]
        self.violations: Ints = np.zeros(len(rows), np.int64)
        """How many of each node's victims break a budget."""
        self.helps: Mask = np.zeros(len(rows), np.bool_)
        """The nodes on which the pod fits without their victims."""

    def select_victims_on_nodes(
        self, judge: Room | Callable[[Nodes], Mask], budgets: Budgets, key: Callable[[Pod], Any] | None = None
    ) -> None:
        """Take all off, and put each back that leaves room: those under a budget first, then by `key`."""
        table, rows, chosen, given = self.table, self.rows, self.chosen, self.nodes.snapshot.free
        needs, kept = judge if isinstance(judge, Room) else _NO_ROOM
        free, failed = np.empty((len(rows), len(given)), np.int64), self.helps
        _take_off.run(table, rows, self._priority, given, needs, kept, chosen, free, failed)
        if not isinstance(judge, Room):
            failed = judge(self._without(chosen, free))
        self.helps = ~failed
        rank = _in_slot_order(*chosen.shape) if key is None else self._ranks(key)
        violating = self._filter_pods_with_pdb_violation(budgets, rank) if budgets else None
        if violating is not None:
            rank = rank + chosen.shape[1] * ~violating
        turns = rank if key is None and violating is None else rank.argsort(axis=1)
        turn_of = np.empty(len(rows), np.int64)
        turn_of.fill(-1)
        while _reprieve.run(table, rows, turns, needs, failed, chosen, free, turn_of):
            assert not isinstance(judge, Room)
            failed = judge(self._without(chosen, free))
        if violating is not None:
            self.violations = (chosen & violating).sum(axis=1)

    def on(self, position: int) -> list[Pod]:
        pods = by_importance(self.nodes.node(position))
        return [pods[slot] for slot in self.chosen[position].nonzero()[0].tolist()]

    def _without(self, absent: Mask, free: Ints) -> Nodes:
        layer = Layer(self._slots, lambda: -absent.astype(np.int64))
        return Nodes(self.nodes.snapshot, self.rows, free.T.copy(), (layer,))

    def _ranks(self, key: Callable[[Pod], Any]) -> Ints:
        """Return each pod's turn to be put back. Those with the highest key come first."""
        ranks = _in_slot_order(*self.chosen.shape).copy()
        for position in self.helps.nonzero()[0].tolist():
            pods = self._slots.pods[position]
            keys = {slot: key(pods[slot]) for slot in self.chosen[position].nonzero()[0].tolist()}
            ranks[position, sorted(keys, key=keys.__getitem__, reverse=True)] = range(len(keys))
        return ranks

    def _filter_pods_with_pdb_violation(self, budgets: Budgets, rank: Ints) -> Mask:
        """Return the pods that would take a budget below zero, if all before them went too."""
        allowed: dict[Budget, int] = {}
        violating = np.zeros_like(self.chosen)
        for position in self.helps.nonzero()[0].tolist():
            pods = self._slots.pods[position]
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


def stopped_with(victims: Iterable[Pod]) -> list[Pod]:
    """Return the pods that hold room, and give it up if these are evicted: a gang stops as a whole."""
    jobs = ((victim.work and victim.work.members) or (victim,) for victim in victims)
    return [pod for pod in dict.fromkeys(pod for job in jobs for pod in job) if pod.assumed or pod.node]


def guarding(budgets: Budgets, pod: Pod) -> list[Budget]:
    """To the scheduler, an empty selector covers nothing, and nothing covers a pod with no labels."""
    return [budget for budget in budgets.covering(pod) if budget.record.selector] if pod.labels else []
