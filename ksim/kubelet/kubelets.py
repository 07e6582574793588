"""Hands each node's kubelet what the control plane and the world do to it."""

from collections.abc import Iterator

from ksim.cluster.clock import Phase, Waker
from ksim.cluster.cluster import Cluster
from ksim.cluster.program import Repertoire
from ksim.cluster.records import Health, Node, Pod, Stuck, TopOwner
from ksim.cluster.watches import NodeBefore
from ksim.cluster.workqueue import WorkQueue
from ksim.kubelet.kubelet import Kubelet, Shared
from ksim.kubelet.meter import Meter


class Kubelets:
    def __init__(self, cluster: Cluster, programs: Repertoire) -> None:
        self._shared = shared = Shared(cluster, programs)
        self._kubelets, self._workers = shared.kubelets, shared.workers
        self.meter = Meter(shared)
        programs.hand_over = shared.steady.hand_over
        self._bound: list[Pod] = []
        self._resumed: list[Pod] = []
        self._waker = Waker(cluster.clock, Phase.KUBELET, self._add_pods, lambda: str(self._bound[0]))
        self._deleted = WorkQueue[Pod](cluster.clock, self._terminate, Phase.KUBELET)
        self._changed = WorkQueue[Kubelet](cluster.clock, Kubelet.sync_health, Phase.KUBELET)
        on = cluster.on
        on.node_added.append(self._on_node_added)
        on.node_changed.append(self._on_node_changed)
        on.node_health.append(self._on_health)
        on.node_removed.append(self._on_health)
        on.pod_bound.append(self._on_bound)
        on.pod_attached.append(WorkQueue[Pod](cluster.clock, self._on_attached, Phase.KUBELET).add)
        on.pod_terminating.append(self._on_terminating)
        on.pod_ended.append(self._on_ended)
        on.stuck.append(self._stuck)

    def _on_node_added(self, node: Node) -> None:
        self._kubelets.append(Kubelet(self._shared, node))
        if node.health is not Health.UP:
            self._on_health(node)

    def _on_node_changed(self, node: Node, before: NodeBefore) -> None:
        if node.allocatable != before.allocatable:
            kubelet = self._kubelets[node.id]
            kubelet.cgroups.resize(kubelet.measure_room())

    def _on_health(self, node: Node) -> None:
        kubelet = self._kubelets[node.id]
        kubelet.note_health()
        self._changed.add(kubelet)

    def _on_bound(self, pod: Pod) -> None:
        (self._bound if pod.started is None else self._resumed).append(pod)
        self._waker.wake()

    def _add_pods(self) -> None:
        pods, self._bound = self._bound, []
        if self._resumed:  # What a dump shows as running was there first.
            pods, self._resumed = self._resumed + pods, []
        for pod in pods:
            if pod.node is not None and pod.ended is None:
                self._kubelets[pod.node.id].add_pod(pod)

    def _on_attached(self, pod: Pod) -> None:
        if worker := self._workers.get(pod):
            worker.proceed()

    def _on_terminating(self, pod: Pod) -> None:
        self._shared.steady.hand_over(pod)
        if pod.grace:
            self._deleted.add(pod)

    def _terminate(self, pod: Pod) -> None:
        if pod.node is not None and pod.ended is None:
            self._kubelets[pod.node.id].terminate(pod)

    def _on_ended(self, pod: Pod) -> None:
        if pod in self._workers:
            self._workers.pop(pod).discard()

    def _stuck(self) -> Iterator[Stuck]:
        waiting: dict[tuple[TopOwner, str, str], list[Pod]] = {}
        for kubelet in self._kubelets:
            for worker in kubelet.workers(of_steady=False):
                pod = worker.pod
                for container in worker.containers:
                    if container.waits_in and kubelet.powered and worker.outcome is None:
                        waiting.setdefault((pod.top, container.name, container.waits_in), []).append(pod)
        for (top, name, state), pods in waiting.items():
            where = f"pod {pods[0].name}" + (f" and {len(pods) - 1} more" if len(pods) > 1 else "")
            since = min(max(pod.ready_changed, pod.scheduled or 0.0) for pod in pods)
            yield Stuck(top.label, since, f"container {name} is in {state}, in {where}")
