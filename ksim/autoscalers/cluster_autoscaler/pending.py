"""Which pods need help, and what became of each one's case."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter

from ksim.api.phrases import in_namespace
from ksim.api.values.quantity import GPU
from ksim.api.values.units import format_duration, parse_duration
from ksim.autoscalers.cluster_autoscaler.cluster_state import ClusterStateRegistry
from ksim.autoscalers.cluster_autoscaler.estimator import EquivalenceGroup
from ksim.autoscalers.cluster_autoscaler.simulator import Simulator
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import comes_with_node, is_daemon
from ksim.cluster.records import Node, Pod, Stuck
from ksim.cluster.template import Template

_OWN_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
_NEW, _NEW_WITH_GPU = 2.0, 30.0
"""More pods may be about to follow one that is younger than this."""


class ScaleUpStatus:
    """The latest word on each unschedulable pod. An event is given when it changes, not at every loop."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._said: dict[Pod, str] = {}
        self._refused: dict[Pod, tuple[float, str]] = {}

    def note(self, pods: Iterable[Pod], sentence: str) -> None:
        for pod in pods:
            if pod.unschedulable:
                self._said[pod] = sentence
                self._refused.pop(pod, None)

    def refuse(self, pods: Iterable[Pod], why: str, reason: str = "NotTriggerScaleUp") -> None:
        message, said = f"pod didn't trigger scale-up: {why}", self._said
        sentence = f"The cluster autoscaler adds no node for it: {why}."
        for pod in [pod for pod in pods if said.get(pod) != sentence]:
            said[pod], self._refused[pod] = sentence, (self._cluster.clock.now, why)
            self._cluster.record(pod, reason, message)

    def forget(self, pod: Pod) -> None:
        if self._said.pop(pod, None):
            self._refused.pop(pod, None)

    def sentence(self, pod: Pod) -> str:
        return self._said.get(pod, "The cluster autoscaler has not looked at it yet.")

    def stuck(self) -> Iterator[Stuck]:
        first: dict[tuple[str, str], float] = {}
        for pod, (since, why) in self._refused.items():
            if pod.unschedulable:
                first.setdefault((in_namespace(pod.top.label, pod.namespace), why), since)
        return (Stuck(f"scale-up for {owner}", since, why) for (owner, why), since in first.items())


class PendingPods:
    """Upstream's pod list processors: they leave the pods for which nodes should be added."""

    def __init__(
        self, cluster: Cluster, state: ClusterStateRegistry, trigger: LoopTrigger, status: ScaleUpStatus
    ) -> None:
        self._settings = cluster.scenario.spec.autoscaler
        self._state, self._trigger, self._status = state, trigger, status
        self.unschedulable: dict[Pod, None] = {}
        self.expendable: dict[Pod, None] = {}
        """The bound pods that the autoscaler does not see."""
        self.nodes_with_waiting_pods: dict[Node, None] = {}
        """The real nodes on which this loop has found room for waiting pods."""

    def is_expendable(self, pod: Pod) -> bool:
        return pod.template.rules.priority < self._settings.expendable_pods_priority_cutoff

    def filter_out_schedulable(
        self, simulator: Simulator, draining: Iterable[Node]
    ) -> list[EquivalenceGroup]:
        """Set the snapshot up as the autoscaler sees it, and return the pods that fit nowhere in it."""
        self.nodes_with_waiting_pods = {}
        for pod in self.expendable:
            simulator.remove_pod(pod, pod.node)
        waiting = self._waiting(simulator, draining)
        if not waiting:
            return []
        real = len(simulator.snapshot.nodes)
        for group in self._state.groups:
            for _ in range(self._state.upcoming(group)):
                simulator.open(group)
        among, start, left = simulator.all_but(list(self._state.starting)), 0, []
        for pods in sorted(waiting, key=lambda pods: -pods[0].priority):
            used = simulator.try_schedule_pods(pods, among, start)
            for pod, node in zip(pods, used, strict=False):
                start = node.row + 1
                if node.row < real:
                    self.nodes_with_waiting_pods[node] = None
                where = f"on {node}" if node.row < real else f"on a node of {node.pool} that is on its way"
                self._status.note([pod], f"The cluster autoscaler sees room for it {where}.")
            left.append(pods[len(used) :])
        return [old for pods in left if pods and (old := self._old_enough(pods))]

    def _waiting(self, simulator: Simulator, draining: Iterable[Node]) -> list[EquivalenceGroup]:
        alike: dict[Template, EquivalenceGroup] = {}
        for pod in self.unschedulable:
            if pod.assumed is not None:
                continue
            if pod.nominated is None or pod.nominated.row < 0 or self.is_expendable(pod):
                alike.setdefault(pod.template, []).append(pod)
            else:
                simulator.add_pod(pod, pod.nominated)
                self.nodes_with_waiting_pods[pod.nominated] = None
                self._status.note([pod], "The cluster autoscaler leaves it to the preemption.")
        for pod in [pod for node in draining for pod in node.pods if self._is_recreated(pod)]:
            simulator.remove_pod(pod, pod.node)
            alike.setdefault(pod.template, []).append(pod)
        return list(filter(self._may_trigger, alike.values()))

    def _may_trigger(self, pods: EquivalenceGroup) -> bool:
        if self.is_expendable(pods[0]):
            why = (
                f"it is expendable, as its priority is below {self._settings.expendable_pods_priority_cutoff}"
            )
        elif is_daemon(pods[0]):
            why = "it belongs to a DaemonSet"
        else:
            return True
        self._status.refuse(pods, why, "NoScaleUp")
        return False

    def _is_recreated(self, pod: Pod) -> bool:
        stays = comes_with_node(pod) or self.is_expendable(pod)
        return pod.terminating is None and pod.owner is not None and not stays

    def _old_enough(self, pods: EquivalenceGroup) -> EquivalenceGroup:
        delay = self._settings.new_pod_scale_up_delay
        with suppress(KeyError, ValueError):
            delay = max(delay, parse_duration(pods[0].annotations[_OWN_DELAY]))
        if self._trigger.passed(max(map(attrgetter("born"), pods)) + delay):
            return pods
        old = {pod: None for pod in pods if self._trigger.passed(pod.born + delay)}
        if delay:
            sentence = f"The cluster autoscaler waits until it is {format_duration(delay)} old."
            self._status.note((pod for pod in pods if pod not in old), sentence)
        return list(old)

    def are_all_new(self, waiting: list[EquivalenceGroup]) -> bool:
        oldest = [(min(map(attrgetter("born"), pods)), pods[0].requests[GPU]) for pods in waiting]
        with_gpu = [born + _NEW_WITH_GPU for born, gpus in oldest if gpus]
        if self._trigger.reached(max(min(oldest)[0] + _NEW, min(with_gpu, default=0))):
            return False
        for pods in waiting:
            self._status.note(pods, "The cluster autoscaler waits a moment, in case more pods follow.")
        return True
