"""The base of every preemption policy."""

from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import Plugin, Preemption, Reads
from ksim.scheduler.preemption.view import ClusterView

BY_SCHEDULER = "PreemptionByScheduler"
HOPELESS = "preemption: "
"""The note to which the reasons of each node are added, when the message is needed."""


class PreemptionPolicy(Plugin):
    """Override `preempt`. It is asked only when the pod may preempt, and evicting could make it fit."""

    # A pod for which `preempt` is called stands alone in the queue, so `preempt` may read anything.
    reads = Reads.OTHER_PODS

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        """Return a node and the victims that make room on it, or None to let the pod wait."""
        raise NotImplementedError("a preemption policy needs a `preempt` method")

    def post_filter(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        if not pod.template.rules.may_preempt:
            cluster.notes.append("preemption: not eligible due to preemptionPolicy=Never.")
        elif _awaits_victims(pod, cluster):
            cluster.notes.append("preemption: not eligible due to a terminating pod on the nominated node.")
        elif not len(cluster.possible):
            cluster.found_nothing = True
            cluster.notes.append(HOPELESS)
        else:
            cluster.consulted = True
            answer = self.preempt(pod, cluster)
            cluster.found_nothing = answer is None
            cluster.notes.append(f"preemption: {type(self).__name__} chose no victims.")
            return answer
        return None


def _awaits_victims(pod: Pod, cluster: ClusterView) -> bool:
    node = pod.nominated
    return (
        node is not None
        and node.row in cluster.resolvable
        and any(
            other.terminating is not None
            and other.disruption == BY_SCHEDULER
            and other.priority < pod.priority
            for other in node.held
        )
    )
