"""Prefers nodes that already hold the pod's images."""

import numpy as np

from ksim.cluster.records import Pod
from ksim.cluster.rules import Rules
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import MAX_NODE_SCORE, Scores
from ksim.scheduler.framework.nodes import Nodes

_LEAST_BYTES = 23 * 2**20
_MOST_BYTES_PER_CONTAINER = 1000 * 2**20


class ImageLocality(BuiltIn):
    def scores(self, rules: Rules) -> bool:
        return any(image in self.snapshot.image_sizes for image in rules.images)

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        snapshot, images = self.snapshot, pod.template.rules.images
        held = np.zeros(len(nodes), np.int64)
        for image in images:
            if spread := snapshot.image_spread[image]:
                # An image that few nodes hold counts for less, so that they do not draw every pod.
                worth = int(snapshot.image_sizes[image] * (spread / len(snapshot.nodes)))
                held += worth * self._holders(nodes, image)
        most = _MOST_BYTES_PER_CONTAINER * len(images)
        clamped: Scores = np.minimum(np.maximum(held, _LEAST_BYTES), most)
        return MAX_NODE_SCORE * (clamped - _LEAST_BYTES) // (most - _LEAST_BYTES)

    @staticmethod
    def _holders(nodes: Nodes, image: str) -> Scores:
        return nodes.column(("image", image), lambda node: image in node.images, np.int64, reads_pods=True)
