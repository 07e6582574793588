"""Plays a stretch of the measured period under some settings, and counts its cost and its harm."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from ksim.api.kubernetes.karpenter import NodePool
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import ScenarioSpec
from ksim.api.scenario.usage import Samples, UsageSeries
from ksim.api.values.curves import Curve
from ksim.api.values.units import parse_portion
from ksim.inputs.read.sources import Disk
from ksim.inputs.recipe import recipe_of
from ksim.results import Result
from ksim.results.nodes import PoolCost
from ksim.results.summary import Assumption
from ksim.simulation import Simulation
from ksim.studies.plugins import Plugins
from ksim.studies.rightsizing.workloads import RESOURCES, Key
from ksim.studies.task import Setup, Task
from ksim.studies.workers import Workers, play_all

T = TypeVar("T")

OOM_KILLS, EVICTIONS, UNSERVED, PENDING, REFUSED = "oom_kills", "evictions", "unserved", "pending", "refused"

_UNSERVED_TOLERANCE = 0.005
_PATIENCE = {False: 60.0, True: 600.0}
"""How long a pod may be Pending, by whether an autoscaler could bring a node."""


class Stretch(NamedTuple):
    """What to play: the use from `start` to `end`, times `growth`, after a warm-up that is not counted."""

    start: float
    end: float
    warm_up: float
    growth: float = 1.0
    frozen: bool = False
    """The use at `start` holds throughout."""


class Play(NamedTuple):
    """`lose` names a node that is removed when the warm-up ends."""

    scenario: Scenario
    counts: Mapping[str, int]
    stretch: Stretch
    lose: str | None = None


@dataclass(frozen=True)
class Outcome:
    """What a play cost, and what went wrong in it."""

    hours: float
    pools: list[PoolCost]
    risks: dict[str, dict[Key, float]]
    """By kind and owner: a count, or the share of CPU that was not served. Refusals are by namespace."""
    unserved_share: float
    held: dict[tuple[Key, str], tuple[float, float]]
    """By owner and pool: the mean cores and bytes that were requested."""
    warnings: list[str]
    assumed: list[Assumption]

    def harms(self, today: "Outcome | None") -> list[tuple[str, Key]]:
        """Return what is worse here than today, or than nothing at all."""
        return [
            (kind, key)
            for kind, owners in self.risks.items()
            for key, amount in owners.items()
            if amount
            > (today.risks[kind].get(key, 0) if today else 0) + _UNSERVED_TOLERANCE * (kind == UNSERVED)
        ]


class Placement(NamedTuple):
    """How the pods stand at the end of a play."""

    pending: int
    hardest_to_lose: dict[str, str]
    """The nodes with the largest pods, and the fullest, with their pools."""


class Player:
    """Plays several at once. The Scenarios that it is given have no `usage`: it cuts them their part."""

    def __init__(self, usage: Sequence[UsageSeries], plugins: Plugins, workers: Workers) -> None:
        self._plugins, self._workers = plugins, workers
        self._usage = [
            (series, [curve and Samples(np.array(curve.times), np.array(curve.values)) for curve in curves])
            for series in usage
            for curves in [(series.cpu, series.memory, series.cpu_total)]
        ]

    def play(self, title: str, plays: Sequence[Play]) -> list[Outcome]:
        return self._each(title, plays, _play)

    def place(self, plays: Sequence[Play]) -> list[Placement]:
        """This makes no tables, which would take longer than the play."""
        return self._each("Counting nodes", plays, _place)

    def _each(self, title: str, plays: Sequence[Play], read: Callable[[Simulation], T]) -> list[T]:
        return play_all(self._workers, title, [self._task(play, read) for play in plays])

    def _task(self, play: Play, read: Callable[[Simulation], object]) -> Task:
        scenario, stretch = play.scenario, play.stretch
        events = [{"at": stretch.warm_up, "do": "remove", "nodes": play.lose}] if play.lose else []
        fields = {
            "duration": stretch.warm_up + stretch.end - stretch.start,
            "measure": {"from": stretch.warm_up},
            "events": events,
        }
        timing = ScenarioSpec.model_validate(fields)
        pools = tuple(
            pool.model_copy(update={"count": parse_portion(play.counts[pool.name])})
            if pool.name in play.counts
            else pool
            for pool in scenario.spec.node_pools
        )
        update = {name: getattr(timing, name) for name in fields} | {"node_pools": pools}
        usage = tuple(
            UsageSeries(series.namespace, series.owner, series.container, cpu, memory, total)
            for series, parts in self._usage
            for cpu, memory, total in [[part and _cut(part, stretch) for part in parts]]
        )
        # No result of it is saved, so it needs none of its files.
        recipe = replace(recipe_of(scenario), disk=Disk())
        cut = replace(scenario, spec=scenario.spec.model_copy(update=update), usage=usage, provenance=recipe)
        return Task(Setup(cut, self._plugins), cut.spec.seed, play=read)


def _cut(samples: Samples, stretch: Stretch) -> Curve:
    if stretch.frozen:
        moved = Samples(samples.times - stretch.start, samples.values)
        after = np.searchsorted(moved.times, 0, side="right")
    else:
        moved = Samples(samples.times - stretch.start + stretch.warm_up, samples.values)
        after = np.searchsorted(samples.times, stretch.end)
    return Samples(moved.times[:after], moved.values[:after] * stretch.growth).curve()


def _play(simulation: Simulation) -> Outcome:
    scenario = simulation._cluster.scenario
    simulation.run(until=scenario.spec.measure.from_)
    earlier_kills = _by_owner(simulation.result().pods, pl.col("oom_kills"))
    simulation.run()
    scaled = bool(scenario.of(NodePool)) or any(pool.autoscale for pool in scenario.spec.node_pools)
    return _outcome(simulation.result(), earlier_kills, _PATIENCE[scaled])


def _by_owner(pods: pl.DataFrame, amount: pl.Expr) -> Counter[Key]:
    sums = pods.group_by("namespace", "owner").agg(amount.sum()).sort("namespace", "owner")
    return +Counter({(namespace, owner): total for namespace, owner, total in sums.iter_rows()})


def _outcome(result: Result, earlier_kills: Counter[Key], patience: float) -> Outcome:
    summary, pods = result.summary, result.pods
    start, end = summary["window"]["from"], summary["window"]["until"]
    created = pl.col("created")
    waited = created + pl.col("pending_seconds") - created.clip(start)
    refusals = result.events.filter(pl.col("last_time") >= start, reason="FailedCreate")
    risks: dict[str, Mapping[Key, float]] = {
        OOM_KILLS: _by_owner(pods, pl.col("oom_kills")) - earlier_kills,
        EVICTIONS: _by_owner(pods, (pl.col("reason") == "Evicted") & (pl.col("ended") >= start)),
        UNSERVED: {
            (owner["namespace"], owner["owner"]): share
            for owner in summary["workloads"]
            if (share := owner.get("unserved_share"))
        },
        PENDING: _by_owner(pods, waited > patience),
        REFUSED: Counter((namespace, "") for namespace in refusals["namespace"].sort()),
    }
    bound = pods.join(result.nodes.select(node="name", pool="pool"), on="node").drop_nulls("pool")
    lived = (pl.col("ended").fill_null(end) - pl.col("scheduled").clip(start)).clip(0) / (end - start)
    requests = [pl.col(f"{resource}_request") for resource in RESOURCES]
    held = bound.group_by("namespace", "owner", "pool", maintain_order=True).agg(
        (amount * lived).sum() for amount in requests
    )
    wanted = result.metric("cpu_wanted.sum")
    unserved = sum(owner.get("unserved_cpu_seconds", 0.0) for owner in summary["workloads"])
    return Outcome(
        hours=(end - start) / 3600,
        pools=summary["cost"]["pools"],
        risks={kind: dict(owners) for kind, owners in risks.items()},
        unserved_share=unserved / wanted if wanted else 0.0,
        held={
            ((namespace, owner), pool): (cpu, memory)
            for namespace, owner, pool, cpu, memory in held.iter_rows()
        },
        warnings=summary["warnings"],
        assumed=summary.get("assumed", []),
    )


def _place(simulation: Simulation) -> Placement:
    simulation.run()
    cluster, hardest = simulation._cluster, dict[str, str]()
    for resource in RESOURCES:
        nodes = [
            (max(requests), sum(requests), node.name, node.pool)
            for node in cluster.nodes.values()
            if node.pool and (requests := [pod.requests[resource] for pod in node.pods if pod.ended is None])
        ]
        for order in (itemgetter(0, 1, 2), itemgetter(1, 0, 2)):
            last = {pool: name for _, _, name, pool in sorted(nodes, key=order)}
            hardest.update((name, pool) for pool, name in last.items())
    return Placement(sum(not pod.node_name and pod.ended is None for pod in cluster.pods.values()), hardest)
