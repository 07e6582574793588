"""The books of one Job: which completions are done, which await a pod, and how long to back off."""

import math
from collections.abc import Iterator
from heapq import heappop, heappush

from ksim.api.kubernetes.batch import JobSpec, JobStatus, parse_indexes
from ksim.cluster.records import Pod
from ksim.controllers.job_policy import SuccessRules, failure_action
from ksim.engine.clock import rounded

_FIRST_DELAY, _LONGEST_DELAY = 10.0, 600.0


def _after_back_off(time: float, failures: int) -> float:
    return rounded(time + min(_FIRST_DELAY * 2.0 ** min(failures - 1, 10), _LONGEST_DELAY))


class Tally:
    """Completions are numbered from 0, whether or not the Job is Indexed."""

    def __init__(self, spec: JobSpec, status: JobStatus) -> None:
        self._spec = spec
        self.succeeded, self.failed = status.succeeded, status.failed
        self.failed_indexes = 0
        self.fatal = ""
        """The message of a FailJob rule that matched."""
        self.not_before = 0.0
        """When the back-off ends."""
        self.success_rules = SuccessRules(spec.success_policy) if spec.success_policy else None
        self._streak = 0
        self._last_success = -math.inf
        self._next = 0
        self._skipped: set[int] = set()
        self._returned: list[int] = []
        self.released: dict[int, float] = {}
        """When the back-off of each index ends, if they back off one by one."""
        self._index_failures: dict[int, tuple[int, int]] = {}
        """By index: all its failures, and those that count."""
        if spec.completion_mode != "Indexed":
            self._next = status.succeeded
            return
        for index in _each(status.completed_indexes):
            self._skipped.add(index)
            if self.success_rules:
                self.success_rules.add(index)
        for index in _each(status.failed_indexes):
            self._skipped.add(index)
            self.failed_indexes += 1

    def untouched(self, end: int) -> Iterator[int]:
        """Return the completions below `end` that have never had a pod."""
        return (index for index in range(self._next, end) if index not in self._skipped)

    def claim(self, index: int) -> None:
        """Note that a dump's pod is at work on this one."""
        self._skipped.add(index)

    def take(self, end: float) -> int | None:
        """Return the lowest completion below `end` that lacks a pod."""
        if self._returned:
            return heappop(self._returned)
        while self._next in self._skipped:
            self._next += 1
        if self._next >= end:
            return None
        self._next += 1
        return self._next - 1

    def give_back(self, index: int) -> None:
        heappush(self._returned, index)

    def succeed(self, index: int, now: float) -> None:
        self.succeeded += 1
        self._streak, self._last_success, self.not_before = 0, now, 0.0
        if self.success_rules:
            self.success_rules.add(index)

    def fail(self, index: int, pod: Pod, time: float) -> bool:
        """Count a pod's failure. Return whether its completion gets another pod."""
        action, message = failure_action(self._spec.pod_failure_policy, pod)
        counts = action != "Ignore"
        self.failed += counts
        if action == "FailJob":
            self.fatal = self.fatal or message
        if self._spec.backoff_limit_per_index is None:
            if time > self._last_success:
                self._streak += 1
                self.not_before = max(self.not_before, _after_back_off(time, self._streak))
            self.give_back(index)
            return True
        every, counted = self._index_failures.get(index, (0, 0))
        every, counted = self._index_failures[index] = every + 1, counted + counts
        if action == "FailIndex" or counted > self._spec.backoff_limit_per_index:
            self.failed_indexes += 1
            return False
        self.released[index] = _after_back_off(time, every)
        self.give_back(index)
        return True


def _each(indexes: str) -> Iterator[int]:
    return (index for part in parse_indexes(indexes) for index in part)
