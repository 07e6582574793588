"""The parts of a pod's spec that say where it may run. All are hashable."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ksim.api.base import Model, Text
from ksim.api.kubernetes.node import Effect, Taint
from ksim.api.kubernetes.selectors import LabelSelector, NodeSelector, NodeSelectorTerm

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Toleration(Model):
    key: Text = ""
    operator: Literal["Equal", "Exists", ""] = "Equal"
    value: Text = ""
    effect: Effect | Literal[""] = ""
    toleration_seconds: int | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.key and self.operator != "Exists":
            raise ValueError("a toleration with no key needs `operator: Exists`.")
        if self.operator == "Exists" and self.value:
            raise ValueError("a toleration with `operator: Exists` takes no value. Remove it.")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs `effect: NoExecute`.")
        return self

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class PreferredSchedulingTerm(Model):
    weight: int = Field(ge=1, le=100)
    preference: NodeSelectorTerm = Field(default_factory=NodeSelectorTerm)


class NodeAffinity(Model):
    required: NodeSelector | None = Field(default=None, alias=_REQUIRED)
    preferred: tuple[PreferredSchedulingTerm, ...] = Field(default=(), alias=_PREFERRED)


class PodAffinityTerm(Model):
    topology_key: Text = Field(min_length=1)
    label_selector: LabelSelector | None = None
    namespaces: tuple[Text, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[Text, ...] = ()
    mismatch_label_keys: tuple[Text, ...] = ()


class WeightedPodAffinityTerm(Model):
    weight: int = Field(ge=1, le=100)
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Model):
    required: tuple[PodAffinityTerm, ...] = Field(default=(), alias=_REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = Field(default=(), alias=_PREFERRED)


class Affinity(Model):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class TopologySpreadConstraint(Model):
    max_skew: int = Field(ge=1, lt=2**31)
    topology_key: Text = Field(min_length=1)
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: int | None = Field(default=None, ge=1)
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_domains is not None and self.when_unsatisfiable != "DoNotSchedule":
            raise ValueError("minDomains needs `whenUnsatisfiable: DoNotSchedule`.")
        return self
