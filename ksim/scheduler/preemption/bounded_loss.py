"""Waits rather than destroy much work."""

from ksim.api.units import Period
from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.preemption.least_lost_work import LeastLostWork
from ksim.scheduler.preemption.view import ClusterView

_MOST_DOUBLINGS = 64
# A checkpoint makes a victim cheap, and wakes nobody.
_LOOK_AGAIN = 600.0


class BoundedLoss(LeastLostWork):
    """Takes the cheapest victims, if together they lose no more than one GPU does in `max_loss`."""

    class Args(LeastLostWork.Args):
        max_loss: Period = 6000.0
        doubling: Period = 43_200.0
        """The bound doubles each time that the pod has waited this long, so that none waits for ever."""

    args: Args

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        doublings, since = divmod(cluster.now - pod.created + 1e-7, self.args.doubling)
        answer = self.cheapest(cluster, self.args.max_loss * 2 ** min(doublings, _MOST_DOUBLINGS))
        if answer is None:
            rising = doublings < _MOST_DOUBLINGS
            cluster.retry_in(min(self.args.doubling - since, _LOOK_AGAIN) if rising else _LOOK_AGAIN)
        return answer
