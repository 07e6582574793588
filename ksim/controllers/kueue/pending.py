"""The workloads that wait in one ClusterQueue."""

from bisect import bisect_left, insort
from collections.abc import Collection, Hashable
from itertools import islice, takewhile
from operator import attrgetter

from ksim.controllers.kueue.workload import Workload

_RANK, _SHAPE = attrgetter("rank"), attrgetter("shape")


class PendingWorkloads:
    """Two lists, each by priority and then by age: those to try, and those that did not fit."""

    def __init__(self) -> None:
        self.active: list[Workload] = []
        self.inadmissible: list[Workload] = []
        self._sticky: Workload | None = None
        self._shapes: dict[Hashable, int] = {}

    def push(self, workload: Workload) -> None:
        workload.rank = workload is not self._sticky, -workload.priority, workload.created, workload.number
        insort(self.active, workload, key=_RANK)
        self._shapes[workload.shape] = self._shapes.get(workload.shape, 0) + 1

    def delete(self, workload: Workload) -> list[Workload]:
        """Return the list that it was in."""
        for workloads in (self.active, self.inadmissible):
            place = bisect_left(workloads, workload.rank, key=_RANK)
            if place < len(workloads) and workloads[place] is workload:
                del workloads[place]
                break
        if left := self._shapes.pop(workload.shape) - 1:
            self._shapes[workload.shape] = left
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

    def run_of(self, shapes: Collection[Hashable], most: int) -> int:
        """Count how many in a row, from the head on, have one of these shapes. With no other left, `most`."""
        if len(shapes) >= len(self._shapes) and all(map(shapes.__contains__, self._shapes)):
            return most
        run = len(list(takewhile(shapes.__contains__, map(_SHAPE, islice(self.active, most)))))
        return most if run == len(self.active) else run

    def set_aside(self, count: int) -> None:
        """Move so many heads to the inadmissible ones."""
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
