"""The workloads that wait in one ClusterQueue."""

import sys
from bisect import bisect_left, insort
from collections.abc import Iterable
from operator import attrgetter

from ksim.controllers.kueue.workload import Shape, Workload

_RANK = attrgetter("rank")


class PendingWorkloads:
    """Two lists, each by priority and then by age: those to try, and those that did not fit."""

    def __init__(self) -> None:
        self.active: list[Workload] = []
        self.inadmissible: list[Workload] = []
        self._sticky: Workload | None = None
        self.by_shape: dict[Shape, list[Workload]] = {}

    def push(self, workload: Workload) -> None:
        workload.rank = workload is not self._sticky, -workload.priority, workload.created, workload.number
        insort(self.active, workload, key=_RANK)
        insort(self.by_shape.setdefault(workload.shape, []), workload, key=_RANK)

    def delete(self, workload: Workload) -> list[Workload]:
        """Return the list that it was in."""
        for workloads in (self.active, self.inadmissible):
            place = bisect_left(workloads, workload.rank, key=_RANK)
            if place < len(workloads) and workloads[place] is workload:
                del workloads[place]
                break
        alike = self.by_shape[workload.shape]
        if len(alike) > 1:
            del alike[bisect_left(alike, workload.rank, key=_RANK)]
        else:
            del self.by_shape[workload.shape]
        if self._sticky is workload:
            self._sticky = None
        return workloads

    def make_sticky(self, head: Workload) -> None:
        """A preemptor goes before all others, or its victims would take their quota back."""
        former = self._sticky
        if former is head:
            return
        if former is not None:
            was_inadmissible = self.delete(former) is self.inadmissible
            self.push(former)
            if was_inadmissible:
                self.active.remove(former)
                insort(self.inadmissible, former, key=_RANK)
        self.delete(head)
        self._sticky = head
        self.push(head)

    def ahead_of(self, shapes: Iterable[Shape]) -> int:
        """Return how many active ones, at least, come before the first that has one of these shapes."""
        ahead, head = sys.maxsize, self.active[0].rank
        for shape in shapes:
            alike = self.by_shape[shape]
            first = bisect_left(alike, head, key=_RANK)
            if first < len(alike):
                ahead = min(ahead, bisect_left(self.active, alike[first].rank, key=_RANK))
        return ahead

    def set_aside(self, count: int) -> None:
        """Move so many heads to the inadmissible ones."""
        if count >= len(self.active) and not self.inadmissible:
            self.active, self.inadmissible = [], self.active
            return
        heads, aside = self.active[:count], self.inadmissible
        del self.active[:count]
        if heads and aside and heads[0].rank < aside[-1].rank:
            for head in heads:
                insort(aside, head, key=_RANK)
        else:
            aside += heads

    def queue_inadmissible(self) -> None:
        fresh, self.active, self.inadmissible = self.active, self.inadmissible, []
        for workload in fresh:
            insort(self.active, workload, key=_RANK)
