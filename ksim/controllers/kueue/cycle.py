"""Kueue's scheduling cycle: one head from each queue of a cohort, in turn."""

from collections.abc import Callable
from typing import NamedTuple

from ksim.controllers.kueue.flavors import Assignment, Mode, assign
from ksim.controllers.kueue.preemption import Target, find_targets, without
from ksim.controllers.kueue.quota import Queue
from ksim.controllers.kueue.workload import Flavors, Usage, Workload

Admit = Callable[[Workload, Queue, Flavors], object]
Preempt = Callable[[Workload, Workload], object]
"""Takes the victim, and then the workload that it makes way for."""


class _Entry(NamedTuple):
    workload: Workload
    queue: Queue
    assignment: Assignment
    targets: list[Target]


def run_cycle(cohort: list[Queue], admit: Admit, preempt: Preempt) -> bool:
    """Return whether any queue has a new head, so that another cycle is due."""
    entries = [_nominate(head, queue) for queue in cohort if (head := queue.backlog.head())]
    entries.sort(key=_turn)
    reserved: list[tuple[Queue, Usage]] = []
    doomed: dict[Target, None] = {}
    moved = False

    def reserve(queue: Queue, usage: Usage) -> None:
        reserved.append((queue, usage))
        queue.usage.update(usage)

    for workload, queue, assignment, targets in entries:
        if assignment.mode is not Mode.FIT and not targets:
            workload.has_preempted = False
            # A queue that cannot be sure to win its quota back does not let borrowers take it meanwhile.
            if queue.spec.preemption.reclaim_within_cohort != "Any":
                reserve(queue, _claim(queue, assignment))
            if queue.spec.queueing_strategy == "BestEffortFIFO":
                queue.backlog.set_aside(workload)
                moved = True
            continue
        with without(dict.fromkeys((*doomed, *targets))):
            fits = queue.fits(assignment.usage)
        if not fits or any(target in doomed for target in targets):
            continue
        if not targets:
            admit(workload, queue, assignment.flavors)
            moved = True
            continue
        doomed.update(dict.fromkeys(targets))
        reserve(queue, assignment.usage)
        workload.has_preempted = True
        if queue.spec.queueing_strategy == "BestEffortFIFO":
            queue.backlog.preemptor = workload
        for target in targets:
            preempt(target.workload, workload)
    for queue, usage in reserved:
        queue.usage.subtract(usage)
    return moved


def _nominate(workload: Workload, queue: Queue) -> _Entry:
    assignment = assign(workload, queue)
    targets = find_targets(workload, queue, assignment.usage, assignment.short) if assignment.short else []
    return _Entry(workload, queue, assignment, targets)


def _turn(entry: _Entry) -> tuple[bool, bool, int, tuple[float, int]]:
    """One that has preempted goes first. Else a borrower could take what it freed, again and again."""
    workload = entry.workload
    return not workload.has_preempted, entry.assignment.borrows, -workload.priority, workload.age


def _claim(queue: Queue, assignment: Assignment) -> Usage:
    """Return as much of what it needs as the queue has a right to."""
    claim = Usage()
    for slot, amount in assignment.usage.items():
        beyond = queue.quotas[slot].borrowing_limit if assignment.borrows else 0
        left = amount if beyond is None else queue.nominal(slot) + beyond - queue.usage[slot]
        claim[slot] = max(min(amount, left), 0)
    return claim
