"""Whether a size of pod fits on each node and how it scores there, kept until that node changes."""

import numpy as np

from ksim.cluster.cache.peers import Ints
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.size import Size
from ksim.cluster.template import Template
from ksim.engine.transient import Cache, Transient
from ksim.scheduler.framework.builtin import Profile
from ksim.scheduler.plugins.node_resources import NodeResourcesBalancedAllocation, NodeResourcesFit

_MOST_KEPT, _MOST_SIZES = 4_000_000, 256
_HEADER = 6
_NONE: Ints = np.zeros(0, np.int64)


class NodeScores(Transient):
    """For one size of pod. The search kernel follows the `recipe`, and fills in `by_row`."""

    def __init__(self, recipe: tuple[int, ...]) -> None:
        self.recipe: Ints = np.array(recipe, np.int64).reshape(-1, 3)
        self.by_row = _NONE
        self.amounts = [(at + 1, recipe[at]) for at in range(_HEADER, len(recipe), 3) if recipe[at] < 2]
        """Where the recipe has an amount of CPU (0) or memory (1)."""


class ScoreCache:
    """Stands in for one profile's NodeResourcesFit and BalancedAllocation in the search."""

    def __init__(self, snapshot: Snapshot, profile: Profile) -> None:
        self._snapshot = snapshot
        self.filter = profile.find("filter", NodeResourcesFit)
        self.fit = profile.find("score", NodeResourcesFit)
        self.balance = profile.find("score", NodeResourcesBalancedAllocation)
        self.rule = _NONE if self.fit is None else self.fit.rule
        self._weights = [profile.weights[plugin.name] if plugin else 0 for plugin in (self.fit, self.balance)]
        self._kept = Cache[tuple[int, ...], NodeScores | None]()
        """By recipe, or by CPU and memory if those are all. None stands for a size that has come once."""
        self._scratch: NodeScores | None = None

    def of(self, template: Template) -> NodeScores:
        """Return them with room for every row. A size gets scores of its own only when it comes again."""
        size, rows, kept = template.size, len(self._snapshot.load_versions), self._kept
        usual = size.scored is size.requests and size.cpu and size.memory and not size.unusual
        key = (size.cpu, size.memory) if usual else self._recipe(size)
        if len(kept) > _MOST_SIZES or len(kept) * rows > _MOST_KEPT:
            for dropped in filter(None, kept.values()):
                dropped.by_row = _NONE  # Templates may still point to it.
            kept.clear()
        if usual and key not in kept:
            kept[key] = None
            scores = self._scratch = self._scratch or NodeScores(self._recipe(size))
            recipe = scores.recipe.ravel().data
            for place, resource in scores.amounts:
                recipe[place] = key[resource]
            scores.by_row.fill(0)
        else:
            scores = kept.get(key) or NodeScores(self._recipe(size) if usual else key)
            template.cache[self] = kept[key] = scores
        if len(scores.by_row) < rows:
            scores.by_row = np.zeros(rows, np.int64)
        return scores

    def _recipe(self, size: Size) -> tuple[int, ...]:
        """Return lines of three: where the sections end, the weights, the needs, and each plugin's asks."""
        needs = [] if self.filter is None else self.filter.need_lines(size)
        of_fit = [] if self.fit is None else self.fit.asks(size)
        of_balance = [] if self.balance is None else self.balance.asks(size)
        first, second = 2 + len(needs) // 3, 2 + (len(needs) + len(of_fit)) // 3
        fit, balance = self._weights
        return first, second, 0, fit, balance if of_balance else 0, 0, *needs, *of_fit, *of_balance
