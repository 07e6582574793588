"""The what-ifs of one loop: template nodes, and pods put wherever the scheduler's filters let them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ksim.autoscalers.cluster_autoscaler.groups import NodeGroup
from ksim.autoscalers.daemons import Daemons
from ksim.cluster.cache.peers import Mask
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import daemon_fit, is_mirror
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node, Pod
from ksim.scheduler import Scheduler, Trial


class NodeTemplate(NamedTuple):
    """A group's next node, with the pods that it starts with."""

    node: Node
    pods: list[Pod]

    def free(self, resource: str) -> int:
        return self.node.allocatable[resource] - sum(pod.requests[resource] for pod in self.pods)


class Simulator(Trial):
    """The autoscaler's trial, which can also add the nodes that a group would get."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler, cloud: Cloud) -> None:
        super().__init__(scheduler.cycle)
        self._cloud = cloud
        self._daemons = Daemons(cluster.store)
        self.templates: dict[NodeGroup, NodeTemplate] = {}
        """Each loop makes its own."""

    def template(self, group: NodeGroup) -> NodeTemplate:
        if group not in self.templates:
            node = self._blueprint(group)
            pods = [pod for member in list(group.nodes)[:1] for pod in member.pods if is_mirror(pod)]
            for record, daemon in self._daemons.templates().items():
                if daemon_fit(daemon.rules, node)[0]:
                    pods.append(Pod(-1, record.name, daemon, record.top, 0, 0, 0, record))
            self.templates[group] = NodeTemplate(node, pods)
        return self.templates[group]

    def open(self, group: NodeGroup) -> Node:
        """Add a copy of the group's template."""
        node = self._blueprint(group)
        self.add_node(node)
        for pod in self.template(group).pods:
            self.add_pod(Pod(-1, pod.name, pod.template, pod.top, 0, 0, 0, pod.owner), node)
        return node

    def _blueprint(self, group: NodeGroup) -> Node:
        # Names come from the row, since the snapshot keeps a number for every hostname that it has seen.
        offering = self._cloud.offering(group.pool.name, group.zone)
        return offering.node(f"template node {len(self.snapshot.nodes)}")

    def try_schedule_pods(self, pods: Sequence[Pod], among: Mask, start: int) -> list[Node]:
        """Deal alike pods round the nodes from the row `start` on, until one does not fit."""
        used: list[Node] = []
        for pod in pods:
            node = self.first_fit(pod, among, used[-1].row + 1 if used else start)
            if node is None:
                break
            self.add_pod(pod, node)
            used.append(node)
        return used

    def all_but(self, *excluded: Sequence[Node]) -> Mask:
        among = np.ones(len(self.snapshot.nodes), np.bool_)
        among[[node.row for nodes in excluded for node in nodes if node.row >= 0]] = False
        return among
