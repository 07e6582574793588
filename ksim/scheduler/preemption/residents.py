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


def by_importance(node: Node) -> list[Pod]:
    """Return upstream's order: higher priority first, then started earlier."""
    return sorted(node.held, key=lambda pod: (-pod.template.rules.priority, start_of(pod), pod.uid))


def resident_table(snapshot: Snapshot, rows: Ints) -> Ints:
    """Return, by row and slot, each pod's priority, start in microseconds and requests, by importance."""
    most = snapshot.most_held
    shape = (max(4, 1 << (most - 1).bit_length()), REQUESTS + len(snapshot.resources))

    def lines(node: Node) -> Ints:
        table = [0] * (shape[0] * shape[1])
        table[:: shape[1]] = [EMPTY] * shape[0]
        for slot, pod in enumerate(by_importance(node)):
            line = slot * shape[1]
            table[line + PRIORITY] = pod.template.rules.priority
            table[line + START] = round(min(start_of(pod) * 1e6, _NOT_STARTED))
            for index, amount in snapshot.columns_of(pod.template.size):
                table[line + REQUESTS + index] = amount
        return np.array(table, np.int64).reshape(shape)

    column = snapshot.column(("residents", shape), lines, (np.int64, shape), reads_pods=True)
    return column.values().take(rows, axis=0)


def any_below(snapshot: Snapshot, priority: int) -> bool:
    return any(count and other < priority for other, count in snapshot.priorities.items())


def room_below(snapshot: Snapshot, priority: int) -> Ints:
    """Return what would be free without the pods of lower priority, by resource and row, with spare rows."""
    if not any_below(snapshot, priority):
        return snapshot.free
    resources = len(snapshot.resources)

    def room(node: Node) -> list[int]:
        free: list[int] = snapshot.free[:, node.row].tolist()
        for pod in node.held:
            if pod.template.rules.priority < priority:
                for index, amount in snapshot.columns_of(pod.template.size):
                    free[index] += amount
        return free

    column = snapshot.column(("room", priority, resources), room, (np.int64, (resources,)), reads_pods=True)
    return column.transposed()
