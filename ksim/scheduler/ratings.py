"""Whether a size of pod fits on each node and how it scores there, kept until that node changes."""

from collections.abc import Hashable

import numpy as np

from ksim.cluster.peers import Ints
from ksim.cluster.snapshot import Snapshot
from ksim.cluster.template import Template
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from ksim.scheduler.plugins.node_resources_fit import NodeResourcesFit
from ksim.scheduler.search_kernels import NO_LINES

_MOST_KEPT, _MOST_SIZES = 4_000_000, 256
_NONE: Ints = np.zeros(0, np.int64)


class Ratings:
    """For one size of pod. The search kernel reads these arrays, and fills in `by_row`."""

    __slots__ = ("balance_asks", "by_row", "fit_asks", "needs", "rule", "scarce", "weights")

    def __init__(self, rater: "Rater", template: Template) -> None:
        self.needs, self.fit_asks, self.rule = NO_LINES, NO_LINES, _NONE
        if rater.filter is not None:
            self.needs = rater.filter.tables(template)[0]
        if rater.fit is not None:
            self.fit_asks, self.rule = rater.fit.tables(template)[1], rater.fit.rule
        asks = None if rater.balance is None else rater.balance.asks(template.size)
        self.balance_asks = NO_LINES if asks is None else asks
        self.weights = rater.weights if asks is not None else rater.weights * (1, 0)
        self.by_row = _NONE
        self.scarce = False
        """Whether the last search found at most one node, so that the next had best rule out all at once."""


class Rater:
    """Stands in for one profile's NodeResourcesFit and BalancedAllocation in the search."""

    def __init__(self, snapshot: Snapshot, at: dict[str, list[BuiltIn]], weights: dict[str, int]) -> None:
        self._snapshot = snapshot
        self.filter = next((one for one in at["filter"] if type(one) is NodeResourcesFit), None)
        self.fit = next((one for one in at["score"] if type(one) is NodeResourcesFit), None)
        self.balance = next(
            (one for one in at["score"] if type(one) is NodeResourcesBalancedAllocation), None
        )
        self.weights = np.array(
            [weights[one.name] if one else 0 for one in (self.fit, self.balance)], np.int64
        )
        self._kept: dict[Hashable, Ratings] = {}

    def of(self, template: Template) -> Ratings:
        """Return them with room for every row. They are left in the template's cache, under this rater."""
        size, rows = template.size, len(self._snapshot.load_stamps)
        key = (*size.requests.items(), None, *size.scored.items())
        ratings = self._kept.pop(key, None) or Ratings(self, template)
        while len(self._kept) > min(_MOST_KEPT // rows, _MOST_SIZES):
            # Templates may still point to it, so it is emptied.
            self._kept.pop(next(iter(self._kept))).by_row = _NONE
        if len(ratings.by_row) < rows:
            ratings.by_row = np.zeros(rows, np.int64)
        template.cache[self] = self._kept[key] = ratings
        return ratings
