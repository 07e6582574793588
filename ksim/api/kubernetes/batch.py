"""Job and CronJob, with the API server's defaulting and validation."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from ksim.api.base import KubeObject, Model, ObjectMeta, Text, Timestamp, slotted_model
from ksim.api.fields import FieldError, quote
from ksim.api.kubernetes.conditions import Condition, true_condition
from ksim.api.kubernetes.selectors import LabelSelector
from ksim.api.kubernetes.workloads import Count, PodTemplate
from ksim.api.values.cron import check_time_zone, parse_schedule

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
QUEUE_NAME = "kueue.x-k8s.io/queue-name"

_MOST_INDEXES = 1_000_000


def parse_indexes(text: str) -> tuple[range, ...]:
    """Read a rising list of completion indexes, such as `1,3-5`."""
    ranges: list[range] = []
    for part in text.split(",") if text else ():
        match = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", part.strip(), re.ASCII)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or (ranges and span.start < ranges[-1].stop) or span.stop > _MOST_INDEXES:
            raise ValueError(
                f"{quote(text)} is not a list of indexes. Write rising ones under a million: 1,3-5."
            )
        ranges.append(span)
    return tuple(ranges)


def _check_indexes(text: str) -> str:
    parse_indexes(text)
    return text


Indexes = Annotated[Text, AfterValidator(_check_indexes)]


class OnExitCodes(Model):
    container_name: Text = ""
    operator: Literal["In", "NotIn"]
    values: tuple[int, ...] = Field(min_length=1)


class OnPodCondition(Model):
    type: str
    status: Text = "True"


class PodFailureRule(Model):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: OnExitCodes | None = None
    on_pod_conditions: tuple[OnPodCondition, ...] = ()

    @model_validator(mode="after")
    def _check_condition(self) -> Self:
        if (self.on_exit_codes is None) == (not self.on_pod_conditions):
            raise ValueError("give either `onExitCodes` or `onPodConditions`.")
        return self


class PodFailurePolicy(Model):
    rules: tuple[PodFailureRule, ...] = ()


class SuccessRule(Model):
    succeeded_indexes: Indexes | None = None
    succeeded_count: PositiveInt | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.succeeded_indexes or self.succeeded_count):
            raise ValueError("give `succeededIndexes`, `succeededCount` or both.")
        return self


class SuccessPolicy(Model):
    rules: tuple[SuccessRule, ...] = Field(min_length=1)


class JobSpec(Model):
    template: PodTemplate
    selector: LabelSelector | None = None
    manual_selector: bool = False
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: Count = 6
    backoff_limit_per_index: Count | None = None
    max_failed_indexes: Count | None = None
    active_deadline_seconds: Count | None = None
    ttl_seconds_after_finished: Count | None = None
    suspend: bool = False
    pod_failure_policy: PodFailurePolicy | None = None
    success_policy: SuccessPolicy | None = None
    pod_replacement_policy: Literal["TerminatingOrFailed", "Failed"] = "TerminatingOrFailed"
    managed_by: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        defaults: dict[str, object] = {}
        if "parallelism" not in given:
            defaults["completions"] = 1
        if "backoffLimitPerIndex" in given:
            defaults["backoffLimit"] = 2**31 - 1
        if "podFailurePolicy" in given:
            defaults["podReplacementPolicy"] = "Failed"
        return defaults | given

    @model_validator(mode="after")
    def _check(self) -> Self:
        restart_policy = ("template", "spec", "restartPolicy")
        if self.template.spec.restart_policy == "Always":
            raise FieldError(restart_policy, "a Job's pods must end. Write Never or OnFailure.")
        if self.pod_failure_policy and self.template.spec.restart_policy != "Never":
            raise FieldError(restart_policy, "`podFailurePolicy` needs Never here.")
        if self.pod_failure_policy and self.pod_replacement_policy != "Failed":
            raise FieldError(("podReplacementPolicy",), "`podFailurePolicy` needs Failed here.")
        if self.completion_mode == "Indexed" and self.completions is None:
            raise FieldError(("completions",), "an Indexed Job needs this. Say how many indexes it has.")
        if self.completion_mode != "Indexed" and (
            self.backoff_limit_per_index is not None or self.success_policy
        ):
            raise FieldError(
                ("completionMode",), "`backoffLimitPerIndex` and `successPolicy` need Indexed here."
            )
        if self.max_failed_indexes is not None and self.backoff_limit_per_index is None:
            raise FieldError(("maxFailedIndexes",), "this needs `backoffLimitPerIndex`.")
        rules = self.pod_failure_policy.rules if self.pod_failure_policy else ()
        if self.backoff_limit_per_index is None and any(rule.action == "FailIndex" for rule in rules):
            raise FieldError(("podFailurePolicy",), "the action FailIndex needs `backoffLimitPerIndex`.")
        return self


@slotted_model
class JobCondition(Condition):
    reason: str = ""


class JobStatus(Model):
    succeeded: Count = 0
    failed: Count = 0
    completed_indexes: Indexes = ""
    failed_indexes: Indexes = ""
    start_time: Timestamp | None = None
    conditions: tuple[JobCondition, ...] = ()

    @property
    def finished(self) -> JobCondition | None:
        """The condition Complete or Failed, if it is true."""
        return true_condition(self.conditions, "Complete", "Failed")


class Job(KubeObject):
    spec: JobSpec
    status: JobStatus = Field(default_factory=JobStatus)

    @property
    def template_digest(self) -> str:
        return self.spec.template.digest


class JobTemplate(Model):
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: JobSpec


class CronJobSpec(Model):
    schedule: str
    job_template: JobTemplate
    time_zone: Annotated[str, AfterValidator(check_time_zone)] = "UTC"
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"
    starting_deadline_seconds: Count | None = None
    suspend: bool = False
    successful_jobs_history_limit: Count = 3
    failed_jobs_history_limit: Count = 1

    @field_validator("schedule")
    @classmethod
    def _check_schedule(cls, given: str) -> str:
        parse_schedule(given)
        return given


class CronJobStatus(Model):
    last_schedule_time: Timestamp | None = None


class CronJob(KubeObject):
    spec: CronJobSpec
    status: CronJobStatus = Field(default_factory=CronJobStatus)

    @property
    def template_digest(self) -> str:
        return self.spec.job_template.spec.template.digest
