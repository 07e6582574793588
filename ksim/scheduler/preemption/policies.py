"""The preemption policies beside upstream's. They use only what a user's policy can."""

import math
from collections.abc import Iterable
from functools import cache

from pydantic import Field

from ksim.api.values.units import Period
from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import PluginArgs, Preemption
from ksim.scheduler.framework.nodes import NodeInfo
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView

_MOST_DOUBLINGS = 64
# A checkpoint makes a victim cheap, and wakes nobody.
_LOOK_AGAIN = 600.0


class NoPreemption(PreemptionPolicy):
    """The baseline in which every pod waits its turn."""

    def post_filter(self, pod: Pod, cluster: ClusterView) -> None:
        """Answer before `preempt` is asked, so that like pods need not be tried one by one."""


class Random(PreemptionPolicy):
    """Any node on which evicting helps, and its pods in any order."""

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        candidates = cluster.candidates(key=lambda _: self.random.random())
        return candidates[self.random.integers(len(candidates))] if candidates else None


class YoungestFirst(PreemptionPolicy):
    """As Slurm's: the node whose oldest victim is youngest, and then the one where the fewest pods stop."""

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        def rank(candidate: Preemption) -> tuple[float, int]:
            stopped = cluster.stopped(candidate.victims)
            return max(map(cluster.age, stopped), default=0.0), len(stopped)

        return min(cluster.candidates(key=cluster.age), key=rank, default=None)


class LongestRemaining(PreemptionPolicy):
    """An oracle: the node whose victim nearest its end is furthest from it, then where fewest pods stop."""

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        def rank(candidate: Preemption) -> tuple[float, int]:
            stopped = cluster.stopped(candidate.victims)
            return -min(map(cluster.oracle_remaining, stopped), default=math.inf), len(stopped)

        candidates = cluster.candidates(key=lambda victim: -cluster.oracle_remaining(victim))
        return min(candidates, key=rank, default=None)


class LeastLostWork(PreemptionPolicy):
    """Evicts what has the least unsaved work: a pod's size times the time since its last checkpoint."""

    class Args(PluginArgs):
        cores_per_gpu: float = Field(default=16, gt=0, allow_inf_nan=False)

    args: Args

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        return self.cheapest(cluster)

    def cheapest(self, cluster: ClusterView, bound: float = math.inf) -> Preemption | None:
        """Return the victims that lose least, if that is within the bound."""

        @cache
        def cost(victim: Pod) -> float:
            return self.loss([victim], cluster)

        def rank(candidate: Preemption) -> tuple[float, int]:
            return self.loss(candidate.victims, cluster), len(cluster.stopped(candidate.victims))

        best = min(cluster.candidates(cost, lambda victim: cost(victim) > bound), key=rank, default=None)
        return best if best and self.loss(best.victims, cluster) <= bound else None

    def size(self, pod: Pod, cluster: ClusterView) -> float:
        """Return its GPUs, or as many as its cores are worth."""
        return max(cluster.gpus(pod), pod.requests["cpu"] / 1000 / self.args.cores_per_gpu)

    def loss(self, victims: Iterable[Pod], cluster: ClusterView) -> float:
        return sum(self.size(pod, cluster) * cluster.unsaved(pod) for pod in cluster.stopped(victims))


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


class FitGpp(Random):
    """Fitting grace period preemption (Yabuuchi, Taniwaki and Omura, OpML 2019).

    The one job that makes room and is smallest and quickest to stop. If there is none, a random choice.
    """

    class Args(PluginArgs):
        grace_weight: float = Field(default=4, ge=0, allow_inf_nan=False)
        max_preemptions: int = Field(default=1, ge=0)

    args: Args

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        running = {victim: node for node in cluster.nodes for victim in cluster.evictable(node)}
        sizes = {victim: _size(victim, node, cluster) for victim, node in running.items()}
        largest = max(sizes.values(), default=0) or 1
        longest = max(map(cluster.grace, running), default=0) or 1

        def score(victim: Pod) -> tuple[bool, float]:
            grace = self.args.grace_weight * cluster.grace(victim) / longest
            return victim.active, sizes[victim] / largest + grace

        for victim in sorted(running, key=score):
            if victim.active and victim.work and victim.work.preemptions >= self.args.max_preemptions:
                continue
            node = running[victim]
            job = [member for member in cluster.stopped([victim]) or [victim] if running.get(member) == node]
            if cluster.fits(pod, node, without=job):
                return Preemption(node, job)
        return super().preempt(pod, cluster)


def _size(victim: Pod, node: NodeInfo, cluster: ClusterView) -> float:
    """Return the norm of its job's CPU, memory and GPUs, each as a share of the node's."""
    room = node.allocatable
    cpu, memory = (victim.requests[name] / max(room[name], 1) for name in ("cpu", "memory"))
    gpus = cluster.gpus(victim) / max(room["nvidia.com/gpu"], 1)
    return math.hypot(cpu, memory, gpus) * len(cluster.stopped([victim]))
