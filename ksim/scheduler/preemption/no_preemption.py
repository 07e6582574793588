"""The baseline in which every pod waits its turn."""

from ksim.cluster.records import Pod
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView


class NoPreemption(PreemptionPolicy):
    def post_filter(self, pod: Pod, cluster: ClusterView) -> None:
        """Answer before `preempt` is asked, so that like pods need not be tried one by one."""
