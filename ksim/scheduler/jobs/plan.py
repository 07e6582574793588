"""Which jobs are to run, and where.

A running job stays on its nodes until the plan needs the room. It is then lifted off, the last of the plan
before first. If it is placed after all, the newcomers that took its room look elsewhere, and only if they
cannot does it migrate. So a new job ends up where the jobs that are left out were.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ksim.api.errors import suggest
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.records import Node
from ksim.cluster.template import Template
from ksim.scheduler.framework.nodes import Layer, NodeInfo, Nodes
from ksim.scheduler.jobs import kernels
from ksim.scheduler.jobs.job import EXPECTED, Job, slot_of, slots_of
from ksim.scheduler.jobs.kernels import (
    BARRED,
    FIRST,
    FREE,
    LATER,
    LIFTED,
    MOST,
    NEEDS,
    PLACED,
    RUNNING,
    WAITING,
)
from ksim.scheduler.jobs.plan_trial import Moves, PlanTrial
from ksim.scheduler.jobs.table import COMES, LEAVES, JobTable

Where = Iterable[NodeInfo | str] | NodeInfo | str

_MOST_FAILED = 64
_NO_RESERVATION: Mask = np.zeros(0, np.bool_)
_TICK = 1e-7


class _Newcomer(NamedTuple):
    """Where a plan has a job that does not run there yet."""

    nodes: list[Node]
    allowed: Mask | None
    is_plain: bool


class Plan:
    """The jobs that are to run from now on. Nothing happens until the policy returns it."""

    def __init__(self, table: JobTable, trial: PlanTrial, running: Ints, keep: Ints) -> None:
        self._table, self.trial, self._running = table, trial, running
        self._states = table.states[: len(table.jobs)].copy()
        self._rows = table.rows
        """Copied before the first change."""
        self._rooms: Ints = np.empty((3, *table.free.shape), np.int64)
        self._rooms[FREE] = table.free
        self._rooms[MOST] = table.free if keep is running else table.without_jobs
        self._failed: Ints = np.zeros((_MOST_FAILED, table.lines.shape[1]), np.int64)
        self._refused: set[tuple[Template, int]] = set()
        self._placed: Ints = np.empty(len(self._states) + 1, np.int64)
        self._staying: list[int] = []
        """Running jobs that were placed one by one, and that the arrays do not show yet."""
        self._is_long = _NO_RESERVATION
        """By slot, whether a job is expected to run past the time of the reservation."""
        self._moves: Moves = []
        self._newcomers: dict[Job, _Newcomer] = {}
        self._placed[0] = 0
        if keep is running:
            self._states[running] = PLACED
            self._placed[0], self._placed[1 : len(running) + 1] = len(running), running
            return
        if len(keep) and len(strangers := keep[self._states[keep] != RUNNING]):
            raise ValueError(f"`keep` has the job {table.jobs[strangers[0]].name}, which is not running")
        self._place_each(keep)

    def place(self, job: Job, nodes: Where | None = None) -> bool:
        """Add the job if all its pods fit beside those placed so far, on any of `nodes` if they are given."""
        slot = slot_of(self._table, job)
        if nodes is None and self._states[slot] == RUNNING and self._is_long is _NO_RESERVATION:
            self._staying.append(slot)
            return True
        if nodes is None:
            return self._place_each(np.array([slot]), blocking=True) is None
        self._catch_up()
        allowed = self._mask_of(nodes)
        if self._states[slot] != PLACED:
            return self._place(job, allowed)
        if not _are_within(self._nodes_of(job), allowed):
            raise ValueError(f"the plan has the job {job.name} on other nodes already")
        return True

    def place_each(self, jobs: Iterable[Job]) -> None:
        """Do as `place` does for each in turn. With `Jobs` it is far quicker than a loop."""
        self._place_each(slots_of(self._table, jobs))

    def place_until_blocked(self, jobs: Iterable[Job]) -> Job | None:
        """Place them in turn, up to the first that does not fit, and return that one."""
        return self._place_each(slots_of(self._table, jobs), blocking=True)

    def fits(self, job: Job, nodes: Where | None = None) -> bool:
        """Return whether there is room for it, and do not place it."""
        self._catch_up()
        allowed = None if nodes is None else self._mask_of(nodes)
        state = self._states[slot_of(self._table, job)]
        if state == PLACED or (state == RUNNING and _are_within(job.placed_on, allowed)):
            return _are_within(self._nodes_of(job), allowed)
        if self._table.is_plain(job):
            return self._places(MOST, job, self._limits(job, allowed))[1] >= len(job.members)
        if state == RUNNING:
            self._lift([job.slot])
        found = self._find_room(job, allowed)
        if found:
            self._take_out(job)
        return found

    def fitting(self, jobs: Iterable[Job]) -> Mask:
        """Return `fits` for each of them."""
        self._catch_up()
        table, slots = self._table, slots_of(self._table, jobs)
        fitting: Mask = self._states[slots] != WAITING
        waiting, position = (~fitting).nonzero()[0], 0
        for at in fitting.nonzero()[0].tolist():
            fitting[at] = self.fits(table.jobs[slots[at]])
        order = slots[waiting]
        while (position := self._skip(order, position, False)[0]) < len(order):
            job = table.jobs[order[position]]
            fitting[waiting[position]] = table.is_plain(job) or self.fits(job)
            position += 1
        return fitting

    def has(self, jobs: Iterable[Job]) -> Mask:
        """Return, for each of them, whether it is placed."""
        self._catch_up()
        placed: Mask = self._states[slots_of(self._table, jobs)] == PLACED
        return placed

    def reserve(self, job: Job) -> float:
        """Keep room for a job that does not fit yet, from when the placed jobs are expected to have left it.

        Return that time. A job that would delay it no longer fits.
        """
        if self._is_long is not _NO_RESERVATION:
            raise ValueError("a plan has only one reservation")
        self._catch_up()
        table, line, wait = self._table, self._table.lines[slot_of(self._table, job)], 0.0
        left, placed = table.trends(EXPECTED), self.placed()
        order, later = table.sort(placed, left.take(placed), "ends"), self._rooms[LATER]
        later[:] = self._rooms[MOST]
        limits = self._limits(job, None)
        places, total = self._places(LATER, job, limits)
        at_once, gone = places.copy(), 0
        if total < len(job.members):
            gone = self._vacate(order, PLACED, later, job, limits, places, total)
            if gone < 0:
                return math.inf
            wait = float(left[order[gone - 1]])
        self._is_long = left > wait + _TICK
        self._shift(LATER, order[gone : len(order) - np.count_nonzero(self._is_long.take(order))], 1)
        rows, missing = places.nonzero()[0], len(job.members)
        # Nodes that are free already go last, so that they may be backfilled.
        for row in rows[at_once[rows].argsort(kind="stable")][:missing].tolist():
            pods = min(places[row], missing)
            later[:, row] -= pods * line[NEEDS:]
            missing -= pods
        return table.clock.now + wait

    @property
    def nodes(self) -> Nodes:
        """The nodes, with what is free on each beside the jobs placed so far."""
        self._catch_up()
        return self.view_of(self._table, self._rooms[MOST].copy())

    # The rest is for the scheduler.

    @staticmethod
    def view_of(table: JobTable, free: Ints) -> Nodes:
        return Nodes(table.snapshot, None, free, (Layer.of(lambda: [[]] * free.shape[1], 1),))

    def placed(self) -> Ints:
        self._catch_up()
        return self._placed[1 : self._placed[0] + 1]

    def left_out(self) -> list[Job]:
        self._catch_up()
        started = sum(not job.placed_on for job in self._newcomers)
        if self._placed[0] - started == len(self._running):
            return []
        slots = self._running[self._states.take(self._running) != PLACED]
        return [self._table.jobs[slot] for slot in slots.tolist()]

    def newcomers(self) -> list[tuple[Job, list[Node]]]:
        return [(job, newcomer.nodes) for job, newcomer in self._newcomers.items()]

    def _catch_up(self) -> None:
        if self._staying:
            staying, self._staying = np.array(self._staying), []
            self._place_each(staying)

    def _place_each(self, slots: Ints, *, blocking: bool = False) -> Job | None:
        self._catch_up()
        position = 0
        while position < len(slots):
            position, may_fit = self._skip(slots, position, blocking)
            if position < len(slots):
                job: Job = self._table.jobs[slots[position]]
                if not (may_fit and self._place(job, None)) and blocking:
                    return job
            position += 1
        return None

    def _skip(self, slots: Ints, start: int, blocking: bool) -> tuple[int, bool]:
        table = self._table
        return kernels.skip.run(
            *(slots, start, blocking, self._states, table.lines, self._rows, table.demands),
            *(table.barred, self._rooms, self._is_long, self._failed, self._placed, self._running),
        )

    def _place(self, job: Job, allowed: Mask | None) -> bool:
        if self._states[job.slot] == RUNNING:
            self._lift([job.slot])
        state = self._states[job.slot]
        stays = state == LIFTED and _are_within(job.placed_on, allowed) and self._stay(job)
        if not (stays or (state in (WAITING, LIFTED) and self._find_room(job, allowed))):
            return False
        self._placed[0] += 1
        self._placed[self._placed[0]] = job.slot
        self._refused.clear()
        return True

    def _stay(self, job: Job) -> bool:
        """Put a lifted job back, if the newcomers that it crowds out find room elsewhere."""
        self._put(job, job.placed_on, COMES)
        if self._is_long_job(job) and self._overfills(LATER, job, job.placed_on):
            self._put(job, job.placed_on, LEAVES)
            return False
        home = set(job.placed_on)
        crowded = {other: new for other, new in self._newcomers.items() if self._is_crowded(other, new, home)}
        for other in crowded:
            self._take_out(other)
        if all(self._find_room(other, before.allowed) for other, before in crowded.items()):
            if crowded:
                self._failed[0, 0] = 0
            return True
        for other in crowded:
            if other in self._newcomers:
                self._take_out(other)
        self._put(job, job.placed_on, LEAVES)
        for other, before in crowded.items():
            self._newcomers[other] = before
            self._put(other, before.nodes, COMES)
        return False

    def _is_crowded(self, job: Job, newcomer: _Newcomer, nodes: set[Node]) -> bool:
        if newcomer.is_plain:
            shared = nodes.intersection(newcomer.nodes)
            return bool(shared) and self._overfills(FREE, job, shared)
        self.trial.show(self._moves)
        return not self.trial.all_fit(job.members, newcomer.nodes)

    def _overfills(self, room: int, job: Job, nodes: Iterable[Node]) -> bool:
        needs = self._table.lines[job.slot, NEEDS:].tolist()
        lefts = (self._rooms[room, :, node.row].tolist() for node in nodes if node.row >= 0)
        return any(need and free < 0 for left in lefts for need, free in zip(needs, left, strict=True))

    def _find_room(self, job: Job, allowed: Mask | None) -> bool:
        """In free room if it can, or else in that of as few running jobs as may be."""
        table, count, limits = self._table, len(job.members), self._limits(job, allowed)
        kind = job.members[0].template, count
        places, total = self._places(FREE, job, limits)
        if total < count:
            if self._places(MOST, job, limits)[1] < count:
                return False
            self._lift_for(job, limits, places, total)
            places, total = self._places(FREE, job, limits)
        is_plain = table.is_plain(job)
        if is_plain and total == count:
            rows = places.nonzero()[0]
            nodes = [table.snapshot.nodes[row] for row in rows.repeat(places[rows]).tolist()]
        elif allowed is None and kind in self._refused:
            return False
        else:
            anywhere = allowed is None and not (is_plain or self._is_long_job(job))
            self.trial.show(self._moves, places if is_plain else None)
            chosen = self.trial.choose(job.members, places, anywhere=anywhere)
            if chosen is None and len(rest := self._running[self._states[self._running] == RUNNING]):
                self._lift(rest.tolist())
                self.trial.show(self._moves)
                chosen = self.trial.choose(job.members, self._places(FREE, job, limits)[0], anywhere=anywhere)
            if chosen is None:
                if anywhere and count == 1 and table.fit.plugins_for(job.members[0]).declared:
                    self._refused.add(kind)
                return False
            nodes = chosen
        self._newcomers[job] = _Newcomer(nodes, allowed, is_plain)
        self._put(job, nodes, COMES)
        return True

    def _lift_for(self, job: Job, limits: Ints, places: Ints, total: int) -> None:
        table, before, order = self._table, places.copy(), self._table.placed[::-1].copy()
        order = order[: self._vacate(order, RUNNING, self._rooms[FREE].copy(), job, limits, places, total)]
        count = kernels.on_rows.run(order, self._states, table.lines, self._rows, places > before, order)
        self._lift(order[:count].tolist())

    def _vacate(
        self, order: Ints, state: int, room: Ints, job: Job, limits: Ints, places: Ints, total: int
    ) -> int:
        table, missing = self._table, len(job.members) - total
        return kernels.vacate.run(
            *(order, state, self._states, table.lines, self._rows, table.demands),
            *(room, table.lines[job.slot], limits, places, missing),
        )

    def _lift(self, slots: list[int]) -> None:
        self._shift(FREE, np.array(slots, np.int64), 1)
        for slot in slots:
            self._states[slot], job = LIFTED, self._table.jobs[slot]
            self._moves += [(pod, node, LEAVES) for pod, node in zip(job.members, job.placed_on, strict=True)]

    def _take_out(self, job: Job) -> None:
        self._put(job, self._newcomers.pop(job).nodes, LEAVES)
        self._refused.clear()

    def _put(self, job: Job, nodes: list[Node], sign: int) -> None:
        if self._rows is self._table.rows:
            self._rows = self._rows.copy()
        slots, first = np.array([job.slot]), self._table.lines[job.slot, FIRST]
        self._rows[first : first + len(nodes)] = [node.row for node in nodes]
        for room in (FREE, MOST, LATER) if self._is_long_job(job) else (FREE, MOST):
            self._shift(room, slots, -sign)
        self._moves += [(pod, node, sign) for pod, node in zip(job.members, nodes, strict=True)]
        self._states[job.slot] = PLACED if sign == COMES else LIFTED if job.placed_on else WAITING

    def _shift(self, room: int, slots: Ints, sign: int) -> None:
        kernels.shift.run(self._rooms[room], slots, self._table.lines, self._rows, self._table.demands, sign)

    def _limits(self, job: Job, allowed: Mask | None) -> Ints:
        """Return the most of its pods that each row may take, however much is free now."""
        usable = ~self._table.barred[self._table.lines[job.slot, BARRED]]
        limits: Ints = (usable if allowed is None else usable & allowed) * len(job.members)
        return self._places(LATER, job, limits)[0] if self._is_long_job(job) else limits

    def _places(self, room: int, job: Job, limits: Ints) -> tuple[Ints, int]:
        places = np.empty(len(limits), np.int64)
        return places, kernels.count_places.run(
            self._rooms[room], self._table.lines[job.slot], limits, places
        )

    def _is_long_job(self, job: Job) -> bool:
        return self._is_long is not _NO_RESERVATION and bool(self._is_long[job.slot])

    def _nodes_of(self, job: Job) -> list[Node]:
        return self._newcomers[job].nodes if job in self._newcomers else job.placed_on

    def _mask_of(self, nodes: Where) -> Mask:
        known, allowed = self._table.cluster.nodes, np.zeros(self._rooms.shape[2], np.bool_)
        for given in [nodes] if isinstance(nodes, str | NodeInfo) else nodes:
            name = given.name if isinstance(given, NodeInfo) else given
            if name not in known:
                raise ValueError(f"there is no node {name!r}. {suggest(str(name), known)}")
            allowed[known[name].row] = True
        return allowed


def _are_within(nodes: list[Node], allowed: Mask | None) -> bool:
    return allowed is None or all(node.row >= 0 and allowed[node.row] for node in nodes)
