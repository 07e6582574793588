"""Kueue's queues, cohorts, flavors, priority classes and configuration, in v1beta1 and v1beta2."""

from fractions import Fraction
from typing import ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ksim.api.base import KubeObject, Labels, Model, Text
from ksim.api.fields import FieldError, within
from ksim.api.kubernetes.node import Taint
from ksim.api.kubernetes.placement import Toleration
from ksim.api.kubernetes.selectors import LabelSelector
from ksim.api.values.quantity import parse_amount, parse_quantity

ADMISSION_GATE = "kueue.x-k8s.io/admission"
PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
POD_GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
POD_GROUP_TOTAL = "kueue.x-k8s.io/pod-group-total-count"
RETRIABLE_IN_GROUP = "kueue.x-k8s.io/retriable-in-group"
DEFAULT_QUEUE = "default"
"""A LocalQueue of this name takes its namespace's work that names no queue."""

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
PreemptionStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
_BOTH_STRATEGIES: tuple[PreemptionStrategy, ...] = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")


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


class FlavorQuotas(Model):
    name: Text
    resources: tuple[ResourceQuota, ...]


class ResourceGroup(Model):
    covered_resources: tuple[Text, ...] = Field(min_length=1)
    flavors: tuple[FlavorQuotas, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, flavor in enumerate(self.flavors):
            if sorted(quota.name for quota in flavor.resources) != sorted(self.covered_resources):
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
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.preference and not self.when_can_borrow == self.when_can_preempt == "TryNextFlavor":
            raise FieldError(
                ("preference",), "this needs `whenCanBorrow` and `whenCanPreempt` to be TryNextFlavor."
            )
        return self


class FairSharing(Model):
    weight: float = Field(default=1.0, ge=0)

    @field_validator("weight", mode="before")
    @classmethod
    def _parse_weight(cls, given: object) -> float:
        return float(min(parse_quantity(given), Fraction(2**63)))


class QuotaSpec(Model):
    """What a ClusterQueue and a Cohort have in common."""

    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = Field(default_factory=FairSharing)

    @property
    def parent(self) -> str:
        """The cohort that it belongs to, if any."""
        return ""

    @property
    def quotas(self) -> dict[tuple[str, str], ResourceQuota]:
        """By flavor and resource."""
        flavors = (flavor for group in self.resource_groups for flavor in group.flavors)
        return {(flavor.name, quota.name): quota for flavor in flavors for quota in flavor.resources}

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        flavors = [flavor.name for group in self.resource_groups for flavor in group.flavors]
        covered = [name for group in self.resource_groups for name in group.covered_resources]
        for noun, names in (("flavor", flavors), ("resource", covered)):
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise FieldError(("resourceGroups",), f"the {noun} {twice!r} is listed twice. Keep one.")
        limits = ((quota.borrowing_limit, quota.lending_limit) for quota in self.quotas.values())
        if not self.parent and any(pair != (None, None) for pair in limits):
            message = "`borrowingLimit` and `lendingLimit` need a cohort above. Name one, or remove them."
            raise FieldError(("resourceGroups",), message)
        return self


class ClusterQueueSpec(QuotaSpec):
    namespace_selector: LabelSelector | None = None
    cohort_name: Text = ""
    cohort: Text = ""
    """The name of `cohortName` in v1beta1."""
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = "BestEffortFIFO"
    preemption: Preemption = Field(default_factory=Preemption)
    flavor_fungibility: FlavorFungibility = Field(default_factory=FlavorFungibility)
    stop_policy: StopPolicy = "None"

    @property
    def parent(self) -> str:
        return self.cohort_name or self.cohort

    @model_validator(mode="after")
    def _check_lending(self) -> Self:
        for (flavor, resource), quota in self.quotas.items():
            if (quota.lending_limit or 0) > quota.nominal_quota:
                message = f"the `lendingLimit` of {resource} in {flavor} is above `nominalQuota`. Lower it."
                raise FieldError(("resourceGroups",), message)
        return self


class ClusterQueue(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: ClusterQueueSpec = Field(default_factory=ClusterQueueSpec)


class CohortSpec(QuotaSpec):
    parent_name: Text = ""

    @property
    def parent(self) -> str:
        return self.parent_name


class Cohort(KubeObject):
    namespaced: ClassVar[bool] = False

    spec: CohortSpec = Field(default_factory=CohortSpec)


class FairSharingConfig(Model):
    enable: bool = False
    """Only v1beta1 has it."""
    preemption_strategies: tuple[PreemptionStrategy, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.preemption_strategies) > 1 and self.preemption_strategies != _BOTH_STRATEGIES:
            message = f"write one strategy, or [{', '.join(_BOTH_STRATEGIES)}]."
            raise FieldError(("preemptionStrategies",), message)
        return self


class Configuration(KubeObject):
    """The settings of Kueue's manager."""

    namespaced: ClassVar[bool] = False

    fair_sharing: FairSharingConfig | None = None

    @property
    def fair_strategies(self) -> tuple[PreemptionStrategy, ...]:
        """Empty if fair sharing is off."""
        fair = self.fair_sharing
        if fair is None or (self.api_version.endswith("v1beta1") and not fair.enable):
            return ()
        return fair.preemption_strategies or _BOTH_STRATEGIES
