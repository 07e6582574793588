"""Dominant resource shares, by which fair sharing orders the queues that it admits from and takes from."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ksim.controllers.kueue.resource_node import Queue, ResourceNode
from ksim.controllers.kueue.workload import Workload

Share = tuple[bool, float]
"""Whether it borrows with a weight of 0, which is above any other share, and the share itself."""
_NO_SHARE = (False, 0.0)


class Target(NamedTuple):
    """An admitted workload that may be preempted. The first in order goes first."""

    order: tuple[int, ...]
    workload: Workload
    queue: Queue


def dominant_resource_share(node: ResourceNode) -> Share:
    """Return the largest part that it borrows of any resource that its cohort can lend, over its weight."""
    borrowed = Counter[str]()
    for key, quota in node.subtree_quota.items():
        if node.usage[key] > quota:
            borrowed[key[1]] += node.usage[key] - quota
    if node.parent is None or not borrowed:
        return _NO_SHARE
    lendable = Counter[str]()
    for key in node.path[-1].subtree_quota:
        if key[1] in borrowed:
            lendable[key[1]] += node.parent.potential_available(key)
    ratio = max((borrowed[name] * 1000 / amount for name, amount in lendable.items() if amount), default=0.0)
    return (False, ratio / node.weight) if node.weight else (ratio > 0, ratio)


def almost_lcas(first: Queue, second: Queue) -> tuple[ResourceNode, ResourceNode]:
    """Return the ancestor of each that is a child of their lowest common ancestor."""
    pairs = zip(reversed(first.path), reversed(second.path), strict=False)
    return next(pair for pair in pairs if pair[0] is not pair[1])


class TargetOrdering:
    """Yields the queue to take from next: down the tree, always by the highest share."""

    def __init__(self, preemptor: Queue, candidates: Sequence[Target]) -> None:
        self._preemptor = preemptor
        self.candidates: dict[ResourceNode, list[Target]] = {}
        """By queue, the first last. The caller takes from them."""
        for target in reversed(candidates):
            self.candidates.setdefault(target.queue, []).append(target)

    def __iter__(self) -> Iterator[Queue]:
        pruned: set[ResourceNode] = set()
        while queue := self._next_target(self._preemptor.path[-1], pruned):
            yield queue

    def _next_target(self, node: ResourceNode, pruned: set[ResourceNode]) -> Queue | None:
        if isinstance(node, Queue):
            return node if self.candidates.get(node) else None
        shares = {child: dominant_resource_share(child) for child in node.children if child not in pruned}
        for child in sorted(shares, key=lambda child: self._turn(child, shares)):
            may_give = shares[child] != _NO_SHARE or child in self._preemptor.path
            if may_give and (queue := self._next_target(child, pruned)):
                return queue
            pruned.add(child)
        return None

    def _turn(self, child: ResourceNode, shares: Mapping[ResourceNode, Share]) -> tuple[float, ...]:
        """At equal shares a cohort goes first, and then the queue with the first candidate."""
        unweighted, share = shares[child]
        targets = self.candidates.get(child)
        return not unweighted, -share, *(targets[-1].order if targets else ())
