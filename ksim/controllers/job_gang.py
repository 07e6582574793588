"""A Job from `gang: true` arrivals: its pods share one Work, and are replaced together."""

from collections import Counter

from ksim.api.kubernetes.batch import Job
from ksim.api.scenario.arrivals import GANG
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import SUCCEEDED, Pod, Record, TopOwner, Work
from ksim.cluster.template import Template
from ksim.controllers.base import Queue
from ksim.controllers.job import JobManager
from ksim.engine.clock import rounded


class GangManager(JobManager):
    """The loss of any number of members at once counts as one failure."""

    def __init__(self, cluster: Cluster, record: Record[Job], queue: Queue, drawn: Counter[TopOwner]) -> None:
        super().__init__(cluster, record, queue, drawn)
        self._done: list[int] = []
        """Members that succeeded while others still run."""
        self._broken = False

    @property
    def _width(self) -> int:
        return max(min(self._spec.parallelism, self._size), 1)

    @property
    def _work_count(self) -> int:
        """With more completions than parallelism, one gang follows another."""
        return -(-self._size // self._width)

    def _make_template(self) -> Template:
        return super()._make_template().with_annotations({GANG: "true"})

    def _work_of(self, completion: int) -> Work:
        return self._work(completion // self._width)

    def _work(self, index: int) -> Work:
        work = super()._work(index)
        if work.members is None:
            work.gang, work.members = min(self._width, self._size - index * self._width), {}
        return work

    def _account(self, pod: Pod, now: float) -> bool:
        index = self._running.pop(pod, None)
        if index is None:
            return super()._account(pod, now) or self._broken
        if self._broken:
            self._tally.give_back(index)
        elif pod.phase != SUCCEEDED and (pod.work is None or pod.work.finished is None):
            self._broken = True
            self._fail(pod, index, now)
            self.queue.add(self)
        else:  # Also a member that is lost after its gang has finished: there is nothing to do again.
            self._done.append(index)
            while self._done and not self._running:
                self._tally.succeed(self._done.pop(), now)
        return not self._running

    def _delete_active_pods(self, pods: list[Pod], reason: str) -> None:
        self._broken = self._broken or bool(pods)
        super()._delete_active_pods(pods, reason)

    def manage_job(self) -> None:
        if self._broken:
            self._delete_active_pods(list(self._running), "GangInterrupted")
            while self._done:
                self._tally.give_back(self._done.pop())
            gone = max(map(_gone_by, self.record.pods), default=0.0)
            if gone > self.clock.now:
                self.queue.add_at(self, gone)
                return
            self._broken = False
            self.queue.cancel(self)
        self._create_missing(self._wanted - len(self._running) - len(self._done))


def job_manager(cluster: Cluster, record: Record[Job], queue: Queue, drawn: Counter[TopOwner]) -> JobManager:
    manager = GangManager if record.obj.metadata.annotations.get(GANG) == "true" else JobManager
    return manager(cluster, record, queue, drawn)


def _gone_by(pod: Pod) -> float:
    """A member on a dead node never ends, so the wait for it is at most its grace period."""
    return 0.0 if pod.ended is not None or pod.terminating is None else rounded(pod.terminating + pod.grace)
