"""Argo Rollouts' Rollout, as far as it bears on pods."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ksim.api.base import Labels, Model, Text, Timestamp
from ksim.api.fields import FieldError
from ksim.api.kubernetes.workloads import (
    ROLLOUTS_POD_TEMPLATE_HASH,
    Count,
    ReplicaSetOwner,
    ReplicaSetOwnerSpec,
    RollingUpdate,
)
from ksim.api.values.quantity import CountOrShare, IntOrPercent
from ksim.api.values.units import Duration


class Unread(Model):
    """A part of which only the presence counts."""


class RolloutPause(Model):
    duration: Duration | None = None


class SetCanaryScale(Model):
    replicas: Count | None = None
    weight: Count | None = None
    match_traffic_weight: bool = False


class CanaryStep(Model):
    """A step of another kind, such as `setHeaderRoute`, is done at once."""

    set_weight: Count | None = None
    pause: RolloutPause | None = None
    set_canary_scale: SetCanaryScale | None = None
    analysis: Unread | None = None
    experiment: Unread | None = None
    plugin: Unread | None = None


class TrafficRouting(Model):
    max_traffic_weight: PositiveInt = 100


class PreferredAntiAffinity(Model):
    weight: int = Field(ge=1, le=100)


class AntiAffinity(Model):
    preferred: PreferredAntiAffinity | None = Field(
        None, alias="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodMetadata(Model):
    labels: Labels = Field(default_factory=dict)


class Strategy(Model):
    """What canary and blue-green share."""

    anti_affinity: AntiAffinity | None = None
    scale_down_delay_seconds: Count = 30
    scale_down_delay_revision_limit: Count = 2**31 - 1
    abort_scale_down_delay_seconds: Count = 30
    max_unavailable: IntOrPercent = CountOrShare(25, percent=True)

    @property
    def has_analysis(self) -> bool:
        raise NotImplementedError

    def labels(self, *, stable: bool) -> Mapping[str, str]:
        """Return those that pods have only while they are, or are not yet, the stable ones."""
        raise NotImplementedError


class CanaryStrategy(Strategy, RollingUpdate):
    steps: tuple[CanaryStep, ...] = ()
    traffic_routing: TrafficRouting | None = None
    dynamic_stable_scale: bool = False
    min_pods_per_replica_set: Count = 0
    replica_progress_threshold: Unread | None = None
    analysis: Unread | None = None
    canary_metadata: PodMetadata = PodMetadata()
    stable_metadata: PodMetadata = PodMetadata()

    @property
    def max_weight(self) -> int:
        return self.traffic_routing.max_traffic_weight if self.traffic_routing else 100

    @property
    def has_analysis(self) -> bool:
        return bool(self.analysis or any(step.analysis for step in self.steps))

    def labels(self, *, stable: bool) -> Mapping[str, str]:
        return (self.stable_metadata if stable else self.canary_metadata).labels

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        for index, step in enumerate(self.steps):
            if (step.set_weight or 0) > self.max_weight:
                message = f"this is more than all. Write at most {self.max_weight}."
                raise FieldError(("steps", index, "setWeight"), message)
            if step.set_canary_scale and not self.traffic_routing:
                raise FieldError(("steps", index, "setCanaryScale"), "this needs `trafficRouting`.")
        return self


class BlueGreenStrategy(Strategy):
    auto_promotion_enabled: bool = True
    auto_promotion_seconds: Count = 0
    preview_replica_count: Count | None = None
    pre_promotion_analysis: Unread | None = None
    post_promotion_analysis: Unread | None = None
    preview_metadata: PodMetadata = PodMetadata()
    active_metadata: PodMetadata = PodMetadata()

    @property
    def has_analysis(self) -> bool:
        return bool(self.pre_promotion_analysis or self.post_promotion_analysis)

    def labels(self, *, stable: bool) -> Mapping[str, str]:
        return (self.active_metadata if stable else self.preview_metadata).labels


class RolloutStrategy(Model):
    canary: CanaryStrategy | None = None
    blue_green: BlueGreenStrategy | None = None

    @property
    def chosen(self) -> CanaryStrategy | BlueGreenStrategy:
        return self.canary or self.blue_green or CanaryStrategy()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.canary is None) == (self.blue_green is None):
            raise ValueError("give either `canary` or `blueGreen`. For a rolling update, write `canary: {}`.")
        return self


class WorkloadRef(Model):
    kind: Text = "Deployment"
    name: Text = Field(min_length=1)
    scale_down: Literal["never", "onsuccess", "progressively"] = "never"


class RollbackWindow(Model):
    revisions: Count = 0


class RolloutSpec(ReplicaSetOwnerSpec):
    """With a `workloadRef`, the loader fills in the template."""

    strategy: RolloutStrategy
    workload_ref: WorkloadRef | None = None
    rollback_window: RollbackWindow = RollbackWindow()
    progress_deadline_abort: bool = False
    restart_at: Timestamp | None = None


class PauseCondition(Model):
    start_time: Timestamp | None = None


class BlueGreenStatus(Model):
    active_selector: Text = ""
    scale_up_preview_check_point: bool = False


class RolloutStatus(Model):
    current_pod_hash: Text = ""
    stable_rs: Text = Field("", alias="stableRS")
    current_step_index: Count = 0
    pause_conditions: tuple[PauseCondition, ...] = ()
    controller_pause: bool = False
    abort: bool = False
    promote_full: bool = False
    blue_green: BlueGreenStatus = BlueGreenStatus()
    restarted_at: Timestamp | None = None
    promotions: int = 0
    """How often `promote` was played since the controller last looked."""


class Rollout(ReplicaSetOwner):
    hash_label: ClassVar[str] = ROLLOUTS_POD_TEMPLATE_HASH

    spec: RolloutSpec
    status: RolloutStatus = RolloutStatus()

    @property
    def active_labels(self) -> Mapping[str, str]:
        """What a blue-green Rollout adds to the selectors of its active Service and of its scale."""
        active = self.spec.strategy.blue_green and self.status.blue_green.active_selector
        return {self.hash_label: active} if active else {}
