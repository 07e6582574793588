"""The queues for orders under which no two pods could wait in one batch."""

from heapq import heapify, heappop, heappush

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod
from ksim.cluster.template import Template
from ksim.engine.clock import Waker
from ksim.scheduler.fit.checker import FitChecker
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import Reads
from ksim.scheduler.plugins.queue_orders import FIFO, Key
from ksim.scheduler.queue.batch import Batch
from ksim.scheduler.queue.retry_when import FitError
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue


def queue_for(cluster: Cluster, fit: FitChecker, order: BuiltIn, waker: Waker) -> SchedulingQueue:
    """When attempts take time, none can be left out."""
    if not order.in_tree and order.reads is Reads.ANYTHING:
        return ResortingQueue(cluster, fit, order, waker)
    by_template = isinstance(order, FIFO) and not cluster.scenario.spec.scheduler.cycle_time
    return (OrderedQueue if by_template else SchedulingQueue)(cluster, fit, order, waker)


class ResortingQueue(SchedulingQueue):
    """For a plugin whose keys may depend on anything. They are asked for again after each change."""

    def __init__(self, cluster: Cluster, fit: FitChecker, order: BuiltIn, waker: Waker) -> None:
        super().__init__(cluster, fit, order, waker)
        self._batches = False
        self._sorted_in: tuple[float, int, int] | None = None

    def pop(self) -> Pod | Batch | None:
        state = self._clock.now, self._snapshot.version
        if len(self.active) > 1 and self._sorted_in != (*state, len(self.active)):
            self.active[:] = [
                (self._key(pod), sequence, item)
                for _, sequence, item in self.active
                if (pod := item if isinstance(item, Pod) else next(iter(item.groups.values())).any_pod())
            ]
            heapify(self.active)
        item = super().pop()
        self._sorted_in = (*state, len(self.active))
        return item


class OrderedQueue(SchedulingQueue):
    """Of the pods that fail alike only the first is in the queue. The next joins once that one has left."""

    def __init__(self, cluster: Cluster, fit: FitChecker, order: BuiltIn, waker: Waker) -> None:
        super().__init__(cluster, fit, order, waker)
        self._batches = False
        self._first: dict[Template, Pod] = {}
        self._behind: dict[Template, list[tuple[Key, Pod]]] = {}
        self._template_of: dict[Pod, Template] = {}
        self._vacant: dict[Template, None] = {}

    def pop(self) -> Pod | Batch | None:
        while self._vacant:
            self._promote(self._vacant.popitem()[0])
        item = super().pop()
        if isinstance(item, Pod):
            self._leave(item)
        return item

    def forget(self, pod: Pod) -> None:
        super().forget(pod)
        self._leave(pod)
        if self._vacant and pod.ended is not None:
            self.waker.wake()

    def _wait(self, pod: Pod, error: FitError, attempts: int) -> None:
        if error.retry_when.for_template:
            template = self._template_of[pod] = pod.template
            first = self._first.get(template)
            if first is not None and self._key(first) < (key := self._key(pod)):
                heappush(self._behind.setdefault(template, []), (key, pod))
                return
            self._first[template] = pod
            self._vacant.pop(template, None)
        super()._wait(pod, error, attempts)

    def _leave(self, pod: Pod) -> None:
        template = self._template_of.pop(pod, None)
        if template is not None and self._first.get(template) is pod:
            del self._first[template]
            if template in self._behind:
                self._vacant[template] = None

    def _promote(self, template: Template) -> None:
        behind = self._behind[template]
        while behind and template not in self._first:
            pod = heappop(behind)[1]
            if self._template_of.get(pod) is template:
                self._first[template] = pod
                self.add(pod)
        if not behind:
            del self._behind[template]
