"""The plugins that matter to a pod. A plugin that a pod does not use costs it nothing."""

from functools import partial
from typing import NamedTuple

from ksim.api.kubernetes.pod import DEFAULT_SCHEDULER
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Pod
from ksim.cluster.rules import NodeRules, Rules
from ksim.engine.transient import Cache
from ksim.scheduler.fit.filter_cache import FilterCache
from ksim.scheduler.fit.score_cache import ScoreCache
from ksim.scheduler.framework.builtin import BuiltIn, Profile
from ksim.scheduler.framework.guarded import Guarded

_MOST_KEPT = 1024


class Needs(NamedTuple):
    """Which plugins of a profile could matter to one set of rules. Upstream would skip the others."""

    profile: Profile
    is_running: bool
    """Whether this is the scheduler that the pod names."""
    used: tuple[BuiltIn, ...]
    scoring: tuple[BuiltIn, ...]

    @classmethod
    def of(cls, profile: Profile, rules: Rules) -> "Needs":
        return cls(
            profile,
            profile.name == (rules.spec.scheduler_name or DEFAULT_SCHEDULER),
            tuple([plugin for plugin in profile.plugins.values() if plugin.applies(rules)]),
            tuple([plugin for plugin in profile.at["score"] if plugin.scores(rules)]),
        )


class ActivePlugins:
    """The plugins at each extension point, for all pods with the same needs, in one `features_version`."""

    def __init__(self, needs: Needs, score_cache: ScoreCache, snapshot: Snapshot) -> None:
        profile, self.is_running, used, scoring = needs

        def at(point: str) -> list[BuiltIn]:
            return list(filter(used.__contains__, profile.at[point]))

        self.profile, self.score_cache, self._snapshot = profile, score_cache, snapshot
        self.features_version = snapshot.features_version
        self.pre_enqueuers, self.pre_filters = at("pre_enqueue"), at("pre_filter")
        self.filters, self.post_filters = at("filter"), at("post_filter")
        # The score cache stands in for the filter and the scores that these two leave out.
        self.other_filters = [plugin for plugin in self.filters if plugin is not score_cache.filter]
        self.scorers = [
            (plugin, profile.weights[plugin.name])
            for plugin in scoring
            if plugin not in (score_cache.fit, score_cache.balance)
        ]
        self.scorers += [
            (plugin, 0) for plugin in profile.at["pre_score"] if plugin not in profile.at["score"]
        ]
        self.reservers, self.post_binders = at("reserve"), at("post_bind")
        self.binders = [(plugin, point) for point in ("permit", "pre_bind", "bind") for plugin in at(point)]
        self.binds_at_once = not (self.reservers or self.binders or self.post_binders)

        deciders = (*self.pre_enqueuers, *self.pre_filters, *self.filters, *self.post_filters)
        self.declared = all(plugin.declared for plugin in deciders)
        """Whether pods of one template get one answer, for as long as the snapshot stays as it is."""
        by_load = [plugin for plugin in self.filters if not plugin.is_static]
        self.by_room_alone = (
            "NodeResourcesFit" in [plugin.name for plugin in by_load]
            and all(plugin.asks_for_room for plugin in self.filters[-len(by_load) :])
            and all(plugin.is_static for plugin in self.pre_filters)
        )
        """Whether a failure lasts until some node has room for the requests."""
        self.only_room = (
            self.by_room_alone
            and by_load == [score_cache.filter]
            and not any(isinstance(plugin, Guarded) for plugin in self.filters)
        )
        """Whether a `FilterCache` can stand in for the filters."""
        self.note_layout()

    def note_layout(self) -> None:
        self.version = self._snapshot.plugins_version
        self.nodes_to_find = self.profile.num_feasible_nodes_to_find(len(self._snapshot.nodes))
        self._filter_caches = Cache[tuple[NodeRules, int], FilterCache]()

    def filter_cache(self, pod: Pod) -> FilterCache:
        """Pods of one priority share one if they ask the same of a node's labels and taints."""
        rules = pod.template.rules
        cache = self._filter_caches.get(key := (rules.nodes, rules.priority))
        if cache is None:
            snapshot, fit = self._snapshot, self.score_cache.filter
            assert fit is not None
            make = partial(FilterCache, snapshot, self.other_filters, fit, pod)
            if len(self._filter_caches) >= _MOST_KEPT:
                self._filter_caches.clear()
            cache = self._filter_caches[key] = snapshot.memo((*self.filters, *key), make)
        return cache
