"""Waits rather than destroy much work, and grows less patient as it waits."""

from pydantic import Field

from ksim.api.units import Duration, Period
from ksim.cluster.records import Pod
from ksim.scheduler.framework import Preemption
from ksim.scheduler.preemption.least_lost_work import LeastLostWork
from ksim.scheduler.preemption.view import ClusterView

_MOST_DOUBLINGS = 64


class BoundedLoss(LeastLostWork):
    """Takes the cheapest victims, if they lose no more than the waiting pod does in `max_loss` seconds."""

    class Args(LeastLostWork.Args):
        max_loss: Duration = Field(default=1800.0, gt=0)
        doubling: Period = 600.0
        """The bound doubles each time that the pod has waited this long, so no pod waits for ever."""

    args: Args

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        doublings, since = divmod(cluster.now - pod.created + 1e-7, self.args.doubling)
        if doublings >= _MOST_DOUBLINGS:
            return self.cheapest(cluster)
        answer = self.cheapest(cluster, (self.size(pod, cluster) or 1) * self.args.max_loss * 2**doublings)
        if answer is None:
            cluster.retry_in(self.args.doubling - since)
        return answer
