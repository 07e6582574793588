"""Taints, drains and deletes nodes."""

from collections.abc import Generator, Iterable
from math import inf

import simpy

from ksim.api.node import Taint
from ksim.autoscaler.drainability import counted_pods, must_move
from ksim.autoscaler.groups import STATUS
from ksim.autoscaler.planner import TO_BE_DELETED, Unneeded
from ksim.autoscaler.simulator import is_daemon
from ksim.autoscaler.ticker import Ticker
from ksim.cluster.apiserver.eviction import evict
from ksim.cluster.clock import Phase, rounded
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node, Pod

_CANDIDATE = Taint(key="DeletionCandidateOfClusterAutoscaler", effect="PreferNoSchedule")
_RETRY_PERIOD, _POLL_PERIOD, _HEADROOM = 10.0, 5.0, 30.0

_Steps = Generator[simpy.Event, object, str | None]
"""They end with what went wrong, if anything."""


class Actuator:
    def __init__(self, cluster: Cluster, cloud: Cloud, ticker: Ticker) -> None:
        self._cluster, self._clock, self._cloud, self._ticker = cluster, cluster.clock, cloud, ticker
        self._settings = cluster.scenario.spec.autoscaler
        self.deleting: dict[Node, bool] = {}
        """With whether each needs a drain."""
        self.last_deletion = self.last_failure = -inf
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
        self._clock.process(self._delete(node, cordoned=node.unschedulable))
        self._cluster.taint(node, TO_BE_DELETED)
        self._cluster.update_node(node, unschedulable=True)

    def _delete(self, node: Node, cordoned: bool) -> _Steps:
        yield self._clock.sleep(self._settings.node_delete_delay_after_taint)
        failure = (yield from self._drain(node)) if self.deleting.get(node) else None
        if self.deleting.pop(node, None) is None:  # Something else has removed it.
            return None
        if failure is None:
            self._cloud.terminate(node)
        else:
            self.last_failure = self._clock.now
            self._cluster.record(node, "ScaleDownFailed", f"failed to drain the node: {failure}")
            self._release(node, cordoned)
        return failure

    def _release(self, node: Node, cordoned: bool) -> None:
        self._cluster.untaint(node, TO_BE_DELETED.key)
        self._cluster.update_node(node, unschedulable=cordoned)

    def _drain(self, node: Node) -> _Steps:
        cutoff = self._settings.expendable_pods_priority_cutoff
        counted = dict.fromkeys(counted_pods(node, self._ticker))
        seen = [pod for pod in node.pods if pod in counted and pod.priority >= cutoff]
        for pod in filter(is_daemon, seen):
            evict(self._cluster, pod, self._grace(pod))
        pods = list(filter(must_move, seen))
        return (yield from self._evict(pods)) or (yield from self._wait_for(pods))

    def _evict(self, pods: list[Pod]) -> _Steps:
        deadline = rounded(self._clock.now + self._settings.max_pod_eviction_time)
        for pod in pods:
            self._cluster.record(pod, "ScaleDown", "deleting pod for node scale down")
        while refused := {
            pod: refusal
            for pod in pods
            if (refusal := evict(self._cluster, pod, self._grace(pod))) is not None
        }:
            pods = list(refused)
            yield self._clock.sleep(_RETRY_PERIOD)
            if self._clock.now >= deadline:
                for pod in pods:
                    self._cluster.record(pod, "ScaleDownFailed", "failed to delete pod for ScaleDown")
                return f"pod {pods[0]} cannot be evicted: {refused[pods[0]]}"
        return None

    def _wait_for(self, pods: list[Pod]) -> _Steps:
        deadline = rounded(self._clock.now + self._settings.max_graceful_termination_sec + _HEADROOM)
        while pods := [pod for pod in pods if not pod.removed]:
            if self._clock.now >= deadline:
                return f"pod {pods[0]} is still Terminating"
            yield self._clock.sleep(_POLL_PERIOD, Phase.LOOPS)
        return None

    def _grace(self, pod: Pod) -> float:
        given = pod.template.rules.spec.termination_grace_period_seconds
        return min(given, self._settings.max_graceful_termination_sec)
