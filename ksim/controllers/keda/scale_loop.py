"""Polls an object's triggers, and sleeps through the polls that could go no otherwise than the last."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from ksim.api.kubernetes.keda import Scalable
from ksim.api.kubernetes.keda_triggers import Trigger
from ksim.api.values.cron import parse_schedule
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Trend
from ksim.cluster.records import Record
from ksim.controllers.base import Manager, Queue
from ksim.controllers.external_metrics import ExternalMetrics, MetricError, UnknownMetric
from ksim.engine.clock import Hold, Phase, Waker, rounded
from ksim.engine.ticker import Ticker

S = TypeVar("S", bound=Scalable)
MOMENT = 2e-6


class ScaleHandler:
    """Runs the polls of an instant before all else in it, in the order of their objects' creation."""

    def __init__(self, cluster: Cluster, metrics: ExternalMetrics, always_tick: bool) -> None:
        self.metrics, self.always_tick = metrics, always_tick
        self.watchers: dict[tuple[str, str, str], dict[ScaleLoop[Any], None]] = {}
        """By the kind, namespace and name of what they watch."""
        self._due: list[ScaleLoop[Any]] = []
        self._waker = Waker(cluster.clock, Phase.FIRST, self._run, partial(str, "KEDA"))

    def enqueue(self, loop: "ScaleLoop[Any]") -> None:
        self._due.append(loop)
        self._waker.wake()

    def _run(self) -> None:
        due, self._due = self._due, []
        for loop in sorted(due, key=lambda loop: loop.record.uid):
            loop.poll()

    def on_object(self, record: Record[Any]) -> None:
        if self.watchers:
            for loop in self.watchers.get((record.kind, record.namespace, record.name), ()):
                loop.on_watched()

    def on_job(self, job: Record[Any]) -> None:
        if job.owner is not None:
            self.on_object(job.owner)


class ScaleLoop(Manager[S]):
    """What the managers of ScaledObjects and ScaledJobs share."""

    def __init__(self, cluster: Cluster, record: Record[S], queue: Queue, handler: ScaleHandler) -> None:
        super().__init__(cluster, record, queue)
        self.handler = handler
        self.ticker = Ticker(self.clock, 1, partial(handler.enqueue, self), Phase.FIRST)
        self.failures: Counter[int] = Counter()
        """For each trigger, how many reads in a row have failed."""
        self.hold = Hold.BACKGROUND
        """Foreground while it works off a finite queue."""
        self._polled: S | None = None
        """The object as it was when its loop began."""

    def on_object(self) -> None:
        """All is left to `sync`."""

    def watch(self, kind: str, name: str) -> None:
        self.handler.watchers.setdefault((kind, self.record.namespace, name), {})[self] = None

    def on_watched(self) -> None:
        self.wake(Hold.FOREGROUND)

    def restart_loop(self) -> None:
        """A changed object is polled at once, and its interval counts from then."""
        obj, before = self.record.obj, self._polled
        if before is None or (obj.spec, obj.metadata.annotations) != (
            before.spec,
            before.metadata.annotations,
        ):
            self._polled = obj
            self.ticker.cancel()
            self.ticker.start, self.ticker.period = self.clock.now, obj.spec.polling_interval
            self.poll()

    def stop_loop(self) -> None:
        self._polled = None
        self.ticker.cancel()

    def clean_up(self) -> None:
        super().clean_up()
        self.stop_loop()

    def wake(self, hold: Hold) -> None:
        self.poll_at(self.clock.now, hold)

    def poll_at(self, time: float, hold: Hold = Hold.BACKGROUND) -> None:
        if self._polled is not None:
            self.ticker.request(max(time, self.clock.now + MOMENT), hold)

    def poll(self) -> None:
        if self._polled is not None:
            self.hold = Hold.BACKGROUND
            self.check_scalers()
            if self.handler.always_tick:
                self.wake(Hold.BACKGROUND)

    @abstractmethod
    def check_scalers(self) -> None:
        """Act on the triggers, and ask for the next poll that could matter."""

    def read(self, index: int, wake: Callable[[Hold], None]) -> Trend:
        """Return the metric of a trigger other than `cpu` and `memory`, or raise MetricError."""
        obj, metrics = self.record.obj, self.handler.metrics
        trigger, names = obj.triggers[index], obj.entry_names(index)
        if trigger.type == "cron":
            return self._cron(trigger)
        name = next((name for name in names if name in metrics.entries), None)
        if name is None:
            self._assume(
                "KEDA keeps the replicas while a trigger's metric is unknown",
                "externalMetrics: [{name: NAME, value: 100}], with the name of the trigger or its object",
                f" ({trigger.name or trigger.type})",
            )
            raise UnknownMetric("it is not among the Scenario's `externalMetrics`")
        self._note_what_is_assumed(trigger)
        try:
            trend = metrics.read(name, wake)
        except MetricError as error:
            self.failures[index] += 1
            if self.failures[index] == 1:
                self.cluster.record(self.record, "KEDAScalerFailed", f"{name}: {error}")
            raise
        self.failures[index] = 0
        if trend.value and metrics.is_finite(name):
            self.hold = Hold.FOREGROUND
        return trend

    def _cron(self, trigger: Trigger) -> Trend:
        given, epoch = trigger.metadata, self.cluster.epoch
        if self.cluster.scenario.spec.start_time is None:
            what = (
                f"For `cron` triggers, time 0 is {datetime.fromtimestamp(epoch, UTC):%A %Y-%m-%d %H:%M} UTC"
            )
            self._assume(what, "startTime: 2025-06-02T08:00:00Z")
        now = epoch + self.clock.now + MOMENT / 4
        start, end = (parse_schedule(text).after(now, given.timezone) for text in (given.start, given.end))
        return Trend(int(given.desired_replicas) * (end <= start), 0.0, rounded(min(start, end) - epoch))

    def _note_what_is_assumed(self, trigger: Trigger) -> None:
        if trigger.target is None:
            self._assume("A trigger that names no target has 1", "give it `metadata.targetValue`")
        if trigger.type == "composite-metric":
            self._assume("The entry of `externalMetrics` is the result of `scalingModifiers`", "its `value`")
        if trigger.type in ("kafka", "apache-kafka"):
            change = "set `maxReplicaCount` to the number of partitions"
            self._assume("A Kafka topic has a partition for each replica", change)

    def _assume(self, what: str, change: str, detail: str = "") -> None:
        self.cluster.assume(what, "ksim's rule", change, f"{self.record.kind}/{self.record.name}{detail}")
