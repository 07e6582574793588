"""What the nodes held and cost: the tables `nodes` and `node_load`, and the series of capacity."""

import json
import math
from typing import NamedTuple, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ksim.api.kubernetes.karpenter import INSTANCE_TYPE, capacity_type_of
from ksim.api.values.quantity import CPU, MEMORY, is_extended
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Health, Node
from ksim.cluster.size import Amounts
from ksim.cluster.watches import NodeBefore
from ksim.engine.draws import Floats
from ksim.engine.history import History
from ksim.engine.series import Series
from ksim.results.columns import collect
from ksim.results.series import extended_requests, of_spans, with_earlier_requests
from ksim.results.statistics import Window

_MOST_CELLS = 120_000
_BINS = (8, 120)


class PoolCost(TypedDict):
    pool: str | None
    nodes: int
    node_hours: float
    cost: float | None
    idle_cost: float | None


class NodeTables(NamedTuple):
    nodes: pl.LazyFrame
    load: pl.LazyFrame
    pools: list[PoolCost]


class _State(NamedTuple):
    """What a node was like for a while."""

    node: int
    start: float
    stop: float
    allocatable: Amounts
    ready: bool


class NodeLog:
    """Notes each change of a node's readiness, health or size."""

    def __init__(self, cluster: Cluster, meter: Meter) -> None:
        self._cluster, self._meter = cluster, meter
        self._past: History[list[_State]] = History([])
        self._changed: dict[Node, float] = {}
        self._states: dict[Node, tuple[tuple[float, str], ...]] = {}
        cluster.on.node_changed.append(self._take)
        cluster.on.node_health.append(self._take_health)

    def _take_health(self, node: Node) -> None:
        self._note_state(node, _state(Health.UP, node.ready, node.unschedulable))

    def _note_state(self, node: Node, first: str) -> None:
        """`first` is its state until now, if that has never changed."""
        states = self._states.get(node, ((node.added, first),))
        state, now = _state(node.health, node.ready, node.unschedulable), self._cluster.clock.now
        if state != states[-1][1]:
            self._states[node] = (*(states[:-1] if states[-1][0] == now else states), (now, state))

    def _states_of(self, node: Node) -> str | None:
        states = self._states.get(node, ((node.added, _state(node.health, node.ready, node.unschedulable)),))
        if all(state == "Ready" for _, state in states):
            return None
        return json.dumps([{"time": time, "state": state} for time, state in states])

    def _take(self, node: Node, before: NodeBefore) -> None:
        self._note_state(node, _state(Health.UP, before.ready, before.unschedulable))
        if before.ready != node.ready or before.allocatable != node.allocatable:
            since, now = self._changed.get(node, node.added), self._cluster.clock.now
            self._past.recent.append(_State(node.id, since, now, before.allocatable, before.ready == "True"))
            self._changed[node] = now

    def history(self) -> "NodeHistory":
        present = [
            _State(
                node.id,
                self._changed.get(node, node.added),
                _left(node),
                node.allocatable,
                node.ready == "True",
            )
            for node in self._cluster.all_nodes
        ]
        states = pl.Series("states", map(self._states_of, self._cluster.all_nodes), pl.String)
        return NodeHistory(self._cluster, self._meter, self._past.whole() + present, states)


def _state(health: Health, ready: str, unschedulable: bool) -> str:
    """As kubectl shows it, after the truth if that is bad."""
    truth = [] if health is Health.UP else [health.value.title()]
    cordon = ["SchedulingDisabled"] if unschedulable else []
    return ",".join([*truth, "Ready" if ready == "True" else "NotReady", *cordon])


def _left(node: Node) -> float:
    return math.inf if node.removed is None else node.removed


class NodeHistory:
    """The states that the nodes went through, as series and as tables."""

    def __init__(self, cluster: Cluster, meter: Meter, states: list[_State], told: pl.Series) -> None:
        """`told` is the column `states`."""
        self._cluster, self._meter, self._told = cluster, meter, told
        spans = np.array(
            [(state.node, state.start, state.stop, state.ready) for state in states], dtype=np.float64
        )
        ids, self._starts, self._stops, self._ready = spans.reshape(-1, 4).T
        self._ids = ids.astype(np.intp)
        self._allocatables = [state.allocatable for state in states]

    def extended_resources(self) -> set[str]:
        return set(filter(is_extended, set().union(*self._allocatables)))

    def ready(self) -> Series:
        return of_spans(self._starts, self._stops, self._ready)

    def allocatable(self, resource: str) -> Series:
        total = of_spans(self._starts, self._stops, self._amounts(resource))
        return Series(total.times, total.values / _scale(resource))

    def _amounts(self, resource: str) -> Floats:
        return np.array([amounts.get(resource, 0) for amounts in self._allocatables], dtype=np.float64)

    def tables(self, pods: pl.LazyFrame, window: Window) -> NodeTables:
        nodes, end = self._cluster.all_nodes, self._cluster.clock.now
        edges = _edges(end, len(nodes), window)
        added = np.array([node.added for node in nodes], dtype=np.float64)
        left = np.array([_left(node) for node in nodes], dtype=np.float64)
        resources = [CPU, MEMORY, *extended_requests(pods)]
        room, held = {}, {}
        for resource in resources:
            amounts = self._amounts(resource) / _scale(resource)
            room[resource] = _integrals(len(nodes), edges, self._ids, self._starts, self._stops, amounts)
            held[resource] = _requested(pods, resource, edges, added, left)
        loads = {}
        for resource in (CPU, MEMORY):
            loads[f"{resource}_requested"] = held[resource], room[resource]
            loads[f"{resource}_used"] = self._used(resource, edges), room[resource]

        table = pl.DataFrame(
            [(node.name, node.pool, node.zone, node.added, node.removed, node.hourly_cost) for node in nodes],
            dict.fromkeys(("name", "pool", "zone"), pl.String)
            | dict.fromkeys(("added", "removed", "cost"), pl.Float64),
            orient="row",
        )
        inside = (edges[:-1] >= window.start) & (edges[:-1] < window.until)
        fullness = [_share(held[name][:, inside].sum(1), room[name][:, inside].sum(1)) for name in resources]
        pools = _pools(table, window, end, np.nan_to_num(fullness).max(axis=0))
        means = {name: _share(part.sum(axis=1), whole.sum(axis=1)) for name, (part, whole) in loads.items()}
        table = table.with_columns(
            pl.col("cost") * pl.Series((np.minimum(left, end) - added) / 3600),
            *(pl.Series(name, mean, nan_to_null=True) for name, mean in means.items()),
            self._told,
            pl.Series("instance_type", [node.labels.get(INSTANCE_TYPE) for node in nodes], pl.String),
            pl.Series("capacity_type", [capacity_type_of(node.labels) for node in nodes], pl.String),
            pl.Series("removal_reason", [node.removal_reason for node in nodes], pl.String),
        )
        return NodeTables(table.lazy(), _load_table(table["name"], edges, end, loads), pools)

    def _used(self, resource: str, edges: Floats) -> Floats:
        if self._cluster.clock.now:
            return self._meter.of_nodes(resource, edges)
        used = np.zeros((len(self._cluster.all_nodes), 1))
        for node in self._cluster.nodes.values():
            uses = (use for pod in node.pods for use in self._meter.use(pod).values())
            used[node.id] = sum(use.cpu if resource == CPU else use.memory for use in uses) / _scale(resource)
        return used


def _scale(resource: str) -> int:
    return 1000 if resource == CPU else 1


def _edges(end: float, nodes: int, window: Window) -> Floats:
    """A run of no length is given a second, so that its means are those of its one instant."""
    if not end:
        return np.array([0.0, 1.0])
    bins = min(max(_MOST_CELLS // max(nodes, 1), _BINS[0]), _BINS[1])
    return np.unique(np.append(np.linspace(0, end, bins + 1).round(6), np.minimum(window, end)))


def _requested(pods: pl.LazyFrame, resource: str, edges: Floats, added: Floats, left: Floats) -> Floats:
    spans = (
        with_earlier_requests(pods)
        .filter(pl.col("node_id") >= 0)
        .select(
            "node_id",
            "scheduled",
            pl.col("ended").fill_null(math.inf),
            pl.col(f"{resource}_request").cast(pl.Float64),
        )
    )
    total = np.zeros((len(added), len(edges) - 1))
    for part in collect(spans).iter_slices(250_000):
        ids, starts, stops, amounts = (column.to_numpy() for column in part)
        starts = np.maximum(starts, added[ids])
        total += _integrals(len(added), edges, ids, starts, np.clip(left[ids], starts, stops), amounts)
    return total


def _integrals(
    nodes: int, edges: Floats, ids: NDArray[np.intp], starts: Floats, stops: Floats, amounts: Floats
) -> Floats:
    """Return the integral of amounts that last from a start to a stop, by node and between edges."""
    bins = len(edges) - 1
    first_part, step = np.zeros(nodes * bins), np.zeros(nodes * bins)
    for moments, change in ((starts, amounts), (np.maximum(stops, starts), -amounts)):
        moments = np.minimum(moments, edges[-1])
        index = np.minimum(np.searchsorted(edges, moments, side="right") - 1, bins - 1)
        cells = ids * bins + index
        step += np.bincount(cells, change, len(step))
        first_part += np.bincount(cells, change * (moments - edges[index]), len(step))
    level = step.reshape(nodes, bins).cumsum(axis=1)
    integrals: Floats = level * np.diff(edges) - first_part.reshape(nodes, bins)
    return integrals


def _share(part: Floats, whole: Floats) -> Floats:
    shares: Floats = np.divide(part, whole, out=np.full(whole.shape, np.nan), where=whole > 1e-7)
    return np.maximum(shares, 0).round(9)


def _load_table(
    names: pl.Series, edges: Floats, end: float, loads: dict[str, tuple[Floats, Floats]]
) -> pl.LazyFrame:
    shares = {name: _share(part, whole) for name, (part, whole) in loads.items()}
    ids, bins = np.nonzero(~np.isnan(list(shares.values())).all(axis=0))
    return pl.LazyFrame(
        {"name": names.gather(ids), "time": edges[bins], "until": np.minimum(edges[bins + 1], end)}
        | {name: pl.Series(share[ids, bins], nan_to_null=True) for name, share in shares.items()}
    )


def _pools(nodes: pl.DataFrame, window: Window, end: float, fullness: Floats) -> list[PoolCost]:
    """Here `cost` is still hourly. A node is idle as far as even its most requested resource is free."""
    stop = pl.col("removed").fill_null(end).clip(upper_bound=window.until)
    hours = (stop - pl.col("added").clip(window.start)).clip(0) / 3600
    there = (hours > 0) | (pl.col("removed").is_null() & (pl.col("added") <= window.until))
    nodes = nodes.with_columns(hours=hours, idle=pl.Series(np.maximum(1 - fullness, 0))).filter(there)
    pools = []
    for group in nodes.partition_by("pool"):
        costs = group["cost"] * group["hours"]
        priced = costs.count() > 0
        pools.append(
            PoolCost(
                pool=group["pool"][0],
                nodes=len(group),
                node_hours=math.fsum(group["hours"]),
                cost=math.fsum(costs.drop_nulls()) if priced else None,
                idle_cost=math.fsum((costs * group["idle"]).drop_nulls()) if priced else None,
            )
        )
    return pools
