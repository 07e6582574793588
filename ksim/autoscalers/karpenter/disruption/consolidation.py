"""Whether the pods of some nodes fit on the others, or on those and one cheaper node."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from ksim.api.kubernetes import karpenter as api
from ksim.autoscalers.karpenter.disruption.bound import needs_more_than
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.node_pool import NodePool
from ksim.autoscalers.karpenter.requirements import narrowed
from ksim.autoscalers.karpenter.scheduling.new_claim import NewClaim
from ksim.autoscalers.karpenter.scheduling.scheduler import Simulator
from ksim.autoscalers.karpenter.state import OFFERING_KEYS, ClusterState
from ksim.cluster.records import Node

_MIN_TYPES_SPOT_TO_SPOT = 15
_NO_CHEAPER = "it can't be replaced with a cheaper node"


class Command(NamedTuple):
    """Nodes to delete once their replacements are there, and the nodes that their pods are meant for."""

    reason: api.Reason
    candidates: Sequence[NodeClaim]
    replacements: Sequence[NewClaim] = ()
    nominated: Sequence[Node] = ()


def price_of(pools: Mapping[str, NodePool], claim: NodeClaim) -> float:
    """An offering that is not known is worth 0, so that nothing is cheaper."""
    types = pools[claim.pool].types
    offering = types.like(claim.labels, *OFFERING_KEYS)
    return types.price(offering) if offering else 0.0


def compute_consolidation(
    simulator: Simulator, candidates: Sequence[NodeClaim], *, early: bool
) -> Command | str:
    """Return a command, or say why there is none. With `early`, it stops at the first sign of that."""
    prices = [price_of(simulator.pools, claim) for claim in candidates]
    price = sum(prices) if all(prices) else 0.0
    if early and simulator.existing and needs_more_than(simulator.existing, candidates, price):
        return _NO_CHEAPER
    results = simulator.run(candidates, price if early else None)
    if blocked := results.blocked():
        return f"not all pods would schedule: {blocked[0]}: {blocked[1]}"
    if len(results.claims) > 1:
        return f"it can't be removed without creating {len(results.claims)} nodes"
    for replacement in results.claims:
        if (
            why := _NO_CHEAPER
            if results.gave_up
            else _keep_cheaper(simulator.state, replacement, candidates, price)
        ):
            return why
    return Command("Underutilized", candidates, results.claims, list(results.placed))


def _keep_cheaper(
    state: ClusterState, new: NewClaim, candidates: Sequence[NodeClaim], price: float
) -> str | None:
    types, allowed = new.pool.types, new.requirements.get(api.CAPACITY_TYPE)
    may_be_spot = allowed.has(api.SPOT) and bool(types.spot)
    spot_to_spot = may_be_spot and all(claim.labels[api.CAPACITY_TYPE] == api.SPOT for claim in candidates)
    if spot_to_spot and not state.settings.feature_gates.spot_to_spot_consolidation:
        return "SpotToSpotConsolidation is disabled, so a spot node can't be replaced with a spot node"
    if why := _keep_below(new, new.options & types.spot if spot_to_spot else new.options, price):
        return why
    if len(candidates) > 1:
        # To buy a type that one of them has would be no better than to keep that one.
        same = (claim for claim in candidates if new.options & types.like(claim.labels, api.INSTANCE_TYPE))
        if why := _keep_below(
            new, new.options, min((price_of(state.pools(), claim) for claim in same), default=inf)
        ):
            return why
    elif spot_to_spot:
        if (count := types.count_types(new.options)) < _MIN_TYPES_SPOT_TO_SPOT:
            return f"spot to spot takes {_MIN_TYPES_SPOT_TO_SPOT} cheaper types, and there are {count}"
        new.options = next(
            options
            for count, options in enumerate(types.cheapest_types(new.options), 1)
            if count >= _MIN_TYPES_SPOT_TO_SPOT and not types.short_of_values(options, new.requirements)
        )
    if may_be_spot:
        # The types were judged by their spot prices, so a launch must fail rather than fall back.
        new.requirements = narrowed(new.requirements, api.CAPACITY_TYPE, frozenset((api.SPOT,)))
    return None


def _keep_below(new: NewClaim, options: int, price: float) -> str | None:
    types = new.pool.types
    new.options = types.surely_below(options, price)
    if new.options and (short := types.short_of_values(new.options, new.requirements)):
        return f"too few types are cheaper for the `minValues` of {short.key}"
    return None if new.options else _NO_CHEAPER


def still_holds(simulator: Simulator, command: Command) -> bool:
    """Whether a simulation now would need no other nodes than the command buys."""
    results = simulator.run(command.candidates, inf)
    if results.blocked() or len(results.claims) != len(command.replacements):
        return False
    return all(
        planned.pool.types is fresh.pool.types
        and not planned.options & ~fresh.pool.types.of_types(fresh.options)
        for planned, fresh in zip(command.replacements, results.claims, strict=True)
    )
