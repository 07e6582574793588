"""How many nodes of one group a set of pods would take: first fit, largest pods first."""

from typing import NamedTuple

import numpy as np

from ksim.api.kubernetes.node import HOSTNAME
from ksim.api.values.quantity import CPU, MEMORY
from ksim.autoscalers.cluster_autoscaler.groups import NodeGroup
from ksim.autoscalers.cluster_autoscaler.simulator import Simulator
from ksim.cluster.cache.peers import Mask
from ksim.cluster.records import Node, Pod

EquivalenceGroup = list[Pod]
"""Pods with one template."""


class Option(NamedTuple):
    """One way of scaling up."""

    group: NodeGroup
    node: Node
    nodes: int
    pods: list[Pod]


def estimate(
    simulator: Simulator, group: NodeGroup, waiting: list[EquivalenceGroup], most_nodes: int
) -> Option:
    node = simulator.template(group).node

    def bulk(pods: EquivalenceGroup) -> float:
        return sum(
            pods[0].requests[name] / room for name in (CPU, MEMORY) if (room := node.allocatable[name])
        )

    packing = _BinpackingEstimator(simulator, group, most_nodes)
    with simulator:
        for pods in sorted(waiting, key=bulk, reverse=True):
            packing.add(pods)
    return Option(group, node, len(dict.fromkeys(packing.placed.values())), list(packing.placed))


class _BinpackingEstimator:
    """Opens one node of a group after another, and fills them."""

    def __init__(self, simulator: Simulator, group: NodeGroup, most_nodes: int) -> None:
        self._simulator, self._group, self._left = simulator, group, most_nodes
        self._first_row = len(simulator.snapshot.nodes)
        self._last: Node | None = None
        self._last_is_empty = False
        self.placed: dict[Pod, Node] = {}

    def add(self, pods: EquivalenceGroup) -> None:
        used = self._simulator.try_schedule_pods(pods, self._opened(), 0) if self._last else []
        self.placed.update(zip(pods, used, strict=False))
        self._last_is_empty &= self._last not in used
        for pod in pods[len(used) :]:
            node = self._old_node_for(pod) or self._new_node_for(pod)
            if node is None:
                return
            self._simulator.add_pod(pod, node)
            self.placed[pod] = node
            self._last_is_empty &= node is not self._last

    def _fits(self, pod: Pod, node: Node) -> bool:
        return not self._simulator.rejected_rows(pod)[node.row]

    def _opened(self) -> Mask:
        return np.arange(len(self._simulator.snapshot.nodes)) >= self._first_row

    def _old_node_for(self, pod: Pod) -> Node | None:
        if self._last is None or self._fits(pod, self._last):
            return self._last
        # A pod on the last node may have made room on the others, by raising the emptiest host.
        if any(spread.constraint.topology_key == HOSTNAME for spread in pod.template.rules.spread):
            return self._simulator.first_fit(pod, self._opened())
        return None

    def _new_node_for(self, pod: Pod) -> Node | None:
        if self._last_is_empty or not self._left:
            return None
        self._left -= 1
        self._last, self._last_is_empty = self._simulator.open(self._group), True
        return self._last if self._fits(pod, self._last) else None
