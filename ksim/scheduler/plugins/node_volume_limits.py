from collections import Counter
from collections.abc import Iterable

import numpy as np

from ksim.api.kubernetes.storage import CSINode
from ksim.cluster.records import Pod
from ksim.cluster.volumes import attach_limits, attachable
from ksim.scheduler.framework.builtin import On
from ksim.scheduler.framework.interface import Rejection
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.plugins.volume_plugin import VolumePlugin


class NodeVolumeLimits(VolumePlugin):
    """Keeps to the number of volumes that each CSI driver can attach to a node."""

    hints_on = On.POD_GONE

    def __init__(self) -> None:
        self.cluster.store.watch(CSINode, self._on_limits_changed)
        self._generation = 0

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        exceeded = np.zeros(len(nodes), np.bool_)
        if self._generation:
            # Only a node whose pods' claims, with these, outnumber its lowest limit needs a closer look.
            slack = nodes.column(
                (self, self._generation),
                lambda node: self._slack(node.name, node.held),
                np.float64,
                reads_pods=True,
            )
            close = slack < len(pod.template.rules.claims) if not nodes.layers else np.isfinite(slack)
            for position in close.nonzero()[0].tolist():
                exceeded[position] = self.describe(pod, nodes[position]) is not None
        return (Rejection(exceeded, "node(s) exceed max volume count"),)

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        limits = attach_limits(self.cluster.store, node.name)
        attached = attachable(self.cluster.store, node.pods)
        in_use = Counter(driver for driver, _ in attached)
        new = Counter(
            driver
            for driver, handle in attachable(self.cluster.store, [pod])
            if (driver, handle) not in attached
        )
        for driver, count in new.items():
            if driver in limits and in_use[driver] + count > limits[driver]:
                return (
                    f"{driver} can attach {limits[driver]} volumes, has {in_use[driver]} attached, "
                    f"and the pod needs {count} more"
                )
        return None

    def _on_limits_changed(self, _: object) -> None:
        self._generation += 1

    def _slack(self, name: str, pods: Iterable[Pod]) -> float:
        return min(attach_limits(self.cluster.store, name).values(), default=np.inf) - sum(
            len(pod.template.rules.claims) for pod in pods
        )
