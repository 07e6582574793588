"""Whether a pod fits on a node, and why not."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ksim.api.kubernetes.pod import DEFAULT_SCHEDULER
from ksim.cluster.cache.peers import Mask
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.engine.transient import Cache
from ksim.scheduler.fit.active_plugins import ActivePlugins, Needs
from ksim.scheduler.fit.filters import NodeStatus, node_statuses, run_filter_plugins
from ksim.scheduler.fit.nominator import Nominated, Nominator
from ksim.scheduler.fit.score_cache import ScoreCache
from ksim.scheduler.framework.builtin import BuiltIn, Profile
from ksim.scheduler.framework.interface import Only
from ksim.scheduler.framework.nodes import Nodes


class PreFilterResult(NamedTuple):
    """The nodes that PreFilter left to be searched."""

    nodes: Nodes
    by: tuple[BuiltIn, ...] = ()
    """The plugins that narrowed them, or the one that refused the pod."""
    refusal: str | None = None


class FitChecker:
    """Runs the PreFilter and Filter plugins of a pod's profile, with room left for nominated pods."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes_by_name, self.snapshot = cluster.nodes, cluster.snapshot
        self.nominator = Nominator(cluster.snapshot)
        self.all_nodes = PreFilterResult(Nodes(cluster.snapshot))
        self.profiles: dict[str, Profile] = {}
        self._score_caches: dict[str, ScoreCache] = {}
        self._active = Cache[Needs, ActivePlugins]()

    def add_profile(self, profile: Profile) -> None:
        self.profiles[profile.name] = profile
        self._score_caches[profile.name] = ScoreCache(self.snapshot, profile)
        self.snapshot.note_features()

    def plugins_for(self, pod: Pod) -> ActivePlugins:
        """A pod that names no running scheduler is judged by the first profile, if anyone asks."""
        rules, size = pod.template.rules, pod.template.size
        if size.unusual and size.columns is None:
            # A resource that no node has gets its column now, so that no array changes shape in mid-attempt.
            self.snapshot.columns_of(size)
        plugins = rules.cache.get(self)
        if type(plugins) is ActivePlugins and plugins.version == self.snapshot.plugins_version:
            return plugins
        if type(plugins) is not ActivePlugins or plugins.features_version != self.snapshot.features_version:
            name = rules.spec.scheduler_name or DEFAULT_SCHEDULER
            needs = Needs.of(self.profiles.get(name) or next(iter(self.profiles.values())), rules)
            plugins = self._active.get(needs)
            if plugins is None or plugins.features_version != self.snapshot.features_version:
                cache = self._score_caches[needs.profile.name]
                plugins = self._active[needs] = ActivePlugins(needs, cache, self.snapshot)
            rules.cache[self] = plugins
        if plugins.version != self.snapshot.plugins_version:
            plugins.note_layout()
        return plugins

    def run_pre_filter_plugins(self, plugins: ActivePlugins, pod: Pod) -> PreFilterResult:
        by: list[BuiltIn] = []
        names: list[str] = []
        for plugin in plugins.pre_filters:
            answer = plugin.pre_filter(pod, self.all_nodes.nodes)
            if isinstance(answer, Only):
                names = [name for name in answer.names if not by or name in names]
                by.append(plugin)
            elif answer is not None:
                return PreFilterResult(Nodes.of(self.snapshot), (plugin,), answer)
        if not by:
            return self.all_nodes
        nodes = filter(None, map(self._nodes_by_name.get, dict.fromkeys(names)))
        return PreFilterResult(Nodes.of(self.snapshot, *nodes), tuple(by))

    def fits(self, plugins: ActivePlugins, pod: Pod, node: Node, *, nominees: bool = True) -> bool:
        """Without `nominees`, no room is kept for nominated pods."""
        if node.row < 0:
            return False
        if plugins.only_room:
            barred = plugins.filter_cache(pod).barred
            return not barred[node.row] and self.has_room(pod, node, nominees=nominees)
        ahead = self.nominator.ahead_of(pod) if nominees else None
        return not run_filter_plugins(plugins.filters, pod, Nodes.of(self.snapshot, node), ahead)[0]

    def has_room(self, pod: Pod, node: Node, without: Iterable[Pod] = (), *, nominees: bool = True) -> bool:
        """Whether its requests fit there, once these pods have left."""
        columns_of, room = self.snapshot.columns_of, self.snapshot.free[:, node.row].tolist()
        for other in without:
            for index, amount in columns_of(other.template.size):
                room[index] += amount
        for other in (
            self.nominator.ahead_on(pod, node) if nominees and node in self.nominator.by_node else ()
        ):
            for index, amount in columns_of(other.template.size):
                room[index] -= amount
        for index, amount in columns_of(pod.template.size):  # noqa: SIM110 - a generator is slower
            if amount > room[index]:
                return False
        return True

    def rejected_rows(
        self, filters: list[BuiltIn], pod: Pod, candidates: PreFilterResult, nominated: Nominated | None
    ) -> Mask:
        """Return, for every row of the snapshot, whether it fails or is no candidate. Do not write to it."""
        if candidates is self.all_nodes:
            return run_filter_plugins(filters, pod, candidates.nodes, nominated)
        by_row = np.ones(len(self.snapshot.nodes), np.bool_)
        if len(candidates.nodes):
            by_row[candidates.nodes.rows] = run_filter_plugins(filters, pod, candidates.nodes, nominated)
        return by_row

    def statuses(self, plugins: ActivePlugins, pod: Pod, candidates: PreFilterResult) -> list[NodeStatus]:
        """Return why each of the candidates fails that does."""
        return node_statuses(plugins.filters, pod, candidates.nodes, self.nominator.ahead_of(pod))
