"""Kueue's queues, flavors and priority classes, in v1beta1 and v1beta2."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from ksim.api.base import KubeObject, Labels, Model, Text
from ksim.api.fields import FieldError, within
from ksim.api.node import Taint
from ksim.api.placement import Toleration
from ksim.api.quantity import parse_amount
from ksim.api.selectors import LabelSelector

ADMISSION_GATE = "kueue.x-k8s.io/admission"
PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
POD_GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
POD_GROUP_TOTAL = "kueue.x-k8s.io/pod-group-total-count"
DEFAULT_QUEUE = "default"
"""A LocalQueue of this name takes its namespace's work that names no queue."""

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class ResourceFlavorSpec(Model):
    node_labels: Labels = Field(default_factory=dict)
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class ResourceFlavor(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: ResourceFlavorSpec = Field(default_factory=ResourceFlavorSpec)


class WorkloadPriorityClass(KubeObject):
    namespaced: ClassVar[bool] = False

    value: int = Field(ge=-(2**31), lt=2**31)


class LocalQueueSpec(Model):
    cluster_queue: Text
    stop_policy: StopPolicy = "None"


class LocalQueue(KubeObject):
    spec: LocalQueueSpec


class ResourceQuota(Model):
    """Its amounts are in the scheduler's units."""

    name: Text
    nominal_quota: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_amounts(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        amounts = {}
        for key in ("nominalQuota", "borrowingLimit", "lendingLimit"):
            if key in given:
                with within(key):
                    amounts[key] = parse_amount(str(given.get("name")), given[key])
        return given | amounts

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.lending_limit or 0) > self.nominal_quota:
            raise FieldError(("lendingLimit",), "this is above `nominalQuota`. Lower it.")
        return self

    @property
    def kept(self) -> int:
        """What is never lent."""
        return 0 if self.lending_limit is None else self.nominal_quota - self.lending_limit


class FlavorQuotas(Model):
    name: Text
    resources: tuple[ResourceQuota, ...]


class ResourceGroup(Model):
    covered_resources: tuple[Text, ...] = Field(min_length=1)
    flavors: tuple[FlavorQuotas, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, flavor in enumerate(self.flavors):
            if sorted(one.name for one in flavor.resources) != sorted(self.covered_resources):
                message = f"list each of `coveredResources` once: {', '.join(self.covered_resources)}."
                raise FieldError(("flavors", index, "resources"), message)
        return self


class BorrowWithinCohort(Model):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: int | None = None


class Preemption(Model):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = Field(default_factory=BorrowWithinCohort)

    @property
    def while_borrowing(self) -> bool:
        return self.borrow_within_cohort.policy != "Never"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.while_borrowing and self.reclaim_within_cohort == "Never":
            raise FieldError(("borrowWithinCohort",), "this needs `reclaimWithinCohort`. Set that too.")
        return self


class FlavorFungibility(Model):
    when_can_borrow: Literal["MayStopSearch", "Borrow", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "Preempt", "TryNextFlavor"] = "TryNextFlavor"


class ClusterQueueSpec(Model):
    namespace_selector: LabelSelector | None = None
    cohort_name: Text = ""
    cohort: Text = ""
    """The name of `cohortName` in v1beta1."""
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = "BestEffortFIFO"
    preemption: Preemption = Field(default_factory=Preemption)
    flavor_fungibility: FlavorFungibility = Field(default_factory=FlavorFungibility)
    resource_groups: tuple[ResourceGroup, ...] = ()
    stop_policy: StopPolicy = "None"

    @model_validator(mode="after")
    def _check(self) -> Self:
        flavors = [flavor for group in self.resource_groups for flavor in group.flavors]
        covered = [name for group in self.resource_groups for name in group.covered_resources]
        for noun, names in (("flavor", [flavor.name for flavor in flavors]), ("resource", covered)):
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise FieldError(("resourceGroups",), f"the {noun} {twice!r} is listed twice. Keep one.")
        limits = ((one.borrowing_limit, one.lending_limit) for flavor in flavors for one in flavor.resources)
        if not (self.cohort_name or self.cohort) and any(pair != (None, None) for pair in limits):
            message = "`borrowingLimit` and `lendingLimit` need a cohort. Name one, or remove them."
            raise FieldError(("resourceGroups",), message)
        return self


class ClusterQueue(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: ClusterQueueSpec = Field(default_factory=ClusterQueueSpec)
