"""Pod, with the API server's defaulting and validation."""

import re
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ksim.api.base import KubeObject, Labels, Model, ObjectMeta, Text, Timestamp, slotted_model
from ksim.api.kubernetes.conditions import Condition, true_condition
from ksim.api.kubernetes.placement import Affinity, Toleration, TopologySpreadConstraint
from ksim.api.kubernetes.storage import PersistentVolumeClaimSpec
from ksim.api.values.quantity import (
    CPU,
    EPHEMERAL_STORAGE,
    MEMORY,
    Bytes,
    ResourceList,
    format_amount,
    is_extended,
)
from ksim.api.values.units import parse_duration

Phase = Literal["Pending", "Running", "Succeeded", "Failed", "Unknown"]
PreemptionPolicy = Literal["PreemptLowerPriority", "Never"]
DEFAULT_SCHEDULER = "default-scheduler"
_SLEEP = re.compile(r"\bsleep\s+[\"']?(\d{1,6}(?:\.\d+)?[smh]?)\b")


class ResourceRequirements(Model):
    requests: ResourceList = Field(default_factory=dict)
    limits: ResourceList = Field(default_factory=dict)
    first_requests: ResourceList | None = None
    """The requests before any patch or `--set`, if one changed them. Shares of use refer to these."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in (*self.requests, *self.limits):
            if not (name in (CPU, MEMORY, EPHEMERAL_STORAGE) or "/" in name or name.startswith("hugepages-")):
                raise ValueError(
                    f"{name!r} is not a resource. Write cpu, memory, ephemeral-storage, hugepages-SIZE "
                    "or a name with a domain, such as nvidia.com/gpu."
                )
        for name, request in self.requests.items():
            limit = self.limits.get(name, request)
            if request > limit or (request != limit and is_extended(name)):
                relation = "under" if request > limit else "not equal to"
                raise ValueError(
                    f"the {name} limit ({format_amount(name, limit)}) is {relation} the request "
                    f"({format_amount(name, request)}). Change one of them."
                )
        return self


class ContainerPort(Model):
    container_port: int = Field(default=0, ge=0, le=65535)
    host_port: int = Field(default=0, ge=0, le=65535)
    host_ip: str = Field(default="", alias="hostIP")
    protocol: Literal["TCP", "UDP", "SCTP", ""] = "TCP"


class SleepAction(Model):
    seconds: float = Field(default=0, ge=0)


class LifecycleHandler(Model):
    sleep: SleepAction = SleepAction()

    @model_validator(mode="before")
    @classmethod
    def _read_command(cls, given: object) -> object:
        """Of a command, only the time that it sleeps is read."""
        match given:
            case {"exec": {"command": list(words)}}:
                sleeps = _SLEEP.findall(" ".join(map(str, words)))
                return {"sleep": {"seconds": sum(map(parse_duration, sleeps))}}
        return given


class Lifecycle(Model):
    pre_stop: LifecycleHandler = LifecycleHandler()


class Probe(Model):
    initial_delay_seconds: int = Field(default=0, ge=0, lt=2**31)
    period_seconds: int = Field(default=10, ge=0, lt=2**31)
    timeout_seconds: int = Field(default=1, ge=0, lt=2**31)
    success_threshold: int = Field(default=1, ge=0, lt=2**31)
    failure_threshold: int = Field(default=3, ge=0, lt=2**31)
    termination_grace_period_seconds: int | None = Field(default=None, ge=0, lt=2**40)

    @field_validator("period_seconds", "timeout_seconds", "success_threshold", "failure_threshold")
    @classmethod
    def _default_zero(cls, value: int, info: ValidationInfo) -> int:
        return value or cls.model_fields[info.field_name or ""].default


class ContainerResizePolicy(Model):
    resource_name: Literal["cpu", "memory"]
    restart_policy: Literal["NotRequired", "RestartContainer"] = "NotRequired"


class VolumeMount(Model):
    name: Text = ""
    read_only: bool = False


class Container(Model):
    name: Text = Field(min_length=1)
    image: Text = ""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never", ""] = ""
    resources: ResourceRequirements = Field(default_factory=ResourceRequirements)
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: Literal["Always", "OnFailure", "Never"] | None = None
    lifecycle: Lifecycle | None = None
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None
    resize_policy: tuple[ContainerResizePolicy, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

    @field_validator("restart_policy")
    @classmethod
    def _drop_own_policy(cls, policy: str | None) -> str | None:
        """ContainerRestartRules is off in 1.34. Only a sidecar's `Always` means anything."""
        return policy if policy == "Always" else None


class ClaimSource(Model):
    claim_name: Text


class EmptyDir(Model):
    medium: str = ""
    size_limit: Bytes = 0


class HostPath(Model):
    path: str = ""


class ClaimTemplate(Model):
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: PersistentVolumeClaimSpec


class EphemeralVolume(Model):
    volume_claim_template: ClaimTemplate


class Volume(Model):
    name: Text = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralVolume | None = None
    empty_dir: EmptyDir | None = None
    host_path: HostPath | None = None


class Named(Model):
    name: Text


class PodReadinessGate(Model):
    condition_type: Text = ""


class SchedulingGroup(Model):
    pod_group_name: Text = ""


class WorkloadReference(Model):
    name: Text
    pod_group: Text
    pod_group_replica_key: Text = ""


class PodSpec(Model):
    containers: tuple[Container, ...] = Field(min_length=1)
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: ResourceList = Field(default_factory=dict)
    runtime_class_name: Text = ""
    restart_policy: Literal["Always", "OnFailure", "Never"] = "Always"
    termination_grace_period_seconds: int = Field(default=30, ge=0, lt=2**40)
    active_deadline_seconds: int | None = Field(default=None, ge=1, lt=2**31)
    node_name: Text = ""
    node_selector: Labels = Field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    scheduler_name: Text = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Named, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    readiness_gates: tuple[PodReadinessGate, ...] = ()
    priority_class_name: Text = ""
    priority: int | None = Field(default=None, ge=-(2**31), lt=2**31)
    preemption_policy: PreemptionPolicy | None = None
    host_network: bool = False
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [container.name for container in (*self.init_containers, *self.containers)]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"two containers are named {twice!r}. Rename one.")
        pairs = [
            (spread.topology_key, spread.when_unsatisfiable) for spread in self.topology_spread_constraints
        ]
        if len(set(pairs)) < len(pairs):
            raise ValueError(
                "two spread constraints have the same topologyKey and whenUnsatisfiable. Keep one."
            )
        if self.node_name and self.scheduling_gates:
            raise ValueError("a pod with schedulingGates cannot have a nodeName. Remove one of them.")
        return self


class PodTemplateSpec(Model):
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: PodSpec


@slotted_model
class PodCondition(Condition):
    reason: str = ""


@slotted_model
class StateDetails:
    reason: Text = ""
    exit_code: int = 0
    started_at: Timestamp | None = None
    finished_at: Timestamp | None = None

    @property
    def seconds(self) -> float | None:
        """How long a terminated container ran. One that could not start shows the year 1970."""
        return max(self.finished_at - self.started_at, 0) if self.started_at and self.finished_at else None


@slotted_model
class ContainerState:
    waiting: StateDetails | None = None
    running: StateDetails | None = None
    terminated: StateDetails | None = None


@slotted_model
class ActualResources:
    requests: ResourceList | None = None


@slotted_model
class ContainerStatus:
    name: Text
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    resources: ActualResources = ActualResources()


class PodStatus(Model):
    phase: Phase = "Pending"
    reason: str = ""
    start_time: Timestamp | None = None
    nominated_node_name: Text = ""
    conditions: tuple[PodCondition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()

    def condition(self, kind: str) -> PodCondition | None:
        """Return the condition of this type, if it is true."""
        return true_condition(self.conditions, kind)


class Pod(KubeObject):
    spec: PodSpec
    status: PodStatus = Field(default_factory=PodStatus)
    bound_to: str = ""
    """Set by the loader in place of `spec.nodeName`, so that a dump's alike pods share one spec."""

    @property
    def node_name(self) -> str:
        return self.bound_to or self.spec.node_name
