"""Quick upper bounds on what a gang can get, from requests alone."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ksim.api.quantity import format_amount
from ksim.cluster.peers import Ints
from ksim.cluster.records import Pod
from ksim.cluster.snapshot import Snapshot


def most_that_fit(snapshot: Snapshot, pods: list[Pod], room: Ints) -> int:
    """`room` is by resource and row. Pods of different sizes are each given all of it."""
    count = 0
    for columns, alike in Counter(snapshot.columns_of(pod.template.size) for pod in pods).items():
        slots = room[2]
        for index, amount in columns[:-1]:
            slots = np.minimum(slots, room[index] // amount)
        count += min(alike, int(np.maximum(slots, 0).sum()))
    return count


def shortfall(snapshot: Snapshot, wanted: Mapping[str, int], placed: list[Pod]) -> str | None:
    """Say which of a PodGroup's `minResources` the whole cluster lacks."""
    for resource, amount in wanted.items():
        index = snapshot.resources.get(resource)
        free = 0 if index is None else int(np.maximum(snapshot.free[index], 0).sum())
        free += len(placed) if index == 2 else sum(pod.requests[resource] for pod in placed)
        if free < amount:
            needed, left = format_amount(resource, amount), format_amount(resource, free)
            return f"has minResources of {needed} {resource}, and the cluster has {left} free"
    return None
