"""Answers for each entry with a straight line, so that whoever reads it can sleep on that."""

from collections.abc import Callable
from math import inf
from typing import Any

from ksim.api.errors import suggest
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.keda import Scalable, hpas_among
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Trend
from ksim.cluster.records import Record
from ksim.controllers.external_metrics.message_queue import MessageQueue
from ksim.engine.clock import Hold
from ksim.engine.series import Series

Wake = Callable[[Hold], None]
Source = Callable[[str, Wake], Trend]
"""Given a metric's name, and whom to tell if it leaves its line. It may raise MetricError."""


class MetricError(Exception):
    """The metric cannot be worked out. The text is upstream's."""

    def __init__(self, message: str, until: float = inf) -> None:
        super().__init__(message)
        self.until = until
        """When time alone could put that right."""


class UnknownMetric(MetricError):
    """A real cluster would have the metric, but nothing in the input gives it."""


class ExternalMetrics:
    """Holds the entries, and the state of those that are queues."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.entries = {entry.name: entry for entry in cluster.scenario.spec.external_metrics}
        self.adapters: dict[Record[Any], Source] = {}
        """For each of KEDA's HPAs, what it asks instead."""
        self._queues = {
            name: MessageQueue(cluster, entry) for name, entry in self.entries.items() if entry.value is None
        }
        if self.entries:
            self._warn_of_unread()

    def read(self, name: str, wake: Wake) -> Trend:
        entry, now = self.entries.get(name), self._cluster.clock.now
        if entry is None:
            raise UnknownMetric("it is not among the Scenario's `externalMetrics`")
        for outage in entry.unavailable:
            if outage.from_ <= now < outage.until:
                raise MetricError("it is unavailable", outage.until)
        value, slope, until = entry.value.piece_at(now) if entry.value else self._queues[name].length(wake)
        return Trend(
            value, slope, min([until, *(each.from_ for each in entry.unavailable if each.from_ > now)])
        )

    def is_finite(self, name: str) -> bool:
        return name in self._queues and self._queues[name].is_finite

    def series(self) -> dict[str, Series]:
        """Return the columns that the queues add to the table `metrics`."""
        return {
            f"{name}_{column}": series
            for name, queue in self._queues.items()
            for column, series in (("backlog", queue.backlog()), ("delay_seconds", queue.delay()))
        }

    def check_queues(self) -> None:
        """Call it once the input's objects are in the cluster."""
        scenario = self._cluster.scenario
        if not self._queues:
            return
        owners = {(top.label, top.namespace) for top in self._cluster.store.tops}
        owners |= {(obj.label, obj.namespace) for obj in scenario.all_objects()}
        for index, entry in enumerate(self.entries.values()):
            named = entry.drained_by
            if named is None or any(stream.owner == named.owner for stream in scenario.spec.arrivals):
                continue
            path = ("externalMetrics", index, "drainedBy")
            if named.kind in (HorizontalPodAutoscaler.__name__, "ScaledObject"):
                raise scenario.error(path, f"{named} has no pods. Name the workload that it scales.")
            if not any(named.matches(*owner) for owner in owners):
                advice = suggest(named.owner, {label for label, _ in owners})
                raise scenario.error(path, f"there is no {named}. {advice}")

    def _warn_of_unread(self) -> None:
        objects = list(self._cluster.scenario.all_objects())
        read = {metric.name for obj in objects for hpa in hpas_among([obj]) for metric in hpa.spec.metrics}
        for obj in objects:
            for index in range(len(obj.triggers)) if isinstance(obj, Scalable) else ():
                assert isinstance(obj, Scalable)
                read.update([name for name in obj.entry_names(index) if name in self.entries][:1])
        for name in self.entries:
            if name not in read:
                self._cluster.warn(
                    "No HPA reads this entry of `externalMetrics`",
                    name,
                    "Give it an HPA's `metric.name`, or the name of a KEDA trigger or of its object.",
                )
