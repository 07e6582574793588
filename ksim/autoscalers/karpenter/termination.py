"""Drains the node of a deleted claim, and then gives the machine back."""

from collections.abc import Iterator
from math import floor, inf

from ksim.api.kubernetes.karpenter import DISRUPTED, DO_NOT_DISRUPT
from ksim.api.kubernetes.scheduling import SYSTEM_PRIORITIES
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.pods import is_drainable, protected_until
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.cluster.daemons import is_daemon
from ksim.cluster.eviction import evict
from ksim.cluster.records import Health, Node, Pod, Stuck
from ksim.engine.clock import Hold, Phase
from ksim.engine.ticker import Ticker

_POLL = 1.0
_MIN_DRAIN_TIME = 5.0
_STUCK_AFTER = 60.0
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0
_MOMENT = 1e-6


def _wave(pod: Pod) -> tuple[bool, bool]:
    return pod.template.rules.priority_class in SYSTEM_PRIORITIES, is_daemon(pod)


class Terminator:
    """Upstream's node termination controller."""

    def __init__(self, state: ClusterState, always_tick: bool) -> None:
        self._state, self._always = state, always_tick
        self._drains: dict[Node, _Drain] = {}
        on = state.cluster.on
        for watchers in (on.pod_bound, on.pod_terminating, on.pod_ended):
            watchers.append(self._on_pod)
        on.node_changed.append(self._on_node)
        on.node_health.append(self._on_node)
        on.node_removed.append(self._on_node_removed)
        on.stuck.append(self._stuck)

    def _on_pod(self, pod: Pod) -> None:
        if self._drains and pod.node is not None:
            self._on_node(pod.node)

    def _on_node(self, node: Node, *_: object) -> None:
        if drain := self._drains.get(node):
            drain.look_at(self._state.clock.now)

    def _on_node_removed(self, node: Node) -> None:
        if drain := self._drains.pop(node, None):
            drain.ticker.cancel()

    def delete(self, claim: NodeClaim, reason: str, grace: float | None = None) -> None:
        """`grace` takes the place of the claim's `terminationGracePeriod`."""
        state = self._state
        grace = claim.spec.termination_grace_period if grace is None else grace
        deadline = inf if grace is None else state.clock.now + grace
        if drain := self._drains.get(claim.node):
            drain.deadline = min(drain.deadline, deadline)
            drain.look_at(state.clock.now)
        if claim.deleted is not None:
            return
        claim.deleted = state.clock.now
        state.cluster.record(claim, "DisruptionTerminating", f"Disrupting NodeClaim: {reason}")
        if not claim.registered:
            state.remove(claim)
            return
        state.mark(claim, reason)
        self._drains[claim.node] = _Drain(state, claim.node, deadline, self._always)
        state.cluster.taint(claim.node, DISRUPTED)

    def waits_for(self, node: Node) -> str | None:
        return self._drains[node].blocker() if node in self._drains else None

    def _stuck(self) -> Iterator[Stuck]:
        for node, drain in self._drains.items():
            if why := drain.blocker():
                yield Stuck(f"Karpenter's drain of {node}", drain.ticker.start, why)


class _Drain:
    """Evicts one node's pods in waves. Of upstream's looks each second, it takes those that can differ."""

    def __init__(self, state: ClusterState, node: Node, deadline: float, always_tick: bool) -> None:
        self._cluster, self._cloud, self._clock, self._node = state.cluster, state.cloud, state.clock, node
        self.deadline = deadline
        self.ticker = Ticker(state.clock, _POLL, self._look, Phase.LOOPS, start=state.clock.now)
        self._looked = -inf
        self._refused: dict[Pod, tuple[float, str]] = {}
        """For each pod whose eviction is being retried: the last delay, and the refusal."""
        self.look_at(state.clock.now)
        if always_tick:
            self._poll(state.clock.now)

    def _poll(self, time: float) -> None:
        """Take the other looks too, last in their instants, so that no order among loops changes."""
        if self._node.removed is None:
            if self._looked < time - _MOMENT and time > self.ticker.start:
                self._look()
            due = self.ticker.first_from(time + _POLL / 2)
            self._clock.at(due, self._poll, due, Phase.SAMPLING, Hold.BACKGROUND)

    def look_at(self, time: float) -> None:
        self.ticker.request(max(time, self._looked + _MOMENT))

    def _waiting(self) -> list[Pod]:
        return [pod for pod in self._node.pods if is_drainable(pod) and _given_up_at(pod) >= self._clock.now]

    def _look(self) -> None:
        node, now = self._node, self._clock.now
        self._looked, waiting = now, self._waiting()
        drained_at = floor(self.ticker.start) + _MIN_DRAIN_TIME
        if (node.ready != "True" and node.health is Health.FAILED) or (not waiting and now >= drained_at):
            self._cloud.terminate(node)
            return
        if not waiting:
            self.look_at(drained_at)
        first = min(map(_wave, waiting), default=None)
        for pod in waiting:
            self._delete_if_expiring(pod)
            if pod.terminating is not None:
                self.look_at(_given_up_at(pod) + _MOMENT)
            elif (until := protected_until(pod)) > now:
                self.look_at(until)
            elif _wave(pod) == first and pod not in self._refused:
                self._evict(pod)

    def _delete_if_expiring(self, pod: Pod) -> None:
        due = self.deadline - pod.template.rules.spec.termination_grace_period_seconds
        if pod.terminating is not None and pod.terminating + pod.grace <= self.deadline:
            return
        if self._clock.now > due:
            self._cluster.delete_pod(pod, max(int(self.deadline - self._clock.now), 1), "Deleted")
        else:
            self.look_at(due + _MOMENT)

    def _evict(self, pod: Pod) -> None:
        delay, _ = self._refused.pop(pod, (0.0, ""))
        if pod.active and self._node.removed is None and (refusal := evict(self._cluster, pod)):
            if not delay:
                self._cluster.record(
                    self._node, "FailedDraining", f"Failed to drain node, evicting {pod} violates a PDB"
                )
            delay = min(2 * delay or _FIRST_RETRY, _LONGEST_RETRY)
            self._refused[pod] = delay, str(refusal)
            hold = Hold.RETRY if delay == _LONGEST_RETRY else Hold.FOREGROUND
            self._clock.at(self._clock.now + delay, self._evict, pod, Phase.LOOPS, hold)

    def blocker(self) -> str | None:
        for pod in self._waiting():
            if pod in self._refused and pod.active:
                return f"{pod} cannot be evicted: {self._refused[pod][1]}"
            if protected_until(pod) > self._clock.now:
                return f"{pod} has the annotation {DO_NOT_DISRUPT}"
        return None


def _given_up_at(pod: Pod) -> float:
    return inf if pod.terminating is None else pod.terminating + pod.grace + _STUCK_AFTER
