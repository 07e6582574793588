"""Pods that failed one after another within a second, and so wait, wake and back off together."""

from collections import deque
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from ksim.cluster.cache.peers import Ints
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Pod
from ksim.cluster.template import Template
from ksim.engine.kernel import Kernel
from ksim.scheduler.fit.checker import FitChecker
from ksim.scheduler.fit.room import room_below
from ksim.scheduler.framework.builtin import ClusterEvent, On
from ksim.scheduler.queue.retry_when import FitError

_NEVER = 2**62


def is_queued(pod: Pod) -> bool:
    """A pod that leaves the queue is not looked for in it, but passed over when its turn comes."""
    return pod.ended is None and pod.scheduled is None and pod.assumed is None


@dataclass(slots=True, eq=False)
class EquivalenceGroup:
    """The pods of a batch that share a template, by rank. One attempt answers for all."""

    template: Template
    error: FitError
    members: deque[tuple[int, Pod]] = field(default_factory=deque)
    line: int = -1
    """Its place in the batch's table."""

    def any_pod(self) -> Pod | None:
        for _, pod in self.members:
            if pod.template is self.template and is_queued(pod):
                return pod
        return None

    def head(self) -> Pod | None:
        """Return the first pod, dropping those that have left the queue."""
        while self.members:
            pod = self.members[0][1]
            if is_queued(pod) and pod.template is self.template:
                return pod
            self.members.popleft()
        return None


@Kernel
def _first_due(table: Ints, lines: int, room: Ints, versions: Ints, nodes: int, since: int) -> int:
    """`RetryWhen.is_due` for many groups. Return the line with the lowest rank among those that may be.

    A line of the table is a rank, then whether the group needs room, then its requests by resource.
    """
    changed = np.nonzero(versions[:nodes] > since)[0]
    best, best_rank = -1, _NEVER
    for line in range(lines):
        if table[line, 0] >= best_rank:
            continue
        due = table[line, 1] == 0
        for row in changed:
            if due:
                break
            due = True
            for index in range(table.shape[1] - 2):
                need = table[line, index + 2]
                if need > 0 and need > room[index, row]:
                    due = False
                    break
        if due:
            best, best_rank = line, table[line, 0]
    return best


@dataclass(slots=True, eq=False)
class Batch:
    """A run of pods that are next to each other in the queue. Ranks give their order within it."""

    snapshot: Snapshot
    key: Any
    priority: int
    attempts: int
    failed_at: float = 0.0
    """When one of its pods failed. The others did so near enough to be retried with it."""
    sequence: int = 0
    version: int = -1
    layout: int = -1
    """All its pods failed in this state of the snapshot, or in a later one."""
    low: int = 0
    high: int = -1
    alone: bool = False
    """It has one pod, whose failure is its own."""
    size: int = 0
    groups: dict[Template, EquivalenceGroup] = field(default_factory=dict)
    needs_room: bool = True
    """Whether all its groups do."""
    wakes_on: int = On.ANY
    """The events that wake every group."""
    awaited: int = 0
    """The events that may wake some group."""
    woken: list[EquivalenceGroup] | None = None
    """Which groups were woken, unless it is all of them."""
    _aside: tuple[EquivalenceGroup, ...] = ()
    _lines: list[EquivalenceGroup] = field(default_factory=list)
    _table: Ints | None = None

    def admits(self, template: Template, error: FitError) -> bool:
        """Whether the same events would wake a pod that failed so, and its like in this batch."""
        group = self.groups.get(template)
        return group is None or group.error.retry_when.plugins == error.retry_when.plugins

    def woken_by(self, events: list[ClusterEvent]) -> list[EquivalenceGroup]:
        woken = []
        for group in self.groups.values():
            if (pod := group.any_pod()) is not None:
                for event in events:
                    if self.sequence > event.since and group.error.retry_when.is_woken_by(pod, event):
                        woken.append(group)
                        break
        return woken

    def can_join(self, other: "Batch") -> bool:
        few, many = (self, other) if len(self.groups) < len(other.groups) else (other, self)
        return all(many.admits(template, group.error) for template, group in few.groups.items())

    def append(self, pod: Pod, error: FitError) -> None:
        self.high += 1
        self.size += 1
        group = self._group(pod.template, error)
        group.members.append((self.high, pod))
        if self._table is not None and (len(group.members) == 1 or not error.retry_when.needs_room):
            self._index(group)

    def take_first(self, group: EquivalenceGroup) -> None:
        group.members.popleft()
        self.size -= 1
        self._index(group)

    def joined(self, later: "Batch") -> "Batch":
        """Return one batch with the pods of both. The smaller is moved into the larger."""
        kept, moved = (self, later) if self.size >= later.size else (later, self)
        ranks = sorted(rank for source in moved.groups.values() for rank, _ in source.members)
        first = kept.high + 1 if moved is later else kept.low - len(ranks)
        renumbered = dict(zip(ranks, count(first), strict=False))
        for template, source in moved.groups.items():
            group = kept._group(template, later.groups.get(template, source).error)
            shifted = [(renumbered[rank], pod) for rank, pod in source.members]
            if moved is later:
                group.members.extend(shifted)
            else:
                group.members.extendleft(reversed(shifted))
            kept._index(group)
        kept.low, kept.high = min(kept.low, first), max(kept.high, first + len(ranks) - 1)
        kept.size += moved.size
        kept.sequence, kept.version, kept.layout = later.sequence, self.version, self.layout
        return kept

    def split(self, below: float, groups: list[EquivalenceGroup]) -> "Batch":
        """Move these groups' pods of a lower rank than `below` to a new batch with the same history."""
        history = (self.attempts, self.failed_at, self.sequence, self.version, self.layout)
        part = Batch(self.snapshot, self.key, self.priority, *history, self.low, self.high)
        for source in groups:
            members = source.members
            if members and members[0][0] < below:
                group = part._group(source.template, source.error)
                while members and members[0][0] < below:
                    group.members.append(members.popleft())
                part.size += len(group.members)
                self._index(source)
        self.size -= part.size
        return part

    def first_due(self, fit: FitChecker, now: float) -> EquivalenceGroup | None:
        """Return the group of the first pod that is not set aside, nor sure to fail as it did."""
        while len(self.groups) > len(self._aside):
            if self._table is None and len(self.groups) == 1:
                [group] = self.groups.values()
                if pod := group.head():
                    return group if group.error.retry_when.is_due(pod, fit, now) else None
            elif (line := self._first_due_line()) < 0:
                break
            else:
                group = self._lines[line]
                if group.members[0][1] is group.head():
                    return group
            self._index(group)
        return None

    def set_aside(self, group: EquivalenceGroup, error: FitError) -> None:
        """It has failed again, and is passed over until `restore`."""
        self._group(group.template, error)
        self._aside += (group,)
        if self._table is not None:
            self._table[group.line, 0] = _NEVER

    def restore(self) -> None:
        for group in self._aside:
            self._index(group)
        self._aside = ()

    def _group(self, template: Template, error: FitError) -> EquivalenceGroup:
        group = self.groups.get(template)
        if group is None:
            group = self.groups[template] = EquivalenceGroup(template, error)
        group.error, retry_when = error, error.retry_when
        self.wakes_on &= retry_when.wakes_on
        self.awaited |= retry_when.wakes_on | retry_when.hints_on
        self.needs_room &= retry_when.needs_room
        return group

    def _first_due_line(self) -> int:
        snapshot, room = self.snapshot, room_below(self.snapshot, self.priority)
        if self._table is None or self._table.shape[1] != len(room) + 2:
            self._table, self._lines = np.empty((2 * len(self.groups), len(room) + 2), np.int64), []
            for group in list(self.groups.values()):
                group.line = -1
                self._index(group)
        if self.layout != snapshot.layout:
            self.layout, self.version = snapshot.layout, snapshot.version
            self._table[:, 1] = 0
        versions, nodes = snapshot.load_versions, len(snapshot.nodes)
        return _first_due.run(self._table, len(self._lines), room, versions, nodes, self.version)

    def _index(self, group: EquivalenceGroup) -> None:
        if not group.members:
            self.groups.pop(group.template, None)
        table, snapshot, retry_when = self._table, self.snapshot, group.error.retry_when
        if table is None:
            return
        if group.line < 0:
            if len(self._lines) == len(table) or len(snapshot.resources) + 2 != table.shape[1]:
                self._table = None
                return
            group.line = len(self._lines)
            self._lines.append(group)
            table[group.line, 2:] = snapshot.demand_of(group.template.size)
        table[group.line, 0] = group.members[0][0] if group.members else _NEVER
        table[group.line, 1] = retry_when.needs_room and retry_when.layout == snapshot.layout
