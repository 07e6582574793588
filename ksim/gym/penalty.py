"""The sum over all jobs of a column of `jobs`, as it grows."""

from math import inf
from typing import Literal

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Work
from ksim.results.jobs import SHORTEST_RUN

Objective = Literal["completion_seconds", "bounded_slowdown"]


class Penalty:
    """Each job adds its weight for every second until it succeeds, so losing one never pays."""

    def __init__(self, cluster: Cluster, objective: Objective) -> None:
        self._clock, self._is_slowdown = cluster.clock, objective == "bounded_slowdown"
        self.open: dict[Work, float] = {}
        """The jobs that have had a pod and are not closed, with their weights."""
        self._at_zero = self._per_second = 0.0
        for pod in cluster.pods.values():
            self._on_created(pod)
        cluster.on.pod_created.append(self._on_created)
        cluster.on.work_closed.append(self._on_closed)

    @property
    def total(self) -> float:
        return self._at_zero + self._per_second * self._clock.now

    def _on_created(self, pod: Pod) -> None:
        work = pod.work
        if work and work.closed is None and work.seconds not in (None, inf) and work not in self.open:
            weight = self.open[work] = 1 / max(work.seconds or 0, SHORTEST_RUN) if self._is_slowdown else 1.0
            self._per_second += weight
            self._at_zero -= weight * work.submitted

    def _on_closed(self, work: Work) -> None:
        if (weight := self.open.pop(work, None)) is None:
            return
        if work.finished is None:
            self._at_zero += weight * (work.seconds or 0)
            return
        self._per_second -= weight
        self._at_zero += weight * work.finished
        if self._is_slowdown:
            self._at_zero += max(1 - weight * (work.finished - work.submitted), 0)
