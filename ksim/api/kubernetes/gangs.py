"""The kinds that make gangs: the PodGroups of coscheduling and of Volcano, and Volcano's Job."""

from typing import Self

from pydantic import Field, model_validator

from ksim.api.base import KubeObject, Model, Text
from ksim.api.fields import FieldError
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
