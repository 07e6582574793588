"""Running the filters, with room left for nominated pods: which nodes fail, and why."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.scheduler.fit.nominator import Nominated
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.nodes import Nodes

Reasons = list[tuple[str, int]]
"""Each with how many nodes give it."""


class NodeStatus(NamedTuple):
    """The nodes for which this is a reason. Each node has reasons from one plugin: the first that failed."""

    plugin: BuiltIn
    reason: str
    mask: Mask
    resolvable: bool


def run_filter_plugins(
    filters: list[BuiltIn], pod: Pod, nodes: Nodes, nominated: Nominated | None = None
) -> Mask:
    """Upstream's RunFilterPluginsWithNominatedPods. Return the nodes that fail. Do not write to it."""
    failed = None
    for plugin in filters:
        if (mask := plugin.rejects(pod, nodes)) is not None:
            failed = mask if failed is None else failed | mask
    if failed is None:
        failed = np.zeros(len(nodes), np.bool_)
    if nominated:
        positions, crowded = _with_nominated(nodes, nominated, failed)
        if len(positions):
            failed = failed.copy()
            failed[positions] = run_filter_plugins(filters, pod, crowded)
    return failed


def node_statuses(
    filters: list[BuiltIn], pod: Pod, nodes: Nodes, nominated: Nominated | None = None
) -> list[NodeStatus]:
    statuses: list[NodeStatus] = []
    if not len(nodes):
        return statuses
    unexplained = np.ones(len(nodes), np.bool_)
    if nominated:
        positions, crowded = _with_nominated(nodes, nominated, None)
        for status in node_statuses(filters, pod, crowded) if len(positions) else ():
            mask = np.zeros(len(nodes), np.bool_)
            mask[positions] = status.mask
            statuses.append(status._replace(mask=mask))
            unexplained &= ~mask
    for plugin in filters:
        passed_so_far = unexplained
        for rejection in plugin.filter_nodes(pod, nodes):
            if np.count_nonzero(mask := rejection.mask & passed_so_far):
                statuses.append(NodeStatus(plugin, rejection.reason, mask, rejection.resolvable))
            if plugin is not filters[-1]:
                unexplained = unexplained & ~rejection.mask
    return statuses


def _with_nominated(nodes: Nodes, nominated: Nominated, skipped: Mask | None) -> tuple[Ints, Nodes]:
    if nodes.rows is None:
        rows = positions = np.array(
            [row for row in nominated if skipped is None or not skipped[row]], np.int64
        )
    else:
        marked = np.zeros(len(nodes.snapshot.nodes), np.bool_)
        marked[list(nominated)] = True
        positions = (marked[nodes.rows] if skipped is None else marked[nodes.rows] & ~skipped).nonzero()[0]
        rows = nodes.rows[positions]
    if not len(rows):
        return positions, nodes
    return positions, nodes.subset(positions).with_pods([nominated[row] for row in rows.tolist()], 1)


def count_reasons(statuses: Iterable[NodeStatus]) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for status in statuses:
        if status.reason:
            reasons[status.reason] += int(np.count_nonzero(status.mask))
    return reasons


@lru_cache(maxsize=256)
def unavailable(nodes: int, reasons: tuple[tuple[str, int], ...]) -> str:
    """Return upstream's FitError text."""
    listed = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons if count))
    return f"0/{nodes} nodes are available:" + (f" {listed}." if listed else "")
