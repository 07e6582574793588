"""How many replicas the canary and the stable ReplicaSet get at a step."""

from collections.abc import Sequence
from typing import NamedTuple

from ksim.api.kubernetes.rollouts import CanaryStep, CanaryStrategy


class Counts(NamedTuple):
    """The replicas of the new ReplicaSet and of the stable one."""

    new: int
    stable: int


class Size(NamedTuple):
    """Of a ReplicaSet."""

    replicas: int = 0
    available: int = 0


def approximate_weighted_counts(replicas: int, weight: int, surge: int) -> Counts:
    """Come as near to the percentage as whole pods can, if need be with one more."""
    if not replicas:
        return Counts(0, 0)
    ceiling, floor = -(-replicas * weight // 100), replicas * weight // 100
    zero_allowed = weight in (0, 100) or (replicas == 1 and not surge)
    options = []
    for total in (replicas, replicas + 1) if surge else (replicas,):
        if ceiling < total or zero_allowed or total > replicas:
            options.append(Counts(ceiling, total - ceiling))
        if total * weight % 100 != 50 and (floor or zero_allowed):
            options.append(Counts(floor, total - floor))
    return min(
        options, key=lambda option: abs(option.new * 100 / sum(option) - weight), default=Counts(0, replicas)
    )


def counts_for_basic_canary(
    desired: Counts, new: Size, stable: Size, older: int, most: int, least_available: int
) -> Counts:
    """Move towards `desired` as far as maxSurge and maxUnavailable allow. `older` replicas go first."""
    room = most - new.replicas - stable.replicas - older
    stable_count = stable.replicas + max(min(desired.stable - stable.replicas, room), 0)
    room -= stable_count - stable.replicas
    new_count = new.replicas + max(min(desired.new - new.replicas, room), 0)
    if older:
        return Counts(new_count, stable_count)
    increasing = desired.new >= new.replicas
    drained, kept = (stable, new) if increasing else (new, stable)
    drained_count, kept_count = (stable_count, new_count) if increasing else (new_count, stable_count)
    spare = drained.replicas + kept.available - least_available
    if spare > 0:
        if drained.replicas > (goal := desired.stable if increasing else desired.new):
            drained_count = max(goal, drained.replicas - spare)
        kept_count = max(kept_count - max(kept_count + drained_count - most, 0), 0)
        available = min(drained.available, drained_count) + min(kept.available, kept_count)
        kept_count += max(min(kept.available - kept_count, least_available - available), 0)
        drained_count -= max(kept_count + drained_count - most, 0)
    return Counts(kept_count, drained_count) if increasing else Counts(drained_count, kept_count)


def current_set_weight(strategy: CanaryStrategy, step: int) -> int:
    if step >= len(strategy.steps):
        return strategy.max_weight
    return _last_weight(strategy.steps[: step + 1])


def _last_weight(steps: Sequence[CanaryStep]) -> int:
    return next((step.set_weight for step in reversed(steps) if step.set_weight is not None), 0)


def counts_for_traffic_routed_canary(
    strategy: CanaryStrategy, step: int, replicas: int, new_available: int
) -> Counts:
    """The stable pods stay, or with `dynamicStableScale` go once the canary has taken their traffic."""
    whole = strategy.max_weight

    def share(weight: int) -> int:
        count = -(-weight * replicas // whole)
        return count and max(count, min(strategy.min_pods_per_replica_set, replicas))

    weight = routed = current_set_weight(strategy, step)
    count = None
    reached = strategy.steps[: step + 1] if step < len(strategy.steps) else ()
    scale = next((each.set_canary_scale for each in reversed(reached) if each.set_canary_scale), None)
    if scale and not scale.match_traffic_weight:
        if scale.replicas is not None:
            count, weight = scale.replicas, 0
        elif scale.weight is not None:
            weight = scale.weight
    count = share(weight) if count is None else count
    if not strategy.dynamic_stable_scale:
        return Counts(count, replicas)
    if new_available < count:
        routed = _last_weight(strategy.steps[:step])
    return Counts(count, share(whole - min(weight, routed)))
