"""Finds how few nodes each fixed pool needs, with room to lose one at the busiest moment."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ksim.api.scenario.loaded import Scenario
from ksim.cluster.size import Size
from ksim.studies.rightsizing.manifests import Plan
from ksim.studies.rightsizing.plays import Outcome, Play, Player, Stretch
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
        self._pools = {pool.name: pool for pool in sorted(fixed, key=lambda pool: -(pool.hourly_cost or 0))}
        self._today = {name: pool.size for name, pool in self._pools.items()}
        self._stretch = Stretch(moment, moment + _TO_RECOVER, _TO_SETTLE, growth, frozen=True)

    def fewest(self) -> Counts:
        """The dearest pool shrinks first."""
        counts = dict(self._today)
        for name, pool in self._pools.items():
            tried = range(pool.fewest, pool.size)

            def holds_all(count: int, name: str = name) -> bool:
                (outcome,) = self._play({**counts, name: count - 1}, [None])
                return outcome.pending_at_end <= self._tolerated

            counts[name] = pool.fewest + bisect_left(tried, True, key=holds_all)
        return self.enough(counts)

    def enough(self, least: Counts) -> Counts:
        """Add nodes until the pods of those that are hardest to lose find room on the rest."""
        counts = dict(least)
        while shrunk := [name for name in counts if counts[name] < self._today[name]]:
            short = [pool for pool, pending in self._losses(counts) if pending > self._tolerated]
            if not short:
                break
            counts[next((pool for pool in short if pool in shrunk), shrunk[-1])] += 1
        return counts

    @cached_property
    def _tolerated(self) -> int:
        """Some pods are Pending, or tied to their node, however many nodes there are."""
        return max((pending for _, pending in self._losses(self._today)), default=0)

    def _losses(self, counts: Counts) -> list[tuple[str, int]]:
        """Return, for each node that is worth trying, its pool and the pods that its loss leaves Pending."""
        (whole,) = self._play(counts, [None])
        nodes = {node: pool for node, pool in whole.hardest_to_lose.items() if pool in self._pools}
        pending = (outcome.pending_at_end for outcome in self._play(counts, list(nodes)))
        return [("", whole.pending_at_end), *zip(nodes.values(), pending, strict=True)]

    def _play(self, counts: Counts, lost: Sequence[str | None]) -> list[Outcome]:
        plays = [Play(self._scenario, counts, self._stretch, node) for node in lost]
        return self._player.play("Counting nodes", plays)
