"""Fitting grace period preemption (Yabuuchi, Taniwaki and Omura, OpML 2019)."""

import math

from pydantic import Field

from ksim.cluster.records import Pod
from ksim.scheduler.framework.interface import PluginArgs, Preemption
from ksim.scheduler.framework.nodes import NodeInfo
from ksim.scheduler.preemption.random import Random
from ksim.scheduler.preemption.view import ClusterView


class FitGpp(Random):
    """The one job that makes room and is smallest and quickest to stop. If there is none, a random choice."""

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
            job = [one for one in cluster.stopped([victim]) or [victim] if running.get(one) == node]
            if cluster.fits(pod, node, without=job):
                return Preemption(node, job)
        return super().preempt(pod, cluster)


def _size(victim: Pod, node: NodeInfo, cluster: ClusterView) -> float:
    """Return the norm of its job's CPU, memory and GPUs, each as a share of the node's."""
    room = node.allocatable
    cpu, memory = (victim.requests[name] / max(room[name], 1) for name in ("cpu", "memory"))
    gpus = cluster.gpus(victim) / max(room["nvidia.com/gpu"], 1)
    return math.hypot(cpu, memory, gpus) * len(cluster.stopped([victim]))
