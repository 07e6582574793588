"""Evicts what has the least unsaved work."""

import math
from collections.abc import Iterable
from functools import cache

from pydantic import Field

from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import PluginArgs, Preemption
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView


class LeastLostWork(PreemptionPolicy):
    """Work is a pod's size times the time since its last checkpoint."""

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
        return sum(self.size(one, cluster) * cluster.unsaved(one) for one in cluster.stopped(victims))
