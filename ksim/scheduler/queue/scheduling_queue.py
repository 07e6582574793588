"""The scheduling queue: active, back-off, unschedulable and gated."""

import math
from heapq import heappop, heappush
from typing import Any

from ksim.api.kubernetes.scheduler_config import KubeSchedulerConfiguration
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod
from ksim.engine.clock import Hold, Timer, Waker
from ksim.engine.grid import next_tick
from ksim.scheduler.fit.active_plugins import ActivePlugins
from ksim.scheduler.fit.checker import FitChecker
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.queue.batch import Batch
from ksim.scheduler.queue.retry_when import FitError

_FLUSH_PERIOD = 30


class SchedulingQueue:
    """Sequence numbers stand in for upstream's timestamps: they also order what happens in one instant."""

    def __init__(self, cluster: Cluster, fit: FitChecker, order: BuiltIn, waker: Waker) -> None:
        self._cluster, self._clock, self._snapshot = cluster, cluster.clock, cluster.snapshot
        self._pending, self._fit, self._key, self.waker = cluster.pending, fit, order.queue_key, waker
        self.incoming: list[Pod] = []
        """New and updated pods, until the next round."""
        self.active: list[tuple[Any, int, Pod | Batch]] = []
        self._backoff: list[tuple[int, Any, int, Batch]] = []
        self.unschedulable: dict[Batch, None] = {}
        """Oldest failure first."""
        self.gated: dict[Pod, str] = {}
        self._held_up: dict[Pod, None] = {}
        """Those of the gated that have no scheduling gate, and so may be freed by any event."""
        self.in_round, self.sequence = False, 0
        self._events: list[ClusterEvent] = []
        self._awaited = 0
        """The kinds of event that may wake one of the unschedulable, and perhaps more."""
        self._config = config = cluster.scenario.scheduler_configuration or KubeSchedulerConfiguration()
        # From this many failures on the back-off is the same, so pods need not be told apart by them.
        doublings = math.log2(config.pod_max_backoff_seconds / config.pod_initial_backoff_seconds)
        self._most_attempts = 1 + math.ceil(doublings)
        settings = cluster.scenario.spec.scheduler
        self._longest_wait = settings.pod_max_in_unschedulable_pods_duration
        # Upstream serves by the end of the back-off first, which would undo any order but its own.
        self._backs_off = order.name == "PrioritySort"
        self._batches = not settings.cycle_time
        self._skips_heap = self._backs_off and self._batches
        self._latest: dict[int, Batch] = {}
        """By priority, the batch that failed last."""
        self._alone: dict[Pod, Batch] = {}
        self._flush: Timer | None = None
        self._without_nodes: dict[Pod, float] = {}
        """The pods that found no node at all, and since when. No event wakes them, only their back-off."""

    # Rounds

    def note(self, event: ClusterEvent) -> None:
        """Keep an event for the next round, if it could matter to a pod."""
        if self._without_nodes and event.kind == On.NODE_ADDED and len(self._snapshot.nodes) == 1:
            for pod, since in self._without_nodes.items():
                self._clock.at(self._next_retry(since), self._retry_after_error, pod)
        if self.in_round:
            self._events.append(event)
        elif self._held_up or (self.unschedulable and self._awaited & event.kind):
            self._events.append(event)
            self.waker.wake()

    def start_round(self) -> tuple[ActivePlugins, Pod] | None:
        """Take in what is new. If that is one pod and nothing else waits its turn, return it instead."""
        is_idle = not (self._events or self.active or self._backoff)
        if is_idle and self._skips_heap and len(self.incoming) == 1:
            plugins = self._fit.plugins_for(pod := self.incoming[0])
            is_plain = plugins.is_running and not (plugins.pre_enqueuers or pod.assumed or pod in self.gated)
            if is_plain and pod in self._pending:
                self.in_round, self.incoming = True, []
                return plugins, pod
        self.take_in()
        self.in_round = True
        return None

    def take_in(self) -> None:
        if self._events:
            events, self._events = self._events, []
            self._move_all_to_active_or_backoff_queue(events)
            self.incoming += self._held_up
        incoming, self.incoming = self.incoming, []
        for pod in dict.fromkeys(incoming):
            if pod.ended is None and self._run_pre_enqueue_plugins(pod):
                self.add(pod)

    def end_round(self) -> None:
        self.in_round = False
        if self._flush is not None and not self.unschedulable:
            self._flush.cancel()
            self._flush, self._awaited = None, 0
        if self._events and not self._held_up:
            awaited = self._awaited if self.unschedulable else 0
            self._events = [event for event in self._events if event.kind & awaited]
        if self._events or self.incoming:
            self.waker.wake()

    def _run_pre_enqueue_plugins(self, pod: Pod) -> bool:
        plugins = self._fit.plugins_for(pod)
        if not plugins.is_running:
            self._cluster.warn(
                f"Some pods name the scheduler {pod.template.rules.spec.scheduler_name!r}, which is not "
                "running, so they stay Pending. Add a profile of that name to a KubeSchedulerConfiguration."
            )
            return False
        for plugin in plugins.pre_enqueuers:
            if (reason := plugin.pre_enqueue(pod)) is not None:
                self.gated[pod], pod.reason = reason, "SchedulingGated"
                if not pod.template.rules.gates:
                    self._held_up[pod] = None
                return False
        if pod in self.gated:
            self.ungate(pod)
            pod.reason = None
        return True

    def ungate(self, pod: Pod) -> None:
        self.gated.pop(pod, None)
        self._held_up.pop(pod, None)

    # In and out

    def add(self, pod: Pod) -> None:
        self.sequence += 1
        heappush(self.active, (self._key(pod), self.sequence, pod))

    def pop(self) -> Pod | Batch | None:
        """With nothing active, an idle scheduler does not sit out a back-off."""
        while self._backoff and self._backoff[0][0] < self._clock.now // 1:
            heappush(self.active, heappop(self._backoff)[1:])
        if not (self.active or self._backoff):
            return None
        item = heappop(self.active)[2] if self.active else heappop(self._backoff)[3]
        if isinstance(item, Batch) and item.woken is not None:
            woken, item.woken = item.woken, None
            return item.split(math.inf, woken)
        return item

    def add_unschedulable(self, pod: Pod, error: FitError, attempts: int, *, report: bool = True) -> None:
        """`attempts` counts the pod's earlier failures."""
        if self._snapshot.nodes or not self._backs_off:
            self._wait(pod, error, min(attempts + 1, self._most_attempts))
        else:
            self._without_nodes[pod] = self._clock.now
        if report:
            self._cluster.record(pod, "FailedScheduling", error.message)
            self._cluster.mark_unschedulable(pod)

    def put_back(self, batch: Batch) -> None:
        """Its pods all fail as the cluster is now."""
        if batch.groups:
            batch.attempts = min(batch.attempts + 1, self._most_attempts)
            self._note_failure(batch)
            earlier = self._neighbour(batch.key, batch.priority, batch.attempts)
            if earlier is not None and earlier.can_join(batch):
                del self.unschedulable[earlier]
                batch = earlier.joined(batch)
            self._park(batch)

    def forget(self, pod: Pod) -> None:
        """Note that a pod that waited alone is being tried, or is gone."""
        self._without_nodes.pop(pod, None)
        if (batch := self._alone.pop(pod, None)) is not None:
            self.unschedulable.pop(batch, None)

    def activate(self, pod: Pod) -> None:
        """Try a pod that is gated or waits alone at once, whatever its back-off."""
        if pod in self.gated:
            self.incoming.append(pod)
            self.waker.wake()
        if (batch := self._alone.get(pod)) in self.unschedulable:
            del self.unschedulable[batch]
            heappush(self.active, (batch.key, batch.sequence, batch))
            self.waker.wake()

    def mark(self) -> int:
        """Return a sequence number that only batches of later failures exceed."""
        self._latest.clear()
        return self.sequence

    # Waiting

    def _wait(self, pod: Pod, error: FitError, attempts: int) -> None:
        key, priority = self._key(pod), pod.template.rules.priority
        in_company = error.retry_when.for_template and self._batches
        batch = self._neighbour(key, priority, attempts) if in_company else None
        if batch is not None and batch.admits(pod.template, error):
            batch.append(pod, error)
            self._awaited |= batch.awaited
            return
        batch = Batch(self._snapshot, key, priority, attempts, alone=not in_company)
        batch.append(pod, error)
        if batch.alone:
            self._alone[pod] = batch
        self._note_failure(batch)
        self._park(batch)

    def _neighbour(self, key: Any, priority: int, attempts: int) -> Batch | None:
        """Return the batch that failed just before, if nothing will ever tell it from one that fails now."""
        batch = self._latest.get(priority)
        if batch is None or batch.attempts != attempts or batch.alone:
            return None
        # Back-offs end on whole seconds, and long waits at a flush.
        then, now = batch.failed_at, self._clock.now
        if then != now and (then // 1 != now // 1 or self._flush_after(then) != self._flush_after(now)):
            return None
        if batch.key != key or batch.woken is not None or batch not in self.unschedulable:
            return None
        return batch if batch.layout == self._snapshot.layout else None

    def _note_failure(self, batch: Batch) -> None:
        batch.sequence = self.sequence = self.sequence + 1
        batch.failed_at = self._clock.now
        batch.version, batch.layout = self._snapshot.version, self._snapshot.layout

    def _park(self, batch: Batch) -> None:
        self.unschedulable[batch] = None
        self._awaited |= batch.awaited
        self._latest[batch.priority] = batch
        if self._flush is None:
            self._arm_flush(batch)

    # Waking

    def _move_all_to_active_or_backoff_queue(self, events: list[ClusterEvent]) -> None:
        for_all = 0
        for event in events:
            for_all |= event.kind if event.since < 0 else 0
        awaited_by: dict[int, list[ClusterEvent]] = {}
        for batch in list(self.unschedulable):
            if not batch.wakes_on & for_all:
                if (awaited := awaited_by.get(batch.awaited)) is None:
                    awaited = awaited_by[batch.awaited] = [e for e in events if e.kind & batch.awaited]
                woken = batch.woken_by(awaited) if awaited else None
                if not woken:
                    continue
                if len(woken) < len(batch.groups):
                    batch.woken = woken
                    self._requeue(batch)
                    continue
            del self.unschedulable[batch]
            self._requeue(batch)

    def _requeue(self, batch: Batch) -> None:
        if not self._backs_off:
            heappush(self.active, (batch.key, batch.sequence, batch))
            return
        backoff_end = math.floor(batch.failed_at + self._backoff_duration(batch.attempts))
        heappush(self._backoff, (backoff_end, batch.key, batch.sequence, batch))

    def _backoff_duration(self, attempts: int) -> int:
        config = self._config
        return min(config.pod_initial_backoff_seconds << (attempts - 1), config.pod_max_backoff_seconds)

    def _next_retry(self, first_error: float) -> float:
        """Skip the retries that found no node. Each comes on the whole second after its back-off."""
        due, now = math.floor(first_error), self._clock.now
        for errors in range(1, self._most_attempts + 1):
            due += self._backoff_duration(errors) + 1
            if due >= now:
                return due
        return next_tick(now, self._config.pod_max_backoff_seconds + 1, due)

    def _retry_after_error(self, pod: Pod) -> None:
        if self._without_nodes.pop(pod, None) is not None:
            self.incoming.append(pod)
            self.waker.wake()

    def _flush_after(self, failed_at: float) -> float:
        return ((failed_at + self._longest_wait) // _FLUSH_PERIOD + 1) * _FLUSH_PERIOD

    def _arm_flush(self, oldest: Batch) -> None:
        due = self._flush_after(oldest.failed_at)
        self._flush = self._clock.at(due, self._flush_unschedulable_pods_leftover, None, hold=Hold.RETRY)

    def _flush_unschedulable_pods_leftover(self, _: None) -> None:
        self._flush = None
        for batch in list(self.unschedulable):
            if self._clock.now - batch.failed_at <= self._longest_wait:
                self._arm_flush(batch)
                break
            del self.unschedulable[batch]
            self._requeue(batch)
            self.waker.wake()
