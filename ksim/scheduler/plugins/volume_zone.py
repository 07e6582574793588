from collections.abc import Iterable, Mapping

import numpy as np

from ksim.api.kubernetes.node import BETA_REGION, BETA_ZONE, REGION, ZONE
from ksim.cluster.records import Pod
from ksim.cluster.volumes import volume_of
from ksim.scheduler.framework.interface import Rejection
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.plugins.volume_plugin import VolumePlugin

_CURRENT_KEY = {BETA_ZONE: ZONE, BETA_REGION: REGION, ZONE: ZONE, REGION: REGION}


class VolumeZone(VolumePlugin):
    """Keeps a pod in the zone and region with which its volumes are labelled."""

    def pre_filter(self, pod: Pod, nodes: Nodes) -> str | None:
        for claim in self.claims(pod):
            if claim.spec.volume_name and volume_of(self.cluster.store, claim) is None:
                return f'persistentvolume "{claim.spec.volume_name}" not found'
        return self.missing_claim(pod)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        if places := self._places(pod):
            outside = nodes.column((self, places), lambda node: bool(_unmet(places, node.labels)), np.bool_)
            yield Rejection(outside, "node(s) had no available volume zone", False)

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        place = _unmet(self._places(pod), node.labels)
        return place and f"the pod's volume is in {place}"

    def _places(self, pod: Pod) -> tuple[tuple[str, str], ...]:
        volumes = (volume_of(self.cluster.store, claim) for claim in self.claims(pod))
        labels = (volume.metadata.labels for volume in volumes if volume)
        return tuple((key, given[key]) for given in labels for key in _CURRENT_KEY if key in given)


def _unmet(places: tuple[tuple[str, str], ...], labels: Mapping[str, str]) -> str | None:
    """A node with no topology label at all is taken to be in a cluster of one zone."""
    if any(key in labels for key in _CURRENT_KEY):
        for key, values in places:
            if labels.get(key, labels.get(_CURRENT_KEY[key])) not in values.split("__"):
                return f"{key}={values}"
    return None
