"""The autoscaler's main loop: upstream's RunOnce."""

from collections.abc import Iterator
from math import inf

from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.api.kubernetes.scheduling import Namespace
from ksim.api.kubernetes.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from ksim.api.kubernetes.workloads import DaemonSet
from ksim.api.values.units import format_duration
from ksim.autoscalers.cluster_autoscaler.actuator import Actuator
from ksim.autoscalers.cluster_autoscaler.cluster_state import ClusterStateRegistry
from ksim.autoscalers.cluster_autoscaler.groups import STATUS
from ksim.autoscalers.cluster_autoscaler.orchestrator import Orchestrator
from ksim.autoscalers.cluster_autoscaler.pending import PendingPods, ScaleUpStatus
from ksim.autoscalers.cluster_autoscaler.planner import Planner
from ksim.autoscalers.cluster_autoscaler.simulator import Simulator
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node, Pod, Stuck, Subject
from ksim.engine.clock import Hold
from ksim.scheduler import Scheduler

_READS = (
    PodDisruptionBudget,
    DaemonSet,
    Namespace,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    CSINode,
)


class ClusterAutoscaler:
    """It does nothing unless a pool has `autoscale`. No other component knows of it."""

    def __init__(
        self, cluster: Cluster, scheduler: Scheduler, cloud: Cloud, always_tick: bool = False
    ) -> None:
        if not any(pool.autoscale for pool in cluster.scenario.spec.node_pools):
            return
        self._cluster, self._cycle, self._clock = cluster, scheduler.cycle, cluster.clock
        self._settings = cluster.scenario.spec.autoscaler
        self._trigger = trigger = LoopTrigger(
            cluster.clock, self._settings.scan_interval, self.run_once, always_tick, "the cluster autoscaler"
        )
        self._state = state = ClusterStateRegistry(cluster, cloud, trigger)
        self._simulator = Simulator(cluster, scheduler, cloud)
        self._status = ScaleUpStatus(cluster)
        self._pending = PendingPods(cluster, state, trigger, self._status)
        self._orchestrator = Orchestrator(cluster, state, self._status)
        self._planner = Planner(cluster, state, trigger)
        self._actuator = Actuator(cluster, cloud, trigger)
        self._changed_nodes: dict[Node, None] = {}
        self._last_scale_up = -inf
        self._unhealthy: Stuck | None = None
        self._watch()
        trigger.wake()

    # Watching

    def _watch(self) -> None:
        on = self._cluster.on
        on.pod_unschedulable.append(self._on_unschedulable)
        on.pod_bound.append(self._on_bound)
        on.pod_ended.append(self._on_ended)
        for watchers in (on.pod_created, on.pod_ready, on.pod_terminating, on.pod_removed):
            watchers.append(self._trigger.on_pod_status)
        on.pod_updated.append(self._trigger.wake)
        on.desired.append(self._trigger.wake)
        on.node_added.append(self._on_node)
        on.node_changed.append(self._on_node)
        on.node_removed.append(self._on_node_removed)
        on.stuck.append(self._stuck)
        on.notes.append(self._notes)
        for kind in _READS:
            self._cluster.store.watch(kind, self._trigger.wake)

    def _on_unschedulable(self, pod: Pod) -> None:
        self._pending.unschedulable[pod] = None
        self._trigger.wake()

    def _on_bound(self, pod: Pod) -> None:
        self._on_moved(pod)
        if self._pending.is_expendable(pod):
            self._pending.expendable[pod] = None

    def _on_ended(self, pod: Pod) -> None:
        self._on_moved(pod)
        self._pending.expendable.pop(pod, None)

    def _on_moved(self, pod: Pod) -> None:
        self._pending.unschedulable.pop(pod, None)
        self._status.forget(pod)
        if pod.node is not None:
            self._planner.eligibility.stale[pod.node] = None
        self._trigger.wake()

    def _on_node(self, node: Node, *_: object) -> None:
        self._changed_nodes[node] = self._planner.eligibility.stale[node] = None
        self._trigger.wake()

    def _on_node_removed(self, node: Node) -> None:
        self._on_node(node)
        self._planner.forget(node)
        self._actuator.deleting.pop(node, None)

    # The loop

    def run_once(self) -> None:
        self._catch_up()
        if self._state.update_scale_requests() or not self._check_health():
            return
        settings, deleting = self._settings, self._actuator.deleting
        self._simulator.templates.clear()
        with self._simulator as simulator:
            waiting = self._pending.filter_out_schedulable(simulator, deleting)
            paused = bool(waiting) and self._pending.are_all_new(waiting)
            scale_up = self._orchestrator.scale_up(simulator, waiting) if waiting and not paused else None
            if settings.scale_down_enabled:
                self._planner.update_cluster_state(simulator, self._pending.nodes_with_waiting_pods, deleting)
        if scale_up is not None:
            scale_up()
            self._last_scale_up = self._clock.now
        if self._planner.unneeded and not paused and self._trigger.reached(self._cool_at()):
            self._scale_down()
        self._actuator.update_soft_taints(self._planner.unneeded)
        if settings.enforce_node_group_min_size and self._orchestrator.scale_up_to_node_group_min_size():
            self._last_scale_up = self._clock.now
        if self._cycle.fit.nominator.by_node or self._cycle.binder.assumed:
            # Nobody tells when these end without a binding.
            self._trigger.expect(self._clock.now, Hold.BACKGROUND)

    def _catch_up(self) -> None:
        state, first = self._state, not self._state.groups
        if first:
            state.discover()
        changed, self._changed_nodes = self._changed_nodes, {}
        for node in changed:
            state.note(node)
        if first:
            self._actuator.take_over(state.group_of)
        state.update_readiness()

    def _check_health(self) -> bool:
        if self._state.is_cluster_healthy():
            self._unhealthy = None
        elif self._unhealthy is None:
            settings = self._settings
            why = (
                f"more than {settings.ok_total_unready_count} nodes, and more than "
                f"{settings.max_total_unready_percentage:g}% of all, are not Ready"
            )
            self._unhealthy = Stuck("the cluster autoscaler", self._clock.now, why)
            self._cluster.record(STATUS, "ClusterUnhealthy", "Cluster is unhealthy")
            self._planner.reset()
        return self._unhealthy is None

    def _cool_at(self) -> float:
        """Return from when nodes may be removed again."""
        return max(
            0.0,
            self._last_scale_up + self._settings.scale_down_delay_after_add,
            self._actuator.last_deletion + self._settings.scale_down_delay_after_delete,
        )

    def _scale_down(self) -> None:
        planner = self._planner
        for node in planner.nodes_to_delete(self._actuator.deleting):
            self._actuator.start_deletion(
                node, planner.unneeded[node].pods, planner.eligibility.utilization[node]
            )

    # Explaining

    def _stuck(self) -> Iterator[Stuck]:
        if self._unhealthy is not None:
            yield self._unhealthy
            return
        yield from self._status.stuck()
        yield from self._planner.stuck()

    def _notes(self, subject: Subject) -> Iterator[str]:
        waits = isinstance(subject, Pod) and subject.unschedulable
        if self._unhealthy is not None and (waits or isinstance(subject, Node)):
            yield f"The cluster autoscaler has stopped: {self._unhealthy.why}."
        elif isinstance(subject, Node):
            yield from self._node_notes(subject)
        elif isinstance(subject, Pod) and waits:
            yield self._status.sentence(subject)
            for group in self._state.groups:
                if group.unfilled:
                    end = format_duration(group.increased + self._settings.max_node_provision_time)
                    yield f"The cloud has no nodes for {group.name}. They are awaited until {end}."

    def _node_notes(self, node: Node) -> Iterator[str]:
        if node.pool not in self._state.pools:
            yield "The cluster autoscaler keeps it (NotAutoscaled): it is in no pool with `autoscale`."
        elif not self._settings.scale_down_enabled:
            yield "The cluster autoscaler keeps it: `scaleDownEnabled` is false."
        elif node in self._actuator.deleting:
            yield "The cluster autoscaler is removing it."
        elif node.removed is None:
            yield self._planner.sentence(node)
            if node in self._planner.unneeded and (cool := self._cool_at()) > self._clock.now:
                yield f"After its last change, it removes no node until {format_duration(cool)}."
