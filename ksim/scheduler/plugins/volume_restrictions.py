from collections.abc import Iterable

import numpy as np

from ksim.cluster.records import Pod
from ksim.cluster.rules import Claim
from ksim.scheduler.framework.builtin import On
from ksim.scheduler.framework.interface import Rejection
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.plugins.volume_plugin import VolumePlugin

_REASON = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


class VolumeRestrictions(VolumePlugin):
    """Lets only one pod use a ReadWriteOncePod claim."""

    hints_on = On.POD_GONE

    def pre_filter(self, pod: Pod, nodes: Nodes) -> str | None:
        return self.missing_claim(pod)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        users = np.zeros(len(nodes), np.int64)
        for claim in self._exclusive(pod):
            tally = self.snapshot.peers.carrying(claim)
            users += min(tally.total, 1) + nodes.change(tally)
        return (Rejection(users > 0, _REASON),)

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        for claim in self._exclusive(pod):
            for user in self.snapshot.peers.holders.get(claim, ()):
                return f"the claim {claim.name} is ReadWriteOncePod, and {user} uses it"
        return None

    def _exclusive(self, pod: Pod) -> list[Claim]:
        claims = self.claims(pod)
        return [
            Claim(claim.namespace, claim.name)
            for claim in claims
            if "ReadWriteOncePod" in claim.spec.access_modes
        ]
