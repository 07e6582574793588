"""Creates a CronJob's Jobs on its schedule."""

import math
from typing import Any

from ksim.api.kubernetes.batch import CronJob, CronJobSpec, Job
from ksim.api.kubernetes.keda import ScaledJobSpec
from ksim.api.values.cron import parse_schedule
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Record, Stuck
from ksim.controllers.base import Manager, Queue
from ksim.engine.clock import Hold


def cleanup_finished_jobs(cluster: Cluster, owner: Record[Any], spec: CronJobSpec | ScaledJobSpec) -> None:
    limits = {"Complete": spec.successful_jobs_history_limit, "Failed": spec.failed_jobs_history_limit}
    ends = [(job, job.obj.status.finished) for job in owner.children if type(job.obj) is Job]
    for outcome, limit in limits.items():
        over = [job for job, end in ends if end and end.type == outcome]
        if len(over) > limit:
            for job in sorted(over, key=lambda job: job.created)[: len(over) - limit]:
                cluster.delete(job)


class CronJobManager(Manager[CronJob]):
    """Starts the runs of one CronJob, and deletes the oldest that have finished."""

    def __init__(self, cluster: Cluster, record: Record[CronJob], queue: Queue) -> None:
        super().__init__(cluster, record, queue)
        last = record.obj.status.last_schedule_time
        self._last = cluster.epoch + record.created if last is None else last
        """The time of its last run, by the wall clock."""
        self._next = math.inf
        self._delayed: Stuck | None = None

    def on_object(self) -> None:
        spec = self.record.obj.spec
        self._next = parse_schedule(spec.schedule).after(self._last, spec.time_zone)

    def sync(self) -> None:
        spec, epoch = self.record.obj.spec, self.cluster.epoch
        cleanup_finished_jobs(self.cluster, self.record, spec)
        self._delayed = None
        scenario = self.cluster.scenario.spec
        if spec.suspend or (scenario.finish_jobs and self.clock.now > (scenario.duration or math.inf)):
            self.accepted()
            return
        # A float as large as the wall clock has no room for exact microseconds.
        now, upcoming = epoch + self.clock.now + 2e-6, self._next
        if now >= upcoming:
            # Of the times that were missed, only the latest runs.
            schedule = parse_schedule(spec.schedule)
            due = schedule.latest(upcoming, now, spec.time_zone)
            upcoming = schedule.after(due, spec.time_zone)
            in_time = spec.starting_deadline_seconds is None or now < due + spec.starting_deadline_seconds
            if in_time and self._make_room(due):
                try:
                    self._run(due)
                except Forbidden as refusal:
                    self.refused(f"Error creating job: {refusal}")
                    return
                self._last, self._next = due, upcoming
        self.accepted()
        if upcoming < math.inf:
            self.queue.add_at(self, upcoming - epoch, Hold.BACKGROUND)

    def _make_room(self, due: float) -> bool:
        policy = self.record.obj.spec.concurrency_policy
        if policy == "Allow":
            return True
        active = [job for job in self._jobs() if job.obj.status.finished is None]
        if active and policy == "Forbid":
            message = "Not starting job because prior execution is running and concurrency policy is Forbid"
            self.cluster.record(self.record, "JobAlreadyActive", message)
            why = f"with concurrencyPolicy Forbid, its next run waits for {active[0]} to finish"
            self._delayed = Stuck(str(self), max(due - self.cluster.epoch, 0.0), why)
            return False
        for job in active:
            self.cluster.delete(job)
            self.cluster.record(self.record, "SuccessfulDelete", f"Deleted job {job.name}")
        return True

    def _run(self, due: float) -> None:
        record, store, given = self.record, self.cluster.store, self.record.obj.spec.job_template
        name = f"{record.name}-{int(due) // 60}"
        if store.get(Job, record.namespace, name) is None:
            changes = {"name": name, "namespace": record.namespace, "uid": ""}
            job = Job(kind="Job", metadata=given.metadata.model_copy(update=changes), spec=given.spec)
            store.admit(job)
            store.apply(job, owner=record)
            self.cluster.record(record, "SuccessfulCreate", f"Created job {name}")

    def _jobs(self) -> list[Record[Job]]:
        return [child for child in self.record.children if type(child.obj) is Job]

    def stuck(self) -> Stuck | None:
        return self.refusal or self._delayed
