"""Which pods a ReplicaSet deletes first: upstream's ActivePodsWithRanks, kept sorted between syncs."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from typing import Any, NamedTuple

from ksim.api.kubernetes.annotations import DELETION_COST
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import PENDING, RUNNING, Pod, Record

_PHASES = {PENDING: 0, "Unknown": 1, RUNNING: 2}

Rank = tuple[int, ...]


class _Entry(NamedTuple):
    """Among pods of one rank, the last in this order goes first."""

    since: float
    restarts: int
    born: float
    draw: float
    pod: Pod


def readiness_rank(pod: Pod) -> Rank:
    """Unbound before bound, Pending before Running, not Ready before Ready."""
    return bool(pod.node_name), _PHASES[pod.phase], pod.ready


class DeletionOrder:
    """Ranks the pods of one Deployment's ReplicaSets, or of a lone ReplicaSet."""

    def __init__(self, cluster: Cluster, family: Record[Any]) -> None:
        self._clock, self._family = cluster.clock, family
        self._draws = cluster.stream("deletion order", str(family))
        self._stale: dict[Pod, None] | None = None
        """The pods that changed since the last scale-down, or None if all must be filed afresh."""
        self._ranks: dict[Record[Any] | None, dict[Rank, list[_Entry]]] = defaultdict(dict)
        self._filed: dict[Pod, tuple[Rank, _Entry]] = {}
        self._on_node: dict[str, dict[Pod, None]] = defaultdict(dict)

    def note(self, pod: Pod) -> None:
        if self._stale is not None:
            self._stale[pod] = None
            if len(self._stale) > 2 * len(self._filed):
                self._stale = None

    def take(self, replica_set: Record[Any], count: int) -> list[Pod]:
        """Return the pods to delete. As upstream, crowding is counted once, beforehand."""
        self._refresh()
        ranks, victims = self._ranks[replica_set], []
        for _ in range(count):
            victims.append(self._youngest(ranks[min(ranks)]))
            self._unfile(victims[-1])
        return victims

    def _youngest(self, entries: list[_Entry]) -> Pod:
        """Upstream compares ages by floor(log2(nanoseconds)), and leaves a tie to the random UID."""
        now = self._clock.now
        age = (now - entries[-1].since) * 1e9
        oldest_tied = now - 2.0 ** math.frexp(max(age, 1.0))[1] / 1e9
        first = min(bisect_left(entries, (oldest_tied,)), len(entries) - 1)
        since = entries[first + int(self._draws.next() * (len(entries) - first))].since
        return entries[bisect_left(entries, (since, math.inf)) - 1].pod

    def _refresh(self) -> None:
        stale, self._stale = self._stale, {}
        if stale is None:
            for index in (self._ranks, self._filed, self._on_node):
                index.clear()
            stale = {pod: None for owner in (self._family, *self._family.children) for pod in owner.pods}
        # Only a Deployment's pods count as crowding a node.
        bound = [pod for pod in stale if pod.node_name] if self._family.children else []
        for pod in bound:
            if pod.active:
                self._on_node[pod.node_name][pod] = None
            else:
                self._on_node[pod.node_name].pop(pod, None)
        for name in dict.fromkeys(pod.node_name for pod in bound):
            stale.update(self._on_node[name])
        for pod in stale:
            self._unfile(pod)
            if pod.active:
                self._file(pod)

    def _file(self, pod: Pod) -> None:
        crowd = len(self._on_node.get(pod.node_name, ()))
        # Between Ready pods, the time for which they have been so comes before restarts.
        rank = (*readiness_rank(pod), _deletion_cost(pod), -crowd, 0 if pod.ready else -pod.restarts)
        since = pod.ready_changed if pod.ready else pod.born
        entry = _Entry(since, pod.restarts, pod.born, self._draws.next(), pod)
        self._filed[pod] = rank, entry
        insort(self._ranks[pod.owner].setdefault(rank, []), entry)

    def _unfile(self, pod: Pod) -> None:
        if pod in self._filed:
            rank, entry = self._filed.pop(pod)
            entries = self._ranks[pod.owner][rank]
            del entries[bisect_left(entries, entry)]
            if not entries:
                del self._ranks[pod.owner][rank]


def _deletion_cost(pod: Pod) -> int:
    try:
        return int(pod.annotations.get(DELETION_COST, 0))
    except ValueError:
        return 0
