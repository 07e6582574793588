"""Workload-aware preemption (KEP-5710): a group preempts as one, and may be one victim."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from ksim.cluster.apiserver.budgets import Budget
from ksim.cluster.records import Node, Pod, Work
from ksim.scheduler.fit.room import start_of
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.framework.nodes import NodeInfo
from ksim.scheduler.gangs.placement import Placement, all_fit, in_free_room
from ksim.scheduler.gangs.pod_groups import PodGroups
from ksim.scheduler.preemption.default_preemption import DefaultPreemption
from ksim.scheduler.preemption.victims import guarding
from ksim.scheduler.preemption.view import ClusterView
from ksim.scheduler.schedule_one import SchedulingCycle
from ksim.scheduler.trial import Trial


class _Victim(NamedTuple):
    """The pods that are evicted or reprieved together."""

    pods: list[Pod]
    is_group: bool
    violations: int = 0
    """How many of them would break a budget, if all more important victims went too."""

    @property
    def rank(self) -> tuple[int, bool, int, float, int]:
        """The most important comes first."""
        first = self.pods[0]
        return -first.priority, not self.is_group, -len(self.pods), min(map(start_of, self.pods)), first.uid


class WorkloadAwarePreemption(DefaultPreemption):
    """Takes off all that has a lower priority, places the preemptor, and puts back whatever still fits."""

    @cached_property
    def _groups(self) -> PodGroups:
        return PodGroups(self.cluster, bool)

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        """A single pod looks at one node at a time. Its victims' pods on other nodes add to the cost."""
        own = self._groups.of(pod)
        if own is not None and own.native is not None and own.native.preemption_policy == "Never":
            return None
        if not any(self._groups):
            return super().preempt(pod, cluster)
        rows, wanted = self.sample(cluster)
        found: list[tuple[tuple[float, ...], Preemption]] = []
        for row in rows.tolist():
            node = NodeInfo.of(self.snapshot, self.snapshot.nodes[row])
            victims = self._potential_victims(pod, [node.record], cluster)
            if not cluster.fits(pod, node, _pods_of(victims)):
                continue
            for victim in list(victims):
                others = [other for other in victims if other is not victim]
                if cluster.fits(pod, node, _pods_of(others)):
                    victims = others
            if victims:
                found.append((_cost(victims), Preemption(node, _pods_of(victims))))
            if len(found) >= wanted and any(cost[0] == 0 for cost, _ in found):
                break
        return min(found, key=lambda pair: pair[0])[1] if found else None

    def preempt_for_group(self, cycle: SchedulingCycle, pods: list[Pod], needed: int) -> Placement:
        """A group is placed once, in the whole cluster, and no other placement is tried."""
        view = cycle.diagnoser.view_for(pods[0])
        if not all(pod.template.rules.may_preempt for pod in pods):
            return Placement()
        victims = self._potential_victims(min(pods, key=lambda pod: pod.priority), self.snapshot.nodes, view)
        with Trial(cycle) as trial:
            trial.ignore_nominations(set(pods))
            for pod in _pods_of(victims):
                trial.remove_pod(pod, pod.assumed or pod.node)
            placement = in_free_room(cycle, pods, needed)
            placement.retry_at = view.retry_at
            if len(placement.nodes) < needed:
                return placement
            for pod, node in placement.nodes.items():
                trial.add_pod(pod, node)
            # Only a rule about other pods can be broken by a victim on another node.
            looks_around = any(pod.template.rules.terms or pod.template.rules.spread for pod in pods)
            for victim in victims:
                mark, homes = trial.mark(), [_node_of(pod) for pod in victim.pods]
                for pod, node in zip(victim.pods, homes, strict=True):
                    trial.add_pod(pod, node)
                anywhere = looks_around or any(pod.template.rules.terms for pod in victim.pods)
                beside = [(pod, node) for pod, node in placement.nodes.items() if anywhere or node in homes]
                if beside and not all_fit(cycle, beside):
                    trial.revert(mark)
                    placement.victims.setdefault(beside[0][0], []).extend(victim.pods)
                    placement.stopped += victim.pods
        return placement

    def _potential_victims(self, preemptor: Pod, nodes: Iterable[Node], view: ClusterView) -> list[_Victim]:
        """Return them in the order of reprieve: those that would break a budget first, each by importance."""
        victims: dict[object, _Victim] = {}
        for pod in (pod for node in nodes for pod in node.held if pod.priority < preemptor.priority):
            gang = self._groups.of(pod)
            native = None if gang is None else gang.native
            if gang is None or not (isinstance(gang.key, Work) or (native and native.is_disrupted_whole)):
                victims[pod] = _Victim([pod], native is not None)
            elif gang not in victims:
                placed = [
                    member
                    for member in gang.members
                    if (node := member.assumed or member.node) and member in node.held
                ]
                victims[gang] = _Victim(placed or [pod], True)
        charged, allowed = Counter[Budget](), list[_Victim]()
        for victim in sorted(victims.values(), key=lambda victim: victim.rank):
            if not any(pod.priority >= preemptor.priority or view.is_guarded(pod) for pod in victim.pods):
                violations = 0
                for pod in victim.pods:
                    charged.update(budgets := guarding(self.cluster.budgets, pod))
                    violations += any(charged[budget] > budget.allowed for budget in budgets)
                allowed.append(victim._replace(violations=violations))
        return sorted(allowed, key=lambda victim: not victim.violations)


def _node_of(pod: Pod) -> Node:
    node = pod.assumed or pod.node
    assert node is not None
    return node


def _pods_of(victims: list[_Victim]) -> list[Pod]:
    return [pod for victim in victims for pod in victim.pods]


def _cost(victims: list[_Victim]) -> tuple[float, ...]:
    """Upstream's pickOneNodeForPreemption."""
    pods = _pods_of(victims)
    highest = max(pod.priority for pod in pods)
    start = min(start_of(pod) for pod in pods if pod.priority == highest)
    total = sum(pod.priority + 2**31 for pod in pods)
    return sum(victim.violations for victim in victims), highest, total, len(pods), -start
