"""The baseline that knows nothing."""

from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView


class Random(PreemptionPolicy):
    """Any node on which evicting helps, and its pods in any order."""

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        candidates = cluster.candidates(key=lambda _: self.random.random())
        return candidates[self.random.integers(len(candidates))] if candidates else None
