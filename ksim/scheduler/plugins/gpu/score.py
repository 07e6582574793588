"""The base of the policies that place GPU pods, and the paper's five baselines."""

from collections.abc import Sequence

import numpy as np

from ksim.api.values.quantity import CPU, GPU
from ksim.cluster.gpus import WHOLE, Need, fullest_fitting
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import Rules
from ksim.engine.draws import Floats
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import MAX_NODE_SCORE, Reads, Scores
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.plugins.gpu.devices import check_countable, device_table, free_in_all, largest

_MOST_KINDS = 62


class GpuScore(BuiltIn):
    """Scores nodes, and picks the device for a pod that shares one."""

    reads = Reads.NODE_LOAD

    def __init__(self) -> None:
        self.cluster.on.node_added.append(check_countable)

    @staticmethod
    def of(rules: Rules) -> "GpuScore | None":
        """Return the first policy in the profile that schedules such pods."""
        policy = rules.cache.get(GpuScore)
        return policy if isinstance(policy, GpuScore) else None

    def scores(self, rules: Rules) -> bool:
        rules.cache.setdefault(GpuScore, self)
        return True

    def device_for(self, pod: Pod, node: Node, free: Sequence[int]) -> int:
        return fullest_fitting(free, Need.of(pod.template.size))[0]

    def _shares(self, pod: Pod, nodes: Nodes) -> tuple[Floats, Floats, float, float]:
        """Return the nodes' free CPU and GPU, then the pod's, as shares of the largest node's."""
        cpu, gpu = largest(self.snapshot, CPU), largest(self.snapshot, GPU) * WHOLE
        need = Need.of(pod.template.size)
        free_gpu = free_in_all(device_table(nodes))
        return nodes.free[CPU] / cpu, free_gpu / gpu, pod.requests[CPU] / cpu, need.gpus * need.milli / gpu


def _truncated(shares: Floats) -> Scores:
    # A score that is whole in exact arithmetic must not fall short of that by a rounding error.
    return (MAX_NODE_SCORE * shares + 1e-9).astype(np.int64)


class GpuRandom(GpuScore):
    """Any node that fits, and any device on it."""

    reads = Reads.ANYTHING

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        scores = np.zeros(len(nodes), np.int64)
        scores[self.random.integers(len(nodes))] = MAX_NODE_SCORE
        return scores

    def device_for(self, pod: Pod, node: Node, free: Sequence[int]) -> int:
        milli = Need.of(pod.template.size).milli
        fitting = [device for device, left in enumerate(free) if left >= milli]
        return fitting[self.random.integers(len(fitting))]


class GpuDotProd(GpuScore):
    """The node whose free resources have the least product with the pod's requests."""

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        free_cpu, free_gpu, cpu, gpu = self._shares(pod, nodes)
        return _truncated(1 - (free_cpu * cpu + free_gpu * gpu) / 2)


class GpuBestFit(GpuScore):
    """The node that would have the least left."""

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        free_cpu, free_gpu, cpu, gpu = self._shares(pod, nodes)
        scores = _truncated(1 - (free_cpu - cpu + free_gpu - gpu) / 2)
        scores -= scores.min()
        return scores * MAX_NODE_SCORE // max(int(scores.max()), 1)


class GpuPacking(GpuScore):
    """First a GPU that is in use, then an idle GPU of a node that is in use, then the smallest idle node."""

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        need = Need.of(pod.template.size)
        if not need.gpus:
            return None
        devices, gpus = device_table(nodes), nodes.allocatable[GPU]
        chosen = np.where(devices >= need.milli, devices, WHOLE).min(axis=1)
        in_use = np.where(chosen == WHOLE, max(50 - need.gpus, 33), 100 - chosen // 100)
        return np.where(free_in_all(devices) == gpus * WHOLE, np.maximum(33 - gpus, 0), in_use)


class GpuClustering(GpuScore):
    """Keeps pods of one kind together: those that share, and those with the same number of whole GPUs."""

    reads = Reads.OTHER_PODS

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        own = _kind(pod)
        if not own:
            return None
        kinds = nodes.column("GPU kinds", _kinds_on, np.int64, reads_pods=True)
        base = np.where(kinds & own, np.where(kinds == own, 75, 50), np.where(kinds, 0, 25))
        most = largest(self.snapshot, GPU) * WHOLE
        scores: Scores = base + 25 * (most - free_in_all(device_table(nodes))) // most
        return scores


def _kind(pod: Pod) -> int:
    """Return one bit for each kind, and none for a pod without GPUs."""
    need = Need.of(pod.template.size)
    return 1 << min(need.gpus, _MOST_KINDS) if need.milli == WHOLE else need.gpus


def _kinds_on(node: Node) -> int:
    return sum({_kind(pod) for pod in node.held})
