"""Tells without a simulation that nodes cannot be consolidated, as most in a settled cluster cannot."""

from collections.abc import Sequence

from ksim.api.kubernetes.node import HOSTNAME
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.node_pool import NodePool
from ksim.autoscalers.karpenter.pod_data import PodData
from ksim.autoscalers.karpenter.requirements import Requirements, narrowed
from ksim.autoscalers.karpenter.scheduling.existing_nodes import ExistingNodes
from ksim.autoscalers.karpenter.scheduling.new_claim import Attempt, NewClaim
from ksim.autoscalers.karpenter.scheduling.topology import AFFINITY, SPREAD
from ksim.autoscalers.karpenter.scheduling.volume_topology import ANYWHERE
from ksim.cluster.records import Pod
from ksim.cluster.size import Amounts


def needs_more_than(existing: ExistingNodes, candidates: Sequence[NodeClaim], price: float) -> bool:
    """Whether the pods that can get no other node need two new ones, or one of at least this price."""
    state, layout = existing.state, existing.layout
    others = (1 << layout.initialized) - 1 - sum(1 << layout.position(claim.node) for claim in candidates)
    needed, homeless = Amounts(), set[PodData]()
    for claim in candidates:
        for pod in state.pods_on(claim.node).currently_reschedulable():
            if data := _homeless_stage(existing, pod, others):
                if data in homeless and any(state.reader.selects(rule, data) for rule in data.apart):
                    return True
                homeless.add(data)
                for resource, amount in data.requests:
                    needed[resource] += amount
                if not any(_offers(pool, data, needed, price) for pool in existing.pools.values()):
                    return True
    return False


def _offers(pool: NodePool, data: PodData, needed: Amounts, price: float) -> bool:
    options = pool.options_for(data.nodes) & pool.types.below(price)
    return bool(options and pool.types.fitting(options, pool.daemon_overhead, needed.items()))


def _homeless_stage(existing: ExistingNodes, pod: Pod, others: int) -> PodData | None:
    """Return the pod as far as it may be relaxed, if none of the other nodes can take it until then."""
    data = existing.state.reader.read(pod)
    while not existing.homes(data) & others:
        relaxed = data.relaxed or data.tolerating_soft_taints
        if relaxed is None:
            return data
        if data not in existing.gets_claim:
            existing.gets_claim[data] = _always_gets_claim(existing, pod, data)
        if existing.gets_claim[data]:
            return data
        data = relaxed
    return None


def _always_gets_claim(existing: ExistingNodes, pod: Pod, data: PodData) -> bool:
    """Whether a new claim would take it, wherever the other pods go. If so, it is relaxed no further."""
    rules = [rule for rule in existing.rules_for(data) if rule.key != HOSTNAME or rule.kind == AFFINITY]
    if data.rules.claims or len(rules) > 1 or any(rule.kind != SPREAD or rule.min_domains for rule in rules):
        return False
    domains = [
        narrowed(Requirements(), rule.key, frozenset((domain,)))
        for rule in rules
        for domain in {*existing.supplied(rule), *existing.layout.domains(rule.key).nodes_in}
    ]
    attempts = [Attempt(pod, data, (domain,), [], 0) for domain in (domains if rules else ANYWHERE)]
    for pool in existing.pools.values() if attempts else ():
        # One claim may have come before it, and a second ends the simulation.
        types, usage = pool.types, existing.state.usage[pool.name]
        remaining = {
            name: limit - usage[name] - (types.largest(pool.options, name) or name == "nodes")
            for name, limit in pool.spec.limits.items()
        }
        options = types.within(pool.options, remaining)
        if not any(NewClaim(pool, options, 0).add(attempt) for attempt in attempts):
            return True
    return False
