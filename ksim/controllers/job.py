"""Runs a Job's pods until enough have succeeded, or too many have failed."""

import math
from collections import Counter
from functools import cached_property
from heapq import nsmallest
from typing import NamedTuple

from ksim.api.kubernetes.batch import COMPLETION_INDEX, QUEUE_NAME, CronJob, Job, JobCondition, JobStatus
from ksim.api.scenario.arrivals import ARRIVAL
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import SUCCEEDED, Pod, Record, Stuck, TopOwner, Work
from ksim.cluster.template import Template
from ksim.controllers.base import Manager, Queue, condition_of
from ksim.controllers.deletion_order import readiness_rank
from ksim.controllers.job_tally import Tally
from ksim.engine.clock import Hold, rounded

_BATCH_PERIOD = 1.0
_BUILT_IN = ("", "kubernetes.io/job-controller")
# Completions beyond this many are submitted only when they get a pod.
_MOST_SUBMITTED = 100_000


class _Verdict(NamedTuple):
    """The condition with which a Job finishes."""

    condition: str
    reason: str
    message: str


_COMPLETE = _Verdict("Complete", "Completed", "Job completed")
_BACKOFF = _Verdict("Failed", "BackoffLimitExceeded", "Job has reached the specified backoff limit")
_DEADLINE = _Verdict("Failed", "DeadlineExceeded", "Job was active longer than specified deadline")
_TOO_MANY_INDEXES = _Verdict(
    "Failed", "MaxFailedIndexesExceeded", "Job has exceeded the specified maximal number of failed indexes"
)
_FAILED_INDEXES = _Verdict("Failed", "FailedIndexes", "Job has failed indexes")


class JobManager(Manager[Job]):
    """Counts one Job's pods as they end, replaces them, and decides when it has finished."""

    def __init__(self, cluster: Cluster, record: Record[Job], queue: Queue, drawn: Counter[TopOwner]) -> None:
        """`drawn` counts the draws that each top owner's Jobs have taken."""
        super().__init__(cluster, record, queue)
        obj, status = record.obj, record.obj.status
        self._spec, self._status = obj.spec, status
        self._prefix = f"{obj.name}-"
        self._tally = Tally(obj.spec, status)
        self._running: dict[Pod, int] = {}
        """The pods that are yet to be counted, with the completion that each is for."""
        self._dismissed: dict[Pod, int] = {}
        """The pods that this controller deleted, until their completion may have another."""
        self._restarts: dict[Pod, int] = {}
        self._works: dict[int, Work] = {}
        self._outcomes: dict[int, str] = {}
        """Of the completions whose Work the next sync closes."""
        self._awaits_ends = False
        """Whether the end of a pod that is already counted may matter."""
        self._creating = False
        self._submitted = False
        self._suspended = False
        self._suspended_at = 0.0
        self._batch_ends = -math.inf
        self._started = None if status.start_time is None else status.start_time - cluster.epoch
        self._verdict: _Verdict | None = None
        self._finished: float | None = None
        if (end := status.finished) is not None:
            self._finished = (end.last_transition_time or cluster.epoch) - cluster.epoch
        # A stream of Jobs must not fill the memory, and nobody looks for one of them once it is over.
        self._transient = ARRIVAL in obj.metadata.annotations and obj.spec.ttl_seconds_after_finished is None
        self._scheduled = record.owner is not None and isinstance(record.owner.obj, CronJob)
        minute = record.name.rpartition("-")[2]
        if self._scheduled and minute.isdecimal():
            # Which runs a CronJob skips depends on the cluster, so its draws go by the time of the run.
            self._first_draw = int(minute[-9:]) * self._work_count
        else:
            self._first_draw = drawn[record.top]
            drawn[record.top] += self._work_count
        record.on_pod = self._on_pod

    @property
    def _size(self) -> int:
        return self._spec.parallelism if self._spec.completions is None else self._spec.completions

    @property
    def _work_count(self) -> int:
        return self._size

    @cached_property
    def _template(self) -> Template:
        return self._make_template()

    def _make_template(self) -> Template:
        record, given = self.record, self._spec.template
        template = Template.of(record.namespace, given.metadata, given.spec)
        if self._spec.manual_selector:
            return template
        uid = record.obj.metadata.uid or f"job-{record.uid}"
        labels = {"job-name": record.name, "controller-uid": uid}
        return template.with_labels(labels | {f"batch.kubernetes.io/{key}": labels[key] for key in labels})

    @cached_property
    def _priority_class(self) -> str:
        try:
            return self.cluster.admission.mutated(self._template).rules.priority_class
        except Forbidden:
            return self._spec.template.spec.priority_class_name

    def on_object(self) -> None:
        spec = self.record.obj.spec
        if spec.template is not self._spec.template:
            vars(self).pop("_template", None)
        self._spec = spec

    # Pods

    def _on_pod(self, pod: Pod) -> None:
        if pod.ended is not None and pod not in self._running and not self._awaits_ends:
            return
        now = self.clock.now
        if now >= self._batch_ends:
            self._batch_ends = now + _BATCH_PERIOD
        if pod.ended is None and pod.terminating is None:
            if pod.restarts:
                self._restarts[pod] = pod.restarts
                self.queue.add_at(self, self._batch_ends)
            if not self._creating and pod not in self._running:
                self._adopt(pod)
        elif self._account(pod, now):
            self.queue.add_at(self, self._batch_ends)

    def _adopt(self, pod: Pod) -> None:
        """Take over a pod of a dump."""
        given = pod.annotations.get(COMPLETION_INDEX) or pod.labels.get(COMPLETION_INDEX, "")
        index = int(given) if given.isdecimal() else self._tally.take(math.inf)
        if index is not None:
            self._tally.claim(index)
            self._running[pod] = index

    def _account(self, pod: Pod, now: float) -> bool:
        """Count a pod that is terminating or has ended. Return whether that gives a sync anything to do."""
        spec, tally = self._spec, self._tally
        if pod.ended is None and spec.pod_replacement_policy == "Failed":
            if pod.work is not None:
                pod.work.awaited = pod in self._running
            return False
        if self._restarts:
            self._restarts.pop(pod, None)
        index = self._running.pop(pod, None)
        if index is None:
            if pod in self._dismissed:
                tally.give_back(self._dismissed.pop(pod))
                return True
            return self._verdict is not None and self._finished is None
        if pod.phase != SUCCEEDED:
            self._fail(pod, index, now)
            return True
        tally.succeed(index, now)
        self._works.pop(index, None)
        left = (spec.completions or 0) - tally.succeeded
        return not self._running or left > len(self._running) or tally.success_rules is not None

    def _fail(self, pod: Pod, index: int, now: float) -> None:
        # Upstream dates the failure of a deleted pod that was not Ready from when it stopped being so.
        unready = pod.ended is None and not pod.ready and pod.start_time is not None
        if not self._tally.fail(
            index, pod, max(pod.ready_changed, pod.start_time or 0.0) if unready else now
        ):
            self._outcomes[index] = "failed"

    def _delete_active_pods(self, pods: list[Pod], reason: str) -> None:
        """Pods that the controller itself deletes are not failures."""
        self._awaits_ends = True
        for pod in pods:
            self._dismissed[pod] = self._running.pop(pod)
            if pod.work is not None:
                pod.work.awaited = False
            self._restarts.pop(pod, None)
            self.cluster.delete_pod(pod, reason=reason)

    def _create(self, index: int) -> None:
        template, prefix = self._template, self._prefix
        if self._spec.completion_mode == "Indexed":
            template, prefix = template.with_labels({COMPLETION_INDEX: str(index)}), f"{prefix}{index}-"
        self._running[self.create(template, prefix, self._work_of(index), self._transient)] = index

    # Work

    def _work_of(self, completion: int) -> Work:
        return self._work(completion)

    def _work(self, index: int) -> Work:
        work = self._works.get(index)
        if work is None:
            record = self.record
            name = f"{self._prefix}{index}" if index or self._work_count > 1 else record.name
            submitted = max(record.created, 0.0)
            work = Work(
                name, record.top, self._first_draw + index, self._priority_class, submitted, retried=True
            )
            self._works[index] = self.cluster.submit(work)
        return work

    def _submit(self) -> None:
        """All its completions wait from the start, also while it is suspended."""
        self._submitted = True
        for pod, index in self._running.items():
            if pod.work is not None:
                pod.work.retried = True
                self._works[index] = pod.work
        for index in self._tally.untouched(min(self._work_count, _MOST_SUBMITTED)):
            self._work(index)

    def _close_works(self, outcome: str) -> None:
        for work in self._works.values():
            self.cluster.close_work(work, outcome)
        self._works.clear()

    # Syncing

    def sync(self) -> None:
        if self._spec.managed_by not in _BUILT_IN:
            self.cluster.warn(
                f"A Job is managed by {self._spec.managed_by}, which is not modelled, so it gets no pods",
                str(self),
            )
            return
        if self._finished is None and self._verdict is None:
            self._advance()
        if self._finished is None and self._verdict is not None:
            self._enact_job_finished(self._verdict)
        if self._finished is not None:
            self._expire(self._finished)

    def clean_up(self) -> None:
        super().clean_up()
        self._close_works("deleted")
        self.record.on_pod = None

    def _advance(self) -> None:
        if not self._submitted:
            self._submit()
        while self._outcomes:
            index, outcome = self._outcomes.popitem()
            if work := self._works.pop(index, None):
                self.cluster.close_work(work, outcome)
        self._follow_suspension()
        self._verdict = self._judge()
        if self._verdict is not None:
            return
        if self._suspended:
            self._delete_active_pods([pod for pod in self._running if pod.active], "Suspended")
            return
        self.manage_job()
        if (deadline := self._deadline) < math.inf:
            self.queue.add_at(self, deadline)
            if not self._scheduled:
                self.clock.expect(deadline)

    def _follow_suspension(self) -> None:
        if self._spec.suspend != self._suspended:
            self._suspended, self._started = self._spec.suspend, None
            self._suspended_at = self.clock.now
            self.queue.cancel(self)
            reason = "Suspended" if self._suspended else "Resumed"
            self.cluster.record(self.record, reason, f"Job {reason.lower()}")
        if self._started is None and not self._suspended:
            self._started = self.clock.now

    @property
    def _deadline(self) -> float:
        seconds = self._spec.active_deadline_seconds
        return math.inf if seconds is None or self._started is None else rounded(self._started + seconds)

    def _judge(self) -> _Verdict | None:
        spec, tally = self._spec, self._tally
        if tally.fatal:
            return _Verdict("Failed", "PodFailurePolicy", tally.fatal)
        restarts = sum(self._restarts.values()) if spec.template.spec.restart_policy == "OnFailure" else 0
        if tally.failed > spec.backoff_limit or restarts >= max(spec.backoff_limit, 1):
            return _BACKOFF
        if self.clock.now >= self._deadline:
            return _DEADLINE
        if spec.max_failed_indexes is not None and tally.failed_indexes > spec.max_failed_indexes:
            return _TOO_MANY_INDEXES
        if tally.failed_indexes and tally.failed_indexes + tally.succeeded >= self._size:
            return _FAILED_INDEXES
        if tally.success_rules is not None and tally.success_rules.met:
            return _COMPLETE
        enough = 1 if spec.completions is None else spec.completions
        return _COMPLETE if tally.succeeded >= enough and not self._running else None

    @property
    def _wanted(self) -> int:
        spec, succeeded = self._spec, self._tally.succeeded
        if spec.completions is None:
            return len(self._running) if succeeded else spec.parallelism
        return max(min(spec.parallelism, spec.completions - succeeded), 0)

    def manage_job(self) -> None:
        wanted = self._wanted
        if len(self._running) > wanted:
            active = [pod for pod in self._running if pod.active]
            surplus = nsmallest(len(active) - wanted, active, key=_deletion_rank)
            self._delete_active_pods(surplus, "ScaledDown")
        self._create_missing(wanted - len(self._running) - len(self._dismissed))

    def _create_missing(self, missing: int) -> None:
        tally, now = self._tally, self.clock.now
        if missing > 0 and now < tally.not_before:
            self.queue.add_at(self, tally.not_before)
            return
        end = math.inf if self._spec.completions is None else self._spec.completions
        # As upstream, an index that is backing off keeps its place, and no later one takes it.
        indexes = [index for _ in range(missing) if (index := tally.take(end)) is not None]
        resting = [index for index in indexes if tally.released.get(index, 0.0) > now]
        due = [index for index in reversed(indexes) if tally.released.get(index, 0.0) <= now]
        self._creating = True
        try:
            while due:
                self._create(due[-1])
                due.pop()
        except Forbidden as refusal:
            self.refused(f"Error creating: {refusal}", first=1.0, most=60.0)
        else:
            self.accepted()
        self._creating = False
        for index in (*resting, *due):
            tally.give_back(index)
        if resting:
            self.queue.add_at(self, min(tally.released[index] for index in resting))

    def _enact_job_finished(self, verdict: _Verdict) -> None:
        """The Job is finished only once its last pod has ended."""
        self.accepted()
        self.queue.cancel(self)
        complete = verdict.condition == "Complete"
        self._delete_active_pods(list(self._running), "JobCompleted" if complete else verdict.reason)
        if any(pod.ended is None for pod in self.record.pods):
            return
        self._close_works("deleted" if complete else "failed")
        self._finished = self.clock.now
        self.cluster.record(self.record, verdict.reason, verdict.message)
        end = JobCondition(type=verdict.condition, status="True", reason=verdict.reason)
        self._status = JobStatus(
            conditions=(end,), succeeded=self._tally.succeeded, failed=self._tally.failed
        )

    def _expire(self, finished: float) -> None:
        self.queue.cancel(self)
        # Others read the outcome from the object, also after its manifest has been applied again.
        if self.record.obj.status is not self._status:
            self.cluster.store.apply(self.record.obj.model_copy(update={"status": self._status}))
        ttl = 0 if self._transient else self._spec.ttl_seconds_after_finished
        if ttl is not None and self.clock.now >= rounded(finished + ttl):
            self.cluster.delete(self.record)
        elif ttl is not None:
            self.queue.add_at(self, finished + ttl, Hold.BACKGROUND)

    def stuck(self) -> Stuck | None:
        if self._finished is not None:
            return None
        if self._suspended and QUEUE_NAME not in self.record.obj.metadata.labels:
            return Stuck(str(self), self._suspended_at, "it is suspended")
        for pod in (*self._running, *self._dismissed):
            if pod.terminating is not None and pod.terminating + pod.grace < self.clock.now:
                return Stuck(
                    str(self), pod.terminating, f"it waits for {pod.name}, which is {condition_of(pod)}"
                )
        return self.refusal


def _deletion_rank(pod: Pod) -> tuple[float, ...]:
    return *readiness_rank(pod), -pod.ready_changed if pod.ready else 0, -pod.restarts, -pod.born, -pod.uid
