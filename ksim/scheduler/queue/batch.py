"""Pods that failed one after another within a second, and so wait, wake and back off together."""

from collections import deque
from itertools import count
from typing import Any

import numpy as np

from ksim.cluster.peers import Ints
from ksim.cluster.records import Pod
from ksim.cluster.snapshot import Snapshot
from ksim.cluster.template import Template
from ksim.scheduler.framework.builtin import On
from ksim.scheduler.kernel import Kernel
from ksim.scheduler.queue.failure import Failure

_NEVER = 2**62


def is_queued(pod: Pod) -> bool:
    """A pod that leaves the queue is not looked for in it, but passed over when its turn comes."""
    return pod.ended is None and pod.scheduled is None and pod.assumed is None


class EquivalenceGroup:
    """The pods of a batch that share a template, by rank. One attempt answers for all."""

    __slots__ = ("failure", "members", "slot", "template")

    def __init__(self, template: Template, failure: Failure) -> None:
        self.template = template
        self.failure = failure
        self.members: deque[tuple[int, Pod]] = deque()
        self.slot = -1

    def any_pod(self) -> Pod | None:
        return next(
            (pod for _, pod in self.members if is_queued(pod) and pod.template is self.template), None
        )

    def head(self) -> Pod | None:
        """Return the first pod, dropping those that have left the queue. If any has, index it again."""
        members = self.members
        while members:
            pod = members[0][1]
            if is_queued(pod) and pod.template is self.template:
                return pod
            members.popleft()
        return None


@Kernel
def _first_hopeful(table: Ints, slots: int, room: Ints, versions: Ints, nodes: int, since: int) -> int:
    """Return the slot with the lowest rank among those whose needs some node that changed could meet.

    A line of the table is a rank, then whether the needs count, then the needs by resource.
    """
    changed = np.nonzero(versions[:nodes] > since)[0]
    best, best_rank = -1, _NEVER
    for slot in range(slots):
        if table[slot, 0] >= best_rank:
            continue
        hopeful = table[slot, 1] == 0
        for row in changed:
            if hopeful:
                break
            hopeful = True
            for index in range(table.shape[1] - 2):
                need = table[slot, index + 2]
                if need > 0 and need > room[index, row]:
                    hopeful = False
                    break
        if hopeful:
            best, best_rank = slot, table[slot, 0]
    return best


class Batch:
    """A run of pods that are next to each other in the queue. Ranks give their order within it."""

    __slots__ = (
        "_slots",
        "_table",
        "alone",
        "attempts",
        "failed_at",
        "groups",
        "heard",
        "high",
        "key",
        "lasting",
        "layout",
        "low",
        "priority",
        "sequence",
        "size",
        "version",
        "wakes_on",
        "woken",
    )

    def __init__(self, key: Any, priority: int, attempts: int) -> None:
        self.key, self.priority, self.attempts = key, priority, attempts
        self.groups: dict[Template, EquivalenceGroup] = {}
        self.size = 0
        self.low, self.high = 0, -1
        self.failed_at = 0.0
        """When one of its pods failed. The others did so near enough to be retried with it."""
        self.sequence = 0
        self.version = self.layout = -1
        """All its pods failed in this state of the snapshot, or in a later one."""
        self.alone = False
        self.lasting = True
        """Whether all its failures are."""
        self.wakes_on = On.ANY
        """The changes that wake every group."""
        self.heard = 0
        """The changes that may wake some group."""
        self.woken: dict[EquivalenceGroup, None] | None = None
        """Which groups were woken, unless it is all of them."""
        self._slots: list[EquivalenceGroup] = []
        self._table: Ints | None = None

    def sibling(self) -> "Batch":
        """Return an empty batch with the same history."""
        other = Batch(self.key, self.priority, self.attempts)
        other.low, other.high, other.failed_at, other.sequence = (
            self.low,
            self.high,
            self.failed_at,
            self.sequence,
        )
        other.version, other.layout = self.version, self.layout
        return other

    def group(self, template: Template, failure: Failure) -> EquivalenceGroup:
        group = self.groups.get(template)
        if group is None:
            group = self.groups[template] = EquivalenceGroup(template, failure)
        self.note(group, failure)
        return group

    def note(self, group: EquivalenceGroup, failure: Failure) -> None:
        group.failure = failure
        self.wakes_on &= failure.wakes_on
        self.heard |= failure.wakes_on | failure.hints_on
        self.lasting &= failure.lasting

    def admits(self, template: Template, failure: Failure) -> bool:
        """Whether the same changes would wake a pod that failed so, and its like in this batch."""
        group = self.groups.get(template)
        return group is None or group.failure is failure or group.failure.plugins == failure.plugins

    def can_join(self, other: "Batch") -> bool:
        few, many = (self, other) if len(self.groups) < len(other.groups) else (other, self)
        return all(many.admits(template, group.failure) for template, group in few.groups.items())

    def append(self, pod: Pod, failure: Failure, snapshot: Snapshot) -> None:
        self.high += 1
        self.size += 1
        group = self.group(pod.template, failure)
        group.members.append((self.high, pod))
        if len(group.members) == 1 or not failure.lasting:
            self.reindex(group, snapshot)

    def take(self, group: EquivalenceGroup, snapshot: Snapshot) -> None:
        """Remove the group's first pod."""
        group.members.popleft()
        self.size -= 1
        self.reindex(group, snapshot)

    def joined(self, later: "Batch", snapshot: Snapshot) -> "Batch":
        """Return one batch with the pods of both. The smaller is moved into the larger."""
        kept, moved = (self, later) if self.size >= later.size else (later, self)
        ranks = sorted(rank for source in moved.groups.values() for rank, _ in source.members)
        first = kept.high + 1 if moved is later else kept.low - len(ranks)
        renumbered = dict(zip(ranks, count(first), strict=False))
        for template, source in moved.groups.items():
            group = kept.group(template, later.groups.get(template, source).failure)
            shifted = [(renumbered[rank], pod) for rank, pod in source.members]
            if moved is later:
                group.members.extend(shifted)
            else:
                group.members.extendleft(reversed(shifted))
            kept.reindex(group, snapshot)
        kept.low, kept.high = min(kept.low, first), max(kept.high, first + len(ranks) - 1)
        kept.size += moved.size
        kept.sequence = later.sequence
        kept.version, kept.layout = self.version, self.layout
        return kept

    def split(self, below: float, groups: list[EquivalenceGroup], snapshot: Snapshot) -> "Batch":
        """Move these groups' pods of a lower rank than `below` to a new batch."""
        part = self.sibling()
        for source in groups:
            members = source.members
            if members and members[0][0] < below:
                group = part.group(source.template, source.failure)
                while members and members[0][0] < below:
                    group.members.append(members.popleft())
                part.size += len(group.members)
                self.reindex(source, snapshot)
        self.size -= part.size
        return part

    def first_hopeful(self, snapshot: Snapshot, room: Ints) -> EquivalenceGroup | None:
        """Return the first group that is not set aside, nor sure to fail as it did before."""
        if self._table is None and len(self.groups) == 1:
            [group] = self.groups.values()
            pod, changed = group.members[0][1], snapshot.changed_since(self.version)
            if changed is not None and self.lasting and group.failure.layout == snapshot.layout:
                for row in changed:
                    if snapshot.has_room(room[:, row].tolist(), pod):
                        return group
                # One that has left the queue is still to be dropped.
                return None if is_queued(pod) and pod.template is group.template else group
            if self.size == 1:
                return group
        if self._table is None or self._table.shape[1] != len(room) + 2:
            self._table, self._slots = np.empty((2 * len(self.groups), len(room) + 2), np.int64), []
            for group in list(self.groups.values()):
                group.slot = -1
                self.reindex(group, snapshot)
        if self.layout != snapshot.layout:
            self.layout, self.version = snapshot.layout, snapshot.version
            self._table[:, 1] = 0
        nodes = len(snapshot.nodes)
        slot = _first_hopeful.run(
            self._table, len(self._slots), room, snapshot.load_versions, nodes, self.version
        )
        return None if slot < 0 else self._slots[slot]

    def set_aside(self, group: EquivalenceGroup) -> None:
        """Pass over it until it is indexed again."""
        if self._table is not None:
            self._table[group.slot, 0] = _NEVER

    def reindex(self, group: EquivalenceGroup, snapshot: Snapshot) -> None:
        if not group.members:
            self.groups.pop(group.template, None)
        table = self._table
        if table is None:
            return
        if group.slot < 0:
            if len(self._slots) == len(table) or len(snapshot.resources) + 2 != table.shape[1]:
                self._table = None
                return
            group.slot = len(self._slots)
            self._slots.append(group)
            table[group.slot, 2:] = 0
            for index, amount in snapshot.columns_of(group.template.size):
                table[group.slot, index + 2] = amount
        table[group.slot, 0] = group.members[0][0] if group.members else _NEVER
        table[group.slot, 1] = group.failure.lasting and group.failure.layout == snapshot.layout
