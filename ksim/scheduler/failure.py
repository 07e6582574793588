"""A failed attempt: its message, what could wake the pod, and whether other pods would fail alike."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ksim.cluster.cluster import Cluster
from ksim.cluster.peers import Ints
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Pod
from ksim.scheduler.builtin import BuiltIn, Change, On
from ksim.scheduler.cycle import Cycle, Search
from ksim.scheduler.filtering import Finding, counted, findings, unavailable
from ksim.scheduler.framework import Preemption
from ksim.scheduler.guarded import plugin_error
from ksim.scheduler.plan import Plan
from ksim.scheduler.preemption.view import ClusterView

NO_NODES = "no nodes available to schedule pods"


class Failure:
    __slots__ = ("hints_on", "lasting", "layout", "message", "plugins", "shared", "version", "wakes_on")

    def __init__(self, message: str, plugins: Iterable[BuiltIn]) -> None:
        self.message = message
        self.plugins = tuple(dict.fromkeys(plugins))
        """Those that rejected the pod. Only they are asked whether a change helps."""
        self.wakes_on = 0 if self.plugins else On.ANY
        self.hints_on = 0
        for plugin in self.plugins:
            self.wakes_on |= plugin.wakes_on
            self.hints_on |= plugin.hints_on
        self.shared = False
        """Whether every pod with this template fails alike while the snapshot is at `version`."""
        self.lasting = False
        """Whether that also holds later in this `layout`, until a node has room for the requests."""
        self.version = self.layout = -1

    def woken_by(self, pod: Pod, change: Change) -> bool:
        return bool(self.wakes_on & change.kind) or any(
            plugin.hints_on & change.kind and plugin.hint(pod, change) for plugin in self.plugins
        )


class Diagnosis(NamedTuple):
    failure: Failure
    findings: list[Finding]
    preemption: Preemption | None = None
    drop_nomination: bool = False
    retry_at: float | None = None


def diagnose(
    cluster: Cluster, progress: Progress, cycle: Cycle, plan: Plan, pod: Pod, search: Search
) -> Diagnosis:
    """Work out why no node passed, and run PostFilter. Nothing is evicted yet."""
    snapshot, size = cluster.snapshot, len(cluster.snapshot.nodes)
    if not size:
        return Diagnosis(Failure(NO_NODES, ()), [], drop_nomination=True)
    if search.refusal is not None:
        # DynamicResources runs first in PostFilter, and trips over the state that it never got to write.
        tail = " not found" if any(one.name == "DynamicResources" for one in plan.post_filters) else ""
        return Diagnosis(Failure(f"0/{size} nodes are available: {search.refusal}.{tail}", search.by), [])
    ahead = cycle.ahead_of(pod)
    found = findings(plan.filters, pod, search.nodes, ahead) if len(search.nodes) else []
    reasons = counted(found)
    if search.by:
        names = " ".join(sorted(plugin.name for plugin in search.by))
        reasons[f"node(s) didn't satisfy plugin(s) [{names}]"] += size - len(search.nodes)
    view = ClusterView(cluster, progress, plan.filters, pod, _resolvable(search, found), ahead)
    preemption = _post_filter(plan, pod, view)
    notes = "" if preemption or not view.notes else " " + ", ".join(view.notes)
    failure = Failure(
        unavailable(size, reasons.items()) + notes, (*search.by, *(one.plugin for one in found))
    )
    failure.shared = plan.shared and not (search.by or view.consulted or pod.nominated or preemption)
    failure.lasting = failure.shared and plan.by_room_alone
    failure.version, failure.layout = snapshot.version, snapshot.layout
    return Diagnosis(failure, found, preemption, view.found_nothing, view.retry_time)


def _resolvable(search: Search, found: list[Finding]) -> Ints:
    hopeful = np.ones(len(search.nodes), np.bool_)
    for finding in found:
        if not finding.resolvable:
            hopeful &= ~finding.mask
    return hopeful.nonzero()[0] if search.nodes.rows is None else np.sort(search.nodes.rows[hopeful])


def _post_filter(plan: Plan, pod: Pod, view: ClusterView) -> Preemption | None:
    for plugin in plan.post_filters:
        preemption = plugin.post_filter(pod, view)
        if preemption is not None:
            if plugin.name != "DefaultPreemption" and (fault := view.fault_in(preemption)):
                raise plugin_error(plugin.name, pod, view.now, fault)
            return preemption
    return None
