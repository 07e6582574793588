"""The free thousandths of every GPU, as an array of nodes by devices."""

import numpy as np

from ksim.api.errors import InputError
from ksim.api.values.quantity import GPU
from ksim.cluster.cache.peers import Ints
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.gpus import free_devices
from ksim.cluster.records import Node, Pod
from ksim.scheduler.framework.nodes import Nodes

_MOST_DEVICES = 1024


def largest(snapshot: Snapshot, resource: str) -> int:
    """Return the most that any node has of a resource, and at least 1."""

    def find() -> int:
        return max([1, *(node.allocatable[resource] for node in snapshot.nodes)])

    return snapshot.memo(("largest", resource), find)


def check_countable(node: Node, *_: object) -> None:
    if node.allocatable[GPU] > _MOST_DEVICES:
        raise InputError(
            f"Node {node.name} has {node.allocatable[GPU]} {GPU}. GPUs are followed by device "
            f"only up to {_MOST_DEVICES} on a node: give whole GPUs, not thousandths."
        )


def free_in_all(devices: Ints) -> Ints:
    """Return each line's free thousandths."""
    total: Ints = np.einsum("nd->n", np.maximum(devices, 0))
    return total


def device_table(nodes: Nodes) -> Ints:
    """Return a line for each node of the view. A device that it lacks reads as full. Do not write to it."""
    snapshot = nodes.snapshot
    width = largest(snapshot, GPU)

    def line(node: Node, pods: list[Pod] | None = None) -> list[int]:
        free = free_devices(node, node.held if pods is None else pods)
        return free + [0] * (width - len(free))

    column = snapshot.column(("devices", width), line, (np.int64, (width,)), reads_pods=True)
    table: Ints = nodes.take(column.values())
    if nodes.layers:
        table = table.copy()
        for position in range(len(nodes)):
            changes = [pair for layer in nodes.layers for pair in layer.at(position) if pair[0].requests[GPU]]
            if changes:
                node = nodes.node(position)
                signs = dict.fromkeys(node.held, 1) | dict(changes)
                table[position] = line(node, [pod for pod, sign in signs.items() if sign > 0])
    return table
