"""Starts a ScaledJob's Jobs as its triggers ask."""

from math import ceil
from typing import NamedTuple

from ksim.api.base import ObjectMeta
from ksim.api.kubernetes.batch import Job
from ksim.api.kubernetes.keda import ScaledJob, ScaledJobSpec
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import RUNNING, SUCCEEDED, Pod, Record, Stuck
from ksim.controllers.base import Queue
from ksim.controllers.cron_job import cleanup_finished_jobs
from ksim.controllers.external_metrics import MetricError, UnknownMetric
from ksim.controllers.keda.scale_loop import ScaleHandler, ScaleLoop
from ksim.engine.clock import Hold

_NAME_LABEL = "scaledjob.keda.sh/name"


class _Demand(NamedTuple):
    queue_length: float
    max_value: float
    """The length over the target, up to the most Jobs."""


class ScaledJobManager(ScaleLoop[ScaledJob]):
    """At each poll it makes up the difference between the Jobs that are wanted and those that run."""

    def __init__(
        self, cluster: Cluster, record: Record[ScaledJob], queue: Queue, handler: ScaleHandler
    ) -> None:
        super().__init__(cluster, record, queue, handler)
        self._spec: ScaledJobSpec = record.obj.spec
        self._at_first: int | None = None
        """How many Jobs ran at its first poll. It keeps to that while a metric is unknown."""
        self.watch(record.kind, record.name)

    def on_watched(self) -> None:
        self.wake(self.hold)

    def sync(self) -> None:
        spec = self.record.obj.spec
        if self.record.obj.is_marked("paused"):
            self.stop_loop()
            return
        if spec != self._spec and (spec.rollout_strategy or spec.rollout.strategy) != "gradual":
            for job in list(self.record.children):
                self.cluster.delete(job)
        self._spec = spec
        self.restart_loop()

    def check_scalers(self) -> None:
        spec = self._spec
        least = min(spec.min_replica_count, spec.max_replica_count)
        most = spec.max_replica_count
        if "max_replica_count" in spec.model_fields_set and spec.min_replica_count <= most:
            most -= least
        running = [job for job in self.record.children if job.obj.status.finished is None]
        if self._at_first is None:
            self._at_first = len(running)
        demands, unknown = self._demands(most)
        pending = sum(not any(map(self._has_started, job.pods)) for job in running)
        count = least - len(running)
        if count <= 0 and (demands or least):
            count = self._get_scaling_decision(self._combined(demands), len(running) - least, pending, most)
        if unknown:
            count = max(count, self._at_first - len(running))
        if count > 0:
            self._create_jobs(count)
        else:
            self.refusal = None
        if pending and spec.scaling_strategy.strategy in ("accurate", "eager"):
            self.wake(Hold.BACKGROUND)
        cleanup_finished_jobs(self.cluster, self.record, spec)

    def _demands(self, most: int) -> tuple[list[_Demand], bool]:
        """Return those of the active triggers, and whether some metric is unknown."""
        demands, unknown = [], False
        for index, trigger in enumerate(self._spec.triggers):
            if trigger.is_resource:
                continue
            try:
                value, slope, until = self.read(index, self.wake)
            except UnknownMetric:
                unknown = True
            except MetricError as error:
                self.poll_at(error.until)
            else:
                self.poll_at(self.clock.now if slope else until, self.hold)
                if (value := round(value, 3)) > trigger.activation:
                    demands.append(_Demand(value, min(value / (trigger.target or 1), most)))
        return demands, unknown

    def _combined(self, demands: list[_Demand]) -> _Demand:
        calculation = self._spec.scaling_strategy.multiple_scalers_calculation
        if calculation in ("sum", "avg") and demands:
            divisor = len(demands) if calculation == "avg" else 1
            return _Demand(*(sum(column) / divisor for column in zip(*demands, strict=True)))
        choose = min if calculation == "min" else max
        return choose(demands, key=lambda demand: demand.queue_length, default=_Demand(0, 0))

    def _has_started(self, pod: Pod) -> bool:
        conditions = set(self._spec.scaling_strategy.pending_pod_conditions)
        if conditions & {"Ready", "ContainersReady"}:
            return pod.ready
        return bool(pod.node_name) if conditions == {"PodScheduled"} else pod.phase in (RUNNING, SUCCEEDED)

    def _get_scaling_decision(self, demand: _Demand, running: int, pending: int, most: int) -> int:
        given, wanted = self._spec.scaling_strategy, min(ceil(demand.max_value), most)
        share = given.custom_scaling_running_job_percentage
        if given.strategy == "eager":
            return min(most - running - pending, wanted)
        if given.strategy == "accurate":
            count = min(wanted - pending, most - running)
        elif given.strategy == "custom" and share is not None:
            count = min(wanted - given.custom_scaling_queue_length_deduction - int(running * share), most)
        else:
            count = wanted - running
        return min(count, ceil(demand.queue_length))

    def _create_jobs(self, count: int) -> None:
        record, store, given = self.record, self.cluster.store, self._spec.job_target_ref
        label = {_NAME_LABEL: record.name}
        spec = given.model_copy(update={"template": given.template.with_labels(label)})
        labels = {**record.obj.metadata.labels, **label}
        for _ in range(count):
            while store.get(Job, record.namespace, name := self.cluster.generate_name(f"{record.name}-")):
                pass
            metadata = ObjectMeta(name=name, namespace=record.namespace, labels=labels)
            job = Job(kind="Job", metadata=metadata, spec=spec)
            try:
                store.admit(job)
            except Forbidden as refusal:
                # KEDA only logs it, and tries again at its next poll.
                why = f"Error creating job: {refusal}".replace(name, f"{record.name}-")
                self.refusal = Stuck(str(self), self.refusal.since if self.refusal else self.clock.now, why)
                self.wake(Hold.BACKGROUND)
                break
            store.apply(job, owner=record)
        else:
            self.refusal = None
        self.cluster.record(record, "KEDAJobsCreated", f"Created {count} jobs")
