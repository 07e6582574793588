"""From a chosen node to a bound pod: Reserve, Permit, PreBind, Bind and PostBind."""

from dataclasses import dataclass

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.engine.clock import Hold, Timer
from ksim.engine.workqueue import WorkQueue
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Delay, Wait
from ksim.scheduler.framework.nodes import NodeInfo
from ksim.scheduler.queue.retry_when import FitError, RetryWhen
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue

_BACKOFF = 1.0
_UPSTREAM_NAMES = {"pre_bind": "PreBind", "bind": "Bind"}


@dataclass(slots=True, eq=False)
class AssumedPod:
    """A pod that holds room and is not yet bound."""

    pod: Pod
    node: Node
    plugins: ActivePlugins
    attempts: int
    sequence: int
    """Only pods that failed after this sequence number of the queue can have missed its room."""
    step: int = 0
    waits_for: BuiltIn | None = None
    refusal: str | None = None
    timer: Timer | None = None


class Binder:
    """Takes assumed pods through their plugins, which may hold them up or send them back to the queue."""

    def __init__(self, cluster: Cluster, queue: SchedulingQueue) -> None:
        self.assumed: dict[Pod, AssumedPod] = {}
        self._cluster, self._queue = cluster, queue
        self._due = WorkQueue(cluster.clock, self._resume)
        self._allowed: list[AssumedPod] | None = None
        """During an attempt, the waiting pods that it has let go."""

    def binding_cycle(
        self, plugins: ActivePlugins, pod: Pod, node: Node, attempts: int, *, was_nominated: bool
    ) -> None:
        """The pods that this one lets go follow it at once, or the next attempt could preempt some."""
        outer, allowed = self._allowed, list[AssumedPod]()
        self._allowed = allowed
        self._reserve(AssumedPod(pod, node, plugins, attempts, -1 if was_nominated else self._queue.mark()))
        self._allowed = outer
        for other in allowed:
            self._resume(other)

    def allow(self, pod: Pod, plugin: str) -> None:
        assumed = self.assumed.get(pod)
        if assumed and assumed.waits_for and assumed.waits_for.name == plugin and assumed.refusal is None:
            assumed.waits_for = None
            # With no timer running, the plugin is still answering for this very pod.
            if assumed.timer is not None and assumed.timer.pending:
                assumed.timer.cancel()
                self._let_go(assumed)

    def reject(self, pod: Pod, reason: str, *, now: bool = False) -> None:
        """Send it back, by default later in this instant."""
        if assumed := self.assumed.get(pod):
            assumed.refusal = reason
            (self._resume if now else self._due.add)(assumed)

    def _reserve(self, assumed: AssumedPod) -> None:
        self.assumed[assumed.pod] = assumed
        self._cluster.assume_pod(assumed.pod, assumed.node)
        for plugin in assumed.plugins.reservers:
            if (reason := plugin.reserve(assumed.pod, self._info(assumed))) is not None:
                self._release(assumed, _unavailable(reason), plugin)
                return
        self._advance(assumed)

    def _let_go(self, assumed: AssumedPod) -> None:
        if self._allowed is None:
            self._due.add(assumed)
        else:
            self._allowed.append(assumed)

    def _resume(self, assumed: AssumedPod) -> None:
        if self.assumed.get(assumed.pod) is not assumed:
            return
        if assumed.timer is not None:
            assumed.timer.cancel()
        if assumed.pod.ended is not None:
            self._release(assumed, None, None)
        elif assumed.refusal is not None:
            self._release(assumed, assumed.refusal, assumed.waits_for)
        elif assumed.waits_for is None:
            self._advance(assumed)

    def _advance(self, assumed: AssumedPod) -> None:
        pod, clock, steps = assumed.pod, self._cluster.clock, assumed.plugins.binders
        while assumed.refusal is None and assumed.step < len(steps):
            plugin, point = steps[assumed.step]
            assumed.step += 1
            assumed.waits_for = plugin
            answer = getattr(plugin, point)(pod, self._info(assumed))
            if isinstance(answer, Wait):
                if assumed.waits_for is None:
                    # It is allowed already, and goes on with those allowed beside it.
                    self._let_go(assumed)
                else:
                    assumed.timer = clock.at(clock.now + answer.timeout, self._on_timeout, assumed)
                return
            assumed.waits_for = None
            if isinstance(answer, Delay):
                assumed.timer = clock.at(clock.now + answer.seconds, self._due.add, assumed)
                return
            if isinstance(answer, str):
                self._release(assumed, _unavailable(answer), plugin)
                return
        if assumed.refusal is None:
            del self.assumed[pod]
            self._cluster.bind(pod, assumed.node)
            for plugin in assumed.plugins.post_binders:
                plugin.post_bind(pod, self._info(assumed))

    def _on_timeout(self, assumed: AssumedPod) -> None:
        plugin, point = assumed.plugins.binders[assumed.step - 1]
        if point == "permit":
            reason = _unavailable(f"rejected due to timeout after waiting at plugin {plugin.name}")
        else:
            step = f'{_UPSTREAM_NAMES[point]} plugin "{plugin.name}"'
            doing = "binding volumes: " if plugin.name == "VolumeBinding" else ""
            reason = f"running {step}: {doing}context deadline exceeded"
            # Upstream counts this as an error, after which a pod needs no change to be tried again.
            clock = self._cluster.clock
            clock.at(clock.now + _BACKOFF, self._queue.activate, assumed.pod, hold=Hold.RETRY)
        self.reject(assumed.pod, reason)

    def _release(self, assumed: AssumedPod, message: str | None, rejecter: BuiltIn | None) -> None:
        pod, queue = assumed.pod, self._queue
        del self.assumed[pod]
        self._cluster.assume_pod(pod, None)
        for plugin in reversed(assumed.plugins.reservers):
            plugin.unreserve(pod, self._info(assumed))
        if queue.sequence > assumed.sequence:
            queue.note(ClusterEvent(On.POD_GONE, pod, since=assumed.sequence))
        if message is not None:
            error = FitError(message, RetryWhen((rejecter,) if rejecter else ()))
            queue.add_unschedulable(pod, error, assumed.attempts)

    def _info(self, assumed: AssumedPod) -> NodeInfo:
        return NodeInfo.of(self._cluster.snapshot, assumed.node)


def _unavailable(reason: str) -> str:
    return f"0/1 nodes are available: 1 {reason}."
