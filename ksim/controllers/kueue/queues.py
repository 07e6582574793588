"""Routes workloads to their ClusterQueues, and keeps the account of who holds quota."""

from collections.abc import Iterator, Mapping
from itertools import count, islice

from ksim.api.batch import QUEUE_NAME
from ksim.api.kueue import DEFAULT_QUEUE, ClusterQueue, LocalQueue, ResourceFlavor, WorkloadPriorityClass
from ksim.api.scheduling import Namespace
from ksim.cluster.clock import Hold, Phase
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Stuck, TopOwner
from ksim.cluster.workqueue import WorkQueue
from ksim.controllers.kueue.cycle import run_cycle
from ksim.controllers.kueue.flavors import assumed_flavors, obstacles, requests_of
from ksim.controllers.kueue.quota import Queue
from ksim.controllers.kueue.workload import Flavors, Role, Usage, Workload

_MOST_REPORTED = 25
_MOST_ROUNDS = 3
_CIRCLE_PAUSE = 10.0
_HELD = "is held by its stopPolicy"


class Queues:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._store = cluster, cluster.store
        self.stale = WorkQueue[Workload](cluster.clock, lambda workload: workload.sync(), Phase.WORLD)
        """Its phase lets a Job be suspended before the Job controller sees it, as by a webhook."""
        self._queues: dict[str, Queue] = {}
        self._waiting: dict[Workload, Queue | str] = {}
        """Each with its queue, or with why it is in none."""
        self._holders: dict[Workload, Queue] = {}
        self._numbers = count(1)
        self._outdated = True
        self._instant_evictions = (0.0, 0)
        """A time, and how many that were admitted then were evicted then too."""
        # After the controllers, so that all that is submitted in one instant competes.
        self._due = WorkQueue[Queue | None](cluster.clock, self._schedule, Phase.SCHEDULER)
        for kind in (ClusterQueue, LocalQueue, ResourceFlavor, WorkloadPriorityClass, Namespace):
            cluster.store.watch(kind, self._on_settings)
        cluster.on.stuck.append(self._stuck)

    def named_by(self, labels: Mapping[str, str], namespace: str) -> str:
        """Return the LocalQueue that an object goes to, or the empty string."""
        if name := labels.get(QUEUE_NAME):
            return name
        return DEFAULT_QUEUE if self._store.get(LocalQueue, namespace, DEFAULT_QUEUE) else ""

    # Workloads

    def submit(self, workload: Workload) -> None:
        """Queue it, or queue it anew after a change."""
        self.withdraw(workload)
        self._refresh()
        workload.number = workload.number or next(self._numbers)
        self._route(workload)

    def adopt(self, workload: Workload) -> None:
        """Count one that is running already."""
        self._refresh()
        workload.number = next(self._numbers)
        local = self._store.get(LocalQueue, workload.namespace, workload.local_queue)
        queue = self._queues.get(local.obj.spec.cluster_queue) if local else None
        self._take_priority(workload)
        queue = queue or Queue("")
        self._hold(workload, queue, assumed_flavors(workload, queue))

    def withdraw(self, workload: Workload) -> None:
        """Take it out of its queue, and give back its quota."""
        if isinstance(queue := self._waiting.pop(workload, None), Queue):
            queue.backlog.remove(workload)
            self._due.add(queue.cohort[0])
        if queue := self._holders.pop(workload, None):
            del queue.admitted[workload]
            workload.flavors, workload.evicted = None, False
            self._charge(workload, queue)

    def resize(self, workload: Workload, counts: dict[Role, int]) -> None:
        """Some of its pods are done, and need no quota any more."""
        if counts != workload.counts:
            workload.counts = counts
            if queue := self._holders.get(workload):
                self._charge(workload, queue)
            elif workload in self._waiting:
                self.submit(workload)

    def _charge(self, workload: Workload, queue: Queue) -> None:
        before, workload.usage = workload.usage, Usage()
        for role, flavors in (workload.flavors or {}).items():
            requests = requests_of(role, workload.counts.get(role, 0), queue)
            for resource, flavor in flavors.items():
                workload.usage[flavor.name, resource] += requests.get(resource, 0)
        queue.usage.subtract(before)
        queue.usage.update(workload.usage)
        if before:
            for member in queue.cohort:
                member.backlog.reopen()
            self._due.add(queue.cohort[0])

    def _route(self, workload: Workload) -> None:
        queue = self._waiting[workload] = self._queue_of(workload)
        if isinstance(queue, Queue):
            queue.backlog.add(workload)
            self._due.add(queue.cohort[0])
        elif not queue.endswith(_HELD):
            self._cluster.warn(f"Kueue does not admit a workload, since {queue}", workload.top.label)

    def _queue_of(self, workload: Workload) -> Queue | str:
        namespace, name = workload.namespace, workload.local_queue
        local = self._store.get(LocalQueue, namespace, name)
        if local is None:
            return f"LocalQueue {namespace}/{name} does not exist"
        queue = self._queues.get(local.obj.spec.cluster_queue)
        if queue is None:
            return f"ClusterQueue {local.obj.spec.cluster_queue} does not exist"
        if not self._take_priority(workload):
            return f"WorkloadPriorityClass {workload.priority_class} does not exist"
        if queue.fault:
            return f"{queue} {queue.fault}"
        selector = queue.spec.namespace_selector
        if selector is None:
            return f"{queue} has no namespaceSelector, so it takes nothing (`{{}}` selects all)"
        if not selector.matches(self._store.namespace_labels(namespace)):
            return f"the namespaceSelector of {queue} leaves out {namespace}"
        return queue if local.obj.spec.stop_policy == "None" else f"LocalQueue {namespace}/{name} {_HELD}"

    def _take_priority(self, workload: Workload) -> bool:
        record = self._store.get(WorkloadPriorityClass, "", workload.priority_class)
        if record is not None:
            workload.priority = record.obj.value
        return record is not None or not workload.priority_class

    # Settings

    def _on_settings(self, _: object) -> None:
        self._outdated = True
        if self._waiting or self._holders:
            self._due.add(None)

    def _refresh(self) -> None:
        if not self._outdated:
            return
        self._outdated = False
        for record in self._store.all(ClusterQueue):
            self._queues.setdefault(record.name, Queue(record.name)).configure(record.obj.spec)
        cohorts: dict[str, list[Queue]] = {}
        for queue in self._queues.values():
            queue.fault = self._activate(queue)
            name = queue.spec.cohort_name or queue.spec.cohort
            queue.cohort = cohorts.setdefault(name, []) if name and not queue.fault else []
            queue.cohort.append(queue)
        for workload, place in list(self._waiting.items()):
            if isinstance(place, Queue):
                place.backlog.remove(workload)
        for workload in list(self._waiting):
            self._route(workload)
        for workload, queue in self._holders.items():
            local = self._store.get(LocalQueue, workload.namespace, workload.local_queue)
            if "HoldAndDrain" in (queue.spec.stop_policy, local and local.obj.spec.stop_policy):
                self._evict(workload, "Stopped", "Its queue is stopped")

    def _activate(self, queue: Queue) -> str | None:
        """Look up its flavors, and return why it is inactive, if it is."""
        found = {name: self._store.get(ResourceFlavor, "", name) for name, _ in queue.quotas}
        queue.flavors = {name: record.obj for name, record in found.items() if record}
        if self._store.get(ClusterQueue, "", queue.name) is None:
            return "does not exist"
        if missing := [name for name in found if name not in queue.flavors]:
            return f"is inactive, as ResourceFlavor {missing[0]} does not exist"
        return None if queue.spec.stop_policy == "None" else _HELD

    # Admitting

    def _schedule(self, queue: Queue | None) -> None:
        self._refresh()
        while queue is not None and run_cycle(queue.cohort, self._admit, self._preempt):
            pass

    def _admit(self, workload: Workload, queue: Queue, flavors: Flavors) -> None:
        del self._waiting[workload]
        queue.backlog.remove(workload)
        self._hold(workload, queue, flavors)
        names = dict.fromkeys(one.name for role in flavors for one in workload.flavors_of(role))
        message = f"Admitted by {queue}" + (f" with flavor {', '.join(names)}" if names else "")
        self._cluster.record(workload.subject, "Admitted", message)
        self.stale.add(workload)

    def _hold(self, workload: Workload, queue: Queue, flavors: Flavors) -> None:
        workload.flavors, workload.has_preempted = flavors, False
        workload.admission = self._cluster.clock.now, next(self._numbers)
        self._holders[workload], queue.admitted[workload] = queue, None
        self._charge(workload, queue)

    def _preempt(self, victim: Workload, workload: Workload) -> None:
        if victim.evicted or self._goes_in_circles(victim):
            return
        running = [pod for pod in victim.pods if pod.active and pod.node_name]
        for pod in running:
            pod.preempted_by = str(workload)
        for work in dict.fromkeys(pod.work for pod in running if pod.work):
            work.preemptions += 1
        self._evict(victim, "Preempted", f"Preempted by Kueue to make room for {workload}")

    def _goes_in_circles(self, victim: Workload) -> bool:
        """Policies can make workloads evict each other for ever, which must then take time."""
        now, queue = self._cluster.clock.now, self._holders[victim]
        time, evictions = self._instant_evictions
        if victim.admission[0] < now:
            return False
        self._instant_evictions = now, evictions + 1 if time == now else 1
        if self._instant_evictions[1] <= _MOST_ROUNDS * (len(self._holders) + len(self._waiting)):
            return False
        self._cluster.warn(
            f"The preemption policies in the cohort of {queue} make workloads evict each other in a circle."
        )
        self._due.add_at(queue.cohort[0], now + _CIRCLE_PAUSE, Hold.RETRY)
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
        head = queue.backlog.head()
        reasons = list(dict.fromkeys(obstacles(workload, queue)))
        if head is not None and head is not workload:
            reasons.append(f"{head} is ahead of it")
        why = "; ".join(reasons) or "the unused quota is kept for another queue's head"
        return f"it waits for quota in {queue}: {why}"

    def _stuck(self) -> Iterator[Stuck]:
        groups: dict[TopOwner, list[Workload]] = {}
        for workload in sorted(self._waiting, key=lambda workload: workload.age):
            groups.setdefault(workload.top, []).append(workload)
        for top, (first, *more) in islice(groups.items(), _MOST_REPORTED):
            what = f"{len(more) + 1} workloads of {top.label}, such as {first}" if more else str(first)
            yield Stuck(what, first.created, self.why_waiting(first) or "")
        if rest := list(groups.values())[_MOST_REPORTED:]:
            yield Stuck(f"{sum(map(len, rest))} more workloads", rest[0][0].created, "they wait in Kueue")
