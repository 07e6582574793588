"""One try at placing one pod. It decides, and changes nothing in the cluster."""

import numpy as np

from ksim.api.pod import DEFAULT_SCHEDULER
from ksim.cluster.cluster import Cluster
from ksim.cluster.peers import Ints
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.filters import NodeStatus, Reasons, counted, node_statuses, unavailable
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.guarded import plugin_error
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.preemption.policy import HOPELESS
from ksim.scheduler.preemption.view import ClusterView
from ksim.scheduler.profiles.defaults import DEFAULT_WEIGHTS
from ksim.scheduler.profiles.profile import Profile
from ksim.scheduler.queue.failure import Diagnosis, Failure
from ksim.scheduler.schedule_one import SchedulingCycle, Search

Choice = tuple[Node, ActivePlugins]

_NO_NODES = "no nodes available to schedule pods"


class Attempts:
    def __init__(
        self, cluster: Cluster, progress: Progress, cycle: SchedulingCycle, profiles: dict[str, Profile]
    ) -> None:
        self.trying: Pod | None = None
        """The pod in PreFilter, if this is a real attempt and no what-if."""
        self._cluster, self._snapshot, self._progress = cluster, cluster.snapshot, progress
        self._cycle, self._profiles = cycle, profiles

    def plan(self, pod: Pod) -> ActivePlugins | None:
        """Return None if the pod names no running scheduler."""
        rules, size = pod.template.rules, pod.template.size
        if size.unusual and size.columns is None:
            # A resource that no node has gets its column now, so that no array changes shape in mid-attempt.
            self._snapshot.columns_of(size)
        plan = rules.cache.get(self)
        if type(plan) is ActivePlugins and plan.layout == self._snapshot.layout:
            return plan
        profile = self._profiles.get(rules.spec.scheduler_name or DEFAULT_SCHEDULER)
        if profile is None:
            return None
        plan = rules.cache[self] = ActivePlugins(profile, rules, self._snapshot)
        return plan

    def attempt(self, pod: Pod, earlier: Failure | None = None) -> Choice | Diagnosis:
        if earlier is not None and self._stands(earlier):
            return Diagnosis(earlier, repeat=True)
        plan, cycle = self.plan(pod), self._cycle
        assert plan is not None
        if known := self.known_failure(pod, earlier):
            return known
        search = cycle.everywhere
        if plan.pre_filters:
            self.trying = pod
            search = cycle.pre_filter(plan, pod)
            self.trying = None
        node = cycle.choose(plan, pod, search)
        return self.failed(plan, pod, search, earlier) if node is None else (node, plan)

    def known_failure(self, pod: Pod, earlier: Failure | None) -> Diagnosis | None:
        """Return how a pod of the same template failed, if nothing has changed since."""
        known = pod.template.cache.get(self)
        if type(known) is not Diagnosis or known.failure.version != self._snapshot.version or pod.nominated:
            return None
        return None if known.repeat and not self._repeats(earlier, known.failure.notes) else known

    def _repeats(self, earlier: Failure | None, notes: list[str] | None) -> bool:
        return earlier is not None and earlier.layout == self._snapshot.layout and earlier.notes == notes

    def failed(
        self, plan: ActivePlugins, pod: Pod, search: Search, earlier: Failure | None = None
    ) -> Diagnosis:
        """End an attempt in which no node passed."""
        diagnosis = self.diagnose(plan, pod, search, earlier)
        if diagnosis.failure.shared:
            pod.template.cache[self] = diagnosis
        return diagnosis

    def _stands(self, earlier: Failure) -> bool:
        """Whether a pod that stands alone is sure to fail as it did."""
        snapshot, row = self._snapshot, earlier.pinned
        if row is None:
            return earlier.vigil is not None and earlier.vigil.holds()
        if earlier.layout != snapshot.layout or snapshot.load_versions[row] > earlier.version:
            return False
        self._cycle.cursor = (self._cycle.cursor + 1) % len(snapshot.nodes)
        return True

    def diagnose(
        self, plan: ActivePlugins, pod: Pod, search: Search, earlier: Failure | None = None
    ) -> Diagnosis:
        """Work out why no node passed, and run PostFilter.

        A pod that again lacks only room, and fares as before in PostFilter, keeps its `earlier` message.
        """
        snapshot, size = self._snapshot, len(self._snapshot.nodes)
        if not size:
            return Diagnosis(Failure(_NO_NODES, ()), drop_nomination=True)
        if search.refusal is not None:
            # After an earlier plugin's refusal, DynamicResources trips over the state that it never wrote.
            trips = any(one.name == "DynamicResources" for one in plan.post_filters)
            tail = " not found" if trips and search.by[0].name in DEFAULT_WEIGHTS else ""
            return Diagnosis(Failure(f"0/{size} nodes are available: {search.refusal}.{tail}", search.by))
        ahead = self._cycle.ahead_of(pod)
        by_room = plan.by_room_alone and not search.by
        check = plan.filter_cache(pod) if by_room and plan.only_room else None
        found: list[NodeStatus] = []

        def resolvable() -> Ints:
            found.extend(node_statuses(plan.filters, pod, search.nodes, ahead))
            return _resolvable(search, found)

        rows = snapshot.memo((plan, pod.template), resolvable) if by_room else resolvable()
        view = ClusterView(self._cluster, self._progress, plan.filters, pod, rows, ahead, check)
        preemption = _post_filter(plan, pod, view)
        notes = [] if preemption else view.notes
        repeat = by_room and self._repeats(earlier, notes)
        if repeat and earlier is not None:
            failure = Failure(earlier.message, earlier.plugins)
        else:
            reasons, plugins = (
                check.reasons(pod, ahead)
                if check
                else _reasons(size, search, found or node_statuses(plan.filters, pod, search.nodes, ahead))
            )
            tail = ", ".join([note + view.why_impossible() if note == HOPELESS else note for note in notes])
            failure = Failure(f"{unavailable(size, tuple(reasons))} {tail}".rstrip(), plugins)
        failure.shared = plan.shared and not (search.by or view.consulted or pod.nominated or preemption)
        failure.lasting = failure.shared and by_room
        failure.version, failure.layout, failure.notes = snapshot.version, snapshot.layout, notes
        if by_room and plan.shared and not (preemption or failure.shared):
            failure.vigil = view.vigil(self._cycle.ahead_of)
        elif search.by and len(search.nodes) == 1 and plan.shared and plan.by_room_alone:
            failure.pinned = None if view.consulted or pod.nominated else search.nodes.node(0).row
        return Diagnosis(failure, preemption, view.found_nothing, view.retry_time, repeat)


def _resolvable(search: Search, found: list[NodeStatus]) -> Ints:
    hopeful = np.ones(len(search.nodes), np.bool_)
    for status in found:
        if not status.resolvable:
            hopeful &= ~status.mask
    return hopeful.nonzero()[0] if search.nodes.rows is None else np.sort(search.nodes.rows[hopeful])


def _post_filter(plan: ActivePlugins, pod: Pod, view: ClusterView) -> Preemption | None:
    for plugin in plan.post_filters:
        preemption = plugin.post_filter(pod, view)
        if preemption is not None:
            if plugin.name != "DefaultPreemption" and (fault := view.fault_in(preemption)):
                raise plugin_error(plugin.name, pod, view.now, fault)
            return preemption
    return None


def _reasons(size: int, search: Search, found: list[NodeStatus]) -> tuple[Reasons, tuple[BuiltIn, ...]]:
    reasons = counted(found)
    if search.by:
        names = " ".join(sorted(plugin.name for plugin in search.by))
        reasons[f"node(s) didn't satisfy plugin(s) [{names}]"] += size - len(search.nodes)
    return list(reasons.items()), (*search.by, *(status.plugin for status in found))
