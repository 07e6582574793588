"""Watches for what the `workloads` table cannot tell: HPAs at their maximum, and why a DaemonSet is short."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf
from typing import Any

from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.kubernetes.workloads import DaemonSet, Deployment, ReplicaSet, StandIn, StatefulSet
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, Record, TopOwner
from ksim.results.statistics import Window
from ksim.results.summary import AtMaximum, Workload


@dataclass(slots=True)
class _Held:
    """A time in which an HPA's metrics asked for this many replicas, more than its maximum."""

    wanted: int
    maximum: int
    since: float
    until: float = inf


class AvailabilityLog:
    """Notes these during the run, and adds them to the summary's workloads."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._held: dict[TopOwner, list[_Held]] = defaultdict(list)
        self._open: dict[Record[Any], _Held] = {}
        self._daemon_sets: dict[TopOwner, Record[DaemonSet]] = {}
        self._stopped_on_sound_node: set[TopOwner] = set()
        self.dumped: set[tuple[str, str]] = set()
        """The owners that are older than the run, by namespace and name."""
        for kind in (Deployment, Rollout, ReplicaSet, StatefulSet, DaemonSet, StandIn):
            cluster.store.watch(kind, self._on_workload)
        cluster.on.proposal.append(self._on_proposal)
        cluster.store.watch(HorizontalPodAutoscaler, self._release)
        cluster.store.watch(DaemonSet, self._on_daemon_set)

    def _on_workload(self, record: Record[Any]) -> None:
        if record.created < 0:
            self.dumped.add((record.top.namespace, record.top.label))

    def _on_proposal(self, autoscaler: Record[Any], target: Record[Any], wanted: int) -> None:
        maximum = autoscaler.obj.spec.max_replicas
        self._release(autoscaler)
        if wanted > maximum == target.obj.spec.replicas:
            held = self._open[autoscaler] = _Held(wanted, maximum, self._cluster.clock.now)
            self._held[target.top].append(held)

    def _release(self, autoscaler: Record[Any]) -> None:
        if held := self._open.pop(autoscaler, None):
            held.until = self._cluster.clock.now

    def _on_daemon_set(self, record: Record[DaemonSet]) -> None:
        if not self._daemon_sets:
            self._cluster.on.pod_serving.append(self._on_serving)
        if record.top.label == f"DaemonSet/{record.name}":
            self._daemon_sets[record.top] = record

    def _on_serving(self, pod: Pod) -> None:
        if not pod.serving and pod.top in self._daemon_sets and not _lost_its_node(pod):
            self._stopped_on_sound_node.add(pod.top)

    def add_to(self, workloads: list[Workload], window: Window) -> None:
        by_name = {(workload["namespace"], workload["owner"]): workload for workload in workloads}
        for top, spans in self._held.items():
            held = _at_maximum(spans, window, self._cluster.clock.now)
            if held and (workload := by_name.get((top.namespace, top.label))):
                workload["at_maximum"] = held
        for top, record in self._daemon_sets.items():
            workload = by_name.get((top.namespace, top.label))
            short = workload and (workload["times_below_desired"] or workload["reached_desired"] is None)
            if workload and short and top not in self._stopped_on_sound_node:
                accounted_for = sum(pod.serving or _lost_its_node(pod) for pod in record.pods)
                workload["only_lost_nodes"] = accounted_for >= workload["desired"]


def _lost_its_node(pod: Pod) -> bool:
    return pod.node is not None and not pod.node.is_up


def _at_maximum(spans: list[_Held], window: Window, end: float) -> AtMaximum | None:
    within = [span for span in spans if span.until > window.start and span.since < window.until]
    if not within or window.start > end:
        return None
    seconds = sum(min(span.until, window.stop(end)) - max(span.since, window.start) for span in within)
    return {
        "from": max(within[0].since, window.start),
        "seconds": round(seconds, 6),
        "max_replicas": within[-1].maximum,
        "most_wanted": max(span.wanted for span in within),
    }
