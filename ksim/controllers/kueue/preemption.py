"""Kueue's classic preemption: which admitted workloads must go, so that another fits its quota."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ksim.controllers.kueue.quota import Queue
from ksim.controllers.kueue.workload import Slot, Usage, Workload


class Target(NamedTuple):
    workload: Workload
    queue: Queue


@contextmanager
def without(targets: Iterable[Target]) -> Iterator[None]:
    gone = list(targets)
    for workload, queue in gone:
        queue.usage.subtract(workload.usage)
    yield
    for workload, queue in gone:
        queue.usage.update(workload.usage)


def find_targets(workload: Workload, queue: Queue, usage: Usage, short: Collection[Slot]) -> list[Target]:
    """`short` is what it lacks. Return nothing if no eviction that is allowed would be enough."""
    candidates = sorted(_candidates(workload, queue, short), key=lambda target: _turn(target, queue))
    if not candidates:
        return []
    reclaims = not any(queue.borrows(slot, amount) for slot, amount in usage.items())
    for borrowing in _attempts(queue, candidates, short, reclaims=reclaims):
        allowed = [
            target
            for target in candidates
            if target.queue is queue or reclaims or not borrowing or _yields(target.workload, workload, queue)
        ]
        if targets := _fewest(queue, usage, short, allowed, borrowing=borrowing):
            return targets
    return []


def _candidates(workload: Workload, queue: Queue, short: Collection[Slot]) -> Iterator[Target]:
    rules = queue.spec.preemption
    for other in queue.cohort:
        policy = rules.within_cluster_queue if other is queue else rules.reclaim_within_cohort
        if policy != "Never" and (other is queue or any(map(other.borrows, short))):
            for victim in other.admitted:
                if _is_below(victim, workload, policy) and any(victim.usage[slot] for slot in short):
                    yield Target(victim, other)


def _is_below(victim: Workload, workload: Workload, policy: str) -> bool:
    if policy == "LowerOrNewerEqualPriority" and victim.priority == workload.priority:
        return victim.created > workload.created
    return policy == "Any" or victim.priority < workload.priority


def _turn(target: Target, queue: Queue) -> tuple[int, ...]:
    victim = target.workload
    return not victim.evicted, target.queue is queue, victim.priority, -victim.admission[1]


def _yields(victim: Workload, workload: Workload, queue: Queue) -> bool:
    """Whether it may be evicted from another queue for one that has to borrow."""
    rules = queue.spec.preemption
    threshold = rules.borrow_within_cohort.max_priority_threshold
    low_enough = victim.priority < workload.priority and (threshold is None or victim.priority <= threshold)
    return rules.while_borrowing and low_enough


def _attempts(
    queue: Queue, candidates: list[Target], short: Collection[Slot], *, reclaims: bool
) -> tuple[bool, ...]:
    """Return whether the newcomer may borrow, for each try in turn."""
    if all(target.queue is queue for target in candidates):
        return (True,)
    if queue.spec.preemption.while_borrowing or reclaims:
        return True, False
    under_nominal = all(queue.usage[slot] < queue.nominal(slot) for slot in short)
    return (False, True) if under_nominal else (True,)


def _fewest(
    queue: Queue, usage: Usage, short: Collection[Slot], candidates: list[Target], *, borrowing: bool
) -> list[Target]:
    """Take candidates until it fits, and then, going backwards, spare those that are not needed."""
    taken: list[Target] = []
    fits = False
    for target in candidates:
        if target.queue is queue or any(map(target.queue.borrows, short)):
            target.queue.usage.subtract(target.workload.usage)
            taken.append(target)
            if fits := queue.fits(usage, borrowing=borrowing):
                break
    for target in reversed(taken[:-1]) if fits else ():
        target.queue.usage.update(target.workload.usage)
        if queue.fits(usage, borrowing=borrowing):
            taken.remove(target)
        else:
            target.queue.usage.subtract(target.workload.usage)
    for target in taken:
        target.queue.usage.update(target.workload.usage)
    return taken if fits else []
