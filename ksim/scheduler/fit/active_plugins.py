"""The plugins that matter to one set of rules. A plugin that a pod does not use costs it nothing."""

from functools import partial

from ksim.cluster.records import Pod
from ksim.cluster.rules import Rules
from ksim.cluster.snapshot import Snapshot
from ksim.scheduler.fit.filter_cache import FilterCache
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.guarded import Guarded
from ksim.scheduler.framework.interface import Reads
from ksim.scheduler.profiles.profile import Profile

_BINDING = ("permit", "pre_bind", "bind")
_FEWEST_FEASIBLE = 100


class ActivePlugins:
    """It holds until the layout of the snapshot changes."""

    def __init__(self, profile: Profile, rules: Rules, snapshot: Snapshot) -> None:
        used = {plugin for plugin in profile.plugins.values() if plugin.applies(rules)}

        def at(point: str) -> list[BuiltIn]:
            return list(filter(used.__contains__, profile.at[point]))

        self.profile = profile
        self.layout = snapshot.layout
        self.pre_enqueuers = at("pre_enqueue")
        self.pre_filters = at("pre_filter")
        self.filters = at("filter")
        self.post_filters = at("post_filter")
        self.score_cache = score_cache = profile.score_cache
        # The score_cache stands in for the filter and the scores that these leave out.
        self.other_filters = [one for one in self.filters if one is not score_cache.filter]
        self.scorers = [
            (one, profile.weights[one.name])
            for one in profile.at["score"]
            if one not in (score_cache.fit, score_cache.balance) and one.scores(rules)
        ]
        self.scorers += [(one, 0) for one in profile.at["pre_score"] if one not in profile.at["score"]]
        self.reservers = at("reserve")
        self.binders = [(plugin, point) for point in _BINDING for plugin in at(point)]
        self.post_binders = at("post_bind")
        self.binds_at_once = not (self.reservers or self.binders or self.post_binders)
        self.direct = self.binds_at_once and not (self.pre_enqueuers or self.pre_filters)
        """Whether filtering and scoring are all that lies between a new pod and its node."""
        self.load_filters = [plugin for plugin in self.filters if not _is_static(plugin)]
        """Those whose answer can change when pods come and go."""

        deciders = (*self.pre_enqueuers, *self.pre_filters, *self.filters, *self.post_filters)
        self.shared = all(plugin.declared for plugin in deciders)
        """Whether one pod's failure stands for all with its template."""
        first = len(self.filters) - len(self.load_filters)
        self.by_room_alone = (
            "NodeResourcesFit" in [plugin.name for plugin in self.load_filters]
            and all(plugin.asks_for_room for plugin in self.filters[first:])
            and all(map(_is_static, self.pre_filters))
        )
        """Whether a failure lasts until some node has room for the requests."""
        self.only_room = (
            self.by_room_alone
            and self.load_filters == [score_cache.filter]
            and not any(isinstance(one, Guarded) for one in self.filters)
        )
        """Whether a `FilterCache` can stand in for the filters."""
        self._snapshot = snapshot
        self._filter_cache: FilterCache | None = None
        self.full_window = self.window(len(snapshot.nodes))

    def filter_cache(self, pod: Pod) -> FilterCache:
        """Pods of one priority share one if they ask the same of a node's labels and taints."""
        if self._filter_cache is None:
            snapshot, rules, fit = self._snapshot, pod.template.rules, self.score_cache.filter
            assert fit is not None
            make = partial(FilterCache, snapshot, self.other_filters, fit, pod)
            self._filter_cache = snapshot.memo((*self.filters, rules.nodes, rules.priority), make)
        return self._filter_cache

    def window(self, nodes: int) -> int:
        """Return after how many feasible nodes the search stops: upstream's numFeasibleNodesToFind."""
        if not self.profile.at["score"]:
            return 1
        if nodes < _FEWEST_FEASIBLE:
            return nodes
        percentage = self.profile.percentage or max(5, 50 - nodes // 125)
        return max(_FEWEST_FEASIBLE, nodes * percentage // 100)


def _is_static(plugin: BuiltIn) -> bool:
    return (plugin.inner if isinstance(plugin, Guarded) else plugin).reads is Reads.NODE_LABELS
