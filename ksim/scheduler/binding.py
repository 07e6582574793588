"""From a chosen node to a bound pod: Reserve, Permit, PreBind, Bind and PostBind."""

from collections.abc import Callable
from dataclasses import dataclass

from ksim.cluster import clock as timing
from ksim.cluster.clock import Timer
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.cluster.workqueue import WorkQueue
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import Delay, Wait
from ksim.scheduler.framework.nodes import NodeInfo
from ksim.scheduler.queue.failure import Failure

_BACKOFF = 1.0
_UPSTREAM_NAMES = {"pre_bind": "PreBind", "bind": "Bind"}


@dataclass(slots=True, eq=False)
class AssumedPod:
    """A pod that holds room and is not yet bound."""

    pod: Pod
    node: Node
    plan: ActivePlugins
    attempts: int
    sequence: int
    """The queue's sequence when it took the room."""
    step: int = 0
    waits_for: BuiltIn | None = None
    refusal: str | None = None
    timer: Timer | None = None


class Binder:
    def __init__(
        self,
        cluster: Cluster,
        bind: Callable[[Pod, Node], object],
        on_released: Callable[[AssumedPod, Failure | None], object],
    ) -> None:
        self.holds: dict[Pod, AssumedPod] = {}
        self._cluster, self._bind, self._on_released = cluster, bind, on_released
        self._due = WorkQueue(cluster.clock, self._resume)
        self._allowed: list[AssumedPod] | None = None
        """During an attempt, the waiting pods that it has let go."""

    def start(self, hold: AssumedPod) -> None:
        """The pods that this one lets go follow it at once, or the next attempt could preempt some."""
        outer, allowed = self._allowed, list[AssumedPod]()
        self._allowed = allowed
        self._reserve(hold)
        self._allowed = outer
        for other in allowed:
            self._resume(other)

    def _reserve(self, hold: AssumedPod) -> None:
        self.holds[hold.pod] = hold
        self._cluster.assume_pod(hold.pod, hold.node)
        for plugin in hold.plan.reservers:
            reason = plugin.reserve(hold.pod, self._info(hold))
            if reason is not None:
                self._release(hold, Failure(_unavailable(reason), [plugin]))
                return
        self._advance(hold)

    def allow(self, pod: Pod, plugin: str) -> None:
        hold = self.holds.get(pod)
        if hold and hold.waits_for and hold.waits_for.name == plugin and hold.refusal is None:
            hold.waits_for = None
            # With no timer running, the plugin is still answering for this very pod.
            if hold.timer is not None and hold.timer.pending:
                hold.timer.cancel()
                self._let_go(hold)

    def _let_go(self, hold: AssumedPod) -> None:
        if self._allowed is None:
            self._due.add(hold)
        else:
            self._allowed.append(hold)

    def reject(self, pod: Pod, reason: str) -> None:
        """Send it back later in this instant."""
        if hold := self.holds.get(pod):
            hold.refusal = reason
            self._due.add(hold)

    def reject_now(self, pod: Pod, reason: str) -> None:
        if hold := self.holds.get(pod):
            hold.refusal = reason
            self._resume(hold)

    def _resume(self, hold: AssumedPod) -> None:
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

    def _advance(self, hold: AssumedPod) -> None:
        pod, clock = hold.pod, self._cluster.clock
        while hold.refusal is None and hold.step < len(hold.plan.binders):
            plugin, point = hold.plan.binders[hold.step]
            hold.step += 1
            hold.waits_for = plugin
            answer = getattr(plugin, point)(pod, self._info(hold))
            if isinstance(answer, Wait):
                if hold.waits_for is None:
                    # It is allowed already, and goes on with those allowed beside it.
                    self._let_go(hold)
                else:
                    hold.timer = clock.at(clock.now + answer.timeout, self._on_timeout, hold)
                return
            hold.waits_for = None
            if isinstance(answer, Delay):
                hold.timer = clock.at(clock.now + answer.seconds, self._due.add, hold)
                return
            if isinstance(answer, str):
                self._release(hold, Failure(_unavailable(answer), [plugin]))
                return
        if hold.refusal is not None:
            return
        del self.holds[pod]
        self._bind(pod, hold.node)
        for plugin in hold.plan.post_binders:
            plugin.post_bind(pod, self._info(hold))

    def _on_timeout(self, hold: AssumedPod) -> None:
        plugin, point = hold.plan.binders[hold.step - 1]
        if point == "permit":
            reason = _unavailable(f"rejected due to timeout after waiting at plugin {plugin.name}")
        else:
            doing = "binding volumes: " if plugin.name == "VolumeBinding" else ""
            reason = (
                f'running {_UPSTREAM_NAMES[point]} plugin "{plugin.name}": {doing}context deadline exceeded'
            )
            # Upstream counts this as an error, after which a pod needs no change to be tried again.
            clock = self._cluster.clock
            clock.at(clock.now + _BACKOFF, plugin.scheduler.activate, hold.pod, hold=timing.Hold.RETRY)
        self.reject(hold.pod, reason)

    def _release(self, hold: AssumedPod, failure: Failure | None) -> None:
        del self.holds[hold.pod]
        self._cluster.assume_pod(hold.pod, None)
        for plugin in reversed(hold.plan.reservers):
            plugin.unreserve(hold.pod, self._info(hold))
        self._on_released(hold, failure)

    def _info(self, hold: AssumedPod) -> NodeInfo:
        return NodeInfo.of(self._cluster.snapshot, hold.node)


def _unavailable(reason: str) -> str:
    return f"0/1 nodes are available: 1 {reason}."
