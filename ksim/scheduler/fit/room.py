"""Room by requests alone, as columns. They are kept only once something asks."""

import math

import numpy as np

from ksim.cluster.cache.peers import Ints
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.nominator import Nominated
from ksim.scheduler.search_kernels import NO_LINES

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
    return [pod for *_, pod in _ranked(node)]


def _ranked(node: Node) -> list[tuple[int, float, int, Pod]]:
    return sorted(
        [(-pod.template.rules.priority, pod.start_time or start_of(pod), pod.uid, pod) for pod in node.held]
    )


def pod_table(snapshot: Snapshot, rows: Ints) -> Ints:
    """Return, by row and slot, each pod's priority, start in microseconds and requests, by importance.

    Read it only at these rows.
    """
    slots, resources = max(4, 1 << (snapshot.most_held - 1).bit_length()), len(snapshot.resources)

    def lines(node: Node) -> list[int]:
        table: list[int] = []
        for rank, start, _, pod in _ranked(node):
            size = pod.template.size
            table += -rank, _NOT_STARTED if start == math.inf else round(start * 1e6)
            table += size.demand if len(size.demand) == resources else snapshot.demand_of(size)
        return table + [EMPTY, *[0] * (1 + resources)] * (slots - len(node.held))

    dtype = (np.int64, (slots * (REQUESTS + resources),))
    column = snapshot.column(("pods", slots, resources), lines, dtype, reads_pods=True)
    return column.whole(rows).reshape(-1, slots, REQUESTS + resources)


def any_below(snapshot: Snapshot, priority: int) -> bool:
    for other, count in snapshot.priorities.items():  # noqa: SIM110 - a generator takes twice as long
        if other < priority and count:
            return True
    return False


def room_below(snapshot: Snapshot, priority: int, rows: Ints | None = None) -> Ints:
    """Return what would be free without the pods of lower priority, by resource and row, with spare rows.

    Rows other than the given ones may be out of date.
    """
    if not any_below(snapshot, priority):
        return snapshot.free
    resources = len(snapshot.resources)

    def room(node: Node) -> list[int]:
        lower = [
            size.demand if len((size := pod.template.size).demand) == resources else snapshot.demand_of(size)
            for pod in node.held
            if pod.template.rules.priority < priority
        ]
        return list(map(sum, zip(snapshot.free[:, node.row].tolist(), *lower, strict=True)))

    column = snapshot.column(("room", priority, resources), room, (np.int64, (resources,)), reads_pods=True)
    return column.transposed(rows)


def kept_room(snapshot: Snapshot, nominated: Nominated | None) -> Ints:
    """Return the room that nominated pods keep, as lines of row, resource and amount."""
    if not nominated:
        return NO_LINES
    sizes = [(row, pod.template.size) for row, pods in nominated.items() for pod in pods]
    return np.array([(row, *column) for row, size in sizes for column in snapshot.columns_of(size)], np.int64)
