"""Hands each node's kubelet what the control plane and the world do to it."""

from collections.abc import Iterator

from ksim.api.kubernetes.rollouts import Rollout
from ksim.api.phrases import in_namespace
from ksim.api.scenario.kubelet_settings import Images
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Health, Node, Pod, Record, Stuck, TopOwner
from ksim.cluster.watches import NodeBefore
from ksim.engine.clock import Phase, Waker
from ksim.engine.workqueue import WorkQueue
from ksim.node.kernel.capacity import Capacity
from ksim.node.kernel.load_balancer import LoadBalancer
from ksim.node.kernel.node_cgroup import Kernels, NodeCgroup
from ksim.node.kubelet.allocation import AllocationManager
from ksim.node.kubelet.images import ImageManager, Registry
from ksim.node.kubelet.kubelet import Kubelet
from ksim.node.kubelet.machine import Machine
from ksim.node.kubelet.pod_worker import PodWorker
from ksim.node.kubelet.shutdown import NodeShutdown
from ksim.node.meter import Meter
from ksim.node.programs.programs import Programs


class Kubelets:
    """The kubelets of all nodes."""

    def __init__(self, cluster: Cluster, programs: Programs) -> None:
        spec, clock = cluster.scenario.spec, cluster.clock
        self._cluster, self._programs, self._kernels = cluster, programs, Kernels(cluster)
        self._pools = {pool.name: pool for pool in spec.node_pools}
        self._registry = None if spec.images == Images() else Registry(cluster)
        self._balancer = LoadBalancer(self._kernels)
        self._kubelets: dict[Node | None, Kubelet] = {}
        """Until a node is removed and its pods are gone."""
        self.meter = Meter(cluster, self._kubelets, self._kernels, programs)
        self._bound: list[Pod] = []
        self._resumed: list[Pod] = []
        self._waker = Waker(clock, Phase.KUBELET, self._add_pods, self._describe)
        self._deleted = WorkQueue[Pod](clock, self._terminate, Phase.KUBELET)
        self._changed = WorkQueue[Kubelet](clock, Kubelet.sync_health, Phase.KUBELET)
        self._resizing = WorkQueue[AllocationManager](
            clock, AllocationManager.retry_pending_resizes, Phase.KUBELET
        )
        on = cluster.on
        on.node_added.append(self._on_node_added)
        on.node_changed.append(self._on_node_changed)
        on.node_health.append(self._on_health)
        on.node_removed.append(self._on_health)
        on.node_shutdown.append(WorkQueue[Node](clock, self._shut_down, Phase.KUBELET).add)
        on.pod_resized.append(self._on_resized)
        on.pod_answers.append(WorkQueue[Pod](clock, self._note_responsiveness, Phase.KUBELET).add)
        on.pod_bound.append(self._on_bound)
        on.pod_attached.append(WorkQueue[Pod](clock, self._sync_pod, Phase.KUBELET).add)
        on.pod_terminating.append(self._on_terminating)
        on.pod_ended.append(self._on_ended)
        on.stuck.append(self._stuck)
        programs.on_first_load = self._watch_readiness

    def _describe(self) -> str:
        return str(self._bound[0])

    # Nodes

    def _capacity(self, node: Node) -> Capacity:
        return Capacity.of(node, self._pools.get(node.pool or ""), self._cluster.scenario.spec.kubelet)

    def _on_node_added(self, node: Node) -> None:
        workers: dict[Pod, PodWorker] = {}
        cgroup = NodeCgroup(self._kernels, node.name, node.id, self._capacity(node), workers)
        machine = Machine(self._cluster, self._programs, self._kernels, node, cgroup)
        if self._registry is not None:
            machine.images = ImageManager(self._cluster, node, self._registry)
        self._kubelets[node] = Kubelet(machine, workers, self._balancer)
        if node.health is not Health.UP:
            self._on_health(node)

    def _on_node_changed(self, node: Node, before: NodeBefore) -> None:
        kubelet = self._kubelets[node]
        kubelet.suited.clear()
        if node.allocatable != before.allocatable:
            kubelet.machine.note_allocatable(before.allocatable)
            kubelet.machine.cgroup.resize(self._capacity(node))

    def _on_health(self, node: Node) -> None:
        if kubelet := self._kubelets.get(node):
            kubelet.note_health()
            self._changed.add(kubelet)
            if node.removed is not None and not kubelet.workers:
                del self._kubelets[node]

    def _shut_down(self, node: Node) -> None:
        if kubelet := self._kubelets.get(node):
            NodeShutdown(kubelet.machine, kubelet.workers).start()

    # Pods

    def _on_bound(self, pod: Pod) -> None:
        (self._bound if pod.started is None else self._resumed).append(pod)
        self._waker.wake()

    def _add_pods(self) -> None:
        pods, self._bound = self._bound, []
        if self._resumed:
            self._resume_pods()
        for pod in pods:
            if pod.ended is None and (kubelet := self._kubelets.get(pod.node)):
                kubelet.handle_pod_addition(pod)

    def _resume_pods(self) -> None:
        """What a dump shows as running was there first."""
        pods, self._resumed = self._resumed, []
        for pod in pods:
            if pod.ended is None and (kubelet := self._kubelets.get(pod.node)):
                kubelet.handle_pod_addition(pod)
                self._balance(pod)

    def _sync_pod(self, pod: Pod) -> None:
        if worker := self.meter.worker(pod):
            worker.sync_pod()

    def _note_responsiveness(self, pod: Pod) -> None:
        if worker := self.meter.worker(pod):
            worker.note_responsiveness()

    def _on_resized(self, pod: Pod) -> None:
        if kubelet := self._kubelets.get(pod.node):
            kubelet.allocation.pending.setdefault(pod, "")
            self._resizing.add(kubelet.allocation)

    def _on_terminating(self, pod: Pod) -> None:
        if pod.grace:
            self._deleted.add(pod)

    def _terminate(self, pod: Pod) -> None:
        if pod.ended is None and (kubelet := self._kubelets.get(pod.node)):
            kubelet.terminate(pod)

    def _on_ended(self, pod: Pod) -> None:
        if (kubelet := self._kubelets.get(pod.node)) and (worker := kubelet.workers.pop(pod, None)):
            if kubelet.allocation.pending:
                self._resizing.add(kubelet.allocation)
            if worker.program.loaded:
                self._balancer.set_backend(worker, worker.machine.cgroup, False)
            worker.discard()
            if not kubelet.workers and kubelet.machine.node.removed is not None:
                del self._kubelets[pod.node]

    def _watch_readiness(self) -> None:
        self._cluster.on.pod_ready.append(self._balance)
        self._cluster.on.pod_terminating.append(self._balance)
        self._cluster.store.watch(Rollout, self._on_rollout)

    def _on_rollout(self, record: Record[Rollout]) -> None:
        for replica_set in record.children if record.obj.active_labels else ():
            for pod in replica_set.pods:
                self._balance(pod)

    def _balance(self, pod: Pod) -> None:
        if (worker := self.meter.worker(pod)) and worker.program.loaded:
            self._balancer.set_backend(worker, worker.machine.cgroup, pod.ready and pod.terminating is None)

    def _stuck(self) -> Iterator[Stuck]:
        waiting: dict[tuple[TopOwner, str, str], list[Pod]] = {}
        for kubelet in self._kubelets.values():
            for pod, worker in kubelet.workers.items() if kubelet.machine.powered else ():
                for container in worker.containers if worker.unready and worker.outcome is None else ():
                    if container.trouble:
                        waiting.setdefault((pod.top, container.name, container.trouble), []).append(pod)
        for kubelet in self._kubelets.values():
            for pod, why in kubelet.allocation.pending.items():
                yield Stuck(f"resize of {pod}", pod.scheduled or 0.0, why or "its node does not answer")
        for (top, name, trouble), pods in waiting.items():
            where = f"pod {pods[0].name}" + (f" and {len(pods) - 1} more" if len(pods) > 1 else "")
            since = min(max(pod.ready_changed, pod.scheduled or 0.0) for pod in pods)
            what = f"pods of {in_namespace(top.label, top.namespace)}"
            yield Stuck(what, since, f"container {name} {trouble}, in {where}")
