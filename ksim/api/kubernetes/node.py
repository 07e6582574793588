"""Node, and the labels and taints that Kubernetes itself sets."""

from typing import ClassVar, Literal

from pydantic import Field

from ksim.api.base import KubeObject, Model, Text, Timestamp, slotted_model
from ksim.api.kubernetes.conditions import Condition, true_condition
from ksim.api.values.quantity import ResourceList

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
MEMORY_PRESSURE = "node.kubernetes.io/memory-pressure"
DISK_PRESSURE = "node.kubernetes.io/disk-pressure"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Taint(Model):
    key: Text = Field(min_length=1)
    value: Text = ""
    effect: Effect

    @property
    def is_of_state(self) -> bool:
        """Whether it tells of a node's state, and not of its purpose."""
        return self.key.startswith("node.kubernetes.io/")

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class ContainerImage(Model):
    names: tuple[str, ...] = ()
    size_bytes: int = Field(default=0, ge=0, lt=2**50)


@slotted_model
class NodeCondition(Condition):
    last_heartbeat_time: Timestamp | None = None


class NodeSpec(Model):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Model):
    capacity: ResourceList = Field(default_factory=dict)
    allocatable: ResourceList = Field(default_factory=dict)
    images: tuple[ContainerImage, ...] = ()
    conditions: tuple[NodeCondition, ...] = ()

    def condition(self, kind: str) -> str | None:
        return next(
            (condition.status.capitalize() for condition in self.conditions if condition.type == kind), None
        )


class Node(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: NodeSpec = Field(default_factory=NodeSpec)
    status: NodeStatus = Field(default_factory=NodeStatus)

    @property
    def ready_since(self) -> float | None:
        ready = true_condition(self.status.conditions, "Ready")
        return ready.last_transition_time if ready else None
