"""Gathers the pods that wait into batches, and buys nodes for each batch."""

from math import inf

from ksim.api.kubernetes.karpenter import DISRUPTED
from ksim.autoscalers.karpenter.lifecycle import Lifecycle
from ksim.autoscalers.karpenter.pods import is_provisionable
from ksim.autoscalers.karpenter.scheduling.existing_nodes import ExistingNodes
from ksim.autoscalers.karpenter.scheduling.scheduler import Simulator
from ksim.cluster.records import Node, Pod, Subject
from ksim.engine.clock import Hold, Phase, Timer, rounded

_REQUEUE = 10.0


class Provisioner:
    """A pod that waits, or a node that is disrupted, triggers when it changes and again every 10 s."""

    def __init__(self, simulator: Simulator, lifecycle: Lifecycle, always_tick: bool) -> None:
        self._simulator, state = simulator, simulator.state
        self._state, self._clock, self._lifecycle, self._always = state, state.clock, lifecycle, always_tick
        self._last_seen: ExistingNodes | None = None
        self._due: dict[Pod | Node, float] = {}
        """When each triggers next, the earliest first."""
        self._messages: dict[Pod, object] = {}
        self._batch: dict[Pod | Node, None] = {}
        self._opened = self._extended = -inf
        self._timer: Timer | None = None
        self._nominated: list[Node] = []
        on = state.cluster.on
        on.pod_unschedulable.append(self._on_pod)
        on.pod_updated.append(self._on_pod)
        on.event.append(self._on_event)
        on.node_added.append(self._on_node)
        on.node_changed.append(self._on_node)
        for pod in state.unschedulable:
            self._on_pod(pod)

    def _on_pod(self, pod: Pod, *_: object) -> None:
        if pod in self._state.unschedulable:
            self._trigger(pod)

    def _on_event(self, subject: Subject, reason: str, message: object) -> None:
        """The scheduler writes a new message into the pod's status."""
        waits = (
            reason == "FailedScheduling" and isinstance(subject, Pod) and subject in self._state.unschedulable
        )
        if waits and isinstance(subject, Pod) and self._messages.get(subject) != message:
            self._messages[subject] = message
            self._trigger(subject)

    def _on_node(self, node: Node, *_: object) -> None:
        if DISRUPTED in node.taints:
            self._trigger(node)

    def _trigger(self, subject: Pod | Node) -> None:
        self._catch_up()
        self._note(subject, self._clock.now)
        if self._timer is None or self._timer.hold is not Hold.FOREGROUND:
            self._arm()

    def _catch_up(self) -> None:
        """Take in the repeated triggers that have come due."""
        due, now = self._due, self._clock.now
        while due and due[subject := next(iter(due))] <= now:
            self._note(subject, due[subject])

    def _note(self, subject: Pod | Node, time: float) -> None:
        self._due.pop(subject, None)
        if isinstance(subject, Node):
            if subject.removed is not None or DISRUPTED not in subject.taints:
                return
        elif subject not in self._state.unschedulable:
            self._messages.pop(subject, None)
            return
        self._due[subject] = rounded(time + _REQUEUE)
        if subject not in self._batch and (isinstance(subject, Node) or is_provisionable(subject)):
            self._opened, self._extended = self._opened if self._batch else time, time
            self._batch[subject] = None

    def _closes(self) -> float:
        settings = self._state.settings
        return rounded(
            min(self._opened + settings.batch_max_duration, self._extended + settings.batch_idle_duration)
        )

    def _arm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._batch:
            self._timer = self._clock.at(self._closes(), Provisioner._look, self, Phase.LOOPS)
        elif self._due:
            self._timer = self._clock.at(
                next(iter(self._due.values())), Provisioner._look, self, Phase.LOOPS, Hold.RETRY
            )

    def _look(self) -> None:
        self._catch_up()
        if self._batch and self._closes() <= self._clock.now:
            self._batch.clear()
            self._schedule()
        self._arm()

    def _schedule(self) -> None:
        """If nothing has changed, this pass would be as the last, which bought nothing."""
        simulator = self._simulator
        simulator.refresh()
        if simulator.existing is not self._last_seen or self._always:
            self._last_seen, results = simulator.existing, simulator.run()
            self._nominated = list(results.placed)
            for claim in results.claims:
                self._lifecycle.create(claim, "pods that had no node")
        for node in self._nominated:
            self._state.nominate(node)
