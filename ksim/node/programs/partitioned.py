"""Deleted pods that run on behind a partition, while their job gets another pod."""

from collections.abc import Mapping

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Health, Node, Pod, Work
from ksim.node.programs.attempt import Attempt


class PartitionedPods:
    """Made with the first node that goes down, so that other runs do not pay for its watchers."""

    def __init__(self, cluster: Cluster, attempts: Mapping[Pod, object]) -> None:
        self._attempts = attempts
        self._carrying: dict[Work, dict[Pod, None]] = {}
        self._replaced: dict[Pod, None] = {}
        cluster.on.pod_terminating.append(self._on_terminating)
        cluster.on.pod_ended.append(self._on_ended)

    def takes_over(self, pod: Pod, work: Work) -> bool:
        """Hand the job's checkpoints to a pod that is starting, unless it has itself been replaced."""
        if pod.terminating is not None:
            return pod not in self._replaced
        for deleted in self._carrying.pop(work, ()):
            self._replaced[deleted] = None
            if isinstance(attempt := self._attempts.get(deleted), Attempt):
                attempt.abandon()
        return True

    def on_health(self, node: Node) -> None:
        """A deletion of this very instant has not reached the kubelet."""
        for pod in node.pods:
            if pod.terminating is not None:
                self._on_terminating(pod)

    def _on_terminating(self, pod: Pod) -> None:
        node = pod.node
        if pod.work and pod.ended is None and node and node.health is not Health.UP:
            self._carrying.setdefault(pod.work, {})[pod] = None

    def _on_ended(self, pod: Pod) -> None:
        self._replaced.pop(pod, None)
        if pod.work and (carrying := self._carrying.get(pod.work)):
            carrying.pop(pod, None)
            if not carrying:
                del self._carrying[pod.work]
