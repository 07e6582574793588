"""HorizontalPodAutoscaler. An `autoscaling/v1` object is read as its v2 equal."""

from fractions import Fraction
from functools import cached_property
from math import ceil
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ksim.api.base import KubeObject, Model, Text
from ksim.api.fields import FieldError, Parsed
from ksim.api.values.quantity import parse_quantity
from ksim.api.values.units import SCALAR

Quantity = Annotated[Fraction, Parsed(parse_quantity, SCALAR)]


class ScaleTarget(Model):
    api_version: str = ""
    kind: Text = Field(min_length=1)
    name: Text = Field(min_length=1)


class MetricTarget(Model):
    type: Literal["Utilization", "AverageValue", "Value"]
    average_utilization: PositiveInt | None = None
    average_value: Quantity | None = None
    """In cores or bytes, or in the unit of a named metric."""
    value: Quantity | None = None

    @property
    def thousandths(self) -> int:
        return ceil(1000 * (self.average_value or self.value or 0))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.average_value is not None and self.average_value <= 0:
            raise FieldError(("averageValue",), "this must be above 0.")
        if self.average_value is None and self.value is not None and self.value <= 0:
            raise FieldError(("value",), "this must be above 0.")
        return self


class ResourceMetric(Model):
    name: Text
    target: MetricTarget
    container: Text = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.target.average_utilization is None) == (self.target.average_value is None):
            raise FieldError(("target",), "give either `averageUtilization` or `averageValue`.")
        return self


class MetricIdentifier(Model):
    name: Text = Field(min_length=1)


class NamedMetric(Model):
    """A Pods, Object or External metric. Its selector and described object make no difference."""

    metric: MetricIdentifier
    target: MetricTarget

    @property
    def name(self) -> str:
        return self.metric.name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.target.thousandths:
            raise FieldError(("target",), "give `value` or `averageValue`.")
        return self


class MetricSpec(Model):
    type: Literal["Resource", "ContainerResource", "Pods", "Object", "External"]
    resource: ResourceMetric | None = None
    container_resource: ResourceMetric | None = None
    pods: NamedMetric | None = None
    object_: NamedMetric | None = Field(None, alias="object")
    external: NamedMetric | None = None

    @cached_property
    def source(self) -> ResourceMetric | NamedMetric | None:
        """The input of a saved result may lack a named metric, which then is unknown."""
        return {
            "Resource": self.resource,
            "ContainerResource": self.container_resource,
            "Pods": self.pods,
            "Object": self.object_,
            "External": self.external,
        }[self.type]

    @property
    def name(self) -> str:
        return self.source.name if self.source else self.type

    @property
    def modelled(self) -> ResourceMetric | None:
        """The source, if it is the CPU or memory of the pods."""
        source = self.source
        return source if isinstance(source, ResourceMetric) and source.name in ("cpu", "memory") else None

    def __str__(self) -> str:
        source = self.source
        if not isinstance(source, ResourceMetric):
            return f"{self.type.lower()} metric {self.name}"
        what = f"{source.name} container resource" if source.container else f"{source.name} resource"
        return f"{what} utilization (percentage of request)" if source.target.average_utilization else what

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "Resource" and self.resource is None:
            raise FieldError(("resource",), "`type: Resource` needs this.")
        if self.type == "ContainerResource" and not (
            self.container_resource and self.container_resource.container
        ):
            raise FieldError(
                ("containerResource",), "`type: ContainerResource` needs this, with a `container`."
            )
        if self.pods and self.pods.target.average_value is None:
            raise FieldError(("pods", "target"), "`type: Pods` needs `averageValue`.")
        return self


class ScalingPolicy(Model):
    type: Literal["Pods", "Percent"]
    value: PositiveInt
    period_seconds: int = Field(gt=0, le=1800)


class ScalingRules(Model):
    stabilization_window_seconds: int | None = Field(default=None, ge=0, le=3600)
    """None means 0 going up, and the controller's own setting going down."""
    tolerance: Quantity | None = None
    """Behind a feature gate that is off in 1.34, so it is only warned of."""
    select_policy: Literal["Max", "Min", "Disabled"] = "Max"
    policies: tuple[ScalingPolicy, ...] = Field(
        default_factory=lambda: (ScalingPolicy(type="Percent", value=100, period_seconds=15),), min_length=1
    )


class ScaleUpRules(ScalingRules):
    policies: tuple[ScalingPolicy, ...] = Field(
        default_factory=lambda: (
            ScalingPolicy(type="Pods", value=4, period_seconds=15),
            ScalingPolicy(type="Percent", value=100, period_seconds=15),
        ),
        min_length=1,
    )


class ScalingBehavior(Model):
    scale_up: ScaleUpRules = Field(default_factory=ScaleUpRules)
    scale_down: ScalingRules = Field(default_factory=ScalingRules)


class HorizontalPodAutoscalerSpec(Model):
    scale_target_ref: ScaleTarget
    min_replicas: PositiveInt = 1
    max_replicas: int = Field(gt=0, lt=2**31)
    metrics: tuple[MetricSpec, ...] = ()
    behavior: ScalingBehavior | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_to_cpu(cls, given: object) -> object:
        if not isinstance(given, dict) or given.get("metrics"):
            return given
        target = {
            "type": "Utilization",
            "averageUtilization": given.get("targetCPUUtilizationPercentage", 80),
        }
        return given | {"metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]}

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise FieldError(("minReplicas",), "this is above `maxReplicas`. Lower it or raise that.")
        return self


class MetricValueStatus(Model):
    average_utilization: NonNegativeInt | None = None
    average_value: Quantity | None = None


class ResourceMetricStatus(Model):
    name: Text = ""
    container: Text = ""
    current: MetricValueStatus = MetricValueStatus()


class MetricStatus(Model):
    resource: ResourceMetricStatus | None = None
    container_resource: ResourceMetricStatus | None = None


class HorizontalPodAutoscalerStatus(Model):
    current_metrics: tuple[MetricStatus, ...] = ()
    current_cpu_utilization: NonNegativeInt | None = Field(None, alias="currentCPUUtilizationPercentage")

    @property
    def resources(self) -> list[ResourceMetricStatus]:
        """The pods' CPU and memory as last measured, whole pods first."""
        old = MetricValueStatus(average_utilization=self.current_cpu_utilization)
        found = [
            ResourceMetricStatus(name="cpu", current=old),
            *(metric.resource for metric in self.current_metrics),
            *(metric.container_resource for metric in self.current_metrics),
        ]
        return [
            status
            for status in found
            if status and status.name in ("cpu", "memory") and status.current != MetricValueStatus()
        ]


class HorizontalPodAutoscaler(KubeObject):
    spec: HorizontalPodAutoscalerSpec
    status: HorizontalPodAutoscalerStatus = HorizontalPodAutoscalerStatus()
