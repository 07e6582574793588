"""The pods on each node, as columns for preemption. They are kept only once something tries to preempt."""

import math

import numpy as np

from ksim.cluster.peers import Ints
from ksim.cluster.records import Node, Pod
from ksim.cluster.snapshot import Snapshot

PRIORITY, START, REQUESTS = 0, 1, 2
EMPTY = 2**40
"""The priority of an empty slot: higher than any pod's."""
_NOT_STARTED = 2**62


def start_of(pod: Pod) -> float:
    """Return `status.startTime`. A pod that has none yet gets it when it is bound."""
    start = pod.scheduled if pod.start_time is None else pod.start_time
    return math.inf if start is None else start


def _importance(pod: Pod) -> tuple[int, float, int]:
    return -pod.template.rules.priority, start_of(pod), pod.uid


def by_importance(node: Node) -> list[Pod]:
    """Return upstream's order: higher priority first, then started earlier."""
    return sorted(node.held, key=_importance)


def resident_table(snapshot: Snapshot) -> Ints:
    """Return, by row and slot, each pod's priority, start in microseconds and requests, by importance."""
    most = snapshot.most_held
    shape = (max(4, 1 << (most - 1).bit_length()), REQUESTS + len(snapshot.resources))
    empty = (EMPTY, *[0] * (shape[1] - 1))

    def lines(node: Node) -> list[int]:
        table: list[int] = []
        for pod in by_importance(node):
            template, start = pod.template, start_of(pod)
            table += template.rules.priority, _NOT_STARTED if start == math.inf else round(start * 1e6)
            table += snapshot.demand_of(template.size)
        table += empty * (shape[0] - len(node.held))
        return table

    column = snapshot.column(("residents", shape), lines, (np.int64, (math.prod(shape),)), reads_pods=True)
    return column.values().reshape(-1, *shape)


def any_below(snapshot: Snapshot, priority: int) -> bool:
    for other, count in snapshot.priorities.items():  # noqa: SIM110 - a generator takes twice as long
        if other < priority and count:
            return True
    return False


def room_below(snapshot: Snapshot, priority: int) -> Ints:
    """Return what would be free without the pods of lower priority, by resource and row, with spare rows."""
    if not any_below(snapshot, priority):
        return snapshot.free
    resources = len(snapshot.resources)

    def room(node: Node) -> list[int]:
        lower = [
            snapshot.demand_of(pod.template.size)
            for pod in node.held
            if pod.template.rules.priority < priority
        ]
        return list(map(sum, zip(snapshot.free[:, node.row].tolist(), *lower, strict=True)))

    column = snapshot.column(("room", priority, resources), room, (np.int64, (resources,)), reads_pods=True)
    return column.transposed()
