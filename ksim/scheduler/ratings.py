"""Whether a size of pod fits on each node and how it scores there, kept until that node changes."""

import numpy as np

from ksim.cluster.peers import Ints
from ksim.cluster.size import Size
from ksim.cluster.snapshot import Snapshot
from ksim.cluster.template import Template
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from ksim.scheduler.plugins.node_resources_fit import NodeResourcesFit

_MOST_KEPT, _MOST_SIZES = 4_000_000, 256
_NONE: Ints = np.zeros(0, np.int64)


class Ratings:
    """For one size of pod. The search kernel follows the `recipe`, and fills in `by_row`."""

    __slots__ = ("by_row", "recipe", "scarce")

    def __init__(self, recipe: tuple[int, ...]) -> None:
        self.recipe: Ints = np.array(recipe, np.int64).reshape(-1, 3)
        self.by_row = _NONE
        self.scarce = False
        """Whether the last search went through many nodes and found one at most."""


class Rater:
    """Stands in for one profile's NodeResourcesFit and BalancedAllocation in the search."""

    def __init__(self, snapshot: Snapshot, at: dict[str, list[BuiltIn]], weights: dict[str, int]) -> None:
        self._snapshot = snapshot
        self.filter = next((one for one in at["filter"] if type(one) is NodeResourcesFit), None)
        self.fit = next((one for one in at["score"] if type(one) is NodeResourcesFit), None)
        self.balance = next(
            (one for one in at["score"] if type(one) is NodeResourcesBalancedAllocation), None
        )
        self.rule = _NONE if self.fit is None else self.fit.rule
        self._weights = [weights[one.name] if one else 0 for one in (self.fit, self.balance)]
        self._kept: dict[tuple[int, ...], Ratings] = {}
        self._shared = _NONE

    def of(self, template: Template) -> tuple[Ratings, Ints]:
        """Return them, and the array to fill in. A size gets one of its own only when it comes again."""
        recipe, rows, kept = self._recipe(template.size), len(self._snapshot.load_stamps), self._kept
        ratings = kept.get(recipe)
        if ratings is not None:
            if len(ratings.by_row) < rows:
                ratings.by_row = np.zeros(rows, np.int64)
            template.cache[self] = ratings
            return ratings, ratings.by_row
        if len(kept) > _MOST_SIZES or len(kept) * rows > _MOST_KEPT:
            for one in kept.values():
                one.by_row = _NONE  # Templates may still point to it.
            kept.clear()
        if len(self._shared) < rows:
            self._shared = np.empty(rows, np.int64)
        self._shared.fill(0)
        ratings = kept[recipe] = Ratings(recipe)
        return ratings, self._shared

    def _recipe(self, size: Size) -> tuple[int, ...]:
        """Return lines of three: where the sections end, the weights, the needs, and each plugin's asks."""
        needs = [] if self.filter is None else self.filter.need_lines(size)
        of_fit = [] if self.fit is None else self.fit.scored.lines(size.scored)
        of_balance = [] if self.balance is None else self.balance.asks(size)
        first, second = 2 + len(needs) // 3, 2 + (len(needs) + len(of_fit)) // 3
        fit, balance = self._weights
        return first, second, 0, fit, balance if of_balance else 0, 0, *needs, *of_fit, *of_balance
