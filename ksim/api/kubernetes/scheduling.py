"""Small kinds that bear on where pods go."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from ksim.api.base import KubeObject, Labels, Model
from ksim.api.kubernetes.placement import Toleration
from ksim.api.kubernetes.pod import PreemptionPolicy
from ksim.api.values.quantity import ResourceList

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_HIGHEST_USER_PRIORITY = 1_000_000_000


class PriorityClass(KubeObject):
    namespaced: ClassVar[bool] = False

    value: int = Field(default=0, ge=-(2**31))
    global_default: bool = False
    preemption_policy: PreemptionPolicy = "PreemptLowerPriority"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.value > _HIGHEST_USER_PRIORITY and SYSTEM_PRIORITIES.get(self.name) != self.value:
            raise ValueError(f"value {self.value} is kept for system classes. Write at most 1000000000.")
        return self


class Overhead(Model):
    pod_fixed: ResourceList = Field(default_factory=dict)


class Scheduling(Model):
    node_selector: Labels = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(KubeObject):
    namespaced: ClassVar[bool] = False

    overhead: Overhead = Field(default_factory=Overhead)
    scheduling: Scheduling = Field(default_factory=Scheduling)


class Namespace(KubeObject):
    namespaced: ClassVar[bool] = False


class ServiceSpec(Model):
    selector: Labels = Field(default_factory=dict)


class Service(KubeObject):
    spec: ServiceSpec = Field(default_factory=ServiceSpec)
