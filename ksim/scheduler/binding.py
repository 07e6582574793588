"""From a chosen node to a bound pod: Reserve, Permit, PreBind, Bind and PostBind."""

from collections.abc import Callable
from dataclasses import dataclass

from ksim.cluster.clock import Timer
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.cluster.workqueue import WorkQueue
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.failure import Failure
from ksim.scheduler.framework import Delay, Wait
from ksim.scheduler.nodes import NodeInfo
from ksim.scheduler.plan import Plan


@dataclass(slots=True, eq=False)
class Hold:
    """A pod that holds room and is not yet bound."""

    pod: Pod
    node: Node
    plan: Plan
    attempts: int
    stamp: int
    """The queue's stamp when it took the room."""
    step: int = 0
    waits_for: BuiltIn | None = None
    refusal: str | None = None
    timer: Timer | None = None


class Binder:
    def __init__(
        self,
        cluster: Cluster,
        bind: Callable[[Pod, Node], object],
        on_released: Callable[[Hold, Failure | None], object],
    ) -> None:
        self.holds: dict[Pod, Hold] = {}
        self._cluster, self._bind, self._on_released = cluster, bind, on_released
        self._due = WorkQueue(cluster.clock, self._resume)

    def start(self, hold: Hold) -> None:
        self.holds[hold.pod] = hold
        self._cluster.assume(hold.pod, hold.node)
        for plugin in hold.plan.reservers:
            reason = plugin.reserve(hold.pod, self._info(hold))
            if reason is not None:
                self._release(hold, Failure(f"0/1 nodes are available: 1 {reason}.", [plugin]))
                return
        self._advance(hold)

    def allow(self, pod: Pod, plugin: str) -> None:
        hold = self.holds.get(pod)
        if hold and hold.waits_for and hold.waits_for.name == plugin and hold.refusal is None:
            hold.waits_for = None
            self._due.add(hold)

    def reject(self, pod: Pod, reason: str) -> None:
        """Send it back later in this instant."""
        if hold := self.holds.get(pod):
            hold.refusal = reason
            self._due.add(hold)

    def reject_now(self, pod: Pod, reason: str) -> None:
        if hold := self.holds.get(pod):
            hold.refusal = reason
            self._resume(hold)

    def _resume(self, hold: Hold) -> None:
        if self.holds.get(hold.pod) is not hold:
            return
        if hold.timer is not None:
            hold.timer.cancel()
        if hold.pod.ended is not None:
            self._release(hold, None)
        elif hold.refusal is not None:
            self._release(hold, Failure(hold.refusal, [hold.waits_for] if hold.waits_for else []))
        elif hold.waits_for is None:
            self._advance(hold)

    def _advance(self, hold: Hold) -> None:
        pod, clock = hold.pod, self._cluster.clock
        while hold.step < len(hold.plan.binders):
            plugin, point = hold.plan.binders[hold.step]
            hold.step += 1
            hold.waits_for = plugin
            answer = getattr(plugin, point)(pod, self._info(hold))
            if isinstance(answer, Wait):
                hold.timer = clock.at(clock.now + answer.timeout, self._on_timeout, hold)
                return
            hold.waits_for = None
            if isinstance(answer, Delay):
                hold.timer = clock.at(clock.now + answer.seconds, self._due.add, hold)
                return
            if answer is not None:
                self._release(hold, Failure(f"0/1 nodes are available: 1 {answer}.", [plugin]))
                return
        del self.holds[pod]
        self._bind(pod, hold.node)
        for plugin in hold.plan.post_binders:
            plugin.post_bind(pod, self._info(hold))

    def _on_timeout(self, hold: Hold) -> None:
        if hold.waits_for is not None:
            self.reject(hold.pod, f"rejected due to timeout after waiting at plugin {hold.waits_for.name}")

    def _release(self, hold: Hold, failure: Failure | None) -> None:
        del self.holds[hold.pod]
        self._cluster.assume(hold.pod, None)
        for plugin in reversed(hold.plan.reservers):
            plugin.unreserve(hold.pod, self._info(hold))
        self._on_released(hold, failure)

    def _info(self, hold: Hold) -> NodeInfo:
        return NodeInfo.of(self._cluster.snapshot, hold.node)
