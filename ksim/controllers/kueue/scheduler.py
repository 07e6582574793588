"""Kueue's scheduling cycle: the head of each queue in a cohort tree is tried, in turn."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ksim.controllers.kueue.fair_sharing import Share, Target, dominant_resource_share
from ksim.controllers.kueue.flavor_assigner import Assignment, assign_flavors, worth_trying
from ksim.controllers.kueue.preemption import Preemptor, Strategies, without
from ksim.controllers.kueue.resource_node import Queue, ResourceNode
from ksim.controllers.kueue.workload import Shape, Usage, Workload


class Entry(NamedTuple):
    """A queue's head, and how it could be admitted."""

    workload: Workload
    queue: Queue
    assignment: Assignment | None
    targets: list[Target]


class Scheduler:
    """Decides who is admitted and who is preempted. The callbacks carry that out."""

    def __init__(
        self,
        admit: Callable[[Workload, Queue, Assignment], object],
        preempt: Callable[[Workload, Workload], object],
    ) -> None:
        self.strategies: Strategies = ()
        self._admit, self._preempt = admit, preempt

    def schedule(self, root: ResourceNode) -> None:
        """Run cycles until no queue has a new head."""
        failed: dict[Shape, bool] = {}
        while entries := [self._nominate(queue) for queue in root.queues if queue.pending.active]:
            admitted, inadmissible, skipped = self._cycle(root, entries)
            if admitted:
                failed.clear()
                cycles = 1
            elif inadmissible:
                failed.update((entry.workload.shape, entry.assignment is not None) for entry in inadmissible)
                cycles = min(_cycles_in_vain(entry.queue, failed, skipped=skipped) for entry in inadmissible)
            else:
                return
            for entry in inadmissible:
                entry.queue.pending.set_aside(cycles)

    def _cycle(self, root: ResourceNode, entries: list[Entry]) -> tuple[bool, list[Entry], bool]:
        """Return whether any was admitted, those that step aside, and whether any lost to another."""
        admitted = skipped = False
        inadmissible: list[Entry] = []
        reserved: list[tuple[Queue, Usage]] = []
        preempted: dict[Workload, Target] = {}
        alone = len(entries) == 1
        for entry in entries if alone else self._in_order(root, entries):
            workload, queue, assignment, targets = entry
            if assignment is None or (assignment.short and not targets):
                # A queue that cannot be sure to win its quota back does not let borrowers take it meanwhile.
                if assignment and not alone and queue.spec.preemption.reclaim_within_cohort != "Any":
                    reserved.append((queue, _resources_to_reserve(queue, assignment)))
                    queue.add_usage(reserved[-1][1])
                if queue.spec.queueing_strategy == "BestEffortFIFO":
                    inadmissible.append(entry)
            elif not alone and not _still_fits(queue, assignment.usage, preempted, targets):
                skipped = True
            elif targets:
                reserved.append((queue, assignment.usage))
                queue.add_usage(assignment.usage)
                for target in targets:
                    preempted[target.workload] = target
                    self._preempt(target.workload, workload)
                if queue.spec.queueing_strategy == "BestEffortFIFO":
                    queue.pending.make_sticky(workload)
            else:
                self._admit(workload, queue, assignment)
                admitted = True
        for queue, usage in reserved:
            queue.add_usage(usage, -1)
        return admitted, inadmissible, skipped

    def _nominate(self, queue: Queue) -> Entry:
        workload = queue.pending.active[0]
        first = assignment = assign_flavors(workload, queue, self.strategies)
        starts: tuple[int, ...] = ()
        while assignment is not None:
            if not assignment.short:
                return Entry(workload, queue, assignment, [])
            if queue.may_preempt:
                preemptor = Preemptor(workload, queue, assignment.usage, assignment.short)
                if targets := preemptor.get_targets(self.strategies):
                    return Entry(workload, queue, assignment, targets)
            if not any(assignment.next_flavors):
                break
            # A search that stopped early goes on with the next flavors.
            starts = tuple(map(max, starts or assignment.next_flavors, assignment.next_flavors))
            assignment = assign_flavors(workload, queue, self.strategies, starts)
        return Entry(workload, queue, first, [])

    def _in_order(self, root: ResourceNode, entries: list[Entry]) -> Iterable[Entry]:
        return _by_fair_share(root, entries) if self.strategies else sorted(entries, key=_classical_order)


def _cycles_in_vain(queue: Queue, failed: dict[Shape, bool], *, skipped: bool) -> int:
    """Count the heads in a row that would fail as this one did, so that their cycles need not be played.

    `failed` says whether a shape reserved quota. That matters while another queue's head is skipped for it.
    """
    shapes = queue.pending.by_shape
    if skipped:
        others = [shape for shape in shapes if not failed.get(shape)]
    else:
        others = [shape for shape in worth_trying(shapes, queue) if shape not in failed]
    return max(queue.pending.ahead_of(others), 1)


def _classical_order(entry: Entry) -> tuple[float, ...]:
    return entry.assignment.borrowing if entry.assignment else 0, *entry.workload.rank[1:]


def _by_fair_share(root: ResourceNode, entries: list[Entry]) -> Iterator[Entry]:
    """Each admission changes the shares, so the tournament is held anew."""
    left: dict[ResourceNode, Entry] = {entry.queue: entry for entry in entries}
    while winner := _run_tournament(root, left):
        yield left.pop(winner.queue)


def _run_tournament(node: ResourceNode, entries: dict[ResourceNode, Entry]) -> Entry | None:
    winners = [(entry, child) for child in node.children if (entry := _run_tournament(child, entries))]
    if len(winners) > 1:
        return min(winners, key=_fair_order)[0]
    return winners[0][0] if winners else entries.get(node)


def _fair_order(contender: tuple[Entry, ResourceNode]) -> tuple[bool, Share, tuple[float, ...]]:
    """A subtree is judged as it would be with its winner admitted."""
    (workload, queue, assignment, _), subtree = contender
    usage = assignment.usage if assignment else {}
    queue.add_usage(usage)
    order = subtree.is_borrowing(usage), dominant_resource_share(subtree), workload.rank[1:]
    queue.add_usage(usage, -1)
    return order


def _still_fits(queue: Queue, usage: Usage, preempted: dict[Workload, Target], targets: list[Target]) -> bool:
    if not (preempted or targets):
        return queue.fits(usage)
    if any(target.workload in preempted for target in targets):
        return False
    with without([*preempted.values(), *targets]):
        return queue.fits(usage)


def _resources_to_reserve(queue: Queue, assignment: Assignment) -> Usage:
    """Return as much of what it needs as the queue has a right to."""
    reserved = {}
    for key, amount in assignment.usage.items():
        beyond = queue.borrowing_limits.get(key) if assignment.borrowing else 0
        left = amount if beyond is None else queue.subtree_quota[key] + beyond - queue.usage[key]
        reserved[key] = max(min(amount, left), 0)
    return reserved
