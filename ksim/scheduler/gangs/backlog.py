"""Keeps a backlog of gangs out of the scheduling queue, where every pod would hear of every change."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import dataclass, field

from ksim.cluster.records import Pod
from ksim.engine.workqueue import WorkQueue
from ksim.scheduler.gangs.capacity import Demand
from ksim.scheduler.gangs.pod_groups import Gang
from ksim.scheduler.queue.ordered_queue import ResortingQueue
from ksim.scheduler.schedule_one import SchedulingCycle


@dataclass(slots=True, order=True)
class Place:
    """A waiting gang, ordered as the queue would order its first pod."""

    rank: tuple[object, int]
    line: Hashable = field(compare=False)
    demand: Demand = field(compare=False)
    needed: int = field(compare=False)
    pods: list[Pod] = field(compare=False)
    queued: bool = field(compare=False, default=False)
    """Whether its first pod is in the queue."""


class GangBacklog:
    """Gangs that lack the same room wait in a line. One pod of the first stays in the queue for them all."""

    def __init__(self, cycle: SchedulingCycle) -> None:
        self._cluster, self._fit, self._queue = cycle.cluster, cycle.fit, cycle.queue
        self._lines: dict[Hashable, list[Place]] = {}
        self.places: dict[Gang, Place] = {}
        self._joining: dict[Gang, Place] = {}
        # Only after the round are all of a gang's pods among the unschedulable.
        self._due = WorkQueue[Gang](cycle.cluster.clock, self._line_up)

    def join(self, gang: Gang, pods: list[Pod], needed: int, trying: Pod) -> None:
        """The gang does not fit, by its requests alone."""
        cluster, first = self._cluster, pods[0]
        if cluster.scenario.spec.scheduler.cycle_time or isinstance(self._queue, ResortingQueue):
            return
        columns_of = cluster.snapshot.columns_of
        asked = (
            (columns_of(pod.template.size), pod.priority, pod.template.rules.may_preempt) for pod in pods
        )
        line = (needed, *asked)
        place = self.places.get(gang)
        if place is None or (place.line, place.pods) != (line, pods):
            self.leave(gang, trying)
            rank = self._fit.plugins_for(first).profile.at["queue_sort"][0].queue_key(first), first.uid
            self._joining[gang] = Place(rank, line, Demand.of(cluster.snapshot, pods), needed, pods)
            self._due.add(gang)

    def leave(self, gang: Gang, trying: Pod | None = None) -> None:
        """Put its pods back in the queue, and give the next gang its turn."""
        self._joining.pop(gang, None)
        place = self.places.pop(gang, None)
        if place is None:
            return
        line = self._lines[place.line]
        del line[bisect_left(line, place)]
        for pod in place.pods[place.queued :]:
            if pod is not trying:
                self._requeue(pod)
        if not line:
            del self._lines[place.line]
        elif not line[0].queued:
            line[0].queued = True
            self._requeue(line[0].pods[0])

    def _requeue(self, pod: Pod) -> None:
        self._queue.add(pod)
        self._queue.waker.wake()

    def _line_up(self, gang: Gang) -> None:
        place = self._joining.pop(gang, None)
        if place is not None:
            self.places[gang] = place
            line = self._lines.setdefault(place.line, [])
            insort(line, place)
            place.queued = line[0] is place
            for pod in place.pods[place.queued :]:
                self._queue.forget(pod)
