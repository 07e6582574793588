"""Evicts what has longest to run. It is an oracle: no real scheduler knows that."""

import math

from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView


class LongestRemaining(PreemptionPolicy):
    """The node whose victim nearest its end is furthest from it, then the one where the fewest pods stop."""

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        def rank(candidate: Preemption) -> tuple[float, int]:
            stopped = cluster.stopped(candidate.victims)
            return -min(map(cluster.oracle_remaining, stopped), default=math.inf), len(stopped)

        candidates = cluster.candidates(key=lambda victim: -cluster.oracle_remaining(victim))
        return min(candidates, key=rank, default=None)
