"""Which pods keep their node from being removed."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ksim.api.values.units import format_duration
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.cluster.apiserver.budgets import Budget
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import comes_with_node
from ksim.cluster.records import Node, Pod

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = f"{_SAFE_TO_EVICT}-local-volumes"
_REPLICATED = ("ReplicaSet", "StatefulSet", "Job", "ReplicationController")
_LONG_TERMINATING = 30.0


class Reason(NamedTuple):
    """Why a node stays: upstream's name for the cause, and the cause in plain words."""

    reason: str
    why: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.why}"


def counted_pods(node: Node, trigger: LoopTrigger) -> list[Pod]:
    """Return the pods that the snapshot has on it, but for those that are stuck terminating."""
    if node.ready == "True":
        return list(node.held)
    # Upstream adds the grace period to the deletion timestamp, which has it already.
    return [
        pod
        for pod in node.held
        if pod.terminating is None or not trigger.passed(pod.terminating + 2 * pod.grace + _LONG_TERMINATING)
    ]


def to_move(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not comes_with_node(pod)]


class Drainability:
    """Upstream's rules on which pods may be moved, with its tracker of budgets."""

    def __init__(self, cluster: Cluster) -> None:
        self._budgets, self._clock = cluster.budgets, cluster.clock
        self._settings = cluster.scenario.spec.autoscaler
        self.promised = Counter[Budget]()
        """The disruptions that this loop has set aside for other nodes."""

    def blocker(self, pods: list[Pod]) -> Reason | None:
        for pod in pods:
            if pod.template.rules.annotations.get(_SAFE_TO_EVICT) != "true" and (kept := self._judge(pod)):
                return Reason(kept.reason, f"pod {pod} {kept.why}")
        return None

    def promise(self, pods: list[Pod]) -> bool:
        """Set disruptions aside for these pods. Return whether all can be evicted at once."""
        budgets = [budget for pod in pods for budget in self._budgets.covering(pod)]
        if not budgets:
            return True
        self.promised.update(budgets)
        return all(self.promised[budget] <= budget.allowed for budget in dict.fromkeys(budgets))

    def lapses(self, pods: list[Pod]) -> bool:
        """Whether mere time could change what `blocker` says."""
        return any(map(self._is_young_system_pod, pods))

    def _judge(self, pod: Pod) -> Reason | None:
        settings = self._settings
        if pod.owner is None:
            return Reason("NotReplicated", "has no controller")
        if settings.skip_nodes_with_custom_controller_pods and pod.owner.kind not in _REPLICATED:
            return Reason("NotReplicated", f"has an owner of the custom kind {pod.owner.kind}")
        if self._is_system_pod(pod):
            if not self._is_young_system_pod(pod):
                return None  # As upstream, it is then spared the other checks.
            age = format_duration(settings.blocking_system_pod_distruption_timeout)
            return Reason(
                "UnmovableKubeSystemPod", f"is in kube-system, has no budget, and is under {age} old"
            )
        if pod.template.rules.annotations.get(_SAFE_TO_EVICT) == "false":
            return Reason("NotSafeToEvictAnnotation", f'has the annotation {_SAFE_TO_EVICT}: "false"')
        if settings.skip_nodes_with_local_storage and (volume := _local_volume(pod)) is not None:
            return Reason("LocalStorageRequested", f"keeps the volume {volume} on the node's disk")
        for budget in self._budgets.covering(pod):
            if budget.allowed <= self.promised[budget]:
                return Reason("NotEnoughPdb", f"is covered by {budget}, which has no disruption left")
        return None

    def _is_system_pod(self, pod: Pod) -> bool:
        skips = self._settings.skip_nodes_with_system_pods
        return skips and pod.namespace == "kube-system" and not self._budgets.covering(pod)

    def _is_young_system_pod(self, pod: Pod) -> bool:
        old = pod.born + self._settings.blocking_system_pod_distruption_timeout
        return self._is_system_pod(pod) and self._clock.now <= old


def _local_volume(pod: Pod) -> str | None:
    for volume in pod.template.rules.spec.volumes:
        local = volume.host_path or (volume.empty_dir and volume.empty_dir.medium != "Memory")
        if local and volume.name not in pod.annotations.get(_SAFE_VOLUMES, "").split(","):
            return volume.name
    return None
