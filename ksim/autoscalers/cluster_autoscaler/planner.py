"""Which nodes are unneeded, since when, and why each of the others is kept."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from math import ceil
from operator import attrgetter
from typing import NamedTuple

from ksim.api.kubernetes.node import Taint
from ksim.api.values.units import format_duration
from ksim.autoscalers.cluster_autoscaler.cluster_state import ClusterStateRegistry
from ksim.autoscalers.cluster_autoscaler.drainability import Drainability, Reason, counted_pods, to_move
from ksim.autoscalers.cluster_autoscaler.eligibility import Eligibility
from ksim.autoscalers.cluster_autoscaler.groups import Pool
from ksim.autoscalers.cluster_autoscaler.simulator import Simulator
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.cluster.cache.peers import Mask
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod, Stuck
from ksim.engine.clock import rounded

TO_BE_DELETED = Taint(key="ToBeDeletedByClusterAutoscaler", effect="NoSchedule")
_NO_PLACE = "NoPlaceToMovePods"
_UID = attrgetter("uid")


class Unneeded(NamedTuple):
    """A node whose pods all fit elsewhere."""

    since: float
    pods: list[Pod]
    """Those that would have to move."""
    risky: bool
    """Whether budgets allow only some of them to go at once."""


@dataclass(slots=True)
class _Unremovable:
    """A node that could not be emptied, and is left alone until `recheck`."""

    kept: Reason
    since: float
    recheck: float
    era: int | None
    """While the trigger is in this era, a recheck would find the same."""


class Planner:
    """Finds the nodes that can go, by moving their pods in a trial."""

    def __init__(self, cluster: Cluster, state: ClusterStateRegistry, trigger: LoopTrigger) -> None:
        self._cluster, self._clock, self._state, self._trigger = cluster, cluster.clock, state, trigger
        self._settings = cluster.scenario.spec.autoscaler
        self.eligibility = Eligibility(cluster, state, trigger, self._keep)
        self._rules = Drainability(cluster)
        self.unneeded: dict[Node, Unneeded] = {}
        self.kept: dict[Node, Reason] = {}
        self._unremovable: dict[Node, _Unremovable] = {}
        self._hints: dict[Pod, Node] = {}
        """Where the last loop would have moved each pod. Trying that first keeps the plan steady."""

    def forget(self, node: Node) -> None:
        for known in (self.unneeded, self.kept, self._unremovable):
            known.pop(node, None)

    def reset(self) -> None:
        self.unneeded, self._unremovable, self._hints = {}, {}, {}

    def _keep(self, node: Node, kept: Reason) -> None:
        if self.kept.get(node) != kept:
            self.kept[node] = kept
            self._cluster.record(node, "NoScaleDown", kept)

    def _keep_for_minimum(self, node: Node, pool: Pool) -> None:
        why = f"the pool {pool.name} is at its minimum of {pool.bounds.min}"
        self._keep(node, Reason("NodeGroupMinSizeReached", why))

    # Finding unneeded nodes

    def update_cluster_state(
        self, simulator: Simulator, nodes_with_waiting_pods: Iterable[Node], deleting: Collection[Node]
    ) -> None:
        before, self.unneeded, hints = self.unneeded, {}, self._hints.copy()
        candidates = self._candidates(nodes_with_waiting_pods, deleting, before)
        self._hints, self._rules.promised = {}, Counter()
        if candidates:
            among = simulator.all_but(list(deleting), list(self._state.starting))
            among[len(self._cluster.nodes) :] = False
            most = self._most_unneeded(len(before))
            for node in candidates:
                if len(self.unneeded) < most:
                    self._simulate_node_removal(simulator, node, among, hints, before.get(node))
        if list(self.unneeded) != list(before) or self._hints != hints:
            self._trigger.wake()
        self._plan_rechecks()

    def _candidates(
        self,
        nodes_with_waiting_pods: Iterable[Node],
        deleting: Collection[Node],
        before: dict[Node, Unneeded],
    ) -> list[Node]:
        """Return the empty ones first, and then those that were unneeded before."""
        at_minimum = {pool: pool.size <= pool.bounds.min for pool in self._state.pools.values()}
        candidates = []
        for node in self.eligibility.filter_out_unremovable(nodes_with_waiting_pods):
            pool = self._state.group_of[node].pool
            if node in deleting or node in self._state.starting:
                continue
            if at_minimum[pool]:
                self._keep_for_minimum(node, pool)
            elif (known := self._unremovable.get(node)) and not self._is_due(known):
                self._keep(node, known.kept)
            else:
                candidates.append(node)
        empty = self.eligibility.empty
        return sorted(candidates, key=lambda node: (node not in empty, node not in before))

    def _most_unneeded(self, before: int) -> int:
        """Upstream looks no further ahead than it could act."""
        settings, parallel = self._settings, self._settings.max_scale_down_parallelism
        loops = max(int(settings.scale_down_unneeded_time / settings.scan_interval), 1)
        return min(before + 2 * parallel, parallel * (loops + 1))

    def _simulate_node_removal(
        self, simulator: Simulator, node: Node, among: Mask, hints: dict[Pod, Node], before: Unneeded | None
    ) -> None:
        pods = sorted(to_move(counted_pods(node, self._trigger)), key=_UID)
        among[node.row] = False
        kept = self._rules.blocker(pods) or self._find_place_for(simulator, node, pods, among, hints)
        known, now = self._unremovable.pop(node, None), self._clock.now
        if kept is None:
            self.kept.pop(node, None)
            self.unneeded[node] = Unneeded(
                before.since if before else now, pods, not self._rules.promise(pods)
            )
            return
        among[node.row] = True
        self._keep(node, kept)
        since = known.since if known and known.kept == kept else now
        era = None if self._rules.lapses(pods) else self._trigger.era
        self._unremovable[node] = _Unremovable(kept, since, rounded(now + self._recheck_period()), era)

    def _find_place_for(
        self, simulator: Simulator, node: Node, pods: list[Pod], among: Mask, hints: dict[Pod, Node]
    ) -> Reason | None:
        """Put its pods elsewhere for the rest of this loop, or change nothing and say which does not fit."""
        mark, start, moves = simulator.mark(), node.row, {}
        honoured = False
        for pod in pods:
            simulator.remove_pod(pod, node)
            for spread in pod.template.rules.spread:
                honoured |= spread.constraint.node_taints_policy == "Honor"
        # The node is still there while it is drained, so it stays a domain for those who ignore its taint.
        with simulator.tainted(node, TO_BE_DELETED) if honoured else nullcontext():
            for pod in pods:
                place = simulator.first_fit(pod, among, start + 1, hints.get(pod))
                if place is None:
                    simulator.revert(mark)
                    return Reason(_NO_PLACE, f"pod {pod} fits on no other node")
                simulator.add_pod(pod, place)
                moves[pod], start = place, place.row
        self._hints |= moves
        return None

    def _recheck_period(self) -> float:
        return self._trigger.first_from(max(self._settings.unremovable_node_recheck_timeout, 1e-6))

    def _is_due(self, known: _Unremovable) -> bool:
        if known.recheck < self._clock.now:  # The rechecks that were slept through found the same.
            period = self._recheck_period()
            known.recheck = rounded(
                known.recheck + ceil(rounded((self._clock.now - known.recheck) / period)) * period
            )
        return known.recheck <= self._clock.now

    def _plan_rechecks(self) -> None:
        for node, known in list(self._unremovable.items()):
            if self._is_due(known):  # It was no candidate.
                del self._unremovable[node]
            elif known.era != self._trigger.era:
                self._trigger.visit(known.recheck)

    # Choosing those to delete

    def nodes_to_delete(self, deleting: Collection[Node]) -> list[Node]:
        """Return those that may go now: empty ones first, and last those whose drain a budget will slow."""
        group_of = self._state.group_of
        spare = {pool: pool.size - pool.bounds.min for pool in self._state.pools.values()}
        for node in deleting:
            spare[group_of[node].pool] -= 1
        left = {
            name: self._state.capacity(name) - sum(node.capacity[name] for node in deleting) - limit.min
            for name, limit in self._state.limits.items()
        }
        chosen = []
        for node, unneeded in sorted(
            self.unneeded.items(), key=lambda item: (bool(item[1].pods), item[1].risky)
        ):
            if (
                not self._trigger.waited(unneeded.since, self._patience(node))
                or spare[group_of[node].pool] <= 0
            ):
                continue
            if all(node.capacity[name] <= amount for name, amount in left.items()):
                left = {name: amount - node.capacity[name] for name, amount in left.items()}
                spare[group_of[node].pool] -= 1
                chosen.append(node)
        return chosen

    def _patience(self, node: Node) -> float:
        settings = self._settings
        return settings.scale_down_unneeded_time if node.ready == "True" else settings.scale_down_unready_time

    # Explaining

    def sentence(self, node: Node) -> str:
        if unneeded := self.unneeded.get(node):
            since, wait = format_duration(unneeded.since), format_duration(self._patience(node))
            sentence = (
                f"The cluster autoscaler has found it unneeded since {since}, and waits for {wait} of that."
            )
            for name, limit in self._state.limits.items():
                if self._state.capacity(name) - node.capacity[name] < limit.min:
                    sentence += f" Without it the cluster would be below its least total of {name}."
            return sentence
        if kept := self.kept.get(node):
            used = self.eligibility.utilization.get(node, 0)
            return f"The cluster autoscaler keeps it ({kept.reason}, utilization {used:.0%}): {kept.why}."
        return "The cluster autoscaler has not looked at it yet."

    def stuck(self) -> Iterator[Stuck]:
        for node, known in self._unremovable.items():
            if self.kept.get(node) == known.kept and known.kept.reason != _NO_PLACE:
                yield Stuck(f"scale-down of {node}", known.since, known.kept.why)
