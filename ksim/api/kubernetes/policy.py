"""PodDisruptionBudget, LimitRange and ResourceQuota."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ksim.api.base import KubeObject, Model, Text
from ksim.api.fields import FieldError, Parsed
from ksim.api.kubernetes.selectors import LabelSelector
from ksim.api.values.quantity import IntOrPercent, ResourceList, parse_quantity
from ksim.api.values.units import SCALAR

QuotaScope = Literal[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
]


class BudgetSpec(Model):
    selector: LabelSelector | None = None
    """None selects no pod, and an empty one every pod of the namespace."""
    min_available: IntOrPercent | None = None
    max_unavailable: IntOrPercent | None = None
    unhealthy_pod_eviction_policy: Literal["IfHealthyBudget", "AlwaysAllow"] = "IfHealthyBudget"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_available is not None and self.max_unavailable is not None:
            raise ValueError("a budget has `minAvailable` or `maxUnavailable`, not both. Remove one.")
        bound = self.min_available or self.max_unavailable
        if bound is not None and bound.percent and bound.value > 100:
            raise ValueError(f"{bound} is more than all. Write at most 100%.")
        return self


class BudgetStatus(Model):
    disruptions_allowed: int = 0
    expected_pods: int = 0


class PodDisruptionBudget(KubeObject):
    spec: BudgetSpec = Field(default_factory=BudgetSpec)
    status: BudgetStatus | None = None


class LimitRangeItem(Model):
    type: Text
    """Container, Pod or PersistentVolumeClaim."""
    min: ResourceList = Field(default_factory=dict)
    max: ResourceList = Field(default_factory=dict)
    default: ResourceList = Field(default_factory=dict)
    default_request: ResourceList = Field(default_factory=dict)
    max_limit_request_ratio: Mapping[str, Annotated[Fraction, Parsed(parse_quantity, SCALAR)]] = Field(
        default_factory=dict
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: object) -> object:
        if not isinstance(given, dict) or given.get("type") != "Container":
            return given
        parts = [given.get(key, {}) for key in ("min", "max", "default", "defaultRequest")]
        if not all(isinstance(part, dict) for part in parts):
            return given
        least, most, default, request = parts
        return given | {"default": most | default, "defaultRequest": least | most | default | request}

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.type == "Pod" and (self.default or self.default_request):
            raise FieldError(("type",), "defaults are for `type: Container` only.")
        rising = (self.min, self.default_request, self.default, self.max)
        for resource in self.min | self.default_request | self.default:
            amounts = [part[resource] for part in rising if resource in part]
            if amounts != sorted(amounts):
                raise ValueError(f"for {resource}, keep to min <= defaultRequest <= default <= max.")
        return self


class LimitRangeSpec(Model):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(KubeObject):
    spec: LimitRangeSpec = Field(default_factory=LimitRangeSpec)


class ScopeRequirement(Model):
    scope_name: QuotaScope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[Text, ...] = ()


class ScopeSelector(Model):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model):
    hard: ResourceList = Field(default_factory=dict)
    """`cpu`, `requests.cpu` and `limits.cpu` are in millicores."""
    scopes: tuple[QuotaScope, ...] = ()
    scope_selector: ScopeSelector = Field(default_factory=ScopeSelector)


class ResourceQuota(KubeObject):
    spec: ResourceQuotaSpec = Field(default_factory=ResourceQuotaSpec)
