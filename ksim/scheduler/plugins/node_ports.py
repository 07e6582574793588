from collections.abc import Iterable

import numpy as np

from ksim.cluster.records import Pod
from ksim.cluster.rules import HostPort, Rules
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Reads, Rejection
from ksim.scheduler.framework.nodes import NodeInfo, Nodes


class NodePorts(BuiltIn):
    """Keeps two pods that want one host port apart."""

    reads = Reads.OTHER_PODS
    wakes_on = On.NODE_ADDED
    hints_on = On.POD_GONE

    def applies(self, rules: Rules) -> bool:
        return bool(rules.host_ports)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        taken = np.zeros(len(nodes), np.bool_)
        for port in self.snapshot.peers.ports:
            if any(port.conflicts_with(own) for own in pod.template.rules.host_ports):
                taken |= nodes.count(self.snapshot.peers.carrying(port)) > 0
        return (Rejection(taken, "node(s) didn't have free ports for the requested pod ports"),)

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        return event.pod is not None and _clash(pod, event.pod) is not None

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        port = next((port for other in node.pods if (port := _clash(pod, other))), None)
        return port and f"host port {port.port}/{port.protocol} is taken"


def _clash(pod: Pod, other: Pod) -> HostPort | None:
    theirs = other.template.rules.host_ports
    return next((own for own in pod.template.rules.host_ports if any(map(own.conflicts_with, theirs))), None)
