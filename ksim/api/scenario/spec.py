"""The Scenario: what Kubernetes objects cannot say."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from ksim.api.base import StrictModel, Text, Timestamp
from ksim.api.errors import suggest
from ksim.api.fields import FieldError
from ksim.api.kubernetes.scheduler_config import SchedulerSettings
from ksim.api.scenario.arrivals import Arrivals
from ksim.api.scenario.autoscaler_settings import AutoscalerSettings
from ksim.api.scenario.behaviors import Behavior
from ksim.api.scenario.cloud import CloudSettings, KarpenterSettings
from ksim.api.scenario.controller_settings import ControllerSettings
from ksim.api.scenario.events import Event
from ksim.api.scenario.expect import Expectation, Measure
from ksim.api.scenario.external_metrics import ExternalMetric
from ksim.api.scenario.kubelet_settings import Images, KubeletSettings
from ksim.api.scenario.match import Match
from ksim.api.scenario.pools import NodePool
from ksim.api.scenario.usage import UsageFiles
from ksim.api.values.units import Duration

API_VERSION = "ksim/v1"
EMPTY_SCENARIO = {"apiVersion": API_VERSION, "kind": "Scenario"}


class Patch(StrictModel):
    """A bulk edit of pod specs before time 0. A share scales the value that is there."""

    name: Text = ""
    match: Match = Field(default_factory=Match)
    set: Mapping[str, object] = Field(min_length=1)


class ScenarioSpec(StrictModel):
    """What programs do, and what happens to the cluster. Every field is optional."""

    api_version: Literal["ksim/v1"] = "ksim/v1"
    kind: Literal["Scenario"] = "Scenario"
    metadata: Mapping[str, object] = Field(default_factory=dict)

    title: Text = ""
    duration: Duration | None = None
    finish_jobs: bool = False
    seed: NonNegativeInt = Field(default=0, lt=2**63)
    start_time: Timestamp | None = None
    manifests: tuple[str, ...] = ()
    start: Literal["asGiven", "unbound"] = "asGiven"
    measure: Measure = Field(default_factory=Measure)

    node_pools: tuple[NodePool, ...] = ()
    cloud: CloudSettings = Field(default_factory=CloudSettings)
    arrivals: tuple[Arrivals, ...] = ()
    behaviors: tuple[Behavior, ...] = ()
    usage: UsageFiles | None = None
    external_metrics: tuple[ExternalMetric, ...] = ()
    images: Images = Field(default_factory=Images)
    patches: tuple[Patch, ...] = ()
    events: tuple[Event, ...] = ()
    expect: tuple[Expectation, ...] = ()

    scheduler: SchedulerSettings = Field(default_factory=SchedulerSettings)
    kubelet: KubeletSettings = Field(default_factory=KubeletSettings)
    controllers: ControllerSettings = Field(default_factory=ControllerSettings)
    autoscaler: AutoscalerSettings = Field(default_factory=AutoscalerSettings)
    karpenter: KarpenterSettings = Field(default_factory=KarpenterSettings)

    @property
    def end(self) -> float | None:
        """When the run ends, or None if that is once it is quiet."""
        return None if self.finish_jobs else self.duration

    @model_validator(mode="after")
    def _check_end(self) -> Self:
        if self.duration is None:
            for index, stream in enumerate(self.arrivals):
                if stream.endless:
                    advice = "Give it `count` or `until`, or give the Scenario a `duration`."
                    raise FieldError(("arrivals", index), f"this stream never ends. {advice}")
        elif self.measure.from_ > self.duration:
            raise FieldError(
                ("measure", "from"), "this is after the end of the run. Lower it or raise `duration`."
            )
        return self

    @model_validator(mode="after")
    def _check_events(self) -> Self:
        follows = {event.name: event.after for event in self.events if event.name}
        for index, event in enumerate(self.events):
            if event.after is not None and event.after not in follows:
                message = f"no event is named {event.after!r}. {suggest(event.after, follows)}"
                raise FieldError(("events", index, "after"), message)
            if _leads_round(event.after, follows):
                message = "these events wait for each other, so none starts. Give one of them `at`."
                raise FieldError(("events", index, "after"), message)
        return self


def _leads_round(name: str | None, follows: Mapping[str, str | None]) -> bool:
    seen = set()
    while name is not None and name not in seen:
        seen.add(name)
        name = follows.get(name)
    return name is not None
