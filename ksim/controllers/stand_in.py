"""Replaces the pods of a dump whose owner ksim has no controller for: static pods, and operators' pods."""

from ksim.api.kubernetes.workloads import StandIn
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import FAILED, Health, Node, Pod, Record
from ksim.controllers.base import Manager, Queue


class StandInManager(Manager[StandIn]):
    """A lost pod comes back as it was stored: its true template is unknown, so it is not admitted again."""

    def __init__(self, cluster: Cluster, record: Record[StandIn], queue: Queue) -> None:
        super().__init__(cluster, record, queue)
        self._static = record.kind == "Node"
        self._held: dict[Pod, None] = {}
        self._lost: list[Pod] = []
        self._services = 0
        self._watches_health = False
        record.on_pod = self._on_pod

    def on_object(self) -> None:
        """It is only ever created."""

    def _on_pod(self, pod: Pod) -> None:
        if pod.active:
            if pod not in self._held:
                self._held[pod] = None
                self._services += pod.template.rules.spec.restart_policy == "Always"
        elif pod in self._held and (pod.removed or not self._static):
            del self._held[pod]
            service = pod.template.rules.spec.restart_policy == "Always"
            if pod.terminating is not None or (pod.phase == FAILED and (service or pod.disruption)):
                self._lost.append(pod)
                self.queue.add(self)

    def _on_health(self, node: Node) -> None:
        if self._lost and node.name == self._lost[0].node_name:
            self.queue.add(self)

    def sync(self) -> None:
        lost, self._lost = self._lost, []
        for pod in lost:
            if not self._static:
                self._replace(pod, self.cluster.generate_name(f"{self.record.name}-"), "")
            elif (node := self.cluster.nodes.get(pod.node_name)) and node.health is Health.UP:
                self._replace(pod, pod.name, node.name)
            elif node:
                self._lost.append(pod)
        if self._lost and not self._watches_health:
            self._watches_health = True
            self.cluster.on.node_health.append(self._on_health)
        if self._services and not self._static:
            self.want(self._services)

    def _replace(self, lost: Pod, name: str, node_name: str) -> None:
        if (lost.namespace, name) not in self.cluster.pods:
            pod = self.cluster.new_pod(lost.template, name, self.record.top, self.record)
            self._held[pod] = None
            self.cluster.add_pod(pod, node_name)
