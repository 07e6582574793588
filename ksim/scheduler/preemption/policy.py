"""The base of every preemption policy."""

from ksim.cluster.eviction import BY_SCHEDULER
from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import Plugin, Preemption, Reads
from ksim.scheduler.preemption.view import ClusterView

_NEVER = "preemptionPolicy=Never"
HOPELESS = "preemption: "
"""The note to which the reasons of each node are added, when the message is needed."""


class PreemptionPolicy(Plugin):
    """Override `preempt`. It is asked only when the pod may preempt, and evicting could make it fit."""

    # A pod for which `preempt` is called waits alone in the queue, so `preempt` may read anything.
    reads = Reads.OTHER_PODS

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        """Return a node and the victims that make room on it, or None to let the pod wait."""
        raise NotImplementedError("a preemption policy needs a `preempt` method")

    def post_filter(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        if not _pod_eligible_to_preempt_others(pod, cluster):
            cause = "a terminating pod on the nominated node" if pod.template.rules.may_preempt else _NEVER
            cluster.notes.append(f"preemption: not eligible due to {cause}.")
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


def _pod_eligible_to_preempt_others(pod: Pod, cluster: ClusterView) -> bool:
    node = pod.nominated
    if node is None or node.row not in cluster.resolvable:
        return pod.template.rules.may_preempt
    leaving = (other for other in node.held if other.terminating is not None)
    awaits_victims = any(
        other.disruption == BY_SCHEDULER and other.priority < pod.priority for other in leaving
    )
    return pod.template.rules.may_preempt and not awaits_victims
