from collections.abc import Iterable

import numpy as np

from ksim.cluster.cache.snapshot import CORDON
from ksim.cluster.records import Pod
from ksim.cluster.rules import Rules
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Rejection
from ksim.scheduler.framework.nodes import NodeInfo, Nodes


class NodeUnschedulable(BuiltIn):
    """Keeps pods off cordoned nodes."""

    hints_on = On.NODE

    def applies(self, rules: Rules) -> bool:
        return CORDON in self.snapshot.taints and not rules.nodes.tolerates(CORDON)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        cordoned = nodes.column("unschedulable", lambda node: node.unschedulable, np.bool_)
        return (Rejection(cordoned, "node(s) were unschedulable", False),)

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        was_cordoned = event.before is None or event.before.unschedulable
        return was_cordoned and event.node is not None and not event.node.unschedulable

    def describe(self, pod: Pod, node: NodeInfo) -> str:
        return "cordoned"
