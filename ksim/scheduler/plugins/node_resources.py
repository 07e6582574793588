"""Upstream's noderesources: whether a node has room for the requests, and how full and even it would be."""

from collections.abc import Iterable
from itertools import pairwise
from operator import itemgetter
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from ksim.api.base import StrictModel
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, format_amount, is_extended
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Pod
from ksim.cluster.size import Amounts, Size
from ksim.cluster.template import Template
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import PluginArgs, Reads, Rejection, Scores
from ksim.scheduler.framework.nodes import NodeInfo, Nodes
from ksim.scheduler.search_kernels import LEAST, MOST, RATIO, balance_scores, fit_scores, insufficient

_TOO_MANY = "Too many pods"
_STRATEGIES = {"LeastAllocated": LEAST, "MostAllocated": MOST, "RequestedToCapacityRatio": RATIO}


class ResourceSpec(StrictModel):
    """A resource that is scored."""

    name: str
    weight: int = Field(default=1, ge=0, le=100)


DEFAULT_RESOURCES = (ResourceSpec(name=CPU), ResourceSpec(name=MEMORY))
Resources = Annotated[tuple[ResourceSpec, ...], AfterValidator(lambda given: given or DEFAULT_RESOURCES)]


class ShapePoint(StrictModel):
    """The score at one utilization."""

    utilization: int = Field(ge=0, le=100)
    score: int = Field(ge=0, le=10)


class Ratio(StrictModel):
    """RequestedToCapacityRatio's line of scores."""

    shape: tuple[ShapePoint, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(low.utilization >= high.utilization for low, high in pairwise(self.shape)):
            raise ValueError("list the points by rising utilization.")
        return self

    def at(self, utilization: int) -> int:
        for low, high in pairwise((self.shape[0], *self.shape)):
            if utilization <= high.utilization:
                if low is high:
                    break
                rise = 10 * (high.score - low.score) * (utilization - low.utilization)
                return 10 * low.score + int(rise / (high.utilization - low.utilization))
        return 10 * self.shape[0 if utilization <= self.shape[0].utilization else -1].score


class ScoringStrategy(StrictModel):
    """Whether empty or full nodes score higher."""

    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: Resources = DEFAULT_RESOURCES
    requested_to_capacity_ratio: Ratio | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("this type needs `requestedToCapacityRatio` with a `shape`.")
        return self


class NodeResourcesFit(BuiltIn):
    """Keeps pods to nodes with room for their requests, and scores how full each would be."""

    reads = Reads.NODE_LOAD
    wakes_on = On.POD_GONE
    hints_on = On.NODE

    class Args(PluginArgs):
        ignored_resources: tuple[str, ...] = ()
        ignored_resource_groups: tuple[str, ...] = ()
        scoring_strategy: ScoringStrategy = ScoringStrategy()

    args: Args

    def __init__(self) -> None:
        strategy = self.args.scoring_strategy
        ratio = strategy.requested_to_capacity_ratio
        self.asks_for_room = not (self.args.ignored_resources or self.args.ignored_resource_groups)
        shape = [ratio.at(utilization) if ratio else 0 for utilization in range(101)]
        self.rule = np.array([*shape, _STRATEGIES[strategy.type]], np.int64)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        (needs, reasons), free = self.tables(pod.template), nodes.free_matrix()[:, : len(nodes)]
        for (index, amount, _), reason in zip(needs.tolist(), reasons, strict=True):
            if np.count_nonzero(short := free[index] < amount):
                yield Rejection(short, reason)
                if reason != _TOO_MANY:  # No preemption makes room for more than the whole node.
                    yield Rejection(nodes.take(self.snapshot.allocatable[index]) < amount, "", False)

    def rejects(self, pod: Pod, nodes: Nodes) -> Mask:
        short = np.zeros(len(nodes), np.bool_)
        insufficient.run(nodes.free_matrix(), self.tables(pod.template)[0], short)
        return short

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        snapshot, rows = self.snapshot, nodes.rows
        asks = _as_table(self.asks(pod.template.size))
        assert rows is not None
        scores = np.empty(len(rows), np.int64)
        fit_scores.run(snapshot.allocatable, snapshot.free, snapshot.defaults, rows, asks, self.rule, scores)
        return scores

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        node, before, needs = event.node, event.before, self.needs(pod.template.size)
        if node is None or any(amount > node.allocatable[name] for name, amount in needs.items()):
            return False
        return before is None or any(node.allocatable[name] > before.allocatable[name] for name in needs)

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        free, whole, faults = node.free, node.allocatable, []
        for name, need in self.needs(pod.template.size).items():
            if name == PODS and need > free[name]:
                faults.append(f"all {whole[name]} pod slots are taken")
            elif need > whole[name]:
                has = format_amount(name, whole[name]) if whole[name] else "none"
                faults.append(
                    f"the pod needs {format_amount(name, need)} {name} and the whole node has {has}"
                )
            elif need > free[name]:
                short, asked, left = (
                    format_amount(name, amount) for amount in (need - free[name], need, max(free[name], 0))
                )
                faults.append(f"{short} {name} short (needs {asked}, {left} free)")
        return "; ".join(faults) or None

    def asks(self, size: Size) -> list[int]:
        return _scored_lines(self.snapshot, self.args.scoring_strategy.resources, size.scored)

    def needs(self, size: Size) -> Amounts:
        """Return the requests that must fit, and the one pod slot."""
        needs = Amounts(filter(itemgetter(1), size.requests.items()))
        if not self.asks_for_room:
            for name in list(filter(is_extended, needs)):
                if (
                    name in self.args.ignored_resources
                    or name.partition("/")[0] in self.args.ignored_resource_groups
                ):
                    del needs[name]
        needs[PODS] = 1
        return needs

    def need_lines(self, size: Size) -> list[int]:
        """Return the index and amount of each of its `needs`, each followed by a 0."""
        lines: list[int] = []
        for name, amount in self.needs(size).items():
            lines += self.snapshot.index(name), amount, 0
        return lines

    def tables(self, template: Template) -> tuple[Ints, list[str]]:
        """Return what must fit, as the kernels take it, and the reason for each lack."""
        tables = template.cache.get(self)
        if not isinstance(tables, tuple):
            reasons = [
                _TOO_MANY if name == PODS else f"Insufficient {name}" for name in self.needs(template.size)
            ]
            tables = template.cache[self] = (_as_table(self.need_lines(template.size)), reasons)
        return tables


class NodeResourcesBalancedAllocation(BuiltIn):
    """Prefers nodes on which the resources would be used evenly."""

    reads = Reads.NODE_LOAD

    class Args(PluginArgs):
        resources: Resources = DEFAULT_RESOURCES

    args: Args

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores | None:
        if not (asks := self.asks(pod.template.size)):
            return None
        assert nodes.rows is not None
        scores = np.empty(len(nodes.rows), np.int64)
        balance_scores.run(self.snapshot.allocatable, self.snapshot.free, nodes.rows, _as_table(asks), scores)
        return scores

    def asks(self, size: Size) -> list[int]:
        """A pod that requests none of the resources is not scored."""
        requested = any(size.requests[resource.name] for resource in self.args.resources)
        return _scored_lines(self.snapshot, self.args.resources, size.requests) if requested else []


def _scored_lines(snapshot: Snapshot, resources: Resources, amounts: Amounts) -> list[int]:
    """Return index, amount and weight for each. An extended one counts only if it is requested."""
    lines: list[int] = []
    for resource in resources:
        name = resource.name
        if name in (CPU, MEMORY, EPHEMERAL_STORAGE) or (name != PODS and amounts[name]):
            lines += snapshot.index(name), amounts[name], resource.weight or 1
    return lines


def _as_table(lines: list[int]) -> Ints:
    return np.array(lines, np.int64).reshape(-1, 3)
