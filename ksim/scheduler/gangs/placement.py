"""Places a gang's pods in a hypothesis, with the real filters, scores and preemption policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ksim.cluster.hypothesis import Hypothesis
from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.filters import counted, node_statuses, run_filter_plugins

if TYPE_CHECKING:
    from ksim.scheduler.fit.active_plugins import ActivePlugins
    from ksim.scheduler.scheduler import Scheduler


@dataclass(slots=True)
class Placement:
    """Where the pods would go, in the order in which they must be placed."""

    nodes: dict[Pod, Node] = field(default_factory=dict)
    victims: dict[Pod, list[Pod]] = field(default_factory=dict)
    stopped: list[Pod] = field(default_factory=list)
    """The victims, and the rest of their own gangs."""
    obstacle: str = ""
    """What keeps out the first pod that does not fit."""
    retry_at: float | None = None


class Trial:
    def __init__(self, scheduler: "Scheduler", pods: list[Pod], needed: int) -> None:
        self._scheduler, self._cycle, self._snapshot = scheduler, scheduler.cycle, scheduler.cluster.snapshot
        self._pods, self._needed = sorted(pods, key=lambda pod: -pod.priority), needed

    def in_free_room(self) -> Placement:
        """Scores can spread small pods over the room that a large one needs, so packing gets a second try."""
        layout = self._lay_out(self._pods, scored=True)
        first = self._pods[0].template
        if len(layout.nodes) < self._needed and not all(_alike(pod, self._pods[0]) for pod in self._pods):
            scale = {name: amount or 1 for name, amount in first.size.requests.items()}
            by_size = sorted(
                self._pods, key=lambda pod: -sum(n / scale.get(name, 1) for name, n in pod.requests.items())
            )
            for order in (by_size, by_size[::-1]):
                if len((packed := self._lay_out(order, scored=False)).nodes) >= self._needed:
                    return packed
        return layout

    def with_preemption(self) -> Placement:
        return self._lay_out(self._pods, scored=True, preempting=True)

    def fits_first(self, pod: Pod, node: Node) -> bool:
        """Whether the pod passes there before the others are placed, as with affinity it may not."""
        plan, ahead = self._plan(pod), self._cycle.ahead_of(pod)
        nodes = self._cycle.everywhere.nodes
        return not run_filter_plugins(plan.filters, pod, nodes, ahead)[node.row]

    def _plan(self, pod: Pod) -> "ActivePlugins":
        plan = self._scheduler.plan(pod)
        assert plan is not None
        return plan

    def _lay_out(self, pods: list[Pod], *, scored: bool, preempting: bool = False) -> Placement:
        layout = Placement()
        with Hypothesis(self._snapshot) as hypothesis, self._without_own_nominations():
            left = self._deal(pods, layout, hypothesis, scored=scored)
            for pod in left if preempting else ():
                if len(layout.nodes) < self._needed and not self._place(pod, layout, hypothesis, scored=True):
                    self._preempt(pod, layout, hypothesis)
            if left and len(layout.nodes) < self._needed and not preempting:
                layout.obstacle = self._obstacle(left[0])
        return layout

    def _deal(self, pods: list[Pod], layout: Placement, hypothesis: Hypothesis, *, scored: bool) -> list[Pod]:
        """Return the pods that do not fit. One that needs others near it is tried again after them."""
        left: list[Pod] = []
        for pod in pods:
            if (left and _alike(pod, left[-1])) or not self._place(pod, layout, hypothesis, scored=scored):
                left.append(pod)
        if len(left) < len(pods) and any(
            pod.template.rules.terms or pod.template.rules.spread for pod in left
        ):
            return self._deal(left, layout, hypothesis, scored=scored)
        return left

    def _place(self, pod: Pod, layout: Placement, hypothesis: Hypothesis, *, scored: bool) -> bool:
        plan, cycle = self._plan(pod), self._cycle
        search = cycle.pre_filter(plan, pod)
        # Choosing draws a random number, which `explain` must not.
        if scored and not self._scheduler.dry_run:
            node = cycle.choose(plan, pod, search)
        else:
            rows = cycle.feasible(plan, pod, search)
            node = self._snapshot.nodes[rows[0]] if len(rows) else None
        if node is None:
            return False
        layout.nodes[pod] = node
        hypothesis.add_pod(pod, node)
        return True

    def _preempt(self, pod: Pod, layout: Placement, hypothesis: Hypothesis) -> None:
        plan = self._plan(pod)
        diagnosis = self._scheduler.attempts.diagnose(plan, pod, self._cycle.pre_filter(plan, pod))
        if diagnosis.retry_at is not None:
            layout.retry_at = min(diagnosis.retry_at, layout.retry_at or diagnosis.retry_at)
        if diagnosis.preemption is None:
            return
        node, victims = diagnosis.preemption.node.record, list(diagnosis.preemption.victims)
        for victim in victims:
            for other in (victim.work and victim.work.members) or (victim,):
                if where := other.assumed or other.node:
                    hypothesis.remove_pod(other, where)
                    layout.stopped.append(other)
        layout.nodes[pod], layout.victims[pod] = node, victims
        hypothesis.add_pod(pod, node)

    def _obstacle(self, pod: Pod) -> str:
        plan = self._plan(pod)
        search = self._cycle.pre_filter(plan, pod)
        if search.refusal or not len(search.nodes):
            return search.refusal or "no node to try"
        reasons = counted(node_statuses(plan.filters, pod, search.nodes, self._cycle.ahead_of(pod)))
        return ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))

    @contextmanager
    def _without_own_nominations(self) -> Iterator[None]:
        """The room that is kept for the gang is not taken."""
        nominator = self._scheduler.nominator
        kept, own = nominator.by_node, set(self._pods)
        others = {node: [pod for pod in pods if pod not in own] for node, pods in kept.items()}
        nominator.by_node = {node: pods for node, pods in others.items() if pods}
        try:
            yield
        finally:
            nominator.by_node = kept


def _alike(pod: Pod, other: Pod) -> bool:
    mine, theirs = pod.template, other.template
    same_rules = mine.rules.spec is theirs.rules.spec and mine.rules.nodes is theirs.rules.nodes
    return same_rules and mine.rules.claims == theirs.rules.claims and pod.requests == other.requests
