"""How many pods of each size the nodes have room for, by requests alone."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ksim.cluster.cache.peers import Ints
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Pod
from ksim.engine.kernel import Kernel
from ksim.engine.transient import Transient
from ksim.scheduler.fit.room import room_below

_MOST_SIZES = 2048


class Demand(NamedTuple):
    """What some pods request."""

    sizes: tuple[tuple[tuple[int, ...], int], ...]
    """Each size by resource, with how many pods have it."""
    priority: int | None
    """They could evict the pods below this."""

    @classmethod
    def of(cls, snapshot: Snapshot, pods: list[Pod]) -> "Demand":
        sizes = Counter([snapshot.demand_of(pod.template.size) for pod in pods])
        priorities = [pod.priority for pod in pods if pod.template.rules.may_preempt]
        return cls(tuple(sizes.items()), max(priorities, default=None))


@Kernel
def _recount(sizes: Ints, counts: Ints, before: Ints, room: Ints) -> None:
    """Add to each size's count what the rows that differ have gained. `before` ends as `room`."""
    for row in range(before.shape[1]):
        same = True
        for index in range(len(before)):
            same &= before[index, row] == room[index, row]
        if same:
            continue
        for line in range(len(sizes)):
            old, new = before[2, row], room[2, row]
            for index in range(len(before)):
                if sizes[line, index]:
                    old = min(old, before[index, row] // sizes[line, index])
                    new = min(new, room[index, row] // sizes[line, index])
            counts[line] += max(new, 0) - max(old, 0)
        before[:, row] = room[:, row]


def count_room(size: tuple[int, ...], room: Ints) -> int:
    """Return how many pods of this size fit. `room` is by resource and row."""
    sizes, counts = np.zeros((1, len(room)), np.int64), np.zeros(1, np.int64)
    sizes[0, : len(size)] = size
    _recount.run(sizes, counts, np.zeros(room.shape, np.int64), np.ascontiguousarray(room))
    return int(counts[0])


class Capacity(Transient):
    """Keeps the counts for one priority, while the layout lasts. A backlog asks after every change."""

    def __init__(self, snapshot: Snapshot, priority: int | None) -> None:
        self._snapshot, self._priority, self._version = snapshot, priority, snapshot.version
        self._room = self._present_room().copy()
        self._lines: dict[tuple[int, ...], int] = {}
        self._sizes: Ints = np.zeros((_MOST_SIZES, len(self._room)), np.int64)
        self._counts: list[int] = []

    def most_that_fit(self, demand: Demand) -> int:
        """Pods of different sizes are each given all the room."""
        if self._version != self._snapshot.version:
            self._version, counts = self._snapshot.version, np.array(self._counts, np.int64)
            _recount.run(self._sizes[: len(counts)], counts, self._room, self._present_room())
            self._counts = counts.tolist()
        total = 0
        for size, pods in demand.sizes:
            line = self._lines[size] if size in self._lines else self._add(size)
            total += min(pods, self._counts[line])
        return total

    def _add(self, size: tuple[int, ...]) -> int:
        if len(self._counts) == _MOST_SIZES:
            self._lines, self._counts = {}, []
        line = self._lines[size] = len(self._counts)
        self._sizes[line] = 0
        self._sizes[line, : len(size)] = size
        self._counts.append(count_room(size, self._room))
        return line

    def _present_room(self) -> Ints:
        snapshot = self._snapshot
        room = snapshot.free if self._priority is None else room_below(snapshot, self._priority)
        return np.ascontiguousarray(room[:, : len(snapshot.nodes)])
