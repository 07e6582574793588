"""KEDA's ScaledObject and ScaledJob."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ksim.api.base import KubeObject, Model, ObjectMeta, OwnerReference, Text, Timestamp
from ksim.api.fields import FieldError
from ksim.api.kubernetes.batch import JobSpec
from ksim.api.kubernetes.hpa import (
    HorizontalPodAutoscaler,
    HorizontalPodAutoscalerSpec,
    ScaleTarget,
    ScalingBehavior,
)
from ksim.api.kubernetes.keda_triggers import Trigger
from ksim.api.kubernetes.workloads import Count

PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"


class ScalableSpec(Model):
    polling_interval: PositiveInt = 30
    min_replica_count: Count = 0
    max_replica_count: Count = 100
    triggers: tuple[Trigger, ...] = Field(min_length=1)


class ScalableStatus(Model):
    last_active_time: Timestamp | None = None
    external_metric_names: tuple[Text, ...] = ()


class Scalable(KubeObject):
    """A ScaledObject or a ScaledJob."""

    spec: ScalableSpec
    status: ScalableStatus = ScalableStatus()

    @property
    def triggers(self) -> tuple[Trigger, ...]:
        return self.spec.triggers

    def is_marked(self, annotation: str) -> bool:
        """As upstream, a value that is no boolean counts as true."""
        given = self.metadata.annotations.get(f"autoscaling.keda.sh/{annotation}", "false")
        return given.lower() not in ("false", "f", "0")

    def entry_names(self, index: int) -> list[str]:
        """Return the entries of `externalMetrics` that a trigger would read. The first that exists counts."""
        trigger = self.triggers[index]
        if trigger.is_resource or trigger.type == "cron":
            return []
        dumped = (name for name in self.status.external_metric_names if name.startswith(f"s{index}-"))
        return [*filter(None, [trigger.name]), *dumped, f"{self.name}-s{index}", self.name]


class ScaleTargetRef(ScaleTarget):
    kind: Text = "Deployment"


class HorizontalPodAutoscalerConfig(Model):
    name: Text = ""
    behavior: ScalingBehavior | None = None


class ScalingModifiers(Model):
    target: Text = ""
    activation_target: Text = ""
    metric_type: Literal["AverageValue", "Value", ""] = ""

    @cached_property
    def trigger(self) -> Trigger:
        metadata = {"targetValue": self.target, "activationTargetValue": self.activation_target}
        given = {"type": "composite-metric", "metricType": self.metric_type, "metadata": metadata}
        return Trigger.model_validate(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            _ = self.trigger
        except ValueError:
            raise ValueError("`target` and `activationTarget` must be numbers.") from None
        return self


class Advanced(Model):
    horizontal_pod_autoscaler_config: HorizontalPodAutoscalerConfig = HorizontalPodAutoscalerConfig()
    restore_to_original_replica_count: bool = False
    scaling_modifiers: ScalingModifiers | None = None


class Fallback(Model):
    failure_threshold: Count
    replicas: Count
    behavior: Text = "static"

    def replicas_from(self, current: int) -> int:
        return {
            "currentReplicas": current,
            "currentReplicasIfHigher": max(current, self.replicas),
            "currentReplicasIfLower": min(current, self.replicas),
        }.get(self.behavior, self.replicas)


class ScaledObjectSpec(ScalableSpec):
    scale_target_ref: ScaleTargetRef
    idle_replica_count: Count | None = None
    cooldown_period: Count = 300
    initial_cooldown_period: Count = 0
    advanced: Advanced = Advanced()
    fallback: Fallback | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if max(self.min_replica_count, 1) > self.max_replica_count:
            raise FieldError(
                ("maxReplicaCount",), "this must be at least 1, and `minReplicaCount`. Raise it."
            )
        if self.idle_replica_count is not None and self.idle_replica_count >= max(self.min_replica_count, 1):
            raise FieldError(("idleReplicaCount",), "this must be below `minReplicaCount`. Lower it.")
        return self


class ScaledObjectStatus(ScalableStatus):
    original_replica_count: Count | None = None


class ScaledObject(Scalable):
    spec: ScaledObjectSpec
    status: ScaledObjectStatus = ScaledObjectStatus()

    @property
    def triggers(self) -> tuple[Trigger, ...]:
        """With `scalingModifiers`, one metric takes the place of all but CPU and memory."""
        modifiers = self.spec.advanced.scaling_modifiers
        if modifiers is None or not modifiers.target:
            return self.spec.triggers
        return (modifiers.trigger, *(trigger for trigger in self.spec.triggers if trigger.is_resource))

    @property
    def paused_replicas(self) -> int | None:
        given = self.metadata.annotations.get(PAUSED_REPLICAS)
        return None if given is None else int(given)

    @property
    def is_paused(self) -> bool:
        return self.paused_replicas is not None or self.is_marked("paused")

    def hpa(self) -> HorizontalPodAutoscaler:
        spec, config = self.spec, self.spec.advanced.horizontal_pod_autoscaler_config
        behavior = config.behavior
        for way, annotation in (("scale_down", "paused-scale-in"), ("scale_up", "paused-scale-out")):
            if self.is_marked(annotation):
                behavior = behavior or ScalingBehavior()
                rules = getattr(behavior, way).model_copy(update={"select_policy": "Disabled"})
                behavior = behavior.model_copy(update={way: rules})
        owner = OwnerReference(api_version=self.api_version, kind=self.kind, name=self.name, controller=True)
        name = config.name or f"keda-hpa-{self.name}"
        return HorizontalPodAutoscaler(
            api_version="autoscaling/v2",
            kind="HorizontalPodAutoscaler",
            metadata=ObjectMeta(name=name, namespace=self.namespace, owner_references=(owner,)),
            spec=HorizontalPodAutoscalerSpec(
                scale_target_ref=spec.scale_target_ref,
                min_replicas=max(spec.min_replica_count, 1),
                max_replicas=spec.max_replica_count,
                metrics=tuple(trigger.metric_spec(index) for index, trigger in enumerate(self.triggers)),
                behavior=behavior,
            ),
        )

    @model_validator(mode="after")
    def _check_pause(self) -> Self:
        if not self.metadata.annotations.get(PAUSED_REPLICAS, "0").isdecimal():
            raise FieldError(("metadata", "annotations", PAUSED_REPLICAS), "write a number of replicas.")
        return self


def hpas_among(objects: Iterable[KubeObject]) -> list[HorizontalPodAutoscaler]:
    """Return the HPAs as they will be once KEDA has made or updated its own."""
    hpas: dict[tuple[str, str], HorizontalPodAutoscaler] = {}
    found = [obj for obj in objects if type(obj) in (HorizontalPodAutoscaler, ScaledObject)]
    for obj in sorted(found, key=lambda obj: isinstance(obj, ScaledObject)):
        if isinstance(obj, HorizontalPodAutoscaler):
            hpas[obj.namespace, obj.name] = obj
        elif isinstance(obj, ScaledObject):
            hpa = obj.hpa()
            dumped = hpas.pop((hpa.namespace, hpa.name), hpa)
            if not obj.is_paused:
                hpas[hpa.namespace, hpa.name] = hpa.model_copy(update={"status": dumped.status})
    return list(hpas.values())


class ScalingStrategy(Model):
    strategy: Text = "default"
    custom_scaling_queue_length_deduction: int = 0
    custom_scaling_running_job_percentage: float | None = None
    pending_pod_conditions: tuple[Text, ...] = ()
    multiple_scalers_calculation: Text = "max"


class JobRollout(Model):
    strategy: Text = "default"


class JobTargetRef(JobSpec):
    @model_validator(mode="before")
    @classmethod
    def _default_restart_policy(cls, given: object) -> object:
        if not isinstance(given, dict) or not isinstance(template := given.get("template"), dict):
            return given
        if not isinstance(spec := template.get("spec"), dict):
            return given
        return given | {"template": template | {"spec": {"restartPolicy": "OnFailure"} | spec}}


class ScaledJobSpec(ScalableSpec):
    job_target_ref: JobTargetRef
    successful_jobs_history_limit: Count = 100
    failed_jobs_history_limit: Count = 100
    scaling_strategy: ScalingStrategy = ScalingStrategy()
    rollout: JobRollout = JobRollout()
    rollout_strategy: Text = ""


class ScaledJob(Scalable):
    spec: ScaledJobSpec
