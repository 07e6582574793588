"""The queue for an order that gives each pod a key of its own, so that no two could wait in one batch."""

import math
from collections.abc import Callable
from heapq import heappop, heappush

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod
from ksim.cluster.template import Template
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.plugins.queue_orders import FIFO, Key
from ksim.scheduler.queue.batch import Batch
from ksim.scheduler.queue.failure import Failure
from ksim.scheduler.queue.retry_when import Vigil
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue


def queue_for(cluster: Cluster, order: BuiltIn, wake: Callable[[], object]) -> SchedulingQueue:
    """When attempts take time, none can be left out."""
    in_lines = isinstance(order, FIFO) and not cluster.scenario.spec.scheduler.cycle_time
    return (OrderedQueue if in_lines else SchedulingQueue)(cluster, order, wake)


class OrderedQueue(SchedulingQueue):
    """Pods that fail alike wait in a line. Only its leader is tried, and the next once that one has left."""

    def __init__(self, cluster: Cluster, order: BuiltIn, wake: Callable[[], object]) -> None:
        super().__init__(cluster, order, wake)
        self._cluster, self._batching = cluster, False
        self._leaders: dict[Template, Pod] = {}
        self._lines: dict[Template, list[tuple[Key, Pod]]] = {}
        self._line_of: dict[Pod, Template] = {}
        self._leaderless: dict[Template, None] = {}

    def pop(self) -> Pod | Batch | None:
        while self._leaderless:
            self._promote(self._leaderless.popitem()[0])
        item = super().pop()
        if isinstance(item, Pod):
            self._leave_line(item)
        return item

    def fail(self, pod: Pod, failure: Failure, attempts: int) -> None:
        if failure.shared:
            template = self._line_of[pod] = pod.template
            leader = self._leaders.get(template)
            if leader is not None and self._key(leader) < (key := self._key(pod)):
                heappush(self._lines.setdefault(template, []), (key, pod))
                return
            self._leaders[template] = pod
            self._leaderless.pop(template, None)
            if failure.lasting and failure.vigil is None:
                failure.vigil = Vigil(self._cluster, pod, None, math.inf, (), failure.version, failure.layout)
        super().fail(pod, failure, attempts)

    def forget(self, pod: Pod) -> None:
        super().forget(pod)
        self._leave_line(pod)
        if self._leaderless and pod.ended is not None:
            self._wake()

    def _leave_line(self, pod: Pod) -> None:
        template = self._line_of.pop(pod, None)
        if template is not None and self._leaders.get(template) is pod:
            del self._leaders[template]
            if template in self._lines:
                self._leaderless[template] = None

    def _promote(self, template: Template) -> None:
        line = self._lines[template]
        while line and template not in self._leaders:
            pod = heappop(line)[1]
            if self._line_of.get(pod) is template:
                self._leaders[template] = pod
                self.add(pod)
        if not line:
            del self._lines[template]
