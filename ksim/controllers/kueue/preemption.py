"""Which admitted workloads must go, so that another fits its quota."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from ksim.api.kubernetes.kueue import PreemptionStrategy
from ksim.controllers.kueue.fair_sharing import Target, TargetOrdering, almost_lcas, dominant_resource_share
from ksim.controllers.kueue.resource_node import Queue, ResourceNode
from ksim.controllers.kueue.workload import FlavorResource, Usage, Workload

Strategies = tuple[PreemptionStrategy, ...]
"""Those of fair sharing. Empty if it is off."""
_HIERARCHY, _PRIORITY, _SAME_QUEUE = range(3)
"""Tiers of candidates: those that hold the preemptor's own quota, other borrowers, and its own queue's."""


@contextmanager
def without(targets: Collection[Target]) -> Iterator[None]:
    _add_usage(targets, -1)
    yield
    _add_usage(targets, 1)


def _add_usage(targets: Iterable[Target], sign: int) -> None:
    for target in targets:
        target.queue.add_usage(target.workload.usage, sign)


def satisfies_preemption_policy(preemptor: Workload, candidate: Workload, policy: str) -> bool:
    if policy == "LowerOrNewerEqualPriority" and candidate.priority == preemptor.priority:
        return candidate.created > preemptor.created
    return policy == "Any" or candidate.priority < preemptor.priority


class Preemptor:
    """One search for targets. `short` is the part of `usage` that is not available."""

    def __init__(
        self, workload: Workload, queue: Queue, usage: Usage, short: Collection[FlavorResource]
    ) -> None:
        self._workload, self._queue, self._usage, self._short = workload, queue, usage, short
        self._rules = queue.spec.preemption
        self._taken: list[Target] = []

    def get_targets(self, strategies: Strategies) -> list[Target]:
        """Return nothing if no eviction that is allowed would be enough."""
        if strategies:
            return self._fair_preemptions(strategies)
        return self._classical_preemptions()

    def _candidates(self, queue: Queue, tier: int) -> list[Target]:
        """Those that are going anyway come first, then by tier, lowest priority and latest admission."""
        if not self._queue.may_take_from(queue, self._workload.priority):
            return []
        preemptor, short, policy = self._workload, set(self._short), self._queue.policy_for(queue)
        return [
            Target((not other.evicted, tier, other.priority, -other.admission[1]), other, queue)
            for other in queue.workloads
            if satisfies_preemption_policy(preemptor, other, policy) and not short.isdisjoint(other.usage)
        ]

    def _take(self, target: Target) -> None:
        target.queue.add_usage(target.workload.usage, -1)
        self._taken.append(target)

    def _finish(self, *, fits: bool, borrowing: bool = True) -> list[Target]:
        """Going backwards, spare those that are not needed. Then restore the usage."""
        taken, self._taken = self._taken, []
        for target in reversed(taken[:-1]) if fits else ():
            target.queue.add_usage(target.workload.usage)
            if self._queue.fits(self._usage, borrowing=borrowing):
                taken.remove(target)
            else:
                target.queue.add_usage(target.workload.usage, -1)
        _add_usage(taken, 1)
        return taken if fits else []

    # Without fair sharing

    def _classical_preemptions(self) -> list[Target]:
        queue = self._queue
        others = [target for other, tier in self._borrowers() for target in self._candidates(other, tier)]
        candidates = sorted(others + self._candidates(queue, _SAME_QUEUE))
        for borrowing in self._attempts(others) if candidates else ():
            for target in candidates:
                if target.queue is queue or self._is_valid(target, borrowing=borrowing):
                    self._take(target)
                    if queue.fits(self._usage, borrowing=borrowing):
                        return self._finish(fits=True, borrowing=borrowing)
            self._finish(fits=False)
        return []

    def _borrowers(self) -> Iterator[tuple[Queue, int]]:
        """Where the preemptor fits the quota of its own subtree, it has the advantage over all outside."""
        advantage, usage = False, self._usage
        for node in self._queue.path[:-1] if self._rules.reclaim_within_cohort != "Never" else ():
            advantage = advantage or not any(node.borrowing_with(*pair) for pair in usage.items())
            usage = {key: max(amount - node.local_available(key), 0) for key, amount in usage.items()}
            for sibling in node.path[1].children:
                for other in sibling.queues if sibling is not node else ():
                    if self._borrows_up_to(other, sibling):
                        yield other, _HIERARCHY if advantage else _PRIORITY

    def _borrows_up_to(self, queue: Queue, top: ResourceNode) -> bool:
        return all(node.is_borrowing(self._short) for node in queue.path[: queue.path.index(top) + 1])

    def _attempts(self, others: list[Target]) -> tuple[bool, ...]:
        """Return whether the preemptor may borrow, for each try in turn."""
        queue, forbidden = self._queue, not self._rules.while_borrowing
        if not others or (
            forbidden and any(queue.usage[key] >= queue.subtree_quota[key] for key in self._short)
        ):
            return (True,)
        if forbidden and all(target.order[1] != _HIERARCHY for target in others):
            return False, True
        return True, False

    def _is_valid(self, target: Target, *, borrowing: bool) -> bool:
        if borrowing and target.order[1] == _PRIORITY:
            priority, most = target.workload.priority, self._rules.borrow_within_cohort.max_priority_threshold
            low_enough = priority < self._workload.priority and (most is None or priority <= most)
            if not (self._rules.while_borrowing and low_enough):
                return False
        return self._borrows_up_to(target.queue, almost_lcas(self._queue, target.queue)[1])

    # With fair sharing

    def _fair_preemptions(self, strategies: Strategies) -> list[Target]:
        queue = self._queue
        candidates = self._candidates(queue, _SAME_QUEUE)
        for other in queue.path[-1].queues:
            if other is not queue and other.is_borrowing(self._short):
                candidates += self._candidates(other, _HIERARCHY)
        if not candidates:
            return []
        # Shares are compared as they would be with the preemptor admitted.
        queue.add_usage(self._usage)
        passed_over: list[Target] = []
        fits = self._run_first_strategy(sorted(candidates), strategies[0], passed_over)
        if not fits and len(strategies) > 1:
            fits = self._run_second_strategy(passed_over)
        queue.add_usage(self._usage, -1)
        return self._finish(fits=fits)

    def _run_first_strategy(self, candidates: list[Target], strategy: str, passed_over: list[Target]) -> bool:
        ordering = TargetOrdering(self._queue, candidates)
        within_nominal = not self._queue.is_borrowing(self._short)
        for other in ordering:
            targets = ordering.candidates[other]
            while targets:
                target = targets.pop()
                if other is self._queue or within_nominal or self._is_fair(target, strategy):
                    if self._fits_after(target):
                        return True
                    break
                passed_over.append(target)
        return False

    def _run_second_strategy(self, candidates: list[Target]) -> bool:
        """It takes at most one from each queue."""
        ordering = TargetOrdering(self._queue, candidates)
        for other in ordering:
            target = ordering.candidates.pop(other)[-1]
            if self._is_fair(target, "LessThanInitialShare") and self._fits_after(target):
                return True
        return False

    def _is_fair(self, target: Target, strategy: str) -> bool:
        mine, theirs = almost_lcas(self._queue, target.queue)
        share = dominant_resource_share(mine)
        if strategy == "LessThanInitialShare":
            return share < dominant_resource_share(theirs)
        with without((target,)):
            return share <= dominant_resource_share(theirs)

    def _fits_after(self, target: Target) -> bool:
        self._take(target)
        self._queue.add_usage(self._usage, -1)
        fits = self._queue.fits(self._usage)
        self._queue.add_usage(self._usage)
        return fits
