"""The node pools as they are today."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from ksim.api.kubernetes.karpenter import INSTANCE_TYPE, NODE_POOL, NodePool
from ksim.api.kubernetes.node import Node
from ksim.api.kubernetes.workloads import Workload
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.templates import Tree
from ksim.api.values.quantity import CPU, MEMORY
from ksim.results import Result

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_GROUP_LABELS = (
    _CONTROL_PLANE,
    "eks.amazonaws.com/nodegroup",
    NODE_POOL,
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    INSTANCE_TYPE,
)
_TYPICAL_NODE = {CPU: 8000, MEMORY: 32 * 2**30}
"""Stands in for those that Karpenter has yet to choose, in weighing a core against a byte."""


class Pool(NamedTuple):
    """One pool at time 0."""

    name: str
    size: int
    fewest: int
    """Of a fixed pool: one for each zone, and at least two. Of another: the autoscaler's `min`."""
    autoscaled: bool
    allocatable: Mapping[str, int]
    hourly_cost: float | None


def adopting_the_rest(scenario: Scenario, start: Result) -> list[Tree]:
    """Return pools for a dump's nodes that are in none, since only a pool can shrink."""
    loose = set(start.nodes.filter(pl.col("pool").is_null())["name"])
    groups = {
        next(
            ((rank, label, labels[label]) for rank, label in enumerate(_GROUP_LABELS) if label in labels),
            None,
        )
        for labels in (node.metadata.labels for node in scenario.of(Node) if node.name in loose)
    }
    selectors = [{label: value} for _, label, value in sorted(filter(None, groups))]
    if None in groups and not scenario.of(NodePool):  # It would take Karpenter's nodes too.
        selectors += [*_selected_among(scenario, loose), {}]
    taken, pools = {pool.name for pool in scenario.spec.node_pools}, []
    for selector in selectors:
        name = "control-plane" if _CONTROL_PLANE in selector else next(iter(selector.values()), "") or "nodes"
        while name in taken:
            name += "-2"
        taken.add(name)
        pools.append({"name": name, "adopt": selector})
    return pools


def _selected_among(scenario: Scenario, loose: set[str]) -> list[dict[str, str]]:
    """A pool loses its last nodes first, so those that a `nodeSelector` singles out need one of their own."""
    nodes = [node.metadata.labels for node in scenario.of(Node) if node.name in loose]
    left, selectors = [labels for labels in nodes if labels.keys().isdisjoint(_GROUP_LABELS)], []
    specs = (obj.spec.template.spec for obj in scenario.objects if isinstance(obj, Workload))
    for key, value in sorted({pair for spec in specs for pair in spec.node_selector.items()}):
        if 0 < len(others := [labels for labels in left if labels.get(key) != value]) < len(left):
            left = others
            selectors.append({key: value})
    return selectors


def pools_of(scenario: Scenario, start: Result) -> list[Pool]:
    """`start` is a run of the first moment."""
    given = {node.name: node for node in scenario.of(Node)}
    pools = []
    for spec in scenario.spec.node_pools:
        nodes = start.nodes.filter(pl.col("removed").is_null(), pool=spec.name)
        adopted = [given[name] for name in nodes["name"] if name in given]
        shapes: list[Mapping[str, int]] = [node.status.allocatable for node in adopted]
        shapes += [node.allocatable for node in scenario.node_lists.get(spec.name, ())]
        allocatable = {**next(iter(shapes), {}), **spec.allocatable}
        if spec.autoscale:
            fewest = spec.autoscale.min
        elif any(_CONTROL_PLANE in node.metadata.labels for node in adopted):
            fewest = nodes.height
        else:
            fewest = min(max(nodes["zone"].n_unique(), 2), nodes.height)
        pools.append(
            Pool(spec.name, nodes.height, fewest, bool(spec.autoscale), allocatable, spec.hourly_cost)
        )
    for managed in scenario.of(NodePool):
        names = start.nodes.filter(pool=managed.name)["name"]
        shape = next((given[name].status.allocatable for name in names if name in given), _TYPICAL_NODE)
        pools.append(Pool(managed.name, len(names), 0, True, shape, None))
    return pools
