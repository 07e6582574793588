"""The scheduler's loop: watch the cluster, take pods from the queue, and act on each attempt."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ksim.api.pod import DEFAULT_SCHEDULER
from ksim.api.scheduler_config import Profile as ProfileSpec
from ksim.api.scheduling import Service
from ksim.api.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from ksim.cluster.clock import Phase, Waker
from ksim.cluster.cluster import Cluster
from ksim.cluster.peers import Ints
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Node, Pod
from ksim.cluster.template import Template
from ksim.cluster.watches import NodeBefore
from ksim.scheduler.batch import Batch, Cohort
from ksim.scheduler.binding import Binder, Hold
from ksim.scheduler.builtin import Change, On
from ksim.scheduler.cycle import Cycle
from ksim.scheduler.failure import Diagnosis, Failure, diagnose
from ksim.scheduler.loading import PluginSource, Registry
from ksim.scheduler.nominator import Nominator
from ksim.scheduler.plan import Plan
from ksim.scheduler.plugins import extra_profiles
from ksim.scheduler.preemption.executor import Executor
from ksim.scheduler.preemption.residents import room_below
from ksim.scheduler.profile import Profile
from ksim.scheduler.queue import SchedulingQueue

GATED = "SchedulingGated"


class Scheduler:
    """A round empties the queue. What happens during a round is heard after it, as through an informer."""

    def __init__(self, cluster: Cluster, plugins: Iterable[PluginSource], progress: Progress) -> None:
        self.cluster, self.progress = cluster, progress
        self._snapshot = cluster.snapshot
        self._changes: list[Change] = []
        self._waker = Waker(cluster.clock, Phase.SCHEDULER, self._run, self._describe)
        self.nominator = Nominator(cluster.snapshot, lambda pod: self._note(Change(On.POD_GONE, pod)))
        self.cycle = Cycle(cluster, self.nominator)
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
        self.queue = SchedulingQueue(cluster, order.queue_key, self._waker.wake)
        self.gated: dict[Pod, str] = {}
        self.on_selecting: Callable[[Pod, Ints], object] | None = None
        """Told of the feasible rows before a node is picked."""
        self.dry_run = False
        """While `explain` asks, what plugins ask of the scheduler is dropped."""
        self._executor = Executor(cluster, self.nominator, self.binder, self.queue)
        self._cycle_time = cluster.scenario.spec.scheduler.cycle_time
        self._busy = False
        self._arrived: list[Pod] = []
        self._last: Pod | None = None
        self._watch()

    def plan(self, pod: Pod) -> Plan | None:
        """Return None if the pod names no running scheduler."""
        rules = pod.template.rules
        plan = rules.cache.get(self)
        if isinstance(plan, Plan) and plan.layout == self._snapshot.layout:
            return plan
        profile = self.profiles.get(rules.spec.scheduler_name or DEFAULT_SCHEDULER)
        if profile is None:
            return None
        plan = rules.cache[self] = Plan(profile, rules, self._snapshot)
        return plan

    def activate(self, pod: Pod) -> None:
        if pod in self.gated:
            self._arrived.append(pod)
            self._waker.wake()
        self.queue.activate(pod)

    # Watching

    def _watch(self) -> None:
        on, store = self.cluster.on, self.cluster.store
        on.pod_created.append(self._on_created)
        on.pod_bound.append(self._on_bound)
        on.pod_updated.append(self._on_updated)
        on.pod_ended.append(self._on_ended)
        on.node_added.append(lambda node: self._note(Change(On.NODE_ADDED, node=node)))
        on.node_changed.append(self._on_node_changed)
        on.node_removed.append(self._on_node_removed)
        store.watch(Service, lambda _: self._snapshot.relayout())
        for kind in (PersistentVolume, PersistentVolumeClaim, StorageClass, CSINode):
            store.watch(kind, lambda _: self._note(Change(On.STORAGE)))

    def _note(self, change: Change) -> None:
        if self._busy or self.queue.unschedulable or self.gated:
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
            self._note(Change(On.POD_BOUND, pod))

    def _on_updated(self, pod: Pod, before: Template) -> None:
        if pod.node_name:
            if pod.labels != before.rules.labels:
                self._note(Change(On.POD_RELABELLED, pod, rules_before=before.rules))
        elif pod in self.gated or (pod.unschedulable and pod.assumed is None):
            self.queue.forget(pod)
            self._arrived.append(pod)
            self._waker.wake()

    def _on_ended(self, pod: Pod) -> None:
        if pod.node_name:
            if self.cluster.pending:
                self._note(Change(On.POD_GONE, pod))
            return
        self.gated.pop(pod, None)
        self.queue.forget(pod)
        self.nominator.nominate(pod, None)
        self.binder.reject(pod, "deleted")
        self._executor.settle(pod, None)

    def _on_node_changed(self, node: Node, before: NodeBefore) -> None:
        self._note(Change(On.NODE_CHANGED, node=node, before=before))

    def _on_node_removed(self, node: Node) -> None:
        for hold in self.binder.holds.values():
            if hold.node is node:
                self.binder.reject(hold.pod, f'node "{node.name}" not found')
        self._note(Change(On.NODE_REMOVED, node=node))

    def _on_released(self, hold: Hold, failure: Failure | None) -> None:
        # Only a pod that failed while the room was held can gain by its release.
        if self.queue.stamp > hold.stamp:
            self._note(Change(On.POD_GONE, hold.pod, since=hold.stamp))
        if failure is not None:
            self._fail(hold.pod, failure, hold.attempts)

    # The loop

    def _run(self) -> None:
        if self._busy:
            return
        self._take_in()
        self._busy = True
        if self._cycle_time:
            self._start_timed_attempt()
            return
        while (item := self.queue.pop()) is not None:
            self._serve(item)
        self._end_round()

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
        if not (self.queue.unschedulable or self.gated):
            self._changes.clear()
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
                f"{pod.top.label} names the scheduler {pod.template.rules.spec.scheduler_name!r}, which is not "
                "running, so its pods stay Pending. Add a profile of that name to a KubeSchedulerConfiguration."
            )
            return
        for plugin in plan.gatekeepers:
            reason = plugin.pre_enqueue(pod)
            if reason is not None:
                self.gated[pod], pod.reason = reason, GATED
                return
        if self.gated and self.gated.pop(pod, None) is not None:
            pod.reason = None
        self.queue.add(pod)

    def _serve(self, item: Pod | Batch) -> None:
        if isinstance(item, Pod):
            if item.ended is None:
                self._act(item, self._attempt(item), 0)
        elif item.alone:
            [cohort] = item.cohorts.values()
            if pod := cohort.head():
                self.queue.forget(pod)
                self._act(pod, self._attempt(pod), item.attempts)
        else:
            self._serve_batch(item)

    def _serve_batch(self, batch: Batch) -> None:
        """Do what trying each pod in turn would do, but try only those whose outcome is not known."""
        snapshot = self._snapshot
        failed: list[Cohort] = []
        while cohort := self._next_cohort(batch, failed):
            rank, pod = cohort.members[0]
            if cohort.head() is not pod:
                batch.reindex(cohort, snapshot)
                continue
            outcome = self._attempt(pod)
            if isinstance(outcome, Diagnosis) and outcome.failure.shared:
                batch.note(cohort, outcome.failure)
                batch.set_aside(cohort)
                failed.append(cohort)
                continue
            batch.take(cohort, snapshot)
            # Taking room cannot help a pod that lacks room. Anything else might, and those before must miss it.
            plain = (
                isinstance(outcome, _Choice) and outcome.plan.binds_at_once and not pod.template.rules.terms
            )
            if not (batch.lasting and plain):
                self.queue.fail_all(batch.split(rank, list(batch.cohorts.values()), snapshot))
                self._restore(batch, failed)
            self._act(pod, outcome, batch.attempts)
        self._restore(batch, failed)
        self.queue.fail_all(batch)

    def _next_cohort(self, batch: Batch, failed: list[Cohort]) -> Cohort | None:
        if len(batch.cohorts) <= len(failed):
            return None
        if len(batch.cohorts) == 1 and not failed:
            return next(iter(batch.cohorts.values()))
        return batch.first_hopeful(self._snapshot, room_below(self._snapshot, batch.priority))

    def _restore(self, batch: Batch, failed: list[Cohort]) -> None:
        while failed:
            batch.reindex(failed.pop(), self._snapshot)

    # One attempt

    def _attempt(self, pod: Pod) -> "_Choice | Diagnosis":
        self._last = pod
        known = pod.template.cache.get(self)
        if (
            isinstance(known, Diagnosis)
            and known.failure.version == self._snapshot.version
            and not pod.nominated
        ):
            return known
        plan = self.plan(pod)
        assert plan is not None
        # A resource that no node has gets its column now, so that no array changes shape in mid-attempt.
        self._snapshot.columns_of(pod.template.size)
        search = self.cycle.pre_filter(plan, pod)
        rows = self.cycle.feasible(plan, pod, search)
        if len(rows):
            if self.on_selecting is not None:
                self.on_selecting(pod, rows)
            return _Choice(self.cycle.select(plan, pod, rows), plan)
        diagnosis = diagnose(self.cluster, self.progress, self.cycle, plan, pod, search)
        if diagnosis.failure.shared:
            pod.template.cache[self] = diagnosis._replace(findings=[])
        return diagnosis

    def _act(self, pod: Pod, outcome: "_Choice | Diagnosis", attempts: int) -> None:
        if isinstance(outcome, _Choice):
            if pod.nominated is not None:
                self.nominator.nominate(pod, None, placed_on=outcome.node)
            if outcome.plan.binds_at_once:
                self._bind(pod, outcome.node)
            else:
                self.binder.start(Hold(pod, outcome.node, outcome.plan, attempts, self.queue.stamp))
            return
        self._fail(pod, outcome.failure, attempts)
        if outcome.preemption is not None:
            self._executor.preempt(pod, outcome.preemption)
        elif outcome.drop_nomination and pod.nominated is not None:
            self.nominator.nominate(pod, None)
        if outcome.retry_at is not None:
            self._executor.retry_at(pod, outcome.retry_at)

    def _bind(self, pod: Pod, node: Node) -> None:
        if pod.unschedulable:
            self._executor.settle(pod, node)
        self.cluster.bind(pod, node)

    def _fail(self, pod: Pod, failure: Failure, attempts: int) -> None:
        self.queue.fail(pod, failure, attempts)
        self.cluster.record(pod, "FailedScheduling", failure.message)
        self.cluster.mark_unschedulable(pod)

    def _describe(self) -> str:
        return f"pod {self._last} of {self._last.top.label}" if self._last else "the scheduler"


@dataclass(slots=True)
class _Choice:
    node: Node
    plan: Plan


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
