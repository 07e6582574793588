"""Which nodes may be disrupted at one moment, in what order, and how many of them."""

from collections.abc import Iterable, Iterator
from math import inf

from ksim.api.kubernetes import karpenter as api
from ksim.api.values.units import format_duration
from ksim.autoscalers.karpenter.disruption.ranking import Ranking
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.pods import is_waived, protected_until
from ksim.autoscalers.karpenter.state import OFFERING_KEYS, ClusterState
from ksim.cluster.apiserver.budgets import Budget

_PRICED_BY = frozenset(OFFERING_KEYS)


class Candidates:
    """It changes nothing, and notes the first moment at which time alone would change an answer.

    Claims are judged as they are reached, since most never are.
    """

    def __init__(self, state: ClusterState, ranking: Ranking) -> None:
        self._state, self._now, self.pools = state, state.clock.now, state.pools()
        self._ranking = ranking
        ranking.refresh()
        self._lenient: set[Budget] = set()
        """The pod budgets that were found to allow a disruption."""
        self.changes_at = inf
        self.budgets_change_at = inf
        self.nomination_ends_at = inf

    def _is_before(self, time: float) -> bool:
        if self._now < time < self.changes_at:
            self.changes_at = time
        return self._now < time

    def node_veto(self, claim: NodeClaim) -> str | None:
        if claim.initialized is None:
            return "it is not initialized"
        if claim.marked:
            return "it is marked for deletion"
        if claim.nominated_until > self._now:
            self.nomination_ends_at = min(self.nomination_ends_at, claim.nominated_until)
            return "it is nominated for a pending pod"
        if claim.node.annotations.get(api.DO_NOT_DISRUPT) == "true":
            return f"it has the annotation {api.DO_NOT_DISRUPT}"
        return None if claim.pool in self.pools else "its NodePool does not exist"

    def pod_veto(self, claim: NodeClaim) -> str | None:
        held = self._state.pods_on(claim.node)
        for pod in held.annotated:
            if self._is_before(protected_until(pod)):
                return f"the pod {pod} has the annotation {api.DO_NOT_DISRUPT}"
        if held.budgets <= self._lenient:
            return None
        for pod, budgets in held.budgeted.items():
            if len(budgets) > 1:
                return f"the pod {pod} has several budgets, which eviction does not support"
            if (budget := budgets[0]) in self._lenient or budget.allowed:
                self._lenient.add(budget)
            elif not is_waived(budget, pod):
                return f"{budget} prevents the eviction of {pod}"
        return None

    def consolidatable_at(self, claim: NodeClaim) -> float:
        since = claim.initialized if claim.last_pod_event is None else claim.last_pod_event
        spec = self.pools[claim.pool].spec
        return (since or 0.0) + spec.disruption.consolidate_after if spec.static_nodes is None else inf

    def consolidation_veto(self, claim: NodeClaim) -> str | None:
        """Say what keeps a node with pods from being consolidated, beyond the other two vetoes."""
        pool = self.pools[claim.pool]
        if pool.spec.disruption.consolidation_policy == "WhenEmpty":
            return f"its NodePool {pool.name} has `consolidationPolicy: WhenEmpty`"
        if not pool.types.having(api.INSTANCE_TYPE, claim.labels.get(api.INSTANCE_TYPE)):
            return "its instance type is not known"
        return (
            None if claim.labels.keys() >= _PRICED_BY else "it lacks the label of its zone or capacity type"
        )

    def delay_veto(self, claim: NodeClaim) -> str | None:
        due = self.consolidatable_at(claim)
        if due == inf:
            return f"its NodePool {claim.pool} has `consolidateAfter: Never`, or `replicas`"
        return f"`consolidateAfter` runs until {format_duration(round(due))}" if due > self._now else None

    def consolidatable(self, claims: Iterable[NodeClaim]) -> Iterator[NodeClaim]:
        free = (claim for claim in claims if not self.node_veto(claim))
        return (claim for claim in free if not self._is_before(self.consolidatable_at(claim)))

    def is_empty(self, claim: NodeClaim) -> bool:
        return not self._state.pods_on(claim.node).reschedulable

    def empty(self) -> list[NodeClaim]:
        return list(self.unblocked(self.consolidatable(self._ranking.empty())))

    def drifted(self) -> list[NodeClaim]:
        """With a `terminationGracePeriod`, pods have no veto."""
        found = [
            claim
            for claim in self._ranking.drifted()
            if not self.node_veto(claim)
            and (claim.spec.termination_grace_period is not None or not self.pod_veto(claim))
        ]
        return sorted(found, key=lambda claim: (not self.is_empty(claim), claim.drifted, claim.name))

    def underutilized(self, pool: str | None = None) -> Iterator[NodeClaim]:
        """Their pods' veto is left to `unblocked`."""
        claims = self.consolidatable(self._ranking.by_cost(pool))
        return (claim for claim in claims if not self.consolidation_veto(claim))

    def unblocked(self, claims: Iterable[NodeClaim]) -> Iterator[NodeClaim]:
        return (claim for claim in claims if not self.pod_veto(claim))

    def budgets(self, reason: api.Reason) -> dict[str, float]:
        """Return how many more nodes of each pool may go."""
        wall_clock, allowed = self._state.cluster.epoch + self._now, {}
        for name, pool in self.pools.items():
            nodes, disrupting = self._ranking.census(name)
            allowed[name] = max(pool.allowed_disruptions(nodes, reason, wall_clock) - disrupting, 0)
            change = pool.next_budget_change(wall_clock) - self._state.cluster.epoch
            self.budgets_change_at = min(self.budgets_change_at, change)
        return allowed
