"""From the replicas that the metrics ask for to those that are set: stabilisation and rate limits."""

from collections.abc import Iterator
from math import ceil, inf

from ksim.api.kubernetes.hpa import HorizontalPodAutoscalerSpec, ScalingBehavior, ScalingPolicy, ScalingRules
from ksim.engine.clock import rounded


class History:
    """Recent recommendations and changes of scale. One that is exactly a window old has left that window."""

    def __init__(self, downscale_stabilization: float) -> None:
        self._default_window = downscale_stabilization
        self._recommended: dict[int, float] = {}
        """When each count was last recommended."""
        self._scale_ups: list[tuple[float, int]] = []
        self._scale_downs: list[tuple[float, int]] = []
        """Times, and changes with their sign."""

    def record_initial_recommendation(self, replicas: int, time: float) -> None:
        if not self._recommended:
            self.recommend(replicas, time)

    def recommend(self, replicas: int, time: float) -> None:
        self._recommended[replicas] = time

    def store_scale_event(self, behavior: ScalingBehavior | None, change: int, now: float) -> None:
        """It overwrites one that its own direction is done with, though the other might still count that."""
        if behavior is None:
            return
        events = self._scale_ups if change > 0 else self._scale_downs
        rules = behavior.scale_up if change > 0 else behavior.scale_down
        cutoff = rounded(now - max(policy.period_seconds for policy in rules.policies))
        outdated = [index for index, (time, _) in enumerate(events) if time <= cutoff]
        if outdated:
            events[outdated[-1]] = now, change
        else:
            events.append((now, change))

    @property
    def _changes(self) -> list[tuple[float, int]]:
        return self._scale_ups + self._scale_downs

    def normalize_desired_replicas(self, spec: HorizontalPodAutoscalerSpec, current: int, now: float) -> int:
        """Return the replicas to set, once this sync's recommendation is in."""
        up, down = self._windows(spec)
        self._recommended = dict(self._within(max(up, down), now))
        highest = max(replicas for replicas, _ in self._within(down, now))
        if spec.behavior is None:
            return max(spec.min_replicas, min(highest, max(2 * current, 4), spec.max_replicas))
        lowest = min(replicas for replicas, _ in self._within(up, now))
        if lowest > current:
            return min(lowest, spec.max_replicas, self._limit(spec.behavior.scale_up, 1, current, now))
        if highest < current:
            return max(highest, spec.min_replicas, self._limit(spec.behavior.scale_down, -1, current, now))
        return current

    def next_expiry(self, spec: HorizontalPodAutoscalerSpec, now: float) -> float:
        """Return when something other than the present recommendation next leaves a window."""
        past = [time for time in self._recommended.values() if time < now]
        ends = [time + window for window in self._windows(spec) for time in past]
        if spec.behavior is not None:
            policies = (*spec.behavior.scale_up.policies, *spec.behavior.scale_down.policies)
            ends += [time + policy.period_seconds for policy in policies for time, _ in self._changes]
        return min((end for end in map(rounded, ends) if end > now), default=inf)

    def _windows(self, spec: HorizontalPodAutoscalerSpec) -> tuple[float, float]:
        if spec.behavior is None:
            return 0, self._default_window
        down = spec.behavior.scale_down.stabilization_window_seconds
        up = spec.behavior.scale_up.stabilization_window_seconds or 0
        return up, self._default_window if down is None else down

    def _within(self, window: float, now: float) -> Iterator[tuple[int, float]]:
        cutoff = rounded(now - window)
        return (item for item in self._recommended.items() if item[1] > cutoff or item[1] == now)

    def _limit(self, rules: ScalingRules, sign: int, current: int, now: float) -> int:
        """Return how far the policies let it go up (+1) or down (-1)."""
        if rules.select_policy == "Disabled":
            return current
        steps = [sign * (self._reach(policy, sign, current, now) - current) for policy in rules.policies]
        return current + sign * max(max(steps) if rules.select_policy == "Max" else min(steps), 0)

    def _reach(self, policy: ScalingPolicy, sign: int, current: int, now: float) -> int:
        cutoff = rounded(now - policy.period_seconds)
        start = current - sum(change for time, change in self._changes if time > cutoff)
        if policy.type == "Pods":
            return start + sign * policy.value
        reach = start * (1 + sign * policy.value / 100)
        return ceil(reach) if sign > 0 else int(reach)
