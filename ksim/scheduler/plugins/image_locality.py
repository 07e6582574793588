"""Prefers nodes that already hold the pod's images."""

from functools import partial

import numpy as np

from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import Rules
from ksim.engine.transient import Cache
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import MAX_NODE_SCORE, Scores
from ksim.scheduler.framework.nodes import Nodes

_MOST_KEPT = 256
_LEAST_BYTES = 23 * 2**20
_MOST_BYTES_PER_CONTAINER = 1000 * 2**20


class ImageLocality(BuiltIn):
    """Scores by the bytes that a node need not pull."""

    def __init__(self) -> None:
        self._known = Cache[tuple[str, ...], tuple[list[int], Scores]]()
        """By the pod's images: how many nodes had each, with the layout, and every row's score then."""

    def scores(self, rules: Rules) -> bool:
        snapshot = self.snapshot
        sizes = {
            image: snapshot.image_sizes[image] for image in rules.images if image in snapshot.image_sizes
        }
        if sum(sizes.get(image, 0) for image in rules.images) <= _LEAST_BYTES:
            return False
        is_everywhere = all(snapshot.image_spread[image] == len(snapshot.nodes) for image in sizes)
        snapshot.images_everywhere |= is_everywhere
        return not is_everywhere

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        images = pod.template.rules.images
        state = [*map(self.snapshot.image_spread.__getitem__, images), self.snapshot.layout]
        known = self._known.get(images)
        if known is None or known[0] != state:
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            known = self._known[images] = state, self._calculate_priority(images)
        return nodes.take(known[1])

    def _calculate_priority(self, images: tuple[str, ...]) -> Scores:
        snapshot = self.snapshot
        held = np.zeros(len(snapshot.nodes), np.int64)
        for image in images:
            if spread := snapshot.image_spread[image]:
                # An image that few nodes hold counts for less, so that they do not draw every pod.
                worth = int(snapshot.image_sizes[image] * (spread / len(snapshot.nodes)))
                holds = snapshot.column(("image", image), partial(_holds, image), np.int64, reads_pods=True)
                held += worth * holds.values()
        most = _MOST_BYTES_PER_CONTAINER * len(images)
        clamped: Scores = np.minimum(np.maximum(held, _LEAST_BYTES), most)
        return MAX_NODE_SCORE * (clamped - _LEAST_BYTES) // (most - _LEAST_BYTES)


def _holds(image: str, node: Node) -> bool:
    return image in node.images
