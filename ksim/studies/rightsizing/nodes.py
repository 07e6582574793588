"""Finds how few nodes each fixed pool needs, with room to lose one at the busiest moment."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from ksim.api.scenario.loaded import Scenario
from ksim.api.values.quantity import CPU
from ksim.cluster.size import Size
from ksim.studies.rightsizing.manifests import Plan
from ksim.studies.rightsizing.plays import Placement, Play, Player, Stretch
from ksim.studies.rightsizing.pools import Pool
from ksim.studies.rightsizing.workloads import RESOURCES

_TO_SETTLE, _TO_RECOVER = 1800.0, 900.0

Counts = Mapping[str, int]
"""The nodes of each fixed pool."""


def busiest_moment(plan: Plan, node: Mapping[str, int], step: float, growth: float) -> float:
    """Return when the pods request most, by the shares of a node that they take."""
    held = np.zeros(1)
    for workload, settings in plan.items():
        requests = Size(settings.containers).requests
        share = sum(requests[resource] / node[resource] for resource in RESOURCES)
        replicas = workload.estimate_replicas(settings, growth) * share
        # A workload that has been shown the later days is longer than the rest.
        length = max(len(held), len(replicas))
        held = np.pad(held, (0, length - len(held)), "edge") + np.pad(
            replicas, (0, length - len(replicas)), "edge"
        )
    return float(held.argmax()) * step


class NodeSearch:
    """For one plan, which `scenario` holds. Each trial is a short play in which use stays at its peak."""

    def __init__(
        self, player: Player, scenario: Scenario, pools: Sequence[Pool], moment: float, growth: float
    ) -> None:
        self._player, self._scenario = player, scenario
        fixed = (pool for pool in pools if not pool.autoscaled)
        dearest_first = sorted(
            fixed, key=lambda pool: (-(pool.hourly_cost or 0), -pool.allocatable.get(CPU, 0))
        )
        self._pools = {pool.name: pool for pool in dearest_first}
        self._today = {name: pool.size for name, pool in self._pools.items()}
        self._stretch = Stretch(moment, moment + _TO_RECOVER, _TO_SETTLE, growth, frozen=True)
        self._played: dict[tuple[int, ...], dict[str | None, Placement]] = {}

    def fewest(self) -> Counts:
        """Each pool shrinks as far as it can while the cheaper ones are whole."""
        counts = dict(self._today)
        for name, pool in self._pools.items():
            holds_all = partial(self._holds_all_but_one, counts, name)
            counts[name] = pool.fewest + bisect_left(range(pool.fewest, pool.size), True, key=holds_all)
            while counts[name] < pool.size and self._short_pool(counts) is not None:
                counts[name] += 1
        return counts

    def enough(self, least: Counts) -> Counts:
        """Add nodes until these counts will do."""
        counts = dict(least)
        while shrunk := [name for name in counts if counts[name] < self._today[name]]:
            if (short := self._short_pool(counts)) is None:
                break
            counts[short if short in shrunk else shrunk[-1]] += 1
        return counts

    def _holds_all_but_one(self, counts: Counts, pool: str, count: int) -> bool:
        """This bounds the count from below with a single play. Which node is lost matters too."""
        (outcome,) = self._play({**counts, pool: count - 1}, [None])
        return not outcome.pending or outcome.pending <= max(self._tolerated.values())

    def _short_pool(self, counts: Counts) -> str | None:
        """Return a pool that cannot lose a node, or "" if the pods do not even fit on all nodes."""
        left = ((pool, pending) for pool, pending in self._losses(counts) if pending)
        too_many = (pool for pool, pending in left if pending > self._tolerated.get(pool, 0))
        return next(too_many, None)

    @cached_property
    def _tolerated(self) -> dict[str, int]:
        """Some pods are Pending, or tied to their node, however many nodes there are."""
        return dict(sorted(self._losses(self._today)))

    def _losses(self, counts: Counts) -> Iterator[tuple[str, int]]:
        """Yield the pods left Pending with all nodes, and then without each that is hard to lose, by pool."""
        (whole,) = self._play(counts, [None])
        yield "", whole.pending
        for name in self._pools:
            nodes = [node for node, pool in whole.hardest_to_lose.items() if pool == name]
            yield from ((name, outcome.pending) for outcome in self._play(counts, nodes))

    def _play(self, counts: Counts, lost: Sequence[str | None]) -> list[Placement]:
        known = self._played.setdefault(tuple(counts[name] for name in self._pools), {})
        new = [node for node in lost if node not in known]
        plays = [Play(self._scenario, counts, self._stretch, node) for node in new]
        known.update(zip(new, self._player.place(plays), strict=True))
        return [known[node] for node in lost]
