"""What makes gangs: Kubernetes' own kinds, and those of coscheduling and Volcano."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ksim.api.base import KubeObject, Model, Text
from ksim.api.fields import FieldError
from ksim.api.kubernetes.pod import PreemptionPolicy
from ksim.api.kubernetes.workloads import Count, PodTemplate
from ksim.api.values.quantity import ResourceList

POD_GROUP = "scheduling.x-k8s.io/pod-group"
"""The label by which a pod joins a coscheduling PodGroup."""
GROUP_NAME = "scheduling.k8s.io/group-name"
"""The annotation by which a pod joins a Volcano PodGroup."""
VOLCANO = "volcano"

_MOST_PODS = 100_000


class PodGroupSpec(Model):
    min_member: Count = 1
    min_resources: ResourceList = Field(default_factory=dict)
    schedule_timeout_seconds: Count | None = None


class PodGroup(KubeObject):
    spec: PodGroupSpec = Field(default_factory=PodGroupSpec)


class VolcanoPodGroup(PodGroup):
    """It is stored apart, as it has its own API group."""


class Mode(Model):
    """A choice that has no settings."""


class GangPolicy(Model):
    min_count: int = Field(ge=1, lt=2**31)


class SchedulingPolicy(Model):
    basic: Mode | None = None
    gang: GangPolicy | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.basic is None) == (self.gang is None):
            raise ValueError("give either `basic: {}` or `gang: {minCount: N}`.")
        return self


class DisruptionMode(Model):
    single: Mode | None = None
    all: Mode | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.single is None) == (self.all is None):
            raise ValueError("give either `single: {}` or `all: {}`.")
        return self


class NativePodGroupSpec(Model):
    scheduling_policy: SchedulingPolicy
    disruption_mode: DisruptionMode | Literal["Pod", "PodGroup"] | None = None
    """v1alpha2 has the words."""
    priority_class_name: Text = ""
    priority: int | None = Field(default=None, ge=-(2**31), lt=2**31)
    preemption_policy: PreemptionPolicy | None = None

    @property
    def is_disrupted_whole(self) -> bool:
        mode = self.disruption_mode
        return mode.all is not None if isinstance(mode, DisruptionMode) else mode == "PodGroup"


class NativePodGroup(KubeObject):
    """The PodGroup of scheduling.k8s.io, which a pod joins by its `schedulingGroup`."""

    spec: NativePodGroupSpec


class WorkloadGroup(Model):
    name: Text
    policy: SchedulingPolicy


class NativeWorkloadSpec(Model):
    pod_groups: tuple[WorkloadGroup, ...] = ()
    """Only v1alpha1 has them. Later versions hold templates, which the scheduler does not read."""


class NativeWorkload(KubeObject):
    """The Workload of scheduling.k8s.io, whose groups a pod joins by its `workloadRef`."""

    spec: NativeWorkloadSpec = Field(default_factory=NativeWorkloadSpec)


class Task(Model):
    name: Text = ""
    replicas: Count = 0
    min_available: Count | None = None
    template: PodTemplate


class VolcanoJobSpec(Model):
    tasks: tuple[Task, ...] = Field(min_length=1)
    min_available: Count = 0
    scheduler_name: Text = VOLCANO
    priority_class_name: Text = ""

    @property
    def min_member(self) -> int:
        own = (task.replicas if task.min_available is None else task.min_available for task in self.tasks)
        return self.min_available or sum(own)

    @model_validator(mode="after")
    def _check(self) -> Self:
        pods = sum(task.replicas for task in self.tasks)
        if pods > _MOST_PODS:
            raise FieldError(("tasks",), f"these make {pods:,} pods. Write at most {_MOST_PODS:,}.")
        if self.min_member > pods:
            raise FieldError(("minAvailable",), f"the tasks have only {pods} pods. Write at most that.")
        names = [task.name for task in self.tasks if task.name]
        if len(set(names)) < len(names):
            raise FieldError(("tasks",), "two tasks have the same name. Rename one.")
        return self


class VolcanoJobState(Model):
    phase: str = ""


class VolcanoJobStatus(Model):
    state: VolcanoJobState = Field(default_factory=VolcanoJobState)


class VolcanoJob(KubeObject):
    spec: VolcanoJobSpec
    status: VolcanoJobStatus = Field(default_factory=VolcanoJobStatus)

    @property
    def finished(self) -> bool:
        return self.status.state.phase in ("Completed", "Failed", "Terminated", "Aborted")
