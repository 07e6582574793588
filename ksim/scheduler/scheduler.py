"""The scheduler as a component: it watches the cluster, and hands the cycle pods from the queue."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from ksim.api.kubernetes.scheduler_config import Profile as ProfileSpec
from ksim.api.kubernetes.scheduling import Service
from ksim.api.kubernetes.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Node, Pod
from ksim.cluster.template import Template
from ksim.cluster.watches import NodeBefore
from ksim.engine.clock import Phase, Waker
from ksim.scheduler.fit.checker import FitChecker
from ksim.scheduler.framework.builtin import ClusterEvent, On
from ksim.scheduler.gangs.coscheduling import GangScheduling
from ksim.scheduler.jobs.dispatcher import Dispatcher
from ksim.scheduler.profiles.defaults import extra_profiles
from ksim.scheduler.profiles.profile import ProfileBuilder
from ksim.scheduler.profiles.registry import PluginSource, Registry
from ksim.scheduler.queue.batch import Batch, is_queued
from ksim.scheduler.queue.ordered_queue import queue_for
from ksim.scheduler.queue.retry_when import FitError
from ksim.scheduler.schedule_one import SchedulingCycle


class Scheduler:
    """A round empties the queue. What happens during a round is heard after it, as through an informer."""

    def __init__(self, cluster: Cluster, plugins: Iterable[PluginSource], progress: Progress) -> None:
        self.cluster, self._fit, self._registry = cluster, FitChecker(cluster), Registry(plugins)
        self.fingerprints = self._registry.fingerprints
        config = cluster.scenario.scheduler_configuration
        first, *_ = self._add_profiles((config and config.profiles) or [ProfileSpec()])
        order = next(iter(self._fit.profiles.values())).at["queue_sort"][0]
        waker = Waker(cluster.clock, Phase.SCHEDULER, self._run, self._describe)
        self.queue = queue_for(cluster, self._fit, order, waker)
        self.cycle = SchedulingCycle(cluster, progress, self._fit, self.queue)
        self._cycle_time = cluster.scenario.spec.scheduler.cycle_time
        self._last: Pod | None = None
        policy = first.job_policy()
        self.jobs = None if policy is None else Dispatcher(self.cycle, progress, policy)
        self._on_input_grew()
        self._watch()

    def _add_profiles(self, specs: Iterable[ProfileSpec]) -> list[ProfileBuilder]:
        builders = [
            ProfileBuilder(self.cluster, self._registry, spec, partial(_Handle, self)) for spec in specs
        ]
        for builder in builders:
            self._fit.add_profile(builder.profile)
        return builders

    # Upstream's event handlers

    def _watch(self) -> None:
        on, store = self.cluster.on, self.cluster.store
        on.pod_created.append(self._on_created)
        on.pod_bound.append(self._on_bound)
        on.pod_updated.append(self._on_updated)
        on.pod_ended.append(self._on_ended)
        on.node_added.append(self._on_node_added)
        on.node_changed.append(self._on_node_changed)
        on.node_removed.append(self._on_node_removed)
        on.input_grew.append(self._on_input_grew)
        store.watch(Service, self._on_service)
        for kind in (PersistentVolume, PersistentVolumeClaim, StorageClass, CSINode):
            store.watch(kind, self._on_storage)
        self._fit.nominator.on_released.append(self._on_gone)

    def _on_input_grew(self) -> None:
        """Start the gang schedulers that the input names."""
        self._add_profiles(extra_profiles(self.cluster.scenario, list(self._fit.profiles)))
        for profile in self._fit.profiles.values():
            for plugin in profile.plugins.values():
                if isinstance(plugin, GangScheduling):
                    plugin.cycle = self.cycle

    def _on_created(self, pod: Pod) -> None:
        if self.jobs is not None and self.jobs.take(pod):
            return
        if not pod.node_name and pod.ended is None:
            if pod.nominated is not None:
                self._fit.nominator.nominate(pod, pod.nominated)
            self.queue.incoming.append(pod)
            self.queue.waker.wake()

    def _on_bound(self, pod: Pod) -> None:
        executor = self.cycle.executor
        if executor.interrupted or executor.retries:
            executor.settle(pod)
        if self.cluster.pending:
            self.queue.note(ClusterEvent(On.POD_BOUND, pod))

    def _on_updated(self, pod: Pod, before: Template) -> None:
        if pod.node_name:
            if pod.labels != before.rules.labels:
                self.queue.note(ClusterEvent(On.POD_RELABELLED, pod, rules_before=before.rules))
            if pod.template.size.cpu < before.size.cpu or pod.template.size.memory < before.size.memory:
                self._on_gone(pod)  # It has been scaled down in place.
        elif self.jobs is not None and self.jobs.take(pod):
            if pod in self.queue.gated:
                self.queue.ungate(pod)
                pod.reason = None
            while pod in self.queue.incoming:  # Its gates went before the queue had seen them.
                self.queue.incoming.remove(pod)
        elif pod in self.queue.gated or (pod.unschedulable and pod.assumed is None):
            self.queue.forget(pod)
            self.queue.incoming.append(pod)
            self.queue.waker.wake()

    def _on_ended(self, pod: Pod) -> None:
        if not pod.node_name:
            self.queue.ungate(pod)
            self.queue.forget(pod)
            self._fit.nominator.nominate(pod, None)
            self.cycle.binder.reject(pod, "deleted")
            self.cycle.executor.settle(pod)
        elif self.cluster.pending:
            self.queue.note(ClusterEvent(On.POD_GONE, pod))

    def _on_gone(self, pod: Pod) -> None:
        self.queue.note(ClusterEvent(On.POD_GONE, pod))

    def _on_node_added(self, node: Node) -> None:
        self.queue.note(ClusterEvent(On.NODE_ADDED, node=node))

    def _on_node_changed(self, node: Node, before: NodeBefore) -> None:
        self.queue.note(ClusterEvent(On.NODE_CHANGED, node=node, before=before))

    def _on_node_removed(self, node: Node) -> None:
        for assumed in self.cycle.binder.assumed.values():
            if assumed.node is node:
                self.cycle.binder.reject(assumed.pod, f'node "{node.name}" not found')
        self.queue.note(ClusterEvent(On.NODE_REMOVED, node=node))

    def _on_service(self, _: object) -> None:
        self.cluster.snapshot.relayout()

    def _on_storage(self, _: object) -> None:
        self.queue.note(ClusterEvent(On.STORAGE))

    # The loop

    def _run(self) -> None:
        queue = self.queue
        if queue.in_round:
            return
        if only_pod := queue.start_round():
            plugins, self._last = only_pod
            self.cycle.schedule_one(plugins, self._last, 0, None)
        if self._cycle_time and (item := queue.pop()) is not None:
            clock = self.cluster.clock
            clock.at(clock.now + self._cycle_time, self._finish_timed_attempt, item, Phase.SCHEDULER)
            return
        if queue.active or not only_pod:
            while (item := queue.pop()) is not None:
                self._serve(item)
        queue.end_round()

    def _finish_timed_attempt(self, item: Pod | Batch) -> None:
        # The pod is judged by the cluster as it is now, so it need not hear of what came before.
        self.queue.take_in()
        self._serve(item)
        self.queue.end_round()
        self.queue.waker.wake()

    def _serve(self, item: Pod | Batch) -> None:
        if isinstance(item, Pod):
            if is_queued(item):
                self._last = item
                self.cycle.schedule_one(self._fit.plugins_for(item), item, 0, None)
        elif not item.alone:
            self._retry_batch(item)
        elif pod := (group := next(iter(item.groups.values()))).head():
            self._retry(pod, group.error, item.attempts)

    def _retry(self, pod: Pod, error: FitError, attempts: int) -> None:
        self.queue.forget(pod)
        retry_when = error.retry_when
        is_played = self._cycle_time and retry_when.for_template  # It takes its time in any case.
        if is_played or retry_when.is_due(pod, self._fit, self.cluster.clock.now):
            self.cycle.schedule_one(self._fit.plugins_for(pod), pod, attempts, error)
            return
        if retry_when.only_node is not None:  # The search would have passed that one node.
            feasible = self.cycle.feasible
            feasible.next_start_node_index = (feasible.next_start_node_index + 1) % len(self.cluster.nodes)
        self.queue.add_unschedulable(pod, error, attempts, report=False)

    def _retry_batch(self, batch: Batch) -> None:
        """Do what trying each of its pods in turn would do, but try only those whose outcome is not known."""
        while group := batch.first_due(self._fit, self.cluster.clock.now):
            rank, pod = group.members[0]
            plugins = self._fit.plugins_for(pod)
            outcome = self.cycle.schedule_pod(plugins, pod, group.error)
            if isinstance(outcome, FitError) and outcome.retry_when.for_template:
                batch.set_aside(group, outcome)
                continue
            batch.take_first(group)
            # Taking room cannot help a pod that lacks room. Anything else might, but not those before it.
            takes_room = isinstance(outcome, Node) and plugins.binds_at_once and not pod.template.rules.terms
            if not (batch.needs_room and takes_room):
                self.queue.put_back(batch.split(rank, list(batch.groups.values())))
                batch.restore()
            if isinstance(outcome, FitError):
                self.cycle.handle_scheduling_failure(pod, outcome, batch.attempts)
            else:
                self.cycle.assume_and_bind(plugins, pod, outcome, batch.attempts)
        batch.restore()
        self.queue.put_back(batch)

    def _describe(self) -> str:
        return f"pod {self._last} of {self._last.top.label}" if self._last else "the scheduler"


@dataclass(slots=True)
class _Handle:
    """The `scheduler` of one plugin."""

    _scheduler: Scheduler
    _plugin: str

    @property
    def now(self) -> float:
        return self._scheduler.cluster.clock.now

    def allow(self, pod: Pod) -> None:
        if not self._scheduler.cycle.dry_run:
            self._scheduler.cycle.binder.allow(pod, self._plugin)

    def reject(self, pod: Pod, reason: str) -> None:
        if not self._scheduler.cycle.dry_run:
            self._scheduler.cycle.binder.reject(pod, reason)

    def activate(self, pod: Pod) -> None:
        if not self._scheduler.cycle.dry_run:
            self._scheduler.queue.activate(pod)
