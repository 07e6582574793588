"""NodePools with `replicas`, which keep that many nodes whatever the pods need."""

from functools import partial
from math import inf

from ksim.api.kubernetes import karpenter as api
from ksim.autoscalers.karpenter.lifecycle import Lifecycle
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.pods import protected_until
from ksim.autoscalers.karpenter.scheduling.new_claim import NewClaim
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.autoscalers.karpenter.termination import Terminator
from ksim.cluster.records import Record
from ksim.engine.clock import Phase, Waker


def room_for_nodes(state: ClusterState, name: str) -> float:
    """Nodes that are being deleted still count against a static pool's limit."""
    going = sum(claim.pool == name for claim in state.marked.values())
    return state.pools()[name].spec.limits.get("nodes", inf) - state.usage[name]["nodes"] - going


class StaticPools:
    """Upstream's static provisioning and deprovisioning controllers."""

    def __init__(self, state: ClusterState, lifecycle: Lifecycle, terminator: Terminator) -> None:
        self._state, self._lifecycle, self._terminator = state, lifecycle, terminator
        self._waker = Waker(state.clock, Phase.LOOPS, self._reconcile, partial(str, "a static NodePool"))
        state.cluster.store.watch(api.NodePool, self._on_pool)

    def _on_pool(self, record: Record[api.NodePool]) -> None:
        if record.obj.spec.static_nodes is not None:
            what = "Karpenter's feature gate StaticCapacity is on"
            self._state.cluster.assume(what, "a NodePool has `replicas`", "remove `replicas`", str(record))
            if self._waker.wake not in self._state.on_change:
                self._state.on_change.append(self._waker.wake)
            self._waker.wake()

    def _reconcile(self) -> None:
        state = self._state
        for name, pool in list(state.pools().items()):
            if pool.spec.static_nodes is None:
                continue
            lacking = pool.spec.static_nodes - state.usage[name]["nodes"]
            for _ in range(int(min(lacking, room_for_nodes(state, name))) if lacking > 0 else 0):
                if not (
                    pool.options and self._lifecycle.create(NewClaim(pool, pool.options, 0), "its `replicas`")
                ):
                    break
            if lacking < 0:
                active = (claim for claim in state.claims.values() if claim.pool == name and not claim.marked)
                for claim in sorted(active, key=self._deprovisioning_order)[:-lacking]:
                    self._terminator.delete(claim, "Deleted")

    def _deprovisioning_order(self, claim: NodeClaim) -> tuple[bool, bool, float]:
        held, now = self._state.pods_on(claim.node), self._state.clock.now
        protected = any(protected_until(pod) > now for pod in held.annotated)
        return bool(held.reschedulable), protected, held.cost
