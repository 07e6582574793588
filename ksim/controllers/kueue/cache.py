"""Builds the trees of cohorts and queues from their objects, and finds each workload's queue."""

from ksim.api.kubernetes import kueue as api
from ksim.cluster.cluster import Cluster
from ksim.controllers.kueue.resource_node import Queue, ResourceNode

HELD = "is held by its stopPolicy"


class Cache:
    """The ClusterQueues as the store has them. A queue keeps its workloads when the settings change."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._store = cluster, cluster.store
        self.queues: dict[str, Queue] = {}
        self.strategies: tuple[api.PreemptionStrategy, ...] = ()
        self._routes: dict[tuple[str, str, str], tuple[Queue | str, int | None]] = {}

    def rebuild(self) -> None:
        self._routes.clear()
        for configuration in self._store.all(api.Configuration):
            self.strategies = configuration.obj.fair_strategies
        for record in self._store.all(api.ClusterQueue):
            self.queues.setdefault(record.name, Queue(record.name)).spec = record.obj.spec
        self._link()

    def _link(self) -> None:
        cohorts = {record.name: record.obj.spec for record in self._store.all(api.Cohort)}
        nodes: dict[str, ResourceNode] = {}
        for name, spec in cohorts.items():
            nodes[name] = ResourceNode(name)
            nodes[name].configure(spec)
        parents = {nodes[name]: spec.parent for name, spec in cohorts.items()}
        for queue in self.queues.values():
            self._configure(queue)
            # A queue that is held still lends its quota. So does a deleted one, until it is empty.
            if queue.workloads or self._store.get(api.ClusterQueue, "", queue.name):
                parents[queue] = queue.spec.parent
        for node, name in parents.items():
            if name:
                node.parent = nodes.setdefault(name, ResourceNode(name))
                node.parent.children.append(node)
            if node.weight != 1 and not self.strategies:
                self._cluster.warn(
                    "Kueue's `fairSharing.weight` has no effect while fair sharing is off",
                    node.name,
                    "Add a Configuration of config.kueue.x-k8s.io/v1beta2 with `fairSharing`.",
                )
        for node in (*nodes.values(), *self.queues.values()):
            if node.parent is None:
                node.accumulate()
        for queue in self.queues.values():
            if queue.parent is not None and queue.path[-1] is queue:
                queue.fault, queue.parent, queue.queues = (
                    "is inactive, as its cohorts form a circle",
                    None,
                    [],
                )

    def _configure(self, queue: Queue) -> None:
        queue.configure(queue.spec)
        queue.demands.clear()
        rules = queue.spec.preemption
        queue.may_preempt = not rules.within_cluster_queue == rules.reclaim_within_cohort == "Never"
        found = {name: self._store.get(api.ResourceFlavor, "", name) for name, _ in queue.quotas}
        queue.flavors = {name: record.obj for name, record in found.items() if record}
        if self._store.get(api.ClusterQueue, "", queue.name) is None:
            queue.fault = "does not exist"
        elif missing := [name for name in found if name not in queue.flavors]:
            queue.fault = f"is inactive, as ResourceFlavor {missing[0]} does not exist"
        else:
            queue.fault = None if queue.spec.stop_policy == "None" else HELD
        queue.queues = [] if queue.fault else [queue]

    def route(self, namespace: str, local_queue: str, priority_class: str) -> tuple[Queue | str, int | None]:
        """Return the queue, or why there is none, and the value of the WorkloadPriorityClass."""
        key = namespace, local_queue, priority_class
        if key not in self._routes:
            queue = self._queue_of(namespace, local_queue)
            record = self._store.get(api.WorkloadPriorityClass, "", priority_class)
            if priority_class and record is None:
                queue = f"WorkloadPriorityClass {priority_class} does not exist"
            self._routes[key] = queue, record.obj.value if record else None
        return self._routes[key]

    def _queue_of(self, namespace: str, name: str) -> Queue | str:
        local = self._store.get(api.LocalQueue, namespace, name)
        if local is None:
            return f"LocalQueue {namespace}/{name} does not exist"
        queue = self.queues.get(local.obj.spec.cluster_queue)
        if queue is None:
            return f"ClusterQueue {local.obj.spec.cluster_queue} does not exist"
        if queue.fault:
            return f"{queue} {queue.fault}"
        selector = queue.spec.namespace_selector
        if selector is None:
            return f"{queue} has no namespaceSelector, so it takes nothing (`{{}}` selects all)"
        if not selector.matches(self._store.namespace_labels(namespace)):
            return f"the namespaceSelector of {queue} leaves out {namespace}"
        return queue if local.obj.spec.stop_policy == "None" else f"LocalQueue {namespace}/{name} {HELD}"
