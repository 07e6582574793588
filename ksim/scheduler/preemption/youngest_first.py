"""Evicts what started last, as Slurm's `youngest_first` does."""

from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView


class YoungestFirst(PreemptionPolicy):
    """The node whose oldest victim is youngest, and of those the one where the fewest pods stop."""

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        def rank(candidate: Preemption) -> tuple[float, int]:
            stopped = cluster.stopped(candidate.victims)
            return max(map(cluster.age, stopped), default=0.0), len(stopped)

        return min(cluster.candidates(key=cluster.age), key=rank, default=None)
