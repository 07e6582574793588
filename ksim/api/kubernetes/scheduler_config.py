"""KubeSchedulerConfiguration, and the Scenario's `scheduler` section."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from ksim.api.base import KubeObject, StrictModel, Text
from ksim.api.kubernetes.pod import DEFAULT_SCHEDULER
from ksim.api.values.units import Duration


class PluginEntry(StrictModel):
    name: Text
    weight: int = Field(default=0, ge=0, lt=2**31)


class PluginSet(StrictModel):
    enabled: tuple[PluginEntry, ...] = ()
    disabled: tuple[PluginEntry, ...] = ()


class Plugins(StrictModel):
    multi_point: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()


class PluginConfig(StrictModel):
    name: Text
    args: dict[str, JsonValue] = Field(default_factory=dict)


def _from_bare_name(given: object) -> object:
    return {"name": given} if isinstance(given, str) else given


PluginChoice = Annotated[
    PluginConfig, BeforeValidator(_from_bare_name, json_schema_input_type=str | PluginConfig)
]


class Profile(StrictModel):
    scheduler_name: Text = DEFAULT_SCHEDULER
    percentage_of_nodes_to_score: int | None = Field(default=None, ge=0, le=100)
    plugins: Plugins = Field(default_factory=Plugins)
    plugin_config: tuple[PluginConfig, ...] = ()


class KubeSchedulerConfiguration(KubeObject):
    namespaced: ClassVar[bool] = False

    profiles: tuple[Profile, ...] = ()
    percentage_of_nodes_to_score: int = Field(default=0, ge=0, le=100)
    pod_initial_backoff_seconds: int = Field(default=1, ge=1)
    pod_max_backoff_seconds: int = Field(default=10, ge=1)
    extenders: tuple[JsonValue, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [profile.scheduler_name for profile in self.profiles]
        if len(set(names)) < len(names):
            raise ValueError("two profiles have the same schedulerName. Rename one.")
        if self.pod_max_backoff_seconds < self.pod_initial_backoff_seconds:
            raise ValueError("podMaxBackoffSeconds is under podInitialBackoffSeconds. Raise it.")
        return self


class PreemptionGuards(StrictModel):
    """Limits on who may be a victim, under any preemption policy."""

    max_preemptions: int | None = Field(
        default=None, ge=0, description="Times that one job may be preempted."
    )
    immunity: Duration = Field(default=0.0, description="Time after its start in which a pod is spared.")


class SchedulerSettings(StrictModel):
    cycle_time: Duration = Field(default=0.0, description="Time that each scheduling attempt takes.")
    tie_break: Literal["random", "fixed"] = "random"
    preemption: PluginChoice | None = Field(default=None, description="A policy's name, or {name, args}.")
    queue_sort: PluginChoice | None = Field(default=None, description="An order's name, or {name, args}.")
    job_policy: PluginChoice | None = Field(default=None, description="A policy's name, or {name, args}.")
    guards: PreemptionGuards = Field(default_factory=PreemptionGuards)
    gpu_sharing: bool = Field(default=False, description="Let pods that ask for part of a GPU share devices.")
    pod_max_in_unschedulable_pods_duration: Duration = 300.0
