"""The workloads that wait in one ClusterQueue, by priority and then by age."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from ksim.controllers.kueue.workload import Workload


@dataclass(slots=True, order=True)
class _Entry:
    rank: tuple[int, float, int]
    shape: Hashable = field(compare=False)
    workload: Workload = field(compare=False)


class Backlog:
    """Alike workloads stand in one line and step aside together, so that few of many are tried."""

    def __init__(self) -> None:
        self.preemptor: Workload | None = None
        """It stays the head, or its victims could take their quota back before its next turn."""
        self._entries: dict[Workload, _Entry] = {}
        self._lines: dict[Hashable, list[_Entry]] = {}
        self._firsts: list[_Entry] = []
        """A heap of the first of each line, with entries that have gone stale."""
        self._aside: dict[Hashable, None] = {}

    def add(self, workload: Workload) -> None:
        shape = workload.shape
        entry = self._entries[workload] = _Entry((-workload.priority, *workload.age), shape, workload)
        line = self._lines.setdefault(shape, [])
        insort(line, entry)
        if line[0] is entry:
            self._aside.pop(shape, None)
            heappush(self._firsts, entry)

    def remove(self, workload: Workload) -> None:
        if self.preemptor is workload:
            self.preemptor = None
        entry = self._entries.pop(workload, None)
        if entry is None:
            return
        line = self._lines[entry.shape]
        position = bisect_left(line, entry)
        del line[position]
        if not line:
            del self._lines[entry.shape]
            self._aside.pop(entry.shape, None)
        elif position == 0:
            heappush(self._firsts, line[0])

    def head(self) -> Workload | None:
        if self.preemptor is not None:
            return self.preemptor
        while self._firsts:
            entry = self._firsts[0]
            line = self._lines.get(entry.shape)
            if line and line[0] is entry and entry.shape not in self._aside:
                return entry.workload
            heappop(self._firsts)
        return None

    def set_aside(self, workload: Workload) -> None:
        self.preemptor = None
        self._aside[self._entries[workload].shape] = None

    def reopen(self) -> None:
        while self._aside:
            heappush(self._firsts, self._lines[self._aside.popitem()[0]][0])
