"""Why no node passed, what PostFilter makes of that, and when it is worth trying again."""

import numpy as np

from ksim.cluster.cache.peers import Ints
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Pod
from ksim.cluster.template import Template
from ksim.engine.clock import rounded
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.checker import FitChecker, PreFilterResult
from ksim.scheduler.fit.filters import NodeStatus, Reasons, count_reasons, unavailable
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.guarded import Guarded, plugin_error
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.preemption.policy import HOPELESS, PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView
from ksim.scheduler.queue.retry_when import FitError, RetryWhen


class Diagnoser:
    """Makes the FitError of a failed attempt. It changes nothing in the cluster."""

    def __init__(self, cluster: Cluster, progress: Progress, fit: FitChecker) -> None:
        self._cluster, self._snapshot, self._progress, self._fit = cluster, cluster.snapshot, progress, fit
        self.recent: dict[Template, FitError] = {}
        """The errors that hold for every pod of a template, while the snapshot is at `_version`."""
        self._version = -1
        self._policy_called: bool | None = None
        """Whether a preemption policy has had a say. None until some pod has found no node."""

    def idle_policies(self) -> list[str]:
        """Return the preemption policies that were chosen and never called, although pods had to wait."""
        if self._policy_called is not False:
            return []
        names = {
            plugin.name
            for profile in self._fit.profiles.values()
            for plugin in profile.at["post_filter"]
            if isinstance(plugin.inner if isinstance(plugin, Guarded) else plugin, PreemptionPolicy)
        }
        return sorted(names - {"DefaultPreemption", "NoPreemption"})

    def known_failure(self, pod: Pod, earlier: FitError | None) -> FitError | None:
        """Return how a pod of the same template failed, if nothing has changed since."""
        if self._version != self._snapshot.version:
            self.recent.clear()
        known = self.recent.get(pod.template)
        if known is None or pod.nominated or (known.is_repeat and not self._repeats(earlier, known.notes)):
            return None
        return known

    def remember(self, pod: Pod, error: FitError) -> FitError:
        if error.retry_when.for_template:
            if self._version != self._snapshot.version:
                self.recent, self._version = {}, self._snapshot.version
            self.recent[pod.template] = error
        return error

    def diagnose(
        self, plugins: ActivePlugins, pod: Pod, candidates: PreFilterResult, earlier: FitError | None = None
    ) -> FitError:
        """A pod that again lacks only room, and fares as before in PostFilter, keeps its earlier message."""
        snapshot, size = self._snapshot, len(self._snapshot.nodes)
        if not size:
            return FitError("no nodes available to schedule pods", RetryWhen(()), drops_nomination=True)
        if candidates.refusal is not None:
            # After an earlier plugin's refusal, DynamicResources trips over the state that it never wrote.
            trips = any(plugin.name == "DynamicResources" for plugin in plugins.post_filters)
            tail = " not found" if trips and candidates.by[0].in_tree else ""
            message = f"0/{size} nodes are available: {candidates.refusal}.{tail}"
            return FitError(message, RetryWhen(candidates.by))
        nominated = self._fit.nominator.ahead_of(pod)
        lacks_room = plugins.by_room_alone and not candidates.by
        cache = plugins.filter_cache(pod) if lacks_room and plugins.only_room else None
        statuses: list[NodeStatus] = []

        def find_resolvable() -> Ints:
            statuses.extend(self._fit.statuses(plugins, pod, candidates))
            return _nodes_where_preemption_might_help(candidates, statuses)

        rows = snapshot.memo((plugins, pod.template), find_resolvable) if lacks_room else find_resolvable()
        view = ClusterView(self._cluster, self._progress, plugins.filters, pod, rows, nominated, cache)
        preemption = _run_post_filter_plugins(plugins, pod, view)
        self._policy_called = self._policy_called or view.consulted
        notes = [] if preemption else view.notes
        is_repeat = lacks_room and self._repeats(earlier, notes)
        if is_repeat and earlier is not None:
            message, rejecters = earlier.message, earlier.retry_when.plugins
        else:
            reasons, rejecters = (
                cache.reasons(pod, nominated)
                if cache
                else _reasons(size, candidates, statuses or self._fit.statuses(plugins, pod, candidates))
            )
            tail = ", ".join([note + view.why_impossible() if note == HOPELESS else note for note in notes])
            message = f"{unavailable(size, tuple(reasons))} {tail}".rstrip()
        retry_when = RetryWhen(rejecters, snapshot.layout, snapshot.version)
        if plugins.declared and not preemption:
            _narrow(retry_when, plugins, pod, candidates, view)
        return FitError(message, retry_when, notes, preemption, view.found_nothing, view.retry_at, is_repeat)

    def view_for(self, pod: Pod) -> ClusterView:
        """Return a view with no nodes to search, for a policy that judges the whole cluster."""
        filters, rows = self._fit.plugins_for(pod).filters, np.zeros(0, np.int64)
        return ClusterView(self._cluster, self._progress, filters, pod, rows, None, None)

    def _repeats(self, earlier: FitError | None, notes: list[str] | None) -> bool:
        return bool(earlier and earlier.retry_when.layout == self._snapshot.layout and earlier.notes == notes)


def _narrow(
    retry_when: RetryWhen, plugins: ActivePlugins, pod: Pod, candidates: PreFilterResult, view: ClusterView
) -> None:
    """Note what is known beyond the queueing hints, for a pod that has not just preempted."""
    is_plain = not (view.consulted or pod.nominated)
    retry_when.for_template = is_plain and not candidates.by
    if not plugins.by_room_alone:
        return
    if candidates.by:  # such as a DaemonSet's pod
        if is_plain and len(candidates.nodes) == 1:
            retry_when.needs_room, retry_when.only_node = True, candidates.nodes.node(0)
    elif is_plain:
        retry_when.needs_room = True
    elif pod.nominated is not None:
        if not view.found_nothing:  # It awaits its victims.
            retry_when.needs_room, retry_when.nominated = True, pod.nominated
    elif view.retry_at is not None:  # Its policy chose to wait.
        retry_when.needs_room, retry_when.spared = True, view.spared
        retry_when.until = rounded(view.retry_at)


def _nodes_where_preemption_might_help(candidates: PreFilterResult, statuses: list[NodeStatus]) -> Ints:
    hopeful, rows = np.ones(len(candidates.nodes), np.bool_), candidates.nodes.rows
    for status in statuses:
        if not status.resolvable:
            hopeful &= ~status.mask
    return hopeful.nonzero()[0] if rows is None else np.sort(rows[hopeful])


def _run_post_filter_plugins(plugins: ActivePlugins, pod: Pod, view: ClusterView) -> Preemption | None:
    for plugin in plugins.post_filters:
        preemption = plugin.post_filter(pod, view)
        if preemption is not None:
            if plugin.name != "DefaultPreemption" and (fault := view.fault_in(preemption)):
                raise plugin_error(plugin.name, pod, view.now, fault)
            return preemption
    return None


def _reasons(
    size: int, candidates: PreFilterResult, statuses: list[NodeStatus]
) -> tuple[Reasons, tuple[BuiltIn, ...]]:
    reasons = count_reasons(statuses)
    if candidates.by:
        names = " ".join(sorted(plugin.name for plugin in candidates.by))
        reasons[f"node(s) didn't satisfy plugin(s) [{names}]"] += size - len(candidates.nodes)
    return list(reasons.items()), (*candidates.by, *(status.plugin for status in statuses))
