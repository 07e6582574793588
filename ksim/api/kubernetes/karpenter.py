"""Karpenter's NodePool and NodeClaim, AWS's EC2NodeClass, and the labels that they speak of."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Final, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, NonNegativeInt, field_validator, model_validator

from ksim.api.base import KubeObject, Model, ObjectMeta, Text, Timestamp
from ksim.api.fields import FieldError, Parsed, quote
from ksim.api.kubernetes.annotations import is_read
from ksim.api.kubernetes.conditions import true_condition
from ksim.api.kubernetes.node import HOSTNAME, NodeCondition, Taint
from ksim.api.secrecy import digest
from ksim.api.values.cron import parse_schedule
from ksim.api.values.quantity import Bytes, CountOrShare, IntOrPercent, ResourceList
from ksim.api.values.units import (
    SCALAR,
    Duration,
    Threshold,
    parse_duration,
)

NODE_POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DISRUPTED = Taint(key="karpenter.sh/disrupted", effect="NoSchedule")
SPOT: Final = "spot"
ON_DEMAND: Final = "on-demand"

Reason = Literal["Underutilized", "Empty", "Drifted"]

_BOUNDS = ("Gt", "Lt", "Gte", "Lte")


def capacity_type_of(labels: Mapping[str, str]) -> str | None:
    """EKS's node groups have a label of their own."""
    given = labels.get(CAPACITY_TYPE) or labels.get("eks.amazonaws.com/capacityType")
    return given and given.lower().replace("_", "-")


def _parse_duration_or_never(value: object) -> float:
    return float("inf") if value == "Never" else parse_duration(value)


NillableDuration = Annotated[float, Parsed(_parse_duration_or_never, SCALAR)]
"""`Never` is infinity."""


class RequirementWithMinValues(Model):
    key: Text = Field(min_length=1)
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[Text, ...] = ()
    min_values: int | None = Field(default=None, ge=1, le=50)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.operator == "In" and len(self.values) < (self.min_values or 1):
            raise FieldError(
                ("values",), f"operator In needs at least {self.min_values or 1} here. Add more."
            )
        if self.operator in _BOUNDS and not (len(self.values) == 1 and self.values[0].isdecimal()):
            raise FieldError(("values",), f'operator {self.operator} takes one whole number, as in ["4"].')
        return self


class NodeClassReference(Model):
    group: Text = ""
    kind: Text = ""
    name: Text = ""


class NodeClaimSpec(Model):
    requirements: tuple[RequirementWithMinValues, ...] = ()
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    node_class_ref: NodeClassReference = Field(default_factory=NodeClassReference)
    expire_after: NillableDuration = 720 * 3600.0
    termination_grace_period: Duration | None = None

    @property
    def static_fields(self) -> list[object]:
        """A node has drifted if these differ from its pool's."""
        taints = [sorted(map(str, taints)) for taints in (self.taints, self.startup_taints)]
        return [*taints, self.node_class_ref.name, str(self.expire_after), self.termination_grace_period]


class Hashed(Model):
    """Like a pod template, it has changed also if a field has that ksim ignores."""

    digest: str = ""
    """It would confirm a guessed password, so nothing that is saved or shown may be made from it."""
    redacted: int | None = None
    """In a saved input: which version this was."""

    @model_validator(mode="wrap")
    @classmethod
    def _add_digest(cls, given: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        model = validate(given)
        if not isinstance(given, dict):
            return model
        return model.model_copy(update={"digest": digest([model.hashed(given), model.redacted])})

    def hashed(self, given: Mapping[str, object]) -> object:
        if self.redacted is not None:
            return self.model_dump(mode="json", exclude={"digest"}, warnings=False)
        return {key: value for key, value in given.items() if not key.startswith("capacityReservation")}


class NodeClaimTemplate(Hashed):
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: NodeClaimSpec = Field(default_factory=NodeClaimSpec)

    def hashed(self, given: Mapping[str, object]) -> object:
        annotations = self.metadata.annotations.items()
        kept = {key: value for key, value in annotations if self.redacted is None or is_read(key)}
        return [dict(self.metadata.labels), kept, self.spec.static_fields]

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        keys = {*self.metadata.labels, *(requirement.key for requirement in self.spec.requirements)}
        if restricted := sorted(keys & {HOSTNAME, NODE_POOL}):
            raise ValueError(f"Karpenter sets the label {quote(restricted[0])} itself. Remove it.")
        return self


class Budget(Model):
    nodes: IntOrPercent = CountOrShare(10, percent=True)
    reasons: tuple[Reason, ...] | None = None
    schedule: str | None = None
    duration: Duration | None = None

    @field_validator("schedule")
    @classmethod
    def _check_schedule(cls, schedule: str | None) -> str | None:
        if schedule is not None:
            parse_schedule(schedule)
        return schedule

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if (self.schedule is None) != (self.duration is None):
            raise ValueError("a budget has `schedule` and `duration`, or neither. Add the other.")
        return self


class Disruption(Model):
    consolidation_policy: Literal["WhenEmpty", "WhenEmptyOrUnderutilized"] = "WhenEmptyOrUnderutilized"
    consolidate_after: NillableDuration = 0.0
    budgets: tuple[Budget, ...] = Field(default_factory=lambda: (Budget(),))


class NodePoolSpec(Model):
    template: NodeClaimTemplate
    disruption: Disruption = Field(default_factory=Disruption)
    limits: ResourceList = Field(default_factory=dict)
    weight: int = Field(default=0, ge=0, le=100)
    static_nodes: NonNegativeInt | None = Field(default=None, alias="replicas")


class NodePool(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: NodePoolSpec


class NodeClaimStatus(Model):
    node_name: Text = ""
    capacity: ResourceList = Field(default_factory=dict)
    allocatable: ResourceList = Field(default_factory=dict)
    last_pod_event_time: Timestamp | None = None
    conditions: tuple[NodeCondition, ...] = ()

    def since(self, kind: str) -> float | None:
        """Return when this condition became true, if it is."""
        condition = true_condition(self.conditions, kind)
        return (condition.last_transition_time or 0.0) if condition else None


class NodeClaim(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: NodeClaimSpec = Field(default_factory=NodeClaimSpec)
    status: NodeClaimStatus = Field(default_factory=NodeClaimStatus)


class KubeletConfiguration(Model):
    max_pods: NonNegativeInt | None = None
    pods_per_core: NonNegativeInt = 0
    kube_reserved: ResourceList = Field(default_factory=dict)
    system_reserved: ResourceList = Field(default_factory=dict)
    eviction_hard: Mapping[str, Threshold] = Field(default_factory=dict)


class BlockDevice(Model):
    volume_size: Bytes | None = None


class BlockDeviceMapping(Model):
    device_name: Text = ""
    root_volume: bool = False
    ebs: BlockDevice = Field(default_factory=BlockDevice)


class AMISelectorTerm(Model):
    alias: Text = ""


class EC2NodeClassSpec(Hashed):
    ami_family: Text = ""
    ami_selector_terms: tuple[AMISelectorTerm, ...] = ()
    kubelet: KubeletConfiguration = Field(default_factory=KubeletConfiguration)
    block_device_mappings: tuple[BlockDeviceMapping, ...] = ()
    instance_store_policy: Text = ""

    @property
    def family(self) -> str:
        """In lower case, as in `al2023`, `bottlerocket`, `windows2022` or `custom`."""
        aliases = (term.alias.partition("@")[0] for term in self.ami_selector_terms if term.alias)
        return (self.ami_family or next(aliases, "custom")).lower()


class Subnet(Model):
    zone: Text = ""
    zone_id: Text = Field(default="", alias="zoneID")


class EC2NodeClassStatus(Model):
    subnets: tuple[Subnet, ...] = ()


class EC2NodeClass(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: EC2NodeClassSpec = Field(default_factory=EC2NodeClassSpec.model_construct)
    status: EC2NodeClassStatus = Field(default_factory=EC2NodeClassStatus)
