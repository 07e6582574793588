"""Whether a size of pod fits on each node and how it scores there, kept until that node changes."""

from typing import Self

import numpy as np

from ksim.cluster.peers import Ints
from ksim.cluster.size import Size
from ksim.cluster.snapshot import Snapshot
from ksim.cluster.template import Template
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from ksim.scheduler.plugins.node_resources_fit import NodeResourcesFit

_MOST_KEPT, _MOST_SIZES = 4_000_000, 256
_HEADER = 6
_NONE: Ints = np.zeros(0, np.int64)


class NodeScores:
    """For one size of pod. The search kernel follows the `recipe`, and fills in `by_row`."""

    __slots__ = ("by_row", "recipe", "scarce")

    def __init__(self, recipe: tuple[int, ...]) -> None:
        self.recipe: Ints = np.array(recipe, np.int64).reshape(-1, 3)
        self.by_row = _NONE
        self.scarce = False
        """Whether the last search went through many nodes and found one at most."""


class _Stencil(NodeScores):
    """Serves one size after another, of those that ask for CPU and memory alone."""

    __slots__ = ("_amounts", "_places")

    def __init__(self, recipe: tuple[int, ...]) -> None:
        super().__init__(recipe)
        self._amounts = self.recipe.reshape(-1).data
        self._places = [(at + 1, recipe[at]) for at in range(_HEADER, len(recipe), 3) if recipe[at] < 2]

    def filled(self, size: Size, rows: int) -> Self:
        for place, is_memory in self._places:
            self._amounts[place] = size.memory if is_memory else size.cpu
        if len(self.by_row) < rows:
            self.by_row = np.empty(rows, np.int64)
        self.by_row.fill(0)
        return self


class ScoreCache:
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
        self._kept: dict[tuple[int, ...], NodeScores | None] = {}
        """By recipe, or by CPU and memory if those are all. None stands for a size that has come once."""
        self._once: _Stencil | None = None

    def of(self, template: Template) -> NodeScores:
        """Return them with room for every row. A size gets ratings of its own only when it comes again."""
        size, rows, kept = template.size, len(self._snapshot.load_versions), self._kept
        usual = size.scored is size.requests and size.cpu and size.memory and not size.unusual
        key = (size.cpu, size.memory) if usual else self._recipe(size)
        if len(kept) > _MOST_SIZES or len(kept) * rows > _MOST_KEPT:
            for one in filter(None, kept.values()):
                one.by_row = _NONE  # Templates may still point to it.
            kept.clear()
        if usual and key not in kept:
            kept[key] = None
            self._once = self._once or _Stencil(self._recipe(size))
            return self._once.filled(size, rows)
        ratings = template.cache[self] = kept[key] = kept.get(key) or NodeScores(
            self._recipe(size) if usual else key
        )
        if len(ratings.by_row) < rows:
            ratings.by_row = np.zeros(rows, np.int64)
        return ratings

    def _recipe(self, size: Size) -> tuple[int, ...]:
        """Return lines of three: where the sections end, the weights, the needs, and each plugin's asks."""
        needs = [] if self.filter is None else self.filter.need_lines(size)
        of_fit = [] if self.fit is None else self.fit.scored.lines(size.scored)
        of_balance = [] if self.balance is None else self.balance.asks(size)
        first, second = 2 + len(needs) // 3, 2 + (len(needs) + len(of_fit)) // 3
        fit, balance = self._weights
        return first, second, 0, fit, balance if of_balance else 0, 0, *needs, *of_fit, *of_balance
