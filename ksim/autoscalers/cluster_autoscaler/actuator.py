"""Taints, drains and deletes nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from ksim.api.kubernetes.node import Taint
from ksim.autoscalers.cluster_autoscaler.drainability import counted_pods, to_move
from ksim.autoscalers.cluster_autoscaler.groups import STATUS
from ksim.autoscalers.cluster_autoscaler.planner import TO_BE_DELETED, Unneeded
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import is_daemon
from ksim.cluster.eviction import evict
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node, Pod
from ksim.engine.clock import Phase, rounded

_CANDIDATE = Taint(key="DeletionCandidateOfClusterAutoscaler", effect="PreferNoSchedule")
_RETRY_PERIOD, _POLL_PERIOD, _HEADROOM = 10.0, 5.0, 30.0


@dataclass(slots=True, eq=False)
class _Deletion:
    """How far the removal of one node has come."""

    node: Node
    was_cordoned: bool
    pods: list[Pod] = field(default_factory=list)
    refused: dict[Pod, str] = field(default_factory=dict)
    deadline: float = inf


class Actuator:
    """Carries out what the planner has decided."""

    def __init__(self, cluster: Cluster, cloud: Cloud, trigger: LoopTrigger) -> None:
        self._cluster, self._clock, self._cloud, self._trigger = cluster, cluster.clock, cloud, trigger
        self._settings = cluster.scenario.spec.autoscaler
        self.deleting: dict[Node, bool] = {}
        """With whether each needs a drain."""
        self.last_deletion = -inf
        self._marked: dict[Node, None] = {}

    def take_over(self, nodes: Iterable[Node]) -> None:
        """Deal with the taints that another autoscaler left in a dump."""
        for node in nodes:
            keys = [taint.key for taint in node.taints]
            if _CANDIDATE.key in keys:
                self._marked[node] = None
            if TO_BE_DELETED.key in keys:
                self._release(node, cordoned=False)

    def update_soft_taints(self, unneeded: dict[Node, Unneeded]) -> None:
        self._marked = {node: None for node in self._marked if node.removed is None}
        changes = [node for node in self._marked if node not in unneeded and node not in self.deleting]
        changes += [node for node in unneeded if node not in self._marked and node not in self.deleting]
        for node in changes[: self._settings.max_bulk_soft_taint_count]:
            if node in self._marked:
                del self._marked[node]
                self._cluster.untaint(node, _CANDIDATE.key)
            else:
                self._marked[node] = None
                self._cluster.taint(node, _CANDIDATE)

    def start_deletion(self, node: Node, pods: list[Pod], utilization: float) -> None:
        """Begin to delete it, unless too many deletions are under way."""
        settings, record = self._settings, self._cluster.record
        drains_full = sum(self.deleting.values()) >= settings.max_drain_parallelism
        if len(self.deleting) >= settings.max_scale_down_parallelism or (pods and drains_full):
            return
        self.deleting[node], self.last_deletion = bool(pods), self._clock.now
        if pods:
            detail = (
                f"utilization: {utilization:.2f}, pods to reschedule: {','.join(pod.name for pod in pods)}"
            )
            record(STATUS, "ScaleDown", f"Scale-down: removing node {node}, {detail}")
        else:
            record(STATUS, "ScaleDownEmpty", f'Scale-down: removing empty node "{node}"')
        record(node, "ScaleDown", "marked the node as toBeDeleted/unschedulable")
        due = self._clock.now + settings.node_delete_delay_after_taint
        self._clock.at(due, self._begin, _Deletion(node, node.unschedulable))
        self._cluster.taint(node, TO_BE_DELETED)
        self._cluster.update_node(node, unschedulable=True)

    def _begin(self, deletion: _Deletion) -> None:
        if not self.deleting.get(deletion.node):
            self._finish(deletion, None)
            return
        cutoff = self._settings.expendable_pods_priority_cutoff
        counted = dict.fromkeys(counted_pods(deletion.node, self._trigger))
        seen = [pod for pod in deletion.node.pods if pod in counted and pod.priority >= cutoff]
        for pod in filter(is_daemon, seen):
            evict(self._cluster, pod, self._grace(pod))
        deletion.pods = to_move(seen)
        deletion.deadline = rounded(self._clock.now + self._settings.max_pod_eviction_time)
        for pod in deletion.pods:
            self._cluster.record(pod, "ScaleDown", "deleting pod for node scale down")
        self._evict_pods(deletion)

    def _evict_pods(self, deletion: _Deletion) -> None:
        now, refused = self._clock.now, deletion.refused
        if refused and now >= deletion.deadline:
            for pod in refused:
                self._cluster.record(pod, "ScaleDownFailed", "failed to delete pod for ScaleDown")
            first, refusal = next(iter(refused.items()))
            self._finish(deletion, f"pod {first} cannot be evicted: {refusal}")
            return
        answers = {pod: evict(self._cluster, pod, self._grace(pod)) for pod in refused or deletion.pods}
        deletion.refused = {pod: str(refusal) for pod, refusal in answers.items() if refusal is not None}
        if deletion.refused:
            self._clock.at(now + _RETRY_PERIOD, self._evict_pods, deletion)
        else:
            deletion.deadline = rounded(now + self._settings.max_graceful_termination_sec + _HEADROOM)
            self._wait_pods_to_disappear(deletion)

    def _wait_pods_to_disappear(self, deletion: _Deletion) -> None:
        left = next((pod for pod in deletion.pods if not pod.removed), None)
        if left is None or self._clock.now >= deletion.deadline:
            self._finish(deletion, f"pod {left} is still Terminating" if left else None)
        else:
            self._clock.at(
                self._clock.now + _POLL_PERIOD, self._wait_pods_to_disappear, deletion, Phase.LOOPS
            )

    def _finish(self, deletion: _Deletion, failure: str | None) -> None:
        node = deletion.node
        if (drained := self.deleting.pop(node, None)) is None:  # Something else has removed it.
            return
        if failure is None:
            self._cloud.terminate(node, "Underutilized" if drained else "Empty")
        else:
            self._cluster.record(node, "ScaleDownFailed", f"failed to drain the node: {failure}")
            self._release(node, deletion.was_cordoned)

    def _release(self, node: Node, cordoned: bool) -> None:
        self._cluster.untaint(node, TO_BE_DELETED.key)
        self._cluster.update_node(node, unschedulable=cordoned)

    def _grace(self, pod: Pod) -> float:
        given = pod.template.rules.spec.termination_grace_period_seconds
        return min(given, self._settings.max_graceful_termination_sec)
