"""Carries out a preemption, and keeps the account of it."""

from ksim.cluster.clock import Hold, Timer
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod, Work
from ksim.scheduler.binding import Binder
from ksim.scheduler.fit.nominator import Nominator
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.preemption.policy import BY_SCHEDULER
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue

_TRIES_PER_INSTANT = 8


class Executor:
    def __init__(
        self, cluster: Cluster, nominator: Nominator, binder: Binder, queue: SchedulingQueue
    ) -> None:
        self._cluster, self._nominator, self._binder, self._queue = cluster, nominator, binder, queue
        self._interrupted: dict[Pod, list[tuple[Node, Work]]] = {}
        self._instant = 0.0
        self._tries: dict[Pod, int] = {}
        self._retries: dict[Pod, Timer] = {}

    def preempt(self, pod: Pod, preemption: Preemption) -> None:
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
            if victim.assumed is not None:
                self._binder.reject_now(victim, f"preempted by {pod}")
                self._queue.activate(pod)
            elif victim.terminating is None:
                self._evict(victim, pod, node)
        for other in list(self._nominator.by_node[node]):
            if other.priority < pod.priority:
                self._nominator.nominate(other, None)
                self._queue.activate(other)

    def retry_at(self, pod: Pod, time: float) -> None:
        if timer := self._retries.get(pod):
            timer.cancel()
        self._retries[pod] = self._cluster.clock.at(time, self._queue.activate, pod, hold=Hold.RETRY)

    def settle(self, pod: Pod, node: Node | None) -> None:
        """The pod was bound, or is gone. A preemption that made room anywhere else was needless."""
        if timer := self._retries.pop(pod, None):
            timer.cancel()
        for where, work in self._interrupted.pop(pod, ()):
            work.needless_preemptions += where is not node

    def _evict(self, victim: Pod, pod: Pod, node: Node) -> None:
        work = victim.work
        # A gang is interrupted once, however many of its pods are chosen.
        if work is not None and all(member.terminating is None for member in work.members or ()):
            work.preemptions += 1
            self._interrupted.setdefault(pod, []).append((node, work))
        victim.preempted_by = str(pod)
        self._cluster.record(victim, "Preempted", f"Preempted by pod {pod} on node {node.name}")
        self._cluster.delete_pod(victim, None, "Preempted", BY_SCHEDULER)
