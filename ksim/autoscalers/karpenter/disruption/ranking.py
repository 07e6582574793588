"""The initialized claims as a table, so that a loop reads only those that have changed since the last."""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.cluster.cache.peers import Ints, Mask

_NAME = attrgetter("name")
_COST, _CREATED, _LIFETIME, _POOL, _EMPTY, _DRIFTED, _DISRUPTING = _COLUMNS = range(7)


class Ranking:
    """Its rows go by name, which decides among equal costs."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._claims: list[NodeClaim] = []
        self._table = np.zeros((0, len(_COLUMNS)))
        self._pools: dict[str, int] = {}
        self._order: Ints | None = None

    def refresh(self) -> None:
        state, claims = self._state, self._claims
        for claim in state.changed:
            row = bisect_left(claims, claim.name, key=_NAME)
            while row < len(claims) and claims[row] is not claim and claims[row].name == claim.name:
                row += 1
            listed = row < len(claims) and claims[row] is claim
            if claim.initialized is None or claim.node not in state.claims:
                if listed:
                    del claims[row]
                    self._table = np.delete(self._table, row, axis=0)
            elif listed:
                self._table[row] = self._read(claim)
            else:
                claims.insert(row, claim)
                self._table = np.insert(self._table, row, self._read(claim), axis=0)
        state.changed.clear()
        self._order = None

    def _read(self, claim: NodeClaim) -> tuple[float, ...]:
        held = self._state.pods_on(claim.node)
        return (
            held.cost,
            claim.created,
            claim.spec.expire_after or 1,
            self._pools.setdefault(claim.pool, len(self._pools)),
            not held.reschedulable,
            claim.drifted is not None,
            bool(claim.marked) or claim.node.ready != "True",
        )

    def _in_pool(self, pool: str) -> Mask:
        return np.equal(self._table[:, _POOL], self._pools.get(pool, -1))

    def census(self, pool: str) -> tuple[int, int]:
        """Return how many nodes it has, and how many of them are going or not Ready."""
        disrupting = self._table[:, _DISRUPTING][self._in_pool(pool)]
        return len(disrupting), int(np.count_nonzero(disrupting))

    def drifted(self) -> list[NodeClaim]:
        return [self._claims[row] for row in self._table[:, _DRIFTED].nonzero()[0].tolist()]

    def empty(self) -> Iterator[NodeClaim]:
        return self._by_cost(self._table[:, _EMPTY] > 0)

    def by_cost(self, pool: str | None = None) -> Iterator[NodeClaim]:
        return self._by_cost(None if pool is None else self._in_pool(pool))

    def _by_cost(self, wanted: Mask | None) -> Iterator[NodeClaim]:
        """Ages are taken at the last change, so that a loop with nothing new finds the same order."""
        if self._order is None:
            columns = self._table.T
            spent = (self._state.unconsolidated[0] - columns[_CREATED]) / columns[_LIFETIME]
            self._order = (columns[_COST] * np.maximum(1 - spent, 0)).argsort(kind="stable")
        rows = self._order if wanted is None else self._order[wanted[self._order]]
        return map(self._claims.__getitem__, rows)
