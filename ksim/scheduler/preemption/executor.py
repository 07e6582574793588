"""Carries out a preemption, and keeps the account of it."""

from ksim.cluster.cluster import Cluster
from ksim.cluster.eviction import preempt
from ksim.cluster.records import Node, Pod, Work
from ksim.engine.clock import Hold, Timer
from ksim.scheduler.binding import Binder
from ksim.scheduler.fit.nominator import Nominator
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue

_TRIES_PER_INSTANT = 8


class Executor:
    """Stops the victims of a pod, and keeps their room for it."""

    def __init__(
        self, cluster: Cluster, nominator: Nominator, binder: Binder, queue: SchedulingQueue
    ) -> None:
        self._cluster, self._nominator, self._binder, self._queue = cluster, nominator, binder, queue
        self.interrupted: dict[Pod, list[tuple[Node, Work]]] = {}
        """For each preemptor that is not yet bound, the jobs that were stopped for it, and where."""
        self.retries: dict[Pod, Timer] = {}
        self._instant = 0.0
        self._tries: dict[Pod, int] = {}

    def prepare_candidate(self, pod: Pod, preemption: Preemption) -> None:
        """Keep the node for the pod, stop the victims, and take the node from pods of lower priority."""
        node, now = preemption.node.record, self._cluster.clock.now
        if now != self._instant:
            self._instant, self._tries = now, {}
        self._tries[pod] = tries = self._tries.get(pod, 0) + 1
        if tries > _TRIES_PER_INSTANT:
            # Its victims keep coming back, past the scheduler. A real round of that takes time.
            self.retry_at(pod, now + 1)
            return
        self._nominator.nominate(pod, node)
        for victim in preemption.victims:
            self.preempt_pod(victim, pod, node)
        for other in list(self._nominator.by_node[node]):
            if other.priority < pod.priority:
                self._nominator.nominate(other, None)
                self._queue.activate(other)

    def preempt_pod(self, victim: Pod, preemptor: Pod, node: Node) -> None:
        """Free a pod's room: at once if it is not yet bound, or else within its grace period."""
        if victim.assumed is not None:
            self._binder.reject(victim, f"preempted by {preemptor}", now=True)
            self._queue.activate(preemptor)
        elif victim.terminating is None:
            self._cluster.record(victim, "Preempted", f"Preempted by pod {preemptor} on node {node.name}")
            for work in preempt(self._cluster, [victim], str(preemptor)):
                self.interrupted.setdefault(preemptor, []).append((node, work))

    def retry_at(self, pod: Pod, time: float) -> None:
        if timer := self.retries.get(pod):
            timer.cancel()
        self.retries[pod] = self._cluster.clock.at(time, self._queue.activate, pod, hold=Hold.RETRY)

    def settle(self, pod: Pod) -> None:
        """The pod was bound, or is gone. A preemption that made room anywhere else was needless."""
        if timer := self.retries.pop(pod, None):
            timer.cancel()
        for where, work in self.interrupted.pop(pod, ()):
            work.needless_preemptions += where is not pod.node
