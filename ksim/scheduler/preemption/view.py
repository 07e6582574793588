"""What a preemption policy sees of the cluster. It can change nothing through this."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ksim.cluster.clock import rounded
from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import gpus_held
from ksim.cluster.peers import Ints, Mask
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Pod
from ksim.scheduler.fit.filter_cache import FilterCache, kept_room
from ksim.scheduler.fit.filters import Nominated, counted, node_statuses, run_filter_plugins, unavailable
from ksim.scheduler.fit.room import any_below, by_importance, room_below, start_of
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.framework.nodes import Layer, NodeInfo, Nodes
from ksim.scheduler.preemption.victims import Room, Victims, guarding
from ksim.scheduler.queue.retry_when import Vigil

_NO_ROWS: Ints = np.zeros(0, np.int64)
_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_NO_VICTIMS = "No preemption victims found for incoming pod"


class ClusterView:
    """The cluster at the moment when one pod has found no node."""

    def __init__(
        self,
        cluster: Cluster,
        progress: Progress,
        filters: list[BuiltIn],
        pod: Pod,
        resolvable: Ints,
        ahead: Nominated | None,
        check: FilterCache | None,
    ) -> None:
        self._cluster, self._snapshot, self._progress = cluster, cluster.snapshot, progress
        self._filters, self._pod, self._ahead = filters, pod, ahead
        self._check = check
        self._possible: Ints | None = None
        self._guards = cluster.scenario.spec.scheduler.guards
        self.resolvable = resolvable
        """The rows whose failure taking pods off could mend."""
        self.notes: list[str] = []
        """What PostFilter adds to the FailedScheduling message."""
        self.consulted = False
        """A policy was asked, so another pod with this template may fare differently."""
        self.found_nothing = False
        self.retry_time: float | None = None
        self._spared: set[Pod] = set()

    @property
    def now(self) -> float:
        return self._cluster.clock.now

    @property
    def nodes(self) -> Nodes:
        """The nodes on which the pod would fit if all pods of lower priority left."""
        return Nodes(self._snapshot, self.possible)

    def evictable(self, node: NodeInfo) -> list[Pod]:
        """Return the pods that may be victims there: of lower priority, and under no guard."""
        return [pod for pod in node.pods if pod.priority < self._pod.priority and not self._is_guarded(pod)]

    def fits(self, pod: Pod, node: NodeInfo, without: Iterable[Pod] = ()) -> bool:
        """Run the real filters for the waiting pod, with these pods taken off the node."""
        if pod is not self._pod:
            raise ValueError("fits() answers only for the waiting pod")
        gone = [victim for victim in dict.fromkeys(without) if victim in node.record.held]
        return not self._fails(Nodes(self._snapshot, np.array([node.record.row])).with_pods([gone], -1))[0]

    def candidates(
        self, key: Callable[[Pod], Any] | None = None, spare: Callable[[Pod], bool] | None = None
    ) -> list[Preemption]:
        """Return each node's minimal victims, low `key` first, and none that `spare` keeps.

        With no key the order is upstream's. Otherwise pods that are leaving already are taken first.
        Pods that a budget guards are always taken last.
        """
        if not len(self.possible):
            return []
        order = None if key is None else lambda pod: (pod.terminating is None, key(pod))
        victims = self.victims(self.possible, order, spare)
        return [Preemption(victims.nodes[at], victims.on(at)) for at in victims.helps.nonzero()[0].tolist()]

    def stopped(self, victims: Iterable[Pod]) -> list[Pod]:
        """Return the pods that evicting these stops: their whole gangs, but none that is leaving already."""
        jobs = (one.work.members if one.work and one.work.members else (one,) for one in victims)
        pods = dict.fromkeys(pod for job in jobs for pod in job)
        return [pod for pod in pods if pod.terminating is None and (pod.node or pod.assumed)]

    def gpus(self, pod: Pod) -> float:
        """Return how many GPUs it holds. One that it shares counts as its part."""
        return gpus_held(pod.template.size)

    def grace(self, pod: Pod) -> float:
        """Return the most seconds that it may take to stop."""
        return pod.template.rules.spec.termination_grace_period_seconds

    def age(self, pod: Pod) -> float:
        """Return the seconds since it started."""
        return max(0.0, self.now - start_of(pod))

    def unsaved(self, pod: Pod) -> float:
        """Return the seconds of running time that evicting it now would waste, its shutdown included."""
        return self._progress.unsaved(pod)

    def oracle_remaining(self, pod: Pod) -> float:
        """Return the seconds of work left, or infinity. No real scheduler knows this."""
        return self._progress.remaining(pod)

    def disruptions_allowed(self, pod: Pod) -> int | None:
        """Return what the tightest of its disruption budgets allows, or None if it has none."""
        return min((budget.allowed for budget in guarding(self._cluster.budgets, pod)), default=None)

    def retry_in(self, seconds: float) -> None:
        """Be asked again after this long.

        Until then it is asked only if a node changes, and has room without pods that `spare` did not keep.
        """
        if not 0 < seconds < math.inf:
            raise ValueError(f"retry_in({seconds!r}): give a finite number of seconds above 0")
        time = self.now + max(seconds, 1e-6)
        self.retry_time = min(time, self.retry_time or time)

    # The rest is for the scheduler.

    @property
    def possible(self) -> Ints:
        if self._possible is None:
            snapshot, pod, check = self._snapshot, self._pod, self._check
            if not (any_below(snapshot, pod.priority) and len(self.resolvable)):
                self._possible = _NO_ROWS
            elif check is not None:
                self._possible = check.verdicts(
                    pod, self._ahead, room_below(snapshot, pod.priority)
                ).passing()
            else:
                self._possible = self.resolvable[~self._fails(self._emptied)]
        return self._possible

    def victims(
        self, rows: Ints, key: Callable[[Pod], Any] | None = None, spare: Callable[[Pod], bool] | None = None
    ) -> Victims:
        def spared(pod: Pod) -> bool:
            kept = self._is_guarded(pod) or bool(spare and spare(pod))
            if kept:
                self._spared.add(pod)
            return kept

        guarded = spare or self._guards.immunity or self._guards.max_preemptions is not None
        victims = Victims(self._snapshot, rows, self._pod.priority, spared if guarded else None)
        check = self._check
        judge = (
            self._fails
            if check is None
            else Room(check.needs(self._pod), kept_room(self._snapshot, self._ahead))
        )
        victims.minimise(judge, self._cluster.budgets, key)
        return victims

    def vigil(self, ahead_of: Callable[[Pod], Nominated | None]) -> Vigil | None:
        """Return what the pod waits for, now that PostFilter has evicted nothing for it."""
        if self._pod.nominated is not None and not self.found_nothing:
            until, spared = math.inf, None
        elif self._pod.nominated is None and self.retry_time is not None:
            until, spared = rounded(self.retry_time), self._spared
        else:
            return None
        snapshot = self._snapshot
        return Vigil(
            self._cluster,
            self._pod,
            ahead_of,
            until,
            spared,
            snapshot.version,
            snapshot.layout,
            self._pod.nominated,
        )

    def why_impossible(self) -> str:
        """Return upstream's text for a search that found no candidate."""
        size, hopeful = len(self._snapshot.nodes), len(self.resolvable)
        reasons: dict[str, int] = {}
        if hopeful and any_below(self._snapshot, self._pod.priority):
            emptied = self._emptied
            with_victims = (emptied.free_matrix()[2] != self._snapshot.free[2, self.resolvable]).nonzero()[0]
            hopeful -= len(with_victims)
            reasons = counted(
                node_statuses(self._filters, self._pod, emptied.subset(with_victims), self._ahead)
            )
        unhelped = size - len(self.resolvable)
        return unavailable(size, ((_NOT_HELPFUL, unhelped), (_NO_VICTIMS, hopeful), *reasons.items()))

    def fault_in(self, answer: Preemption) -> str | None:
        """Say what makes a policy's answer impossible, if anything."""
        for victim in answer.victims:
            node = victim.assumed or victim.node
            if node is None or victim not in node.held:
                return f"its victim {victim} is not running on any node."
            if victim.priority >= self._pod.priority:
                return f"its victim {victim} has priority {victim.priority}, not below {self._pod.priority}."
            if self._is_guarded(victim):
                return f"its victim {victim} is protected by scheduler.guards. Choose among evictable(node)."
        if answer.node.record.row < 0 or not self.fits(self._pod, answer.node, answer.victims):
            return f"its victims free too little: the pod still does not fit on {answer.node.name}."
        return None

    def _is_guarded(self, pod: Pod) -> bool:
        guards = self._guards
        if pod.terminating is not None:
            return False
        if (
            guards.max_preemptions is not None
            and (pod.work.preemptions if pod.work else 0) >= guards.max_preemptions
        ):
            return True
        left = guards.immunity - self.age(pod)
        if left > 1e-7:
            self.retry_in(left)
        return left > 1e-7

    def _fails(self, nodes: Nodes) -> Mask:
        return run_filter_plugins(self._filters, self._pod, nodes, self._ahead)

    @cached_property
    def _emptied(self) -> Nodes:
        """The resolvable nodes, each without its pods of lower priority."""
        snapshot, rows, priority = self._snapshot, self.resolvable, self._pod.priority

        def lower(row: int) -> list[Pod]:
            return [pod for pod in by_importance(snapshot.nodes[row]) if pod.priority < priority]

        layer = Layer.of(lambda: [lower(row) for row in rows.tolist()], -1)
        return Nodes(snapshot, rows, room_below(snapshot, priority).take(rows, axis=1), (layer,))
