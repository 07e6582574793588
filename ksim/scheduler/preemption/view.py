"""What a preemption policy sees of the cluster. It can change nothing through this."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ksim.api.values.quantity import PODS
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import gpus_held
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Pod
from ksim.scheduler.fit.filter_cache import FilterCache
from ksim.scheduler.fit.filters import count_reasons, node_statuses, run_filter_plugins, unavailable
from ksim.scheduler.fit.nominator import Nominated
from ksim.scheduler.fit.room import any_below, by_importance, kept_room, room_below, start_of
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import Preemption, retry_time
from ksim.scheduler.framework.nodes import NodeInfo, Nodes, Removal
from ksim.scheduler.preemption.victims import Room, Victims, guarding, stopped_with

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
        nominated: Nominated | None,
        cache: FilterCache | None,
    ) -> None:
        self._cluster, self._snapshot, self._progress = cluster, cluster.snapshot, progress
        self._filters, self._pod, self._nominated = filters, pod, nominated
        self._cache = cache
        self._possible: Ints | None = None
        self._guards = cluster.scenario.spec.scheduler.guards
        self.resolvable = resolvable
        """The rows whose failure taking pods off could mend."""
        self.notes: list[str] = []
        """What PostFilter adds to the FailedScheduling message."""
        self.consulted = False
        """A policy was asked, so another pod with this template may fare differently."""
        self.found_nothing = False
        self.retry_at: float | None = None
        self.spared: set[Pod] = set()

    @property
    def now(self) -> float:
        return self._cluster.clock.now

    @property
    def nodes(self) -> Nodes:
        """The nodes on which the pod would fit if all pods of lower priority left."""
        return Nodes(self._snapshot, self.possible)

    def evictable(self, node: NodeInfo) -> list[Pod]:
        """Return the pods that may be victims there: of lower priority, and under no guard."""
        return [pod for pod in node.pods if pod.priority < self._pod.priority and not self.is_guarded(pod)]

    def fits(self, pod: Pod, node: NodeInfo, without: Iterable[Pod] = ()) -> bool:
        """Run the real filters for the waiting pod, with these pods taken off the node."""
        if pod is not self._pod:
            raise ValueError("fits() answers only for the waiting pod")
        gone = [victim for victim in dict.fromkeys(without) if victim in node.record.held]
        return not self._fails(Nodes.of(self._snapshot, node.record).with_pods([gone], -1))[0]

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
        victims = self.dry_run_preemption(self.possible, order, spare)
        return [Preemption(victims.nodes[at], victims.on(at)) for at in victims.helps.nonzero()[0].tolist()]

    def stopped(self, victims: Iterable[Pod]) -> list[Pod]:
        """Return the pods that evicting these stops: their whole gangs, but none that is leaving already."""
        return [pod for pod in stopped_with(victims) if pod.terminating is None]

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
        self.retry_at = retry_time(self.now, seconds, self.retry_at)

    # The rest is for the scheduler.

    @property
    def possible(self) -> Ints:
        if self._possible is None:
            snapshot, pod, cache = self._snapshot, self._pod, self._cache
            if not (any_below(snapshot, pod.priority) and len(self.resolvable)):
                self._possible = _NO_ROWS
            elif cache is not None:
                room = room_below(snapshot, pod.priority, cache.unbarred)
                self._possible = cache.shortages(pod, self._nominated, room).passing()
            else:
                self._possible = self.resolvable[~self._fails(self._emptied)]
        return self._possible

    def dry_run_preemption(
        self, rows: Ints, key: Callable[[Pod], Any] | None = None, spare: Callable[[Pod], bool] | None = None
    ) -> Victims:
        def is_spared(pod: Pod) -> bool:
            kept = self.is_guarded(pod) or bool(spare and spare(pod))
            if kept:
                self.spared.add(pod)
            return kept

        guarded = spare or self._guards.immunity or self._guards.max_preemptions is not None
        victims = Victims(self._snapshot, rows, self._pod.priority, is_spared if guarded else None)
        cache = self._cache
        judge = (
            self._fails
            if cache is None
            else Room(cache.needs(self._pod), kept_room(self._snapshot, self._nominated))
        )
        victims.select_victims_on_nodes(judge, self._cluster.budgets, key)
        return victims

    def why_impossible(self) -> str:
        """Return upstream's text for a search that found no candidate."""
        size, hopeful = len(self._snapshot.nodes), len(self.resolvable)
        reasons: dict[str, int] = {}
        if hopeful and any_below(self._snapshot, self._pod.priority):
            emptied = self._emptied
            with_victims = (emptied.free_matrix()[2] != self._snapshot.free[2, self.resolvable]).nonzero()[0]
            hopeful -= len(with_victims)
            reasons = count_reasons(
                node_statuses(self._filters, self._pod, emptied.subset(with_victims), self._nominated)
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
            if self.is_guarded(victim):
                return f"its victim {victim} is protected by scheduler.guards. Choose among evictable(node)."
        if answer.node.record.row < 0 or not self.fits(self._pod, answer.node, answer.victims):
            return f"its victims free too little: the pod still does not fit on {answer.node.name}."
        return None

    def is_guarded(self, pod: Pod) -> bool:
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
        return run_filter_plugins(self._filters, self._pod, nodes, self._nominated)

    @cached_property
    def _emptied(self) -> Nodes:
        """The resolvable nodes, each without its pods of lower priority."""
        snapshot, rows, priority = self._snapshot, self.resolvable, self._pod.priority

        def lower(row: int) -> list[Pod]:
            return [pod for pod in by_importance(snapshot.nodes[row]) if pod.priority < priority]

        room, slots = room_below(snapshot, priority, rows).take(rows, axis=1), snapshot.index(PODS)
        return Nodes(snapshot, rows, room, (Removal(rows, lower, room[slots] > snapshot.free[slots, rows]),))
