"""Queues workloads, keeps the account of who holds quota, and runs the scheduler when that changes."""

from collections.abc import Iterator, Mapping
from itertools import islice
from operator import methodcaller

from ksim.api.kubernetes import kueue as api
from ksim.api.kubernetes.batch import QUEUE_NAME
from ksim.api.kubernetes.scheduling import Namespace
from ksim.api.phrases import in_namespace
from ksim.cluster.cluster import Cluster
from ksim.cluster.eviction import note_preemption
from ksim.cluster.records import Stuck, Subject, TopOwner
from ksim.controllers.kueue.cache import HELD, Cache
from ksim.controllers.kueue.flavor_assigner import Assignment, demand_of, obstacles, usage_of
from ksim.controllers.kueue.resource_node import Queue, ResourceNode
from ksim.controllers.kueue.scheduler import Scheduler
from ksim.controllers.kueue.workload import Flavors, PodSets, Usage, Workload
from ksim.engine.clock import Hold, Phase, rounded
from ksim.engine.workqueue import WorkQueue

_SETTINGS = (
    api.ClusterQueue,
    api.Cohort,
    api.Configuration,
    api.LocalQueue,
    api.ResourceFlavor,
    api.WorkloadPriorityClass,
    Namespace,
)
_REQUEUE_BATCH_PERIOD = 1.0
_MOST_REPORTED = 25
_MOST_ROUNDS = 3
_CIRCLE_PAUSE = 10.0


class Manager:
    """What the integrations hand their workloads to."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._store, self._clock = cluster, cluster.store, cluster.clock
        self.stale = WorkQueue[Workload](cluster.clock, methodcaller("sync"), Phase.WORLD)
        """Its phase lets a Job be suspended before the Job controller sees it, as by a webhook."""
        self._due = WorkQueue[ResourceNode | None](cluster.clock, self._schedule, Phase.KUEUE)
        """Trees to schedule, once all of an instant's workloads are there. None stands for no tree."""
        self._requeuer = WorkQueue[ResourceNode](cluster.clock, self._queue_inadmissible, Phase.WORLD)
        self._cache = Cache(cluster)
        self._scheduler = Scheduler(self._admit, self._preempt)
        self._waiting: dict[Workload, Queue | str] = {}
        """Each with its queue, or with why it is in none."""
        self._holders: dict[Workload, Queue] = {}
        self._numbered = 0
        self._outdated = True
        self._instant_evictions = (0.0, 0)
        """A time, and how many that were admitted then were evicted then too."""
        for kind in _SETTINGS:
            cluster.store.watch(kind, self._on_settings)
        cluster.on.stuck.append(self._stuck)
        cluster.on.over_quota.append(self._over_quota)

    def named_by(self, labels: Mapping[str, str], namespace: str) -> str:
        """Return the LocalQueue that an object goes to, or the empty string."""
        if name := labels.get(QUEUE_NAME):
            return name
        return api.DEFAULT_QUEUE if self._store.get(api.LocalQueue, namespace, api.DEFAULT_QUEUE) else ""

    def expect(self) -> None:
        """Let the next cycle come before whatever is queued in its phase from now on."""
        self._due.add(None)

    # Workloads

    def submit(self, workload: Workload) -> None:
        """Queue it, or queue it anew after a change."""
        if workload.number:
            self.withdraw(workload)
        else:
            workload.number = self._numbered = self._numbered + 1
        if self._outdated:
            self._refresh()
        self._push(workload)

    def adopt(self, workload: Workload) -> None:
        """Count one that a dump shows running, against the first flavors that its pods suit."""
        self._refresh()
        workload.number = self._numbered = self._numbered + 1
        self._route(workload)
        local = self._local_queue(workload)
        queue = self._cache.queues.get(local.cluster_queue if local else "") or Queue("")
        firsts = [options[0] for options in demand_of(workload.pod_sets, queue).options if options]
        flavors = tuple((option.role, option.flavor) for option in firsts)
        self._hold(workload, queue, flavors, usage_of(workload.pod_sets, flavors, queue))

    def withdraw(self, workload: Workload) -> None:
        """Take it out of its queue, or give back its quota."""
        if queue := self._holders.pop(workload, None):
            queue.remove(workload)
            workload.flavors, workload.evicted = None, False
            self._notify_retry_inadmissible(queue)
            if queue.fault and not queue.workloads:
                self._on_settings(None)
        elif isinstance(place := self._waiting.pop(workload, None), Queue):
            place.pending.delete(workload)
            self._notify_retry_inadmissible(place)

    def resize(self, workload: Workload, pod_sets: PodSets) -> None:
        """Some of its pods are done, and need no quota any more."""
        if pod_sets != workload.pod_sets:
            workload.pod_sets = pod_sets
            if queue := self._holders.get(workload):
                queue.add_usage(workload.usage, -1)
                workload.usage = usage_of(pod_sets, workload.flavors or (), queue)
                queue.add_usage(workload.usage)
                self._notify_retry_inadmissible(queue)
            elif workload in self._waiting:
                self.submit(workload)

    def _route(self, workload: Workload) -> Queue | str:
        namespace = workload.subject.namespace
        queue, priority = self._cache.route(namespace, workload.local_queue, workload.priority_class)
        if priority is not None:
            workload.priority = priority
        return queue

    def _push(self, workload: Workload) -> None:
        queue = self._waiting[workload] = self._route(workload)
        if isinstance(queue, Queue):
            workload.shape = (
                demand_of(workload.pod_sets, queue),
                workload.priority if queue.may_preempt else 0,
            )
            queue.pending.push(workload)
            self._due.add(queue.path[-1])
        elif not queue.endswith(HELD):
            self._cluster.warn(f"Kueue does not admit a workload, since {queue}", workload.top.label)

    def _local_queue(self, workload: Workload) -> api.LocalQueueSpec | None:
        record = self._store.get(api.LocalQueue, workload.subject.namespace, workload.local_queue)
        return record.obj.spec if record else None

    # Settings

    def _on_settings(self, _: object) -> None:
        self._outdated = True
        if self._waiting or self._holders:
            self._due.add(None)

    def _refresh(self) -> None:
        if not self._outdated:
            return
        self._outdated = False
        self._cache.rebuild()
        self._scheduler.strategies = self._cache.strategies
        for workload, place in self._waiting.items():
            if isinstance(place, Queue):
                place.pending.delete(workload)
        for workload in list(self._waiting):
            self._push(workload)
        for workload, queue in self._holders.items():
            local = self._local_queue(workload)
            if "HoldAndDrain" in (queue.spec.stop_policy, local and local.stop_policy):
                self._evict(workload, "Stopped", "Its queue is stopped")

    # Admitting

    def _notify_retry_inadmissible(self, queue: Queue) -> None:
        """Those that did not fit are tried a second later. Other heads do not wait."""
        root, now = queue.path[-1], self._clock.now
        if root.requeue_at <= now:
            root.requeue_at = rounded(now + _REQUEUE_BATCH_PERIOD)
        if self._waiting:
            self._due.add(root)

    def _queue_inadmissible(self, root: ResourceNode) -> None:
        for queue in root.queues:
            queue.pending.queue_inadmissible()
        self._due.add(root)

    def _schedule(self, root: ResourceNode | None) -> None:
        if self._outdated:
            self._refresh()
        elif root is not None and root.queues and root.queues[0].path[-1] is root:
            self._scheduler.schedule(root)
            if root.requeue_at > self._clock.now and any(queue.pending.inadmissible for queue in root.queues):
                self._requeuer.add_at(root, root.requeue_at)

    def _admit(self, workload: Workload, queue: Queue, assignment: Assignment) -> None:
        del self._waiting[workload]
        queue.pending.delete(workload)
        self._hold(workload, queue, assignment.flavors, assignment.usage)
        names = ", ".join({flavor.metadata.name: None for _, flavor in assignment.flavors})
        self._cluster.record(
            workload.subject, "Admitted", f"Admitted by {queue}{names and ' with flavor '}{names}"
        )
        self.stale.add(workload)

    def _hold(self, workload: Workload, queue: Queue, flavors: Flavors, usage: Usage) -> None:
        self._numbered += 1
        workload.flavors, workload.usage, workload.admission = (
            flavors,
            usage,
            (self._clock.now, self._numbered),
        )
        self._holders[workload] = queue
        queue.add(workload)

    def _preempt(self, victim: Workload, workload: Workload) -> None:
        if victim.evicted or self._goes_in_circles(victim):
            return
        note_preemption(victim.pods, str(workload))
        self._evict(victim, "Preempted", f"Preempted by Kueue to make room for {workload}")

    def _goes_in_circles(self, victim: Workload) -> bool:
        """Policies can make workloads evict each other for ever, which must then take time."""
        now, queue = self._clock.now, self._holders[victim]
        time, evictions = self._instant_evictions
        if victim.admission[0] < now:
            return False
        self._instant_evictions = now, evictions + 1 if time == now else 1
        if self._instant_evictions[1] <= _MOST_ROUNDS * (len(self._holders) + len(self._waiting)):
            return False
        self._cluster.warn(
            f"The preemption policies in the cohort of {queue} make workloads evict each other in a circle."
        )
        self._due.add_at(queue.path[-1], now + _CIRCLE_PAUSE, Hold.RETRY)
        return True

    def _evict(self, workload: Workload, reason: str, message: str) -> None:
        if not workload.evicted:
            workload.evicted = True
            self._cluster.record(workload.subject, reason, message)
            self.stale.add(workload)

    # Reporting

    def why_waiting(self, workload: Workload) -> str | None:
        queue = self._waiting.get(workload)
        if queue is None or isinstance(queue, str):
            return queue
        head = next(iter(queue.pending.active), None)
        reasons = list(dict.fromkeys(obstacles(workload, queue)))
        if head is not None and head.rank < workload.rank:
            reasons.append(f"{head} is ahead of it")
        why = "; ".join(reasons) or "the quota was freed just now, or is kept for another queue's head"
        return f"it waits for quota in {queue}: {why}"

    def _over_quota(self) -> Iterator[Subject]:
        for workload, queue in self._waiting.items():
            if not isinstance(queue, str):
                most = {key: queue.potential_available(key) for key in queue.quotas}
                if not workload.shape[0].is_within(most):
                    yield from (workload.subject, *workload.pods)

    def _stuck(self) -> Iterator[Stuck]:
        groups: dict[TopOwner, list[Workload]] = {}
        for workload in sorted(self._waiting, key=lambda workload: (workload.created, workload.number)):
            groups.setdefault(workload.top, []).append(workload)
        for top, (first, *more) in islice(groups.items(), _MOST_REPORTED):
            owner = in_namespace(top.label, top.namespace)
            what = f"{len(more) + 1} workloads of {owner}, such as {first}" if more else str(first)
            yield Stuck(what, first.created, self.why_waiting(first) or "")
        if rest := list(groups.values())[_MOST_REPORTED:]:
            yield Stuck(f"{sum(map(len, rest))} more workloads", rest[0][0].created, "they wait in Kueue")
