"""The scheduler's loop: watch the cluster, take pods from the queue, and act on each attempt."""

from collections.abc import Iterable
from dataclasses import dataclass

from ksim.api.scheduler_config import Profile as ProfileSpec
from ksim.api.scheduling import Service
from ksim.api.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from ksim.cluster.clock import Phase, Waker
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Node, Pod
from ksim.cluster.template import Template
from ksim.cluster.watches import NodeBefore
from ksim.scheduler.attempt import Attempts, Choice
from ksim.scheduler.binding import AssumedPod, Binder
from ksim.scheduler.fit.nominator import Nominator
from ksim.scheduler.framework.builtin import ClusterEvent, On
from ksim.scheduler.loading import PluginSource, Registry
from ksim.scheduler.preemption.executor import Executor
from ksim.scheduler.profiles.defaults import extra_profiles
from ksim.scheduler.profiles.profile import Profile
from ksim.scheduler.queue.batch import Batch, is_queued
from ksim.scheduler.queue.failure import Diagnosis, Failure
from ksim.scheduler.queue.ordered_queue import queue_for
from ksim.scheduler.queue.sweep import sweep
from ksim.scheduler.schedule_one import SchedulingCycle

GATED = "SchedulingGated"


class Scheduler:
    """A round empties the queue. What happens during a round is heard after it, as through an informer."""

    def __init__(self, cluster: Cluster, plugins: Iterable[PluginSource], progress: Progress) -> None:
        self.cluster = cluster
        self._snapshot = cluster.snapshot
        self._changes: list[ClusterEvent] = []
        self._waker = Waker(cluster.clock, Phase.SCHEDULER, self._run, self._describe)
        self.nominator = Nominator(cluster.snapshot, lambda pod: self._note(ClusterEvent(On.POD_GONE, pod)))
        self.cycle = SchedulingCycle(cluster, self.nominator)
        self.binder = Binder(cluster, self._bind, self._on_released)
        registry = Registry(plugins)
        config = cluster.scenario.scheduler_configuration
        specs = [*((config and config.profiles) or [ProfileSpec()])]
        specs += extra_profiles(cluster.scenario, [spec.scheduler_name for spec in specs])
        self.profiles = {
            spec.scheduler_name: Profile(cluster, registry, spec, lambda name: _Handle(self, name))
            for spec in specs
        }
        self.fingerprints = registry.fingerprints
        order = next(iter(self.profiles.values())).at["queue_sort"][0]
        self.queue = queue_for(cluster, order, self._waker.wake)
        self.gated: dict[Pod, str] = {}
        self.attempts = Attempts(cluster, progress, self.cycle, self.profiles)
        self.plan = self.attempts.plan
        self.dry_run = False
        """While `explain` asks, what plugins ask of the scheduler is dropped."""
        self.executor = Executor(cluster, self.nominator, self.binder, self.queue)
        self._cycle_time = cluster.scenario.spec.scheduler.cycle_time
        self._skips_queue = order.name == "PrioritySort" and not self._cycle_time
        self._busy = False
        self._arrived: list[Pod] = []
        self._last: Pod | None = None
        self._watch()
        for profile in self.profiles.values():
            for plugin in profile.plugins.values():
                plugin.attach(self)

    def activate(self, pod: Pod) -> None:
        if pod in self.gated:
            self._arrived.append(pod)
            self._waker.wake()
        self.queue.activate(pod)

    def requeue(self, pod: Pod) -> None:
        """Queue a pod again that a plugin had the queue forget."""
        self.queue.add(pod)
        self._waker.wake()

    def place(self, pod: Pod, node: Node) -> None:
        """Let a queued pod take its room out of turn, as the rest of a gang does."""
        plan = self.plan(pod)
        assert plan is not None
        self.queue.forget(pod)
        self._act(pod, (node, plan), 0)

    # Watching

    def _watch(self) -> None:
        on, store = self.cluster.on, self.cluster.store
        on.pod_created.append(self._on_created)
        on.pod_bound.append(self._on_bound)
        on.pod_updated.append(self._on_updated)
        on.pod_ended.append(self._on_ended)
        on.node_added.append(lambda node: self._note(ClusterEvent(On.NODE_ADDED, node=node)))
        on.node_changed.append(self._on_node_changed)
        on.node_removed.append(self._on_node_removed)
        store.watch(Service, lambda _: self._snapshot.relayout())
        for kind in (PersistentVolume, PersistentVolumeClaim, StorageClass, CSINode):
            store.watch(kind, lambda _: self._note(ClusterEvent(On.STORAGE)))

    def _note(self, change: ClusterEvent) -> None:
        if self._busy or self.gated or (self.queue.unschedulable and self.queue.heard & change.kind):
            self._changes.append(change)
            if not self._busy:
                self._waker.wake()

    def _on_created(self, pod: Pod) -> None:
        if not pod.node_name and pod.ended is None:
            if pod.nominated is not None:
                self.nominator.nominate(pod, pod.nominated)
            self._arrived.append(pod)
            self._waker.wake()

    def _on_bound(self, pod: Pod) -> None:
        if self.cluster.pending:
            self._note(ClusterEvent(On.POD_BOUND, pod))

    def _on_updated(self, pod: Pod, before: Template) -> None:
        if pod.node_name:
            if pod.labels != before.rules.labels:
                self._note(ClusterEvent(On.POD_RELABELLED, pod, rules_before=before.rules))
        elif pod in self.gated or (pod.unschedulable and pod.assumed is None):
            self.queue.forget(pod)
            self._arrived.append(pod)
            self._waker.wake()

    def _on_ended(self, pod: Pod) -> None:
        if pod.node_name:
            if self.cluster.pending:
                self._note(ClusterEvent(On.POD_GONE, pod))
            return
        self.gated.pop(pod, None)
        self.queue.forget(pod)
        self.nominator.nominate(pod, None)
        self.binder.reject(pod, "deleted")
        self.executor.settle(pod, None)

    def _on_node_changed(self, node: Node, before: NodeBefore) -> None:
        self._note(ClusterEvent(On.NODE_CHANGED, node=node, before=before))

    def _on_node_removed(self, node: Node) -> None:
        for hold in self.binder.holds.values():
            if hold.node is node:
                self.binder.reject(hold.pod, f'node "{node.name}" not found')
        self._note(ClusterEvent(On.NODE_REMOVED, node=node))

    def _on_released(self, hold: AssumedPod, failure: Failure | None) -> None:
        # Only a pod that failed while the room was held can gain by its release.
        if self.queue.sequence > hold.sequence:
            self._note(ClusterEvent(On.POD_GONE, hold.pod, since=hold.sequence))
        if failure is not None:
            self._fail(hold.pod, failure, hold.attempts)

    # The loop

    def _run(self) -> None:
        if self._busy or (len(self._arrived) == 1 and self._skips_queue and self._serve_alone()):
            return
        self._take_in()
        self._busy = True
        if self._cycle_time:
            self._start_timed_attempt()
        else:
            self._empty_queue()

    def _empty_queue(self) -> None:
        while (item := self.queue.pop()) is not None:
            self._serve(item)
        self._end_round()

    def _serve_alone(self) -> bool:
        """Spare the only pod of a round its trip through the queue. Return False if it must take it."""
        queue, pod = self.queue, self._arrived[0]
        if self._changes or queue.active or queue.backoff or self.gated or pod.unschedulable or pod.nominated:
            return False
        plan = self.plan(pod)
        if plan is None or not plan.direct or pod.ended is not None or pod.node or pod.assumed:
            return False
        self._last = self._arrived.pop()
        known = self.attempts.known_failure(pod, None) if queue.unschedulable else None
        node = None if known else self.cycle.choose(plan, pod, self.cycle.everywhere)
        if node is None:
            self._busy = True
            self._act(pod, known or self.attempts.failed(plan, pod, self.cycle.everywhere), 0)
            self._empty_queue()
        else:
            self.cluster.bind(pod, node)
            queue.settle()
        return True

    def _start_timed_attempt(self) -> None:
        item = self.queue.pop()
        if item is None:
            self._end_round()
        else:
            clock = self.cluster.clock
            clock.at(clock.now + self._cycle_time, self._finish_timed_attempt, item, Phase.SCHEDULER)

    def _finish_timed_attempt(self, item: Pod | Batch) -> None:
        # The pod is judged by the cluster as it is now, so it need not hear of what came before.
        self._take_in()
        self._serve(item)
        self._end_round()
        self._waker.wake()

    def _end_round(self) -> None:
        self._busy = False
        self.queue.settle()
        if self._changes and not self.gated:
            heard = self.queue.heard if self.queue.unschedulable else 0
            self._changes = [change for change in self._changes if change.kind & heard]
        if self._changes or self._arrived:
            self._waker.wake()

    def _take_in(self) -> None:
        if self._changes:
            changes, self._changes = self._changes, []
            self.queue.hear(changes)
            self._arrived += [pod for pod in self.gated if not pod.template.rules.gates]
        arrived, self._arrived = self._arrived, []
        for pod in dict.fromkeys(arrived) if len(arrived) > 1 else arrived:
            if pod.ended is None:
                self._enqueue(pod)

    def _enqueue(self, pod: Pod) -> None:
        plan = self.plan(pod)
        if plan is None:
            self.cluster.warn(
                f"Some pods name the scheduler {pod.template.rules.spec.scheduler_name!r}, which is not "
                "running, so they stay Pending. Add a profile of that name to a KubeSchedulerConfiguration."
            )
            return
        for plugin in plan.pre_enqueuers:
            reason = plugin.pre_enqueue(pod)
            if reason is not None:
                self.gated[pod], pod.reason = reason, GATED
                return
        if self.gated and self.gated.pop(pod, None) is not None:
            pod.reason = None
        self.queue.add(pod)

    def _serve(self, item: Pod | Batch) -> None:
        if isinstance(item, Pod):
            if is_queued(item):
                self._last = item
                self._act(item, self.attempts.attempt(item), 0)
        elif item.alone:
            [group] = item.groups.values()
            if pod := group.head():
                self.queue.forget(pod)
                self._act(pod, self.attempts.attempt(pod, group.failure), item.attempts)
        else:
            for pod, outcome in sweep(item, self.attempts, self.queue, self._snapshot):
                self._act(pod, outcome, item.attempts)

    # Acting on an attempt

    def _act(self, pod: Pod, outcome: Choice | Diagnosis, attempts: int) -> None:
        if not isinstance(outcome, Diagnosis):
            node, plan = outcome
            nominated = pod.nominated is not None
            if nominated:
                self.nominator.nominate(pod, None, placed_on=node)
            if plan.binds_at_once:
                self._bind(pod, node)
            else:
                # Room that was kept for it may have turned away pods that failed before now.
                self.binder.start(
                    AssumedPod(pod, node, plan, attempts, -1 if nominated else self.queue.mark())
                )
            return
        if outcome.repeat:
            self.queue.fail(pod, outcome.failure, attempts)
        else:
            self._fail(pod, outcome.failure, attempts)
        if outcome.preemption is not None:
            self.executor.preempt(pod, outcome.preemption)
        elif outcome.drop_nomination and pod.nominated is not None:
            self.nominator.nominate(pod, None)
        if outcome.retry_at is not None:
            self.executor.retry_at(pod, outcome.retry_at)

    def _bind(self, pod: Pod, node: Node) -> None:
        if pod.unschedulable:
            self.executor.settle(pod, node)
        self.cluster.bind(pod, node)

    def _fail(self, pod: Pod, failure: Failure, attempts: int) -> None:
        self.queue.fail(pod, failure, attempts)
        self.cluster.record(pod, "FailedScheduling", failure.message)
        self.cluster.mark_unschedulable(pod)

    def _describe(self) -> str:
        return f"pod {self._last} of {self._last.top.label}" if self._last else "the scheduler"


@dataclass(slots=True)
class _Handle:
    _scheduler: Scheduler
    _plugin: str

    @property
    def now(self) -> float:
        return self._scheduler.cluster.clock.now

    def allow(self, pod: Pod) -> None:
        if not self._scheduler.dry_run:
            self._scheduler.binder.allow(pod, self._plugin)

    def reject(self, pod: Pod, reason: str) -> None:
        if not self._scheduler.dry_run:
            self._scheduler.binder.reject(pod, reason)

    def activate(self, pod: Pod) -> None:
        if not self._scheduler.dry_run:
            self._scheduler.activate(pod)
