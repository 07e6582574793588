"""The scheduling queue: active, back-off and unschedulable."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import chain
from typing import Any

from ksim.api.scheduler_config import KubeSchedulerConfiguration
from ksim.cluster.clock import Hold, Timer
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent
from ksim.scheduler.queue.batch import Batch
from ksim.scheduler.queue.failure import Failure

_FLUSH_PERIOD = 30


class SchedulingQueue:
    """Stamps stand in for upstream's timestamps: they also order what happens within one instant."""

    def __init__(self, cluster: Cluster, order: BuiltIn, wake: Callable[[], object]) -> None:
        self.active: list[tuple[Any, int, Pod | Batch]] = []
        self.backoff: list[tuple[int, Any, int, Batch]] = []
        self.unschedulable: dict[Batch, None] = {}
        """Oldest failure first."""
        self.sequence = 0
        self.heard = 0
        """The kinds of change that may wake one of the unschedulable, and perhaps more."""
        self._clock, self._snapshot, self._key, self._wake = (
            cluster.clock,
            cluster.snapshot,
            order.queue_key,
            wake,
        )
        config = cluster.scenario.scheduler_configuration or KubeSchedulerConfiguration()
        self._first_delay, self._longest_delay = (
            config.pod_initial_backoff_seconds,
            config.pod_max_backoff_seconds,
        )
        # From this many failures on the delay is the same, so pods need not be told apart by them.
        self._most_attempts = 1 + math.ceil(math.log2(self._longest_delay / self._first_delay))
        settings = cluster.scenario.spec.scheduler
        self._patience = settings.pod_max_in_unschedulable_pods_duration
        # Upstream serves by the end of the back-off first, which would undo any order but its own.
        self._backs_off = order.name == "PrioritySort"
        self._batching = not settings.cycle_time
        self._latest: dict[int, Batch] = {}
        self._alone: dict[Pod, Batch] = {}
        self._flush: Timer | None = None

    def add(self, pod: Pod) -> None:
        self.sequence += 1
        heappush(self.active, (self._key(pod), self.sequence, pod))

    def pop(self) -> Pod | Batch | None:
        """With nothing active, an idle scheduler does not sit out a back-off."""
        if self.backoff:
            second = math.floor(self._clock.now)
            while self.backoff and self.backoff[0][0] < second:
                heappush(self.active, heappop(self.backoff)[1:])
        if self.active:
            item = heappop(self.active)[2]
        elif self.backoff:
            item = heappop(self.backoff)[3]
        else:
            return None
        if isinstance(item, Batch) and item.woken is not None:
            return self._woken_part(item, item.woken)
        return item

    def fail(self, pod: Pod, failure: Failure, attempts: int) -> None:
        """Put a pod among the unschedulable. `attempts` counts its earlier failures."""
        key, priority = self._key(pod), pod.template.rules.priority
        attempts = min(attempts + 1, self._most_attempts)
        shared = failure.shared and self._batching
        batch = self._neighbour(key, priority, attempts) if shared else None
        if batch is not None and batch.admits(pod.template, failure):
            batch.append(pod, failure, self._snapshot)
            self.heard |= batch.heard
            return
        batch = Batch(key, priority, attempts)
        batch.append(pod, failure, self._snapshot)
        if not shared:
            batch.alone = True
            self._alone[pod] = batch
        self._note_failure(batch)
        self._park(batch)

    def fail_all(self, batch: Batch) -> None:
        """Put a batch back whose pods all fail as the cluster is now."""
        if not batch.groups:
            return
        batch.attempts = min(batch.attempts + 1, self._most_attempts)
        self._note_failure(batch)
        earlier = self._neighbour(batch.key, batch.priority, batch.attempts)
        if earlier is not None and earlier.can_join(batch):
            del self.unschedulable[earlier]
            batch = earlier.joined(batch, self._snapshot)
        self._park(batch)

    def forget(self, pod: Pod) -> None:
        """Note that a pod that stood alone is being tried, or is gone."""
        batch = self._alone.pop(pod, None)
        if batch is not None:
            self.unschedulable.pop(batch, None)

    def activate(self, pod: Pod) -> None:
        """Try a pod that stands alone at once, whatever its back-off."""
        batch = self._alone.get(pod)
        if batch in self.unschedulable:
            del self.unschedulable[batch]
            heappush(self.active, (batch.key, batch.sequence, batch))
            self._wake()

    def hear(self, changes: list[ClusterEvent]) -> None:
        """Requeue the pods that one of these changes may help."""
        by_kind: dict[int, list[ClusterEvent]] = {}
        sure = 0
        for change in changes:
            by_kind.setdefault(change.kind, []).append(change)
            sure |= change.kind if change.since < 0 else 0
        for batch in list(self.unschedulable):
            if not batch.wakes_on & sure:
                heard = [alike for kind, alike in by_kind.items() if batch.heard & kind]
                if not heard:
                    continue
                woken = {
                    group: None
                    for group in batch.groups.values()
                    if (pod := group.any_pod())
                    and any(
                        batch.sequence > change.since and group.failure.woken_by(pod, change)
                        for change in chain.from_iterable(heard)
                    )
                }
                if not woken:
                    continue
                if len(woken) < len(batch.groups):
                    batch.woken = woken
                    self._requeue(batch, stays=True)
                    continue
            self._requeue(batch)

    def _requeue(self, batch: Batch, *, stays: bool = False) -> None:
        if not stays:
            del self.unschedulable[batch]
        if not self._backs_off:
            heappush(self.active, (batch.key, batch.sequence, batch))
            return
        delay = min(self._first_delay << (batch.attempts - 1), self._longest_delay)
        heappush(self.backoff, (math.floor(batch.failed_at + delay), batch.key, batch.sequence, batch))

    def _woken_part(self, batch: Batch, woken: dict[Any, None]) -> Batch:
        batch.woken = None
        return batch.split(math.inf, list(woken), self._snapshot)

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
        self.heard |= batch.heard
        self._latest[batch.priority] = batch
        if self._flush is None:
            self._arm_flush(batch)

    def _arm_flush(self, oldest: Batch) -> None:
        self._flush = self._clock.at(
            self._flush_after(oldest.failed_at), self._on_flush, None, hold=Hold.RETRY
        )

    def _flush_after(self, failed_at: float) -> float:
        return ((failed_at + self._patience) // _FLUSH_PERIOD + 1) * _FLUSH_PERIOD

    def mark(self) -> int:
        """Return a sequence that only batches of later failures exceed."""
        self._latest.clear()
        return self.sequence

    def settle(self) -> None:
        """End a round."""
        if self._flush is not None and not self.unschedulable:
            self._flush.cancel()
            self._flush, self.heard = None, 0

    def _on_flush(self, _: None) -> None:
        self._flush = None
        for batch in list(self.unschedulable):
            if self._clock.now - batch.failed_at <= self._patience:
                self._arm_flush(batch)
                break
            self._requeue(batch)
            self._wake()
