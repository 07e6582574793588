"""One scale-up decision: estimate each group, let the expander choose, and deal the nodes out."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from ksim.autoscalers.cluster_autoscaler.cluster_state import ClusterStateRegistry
from ksim.autoscalers.cluster_autoscaler.estimator import EquivalenceGroup, Option, estimate
from ksim.autoscalers.cluster_autoscaler.expanders import Expander
from ksim.autoscalers.cluster_autoscaler.groups import STATUS, NodeGroup, Pool
from ksim.autoscalers.cluster_autoscaler.pending import ScaleUpStatus
from ksim.autoscalers.cluster_autoscaler.similarity import is_node_info_similar
from ksim.autoscalers.cluster_autoscaler.simulator import Simulator
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod

_NO_LIMIT = 2**62


class Orchestrator:
    """Decides which groups grow, and by how much."""

    def __init__(self, cluster: Cluster, state: ClusterStateRegistry, status: ScaleUpStatus) -> None:
        self._cluster, self._state, self._status = cluster, state, status
        self._settings = cluster.scenario.spec.autoscaler
        self._expander = Expander(cluster)
        self._at_total = False

    def scale_up(self, simulator: Simulator, waiting: list[EquivalenceGroup]) -> Callable[[], None] | None:
        """Return the action to take once the what-ifs are over, or None if no group can help."""
        ready = len(self._cluster.nodes) - len(self._state.not_ready)
        total = self._settings.max_nodes_total or _NO_LIMIT
        room = total - ready - sum(map(self._state.upcoming, self._state.groups))
        was_at_total, self._at_total = self._at_total, room <= 0
        if self._at_total:
            if not was_at_total:
                self._cluster.record(
                    STATUS, "MaxNodesTotalReached", f"Max total nodes in cluster reached: {total}"
                )
            for pods in waiting:
                self._status.refuse(pods, "max total nodes in cluster reached")
            return None
        causes = [Counter[str]() for _ in waiting]
        fitting = {
            group: self._schedulable_pod_groups(simulator, group, waiting, causes)
            for group in self._state.groups
        }
        peers = {
            group: self._similar_node_groups(simulator, group, fitting) for group in fitting if fitting[group]
        }
        room = min(room, self._settings.max_nodes_per_scaleup or _NO_LIMIT)
        options = [
            estimate(
                simulator, group, [waiting[index] for index in fitting[group]], min(room, _room(similar))
            )
            for group, similar in peers.items()
        ]
        options = [option for option in options if option.nodes]
        if not options:
            for pods, counts in zip(waiting, causes, strict=True):
                why = ", ".join(sorted(f"{count} {cause}" for cause, count in counts.items()))
                self._status.refuse(pods, why or "it fits on no new node")
            return None
        best = self._expander.best_option(options, ready)
        return partial(
            self._carry_out,
            balance_scale_up_between_groups(peers[best.group], self._apply_limits(best)),
            best.pods,
        )

    def _schedulable_pod_groups(
        self,
        simulator: Simulator,
        group: NodeGroup,
        waiting: list[EquivalenceGroup],
        causes: list[Counter[str]],
    ) -> dict[int, None]:
        """Return which of the pods a new node of the group would take. Count the causes for the others."""
        if skipped := self._skipped(simulator, group):
            for counts in causes:
                counts[skipped] += 1
            return {}
        with simulator:
            node = simulator.open(group)
            reasons = [simulator.check_predicates(pods[0], node) for pods in waiting]
        for counts, found in zip(causes, reasons, strict=True):
            counts.update(found)
        return {index: None for index, found in enumerate(reasons) if not found}

    def _skipped(self, simulator: Simulator, group: NodeGroup) -> str | None:
        if unsafe := self._state.unsafe(group):
            return unsafe
        if not group.pool.room:
            return "max node group size reached"
        capacity = simulator.template(group).node.capacity
        exceeded = [name for name, left in self._resources_left().items() if left < capacity[name]]
        return f"max cluster {', '.join(exceeded)} limit reached" if exceeded else None

    def _resources_left(self) -> dict[str, int]:
        limits = self._state.limits
        return {
            name: limit.max - self._state.capacity(name)
            for name, limit in limits.items()
            if limit.max is not None
        }

    def _apply_limits(self, option: Option) -> int:
        each = option.node.capacity
        return min(
            [
                option.nodes,
                *(left // each[name] for name, left in self._resources_left().items() if each[name]),
            ]
        )

    def _similar_node_groups(
        self, simulator: Simulator, group: NodeGroup, fitting: dict[NodeGroup, dict[int, None]]
    ) -> list[NodeGroup]:
        """Return it and the groups that share its new nodes. The zones of one pool are always balanced."""

        def is_similar(other: NodeGroup) -> bool:
            return other.pool is group.pool or (
                self._settings.balance_similar_node_groups
                and is_node_info_similar(simulator.template(group), simulator.template(other), self._settings)
            )

        able = (
            other
            for other in fitting
            if other is not group and fitting[other].keys() >= fitting[group].keys()
        )
        return [group, *filter(is_similar, able)]

    def _carry_out(self, shares: Counter[NodeGroup], pods: list[Pod]) -> None:
        changes = " ".join(
            f"{{{group.name} {group.size}->{group.size + nodes} (max: {group.pool.bounds.max})}}"
            for group, nodes in shares.items()
        )
        for group, nodes in shares.items():
            self._state.increase(group, nodes)
        self._status.note(pods, f"It made the cluster autoscaler order nodes: {changes}.")
        for pod in pods:
            self._cluster.record(pod, "TriggeredScaleUp", f"pod triggered scale-up: [{changes}]")

    def scale_up_to_node_group_min_size(self) -> bool:
        """Grow the pools that are below their minimum. Return whether one was."""
        grown = False
        for pool in self._state.pools.values():
            if (short := pool.bounds.min - pool.size) > 0:
                groups = [
                    group
                    for group in self._state.groups
                    if group.pool is pool and not self._state.unsafe(group)
                ]
                if total := self._settings.max_nodes_total:
                    ordered = sum(group.ordered for group in self._state.groups)
                    short = min(short, total - len(self._cluster.nodes) - ordered)
                for group, nodes in balance_scale_up_between_groups(groups, short if groups else 0).items():
                    self._state.increase(group, nodes)
                    grown = True
        return grown


def _room(groups: list[NodeGroup]) -> int:
    return sum(pool.room for pool in dict.fromkeys(group.pool for group in groups))


def balance_scale_up_between_groups(groups: list[NodeGroup], nodes: int) -> Counter[NodeGroup]:
    """Give each node to the smallest group that has room."""
    shares, taken = Counter[NodeGroup](), Counter[Pool]()
    for _ in range(nodes):
        group = min(
            (group for group in groups if taken[group.pool] < group.pool.room),
            key=lambda group: group.size + shares[group],
        )
        shares[group] += 1
        taken[group.pool] += 1
    return shares
