"""For `explain`: what a lack of room amounts to, over all the nodes that lack it."""

from collections.abc import Iterator

import numpy as np

from ksim.api.values.quantity import CPU, MEMORY, PODS, format_amount
from ksim.cluster.cache.peers import Mask
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Pod
from ksim.scheduler.fit.filters import NodeStatus
from ksim.scheduler.framework.nodes import Nodes

_IDLE = 0.5
"""The share of their requests under which the pods' use is remarked on."""


def nearest_first(pod: Pod, nodes: Nodes, status: NodeStatus, among: Mask) -> list[int]:
    """Return the positions of these nodes: if they lack a resource, by how little they lack."""
    positions = among.nonzero()[0]
    if resource := _lacking(pod, status):
        positions = positions[np.argsort(-nodes.free[resource][positions], kind="stable")]
    return list(map(int, positions))


def shortage_notes(pod: Pod, nodes: Nodes, statuses: list[NodeStatus], meter: Meter | None) -> Iterator[str]:
    lacking: dict[str, Mask] = {}
    for status in statuses:
        if resource := _lacking(pod, status):
            lacking[resource] = lacking.get(resource, status.mask) | status.mask
    for resource, mask in lacking.items():
        need, free = pod.requests[resource], np.maximum(nodes.free[resource][mask], 0)
        if need > nodes.allocatable[resource][mask].max():
            continue
        if free.max() < need <= free.sum():
            total, most, asked = (
                format_amount(resource, int(amount)) for amount in (free.sum(), free.max(), need)
            )
            yield (
                f"There is room in total but on no one node: {len(free)} nodes have {total} {resource} "
                f"free between them, at most {most} on one, and the pod needs {asked}."
            )
        if resource in (CPU, MEMORY) and meter is not None:
            yield from _idle_note(meter, resource, nodes.subset(mask.nonzero()[0]))


def _lacking(pod: Pod, status: NodeStatus) -> str | None:
    resource = status.reason.removeprefix("Insufficient ")
    is_lack = status.plugin.name == "NodeResourcesFit" and resource in pod.requests and resource != PODS
    return resource if is_lack else None


def _idle_note(meter: Meter, resource: str, nodes: Nodes) -> Iterator[str]:
    used = 0.0
    for pod in (pod for node in nodes for pod in node.record.pods):
        uses = meter.use(pod).values()
        # A pod that is still starting is not idle.
        used += (
            sum(use.cpu if resource == CPU else use.memory for use in uses)
            if uses
            else pod.requests[resource]
        )
    requested, whole = nodes.requested[resource].sum(), nodes.allocatable[resource].sum()
    if requested > 0 and used < _IDLE * requested:
        yield (
            f"These nodes are full by request and idle in fact: {requested / whole:.0%} of their {resource} "
            f"is requested and {used / whole:.0%} is used. The scheduler counts only requests."
        )
