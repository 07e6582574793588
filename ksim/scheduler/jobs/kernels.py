"""The loops over jobs. They go by requests alone, and only spare a plan the steps whose outcome is certain.

`room` is by resource and row. A line of `lines` describes a job, and `rows` and `demands` are by pod.
"""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from ksim.cluster.cache.peers import Ints, Mask
from ksim.engine.draws import Floats
from ksim.engine.kernel import Kernel

P = ParamSpec("P")
R = TypeVar("R")
States = NDArray[np.int8]

FIRST, COUNT, BARRED, NEEDS = 0, 1, 2, 3
"""A job's first pod, how many it has, its line of barred rows, and from there on what each pod needs."""
WAITING, RUNNING, LIFTED, PLACED, TOO_LARGE, AWAY, GONE = range(7)
"""In a plan, a job is RUNNING until it is PLACED, or LIFTED off its nodes to make room."""
FREE, MOST, LATER = range(3)
"""A plan's room: as it is, without the jobs that are not yet placed, and at the time of its reservation."""

_MOVES_PER_JOB = 16
_FEW = 4
_NONE, _SEVERAL = -1, -2
_UNSIGNED = 2**31 - 1
"""It shows the compiler that an index does not count from the end."""


def _pods_that_fit(room: Ints, row: int, line: Ints) -> int:
    for resource in range(len(room)):
        if line[NEEDS + resource] and room[resource, row] < line[NEEDS + resource]:
            return 0
    pods: int = line[COUNT]
    for resource in range(len(room)):
        if room[resource, row] < pods * line[NEEDS + resource] and line[NEEDS + resource]:
            pods = room[resource, row] // line[NEEDS + resource]
    return pods


def _scarcest(line: Ints) -> int:
    """Return a resource by which most nodes can be ruled out: the last extended one, or else CPU."""
    for resource in range(len(line) - NEEDS - 1, 2, -1):
        if line[NEEDS + resource]:
            return resource
    return 0 if line[NEEDS] else 2


def _obstacle(room: Ints, later: Ints, is_long: int, line: Ints, barred: Mask) -> int:
    """Return _NONE if the job may fit, or else a resource that alone keeps it out, or else _SEVERAL."""
    found, by_scarcest, resource = 0, 0, _scarcest(line)
    amount, kind, now, then = line[NEEDS + resource], line[BARRED], room[resource], later[resource]
    for row in range(len(now)):
        if (now[row] >= amount or not amount) and not barred[kind, row]:
            left = min(now[row], then[row]) if is_long else now[row]
            if left >= amount or not amount:
                pods = _pods_that_fit(room, row, line)
                found += min(pods, _pods_that_fit(later, row, line)) if is_long else pods
                if found >= line[COUNT]:
                    return _NONE
                by_scarcest += left // amount if amount else line[COUNT]
    return resource if by_scarcest < line[COUNT] else _SEVERAL


def _is_as_hard(lines: Ints, slot: int, is_long: int, others: Ints, other: int, other_is_long: int) -> bool:
    harder: bool = (is_long >= other_is_long) & (lines[slot, BARRED] == others[other, BARRED])
    for column in range(COUNT, lines.shape[1]):
        harder &= lines[slot, column] >= others[other, column]
    return harder


def _note_failure(failed: Ints, line: Ints, is_long: int, obstacle: int) -> None:
    """It takes the place of the harder ones, which keeps the list short. The last line is for working in."""
    new, kept = len(failed) - 1, 0
    for column in range(len(line)):
        matters = column < NEEDS or obstacle == _SEVERAL or column == NEEDS + obstacle
        failed[new, column] = line[column] if matters else 0
    failed[new, FIRST] = is_long
    for other in range(1, failed[0, 0] + 1):
        if not _is_as_hard(failed, other, failed[other, FIRST], failed, new, is_long):
            kept += 1
            for column in range(len(line)):
                failed[kept, column] = failed[other, column]
    failed[0, 0] = kept = min(kept + 1, new - 1)
    for column in range(len(line)):
        failed[kept, column] = failed[new, column]


def _pass_over(
    order: Ints,
    start: int,
    blocking: bool,
    states: States,
    lines: Ints,
    is_long: Mask,
    failed: Ints,
    placed: Ints,
) -> int:
    """The hottest loop. It calls nothing, since Numba would count references to each array for each job."""
    count, failures, reserved = placed[0], 0 if blocking else failed[0, 0], len(is_long) > 0
    position = start
    while position < len(order):
        slot = order[position] & _UNSIGNED
        state, long = states[slot], 1 if reserved and is_long[slot] else 0
        is_known = state == PLACED
        if state == RUNNING and not long:
            count, is_known = count + 1, True
            states[slot], placed[count] = PLACED, slot
        other = failures if state == WAITING else 0
        while other > 0 and not is_known:
            column = lines.shape[1] - 1
            while column > 0 and lines[slot, column] >= failed[other, column]:
                column -= 1
            is_known = (
                not column and long >= failed[other, FIRST] and lines[slot, BARRED] == failed[other, BARRED]
            )
            other -= 1
        if not is_known:
            break
        position += 1
    placed[0] = count
    return position


def _shift(room: Ints, slots: Ints, lines: Ints, rows: Ints, demands: Ints, sign: int) -> None:
    """Add what these jobs hold to the room, or take it off."""
    for slot in slots:
        first = lines[slot, FIRST] & _UNSIGNED
        for pod in range(first, first + lines[slot, COUNT]):
            row = rows[pod]
            for resource in range(len(room) if row >= 0 else 0):
                room[resource, row & _UNSIGNED] += sign * demands[pod, resource]


def _with_helpers(function: Callable[P, R]) -> Kernel[P, R]:
    helpers = (_pods_that_fit, _scarcest, _obstacle, _is_as_hard, _note_failure, _pass_over, _shift)
    return Kernel(function, calls=helpers)


shift = Kernel(_shift)


@_with_helpers
def count_places(room: Ints, line: Ints, limits: Ints, places: Ints) -> int:
    """Write how many of a job's pods each row can take, up to its limit, and return the sum."""
    total, resource = 0, _scarcest(line)
    amount = line[NEEDS + resource]
    for row in range(len(limits)):
        hopeful = (room[resource, row] >= amount or not amount) and limits[row]
        places[row] = min(limits[row], _pods_that_fit(room, row, line)) if hopeful else 0
        total += places[row]
    return total


@_with_helpers
def set_aside(room: Ints, slots: Ints, lines: Ints, barred: Mask, states: States) -> None:
    for slot in slots:
        states[slot] = WAITING if _obstacle(room, room, 0, lines[slot], barred) == _NONE else TOO_LARGE


@_with_helpers
def skip(
    order: Ints,
    start: int,
    blocking: bool,
    states: States,
    lines: Ints,
    rows: Ints,
    demands: Ints,
    barred: Mask,
    rooms: Ints,
    is_long: Mask,
    failed: Ints,
    placed: Ints,
    running: Ints,
) -> tuple[int, bool]:
    """Keep the running jobs and pass over those that cannot fit. Return the next position, and if it may fit.

    `failed` has the lines of jobs that did not fit, with `is_long` in place of FIRST. No larger one fits
    either. The first element of `failed` and of `placed` says how many follow.
    """
    position = start
    while True:
        before = placed[0]
        position = _pass_over(order, position, blocking, states, lines, is_long, failed, placed)
        if placed[0] - before <= max(len(running) - placed[0], 0) + _FEW:
            _shift(rooms[MOST], placed[before + 1 : placed[0] + 1], lines, rows, demands, -1)
        else:  # It is quicker to start from the other end.
            most, free = rooms[MOST].reshape(-1), rooms[FREE].reshape(-1)
            for index in range(len(most)):
                most[index] = free[index]
            undecided, count = np.empty_like(running), 0
            for slot in running:
                undecided[count] = slot
                count += 1 if states[slot] == RUNNING else 0
            _shift(rooms[MOST], undecided[:count], lines, rows, demands, 1)
        if position == len(order):
            return position, False
        slot = order[position]
        if states[slot] != WAITING:
            return position, True
        long = 1 if len(is_long) and is_long[slot] else 0
        obstacle = _obstacle(rooms[MOST], rooms[LATER], long, lines[slot], barred)
        if obstacle == _NONE:
            return position, True
        _note_failure(failed, lines[slot], long, obstacle)
        if blocking:
            return position, False
        position += 1


@_with_helpers
def vacate(
    order: Ints,
    state: int,
    states: States,
    lines: Ints,
    rows: Ints,
    demands: Ints,
    room: Ints,
    line: Ints,
    limits: Ints,
    places: Ints,
    missing: int,
) -> int:
    """Take off the jobs in this state, in order, until `missing` more places are there. Return how many."""
    resource = _scarcest(line)
    for position in range(len(order)):
        slot = order[position]
        if states[slot] != state:
            continue
        for pod in range(lines[slot, FIRST], lines[slot, FIRST] + lines[slot, COUNT]):
            row = rows[pod]
            if row >= 0:
                for index in range(len(room)):
                    room[index, row] += demands[pod, index]
                if room[resource, row] >= line[NEEDS + resource] or not line[NEEDS + resource]:
                    gained = min(limits[row], _pods_that_fit(room, row, line)) - places[row]
                    places[row] += gained
                    missing -= gained
        if missing <= 0:
            return position + 1
    return -1


@Kernel
def on_rows(order: Ints, states: States, lines: Ints, rows: Ints, wanted: Mask, found: Ints) -> int:
    """List the running jobs that have a pod on one of the wanted rows, and return how many."""
    count = 0
    for slot in order:
        if states[slot] == RUNNING:
            for pod in range(lines[slot, FIRST], lines[slot, FIRST] + lines[slot, COUNT]):
                if rows[pod] >= 0 and wanted[rows[pod]]:
                    found[count] = slot
                    count += 1
                    break
    return count


@Kernel
def sort_again(slots: Ints, keys: Floats, earlier: Ints, slot_count: int, ordered: Ints) -> bool:
    """A stable insertion sort that starts from an earlier order. It gives up if that is of little help."""
    position_of, ranked = np.zeros(slot_count, np.int32), np.empty(len(slots))
    for position in range(len(slots)):
        position_of[slots[position]] = position + 1
    count, moves = 0, _MOVES_PER_JOB * len(slots)
    for source in (earlier, slots):
        for slot in source:
            if count == len(slots):
                break
            position, position_of[slot] = position_of[slot] - 1, 0
            if position < 0:
                continue
            key, at = keys[position], count
            while at and ranked[at - 1] >= key and (ranked[at - 1] > key or ordered[at - 1] > position):
                ranked[at], ordered[at] = ranked[at - 1], ordered[at - 1]
                at -= 1
            ranked[at], ordered[at] = key, position
            moves, count = moves - (count - at), count + 1
            if moves < 0 or key != key:
                return False
    for at in range(count):
        ordered[at] = slots[ordered[at]]
    return count == len(slots)
