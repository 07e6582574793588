"""Streams of new work, from a template or from a trace."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ksim.api.base import Labels, StrictModel, Text
from ksim.api.fields import FieldError, Parsed
from ksim.api.scenario.templates import ArrivalTemplate, Tree, parse_template
from ksim.api.values.curves import RateCurve
from ksim.api.values.distributions import RandomPeriod
from ksim.api.values.units import Duration, Period

ARRIVAL = "ksim/arrival"
"""The annotation that gives a Job's index in its stream."""
GANG = "ksim/gang"
"""The annotation, with the value `true`, of a Job whose pods run together, and of those pods."""
GPU_MILLI = "alibabacloud.com/gpu-milli"
"""The annotation of a pod that needs only so many thousandths of its GPU."""
CLASS_LABEL = "ksim/class"
APP_LABEL = "app"
"""The labels that carry a trace's service class, and its service or user."""

TraceSample = Literal["fixed", "window", "resample"]
"""What a seed draws of a trace."""


class TraceFile(StrictModel):
    """A file of jobs or nodes, and for a CSV file of one's own, what its columns mean."""

    format: str
    file: str
    columns: Labels = Field(default_factory=dict)
    units: Labels = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_mapping(self) -> Self:
        if self.format != "csv" and (self.columns or self.units):
            raise FieldError(("format",), "`columns` and `units` go with `format: csv` only. Remove them.")
        return self


class JobTrace(TraceFile):
    """A log of jobs. What arrived before `from` is left out, and `speed` squeezes gaps, not runtimes."""

    format: Literal["alibaba-openb", "alibaba-dlrm", "csv", "swf", "sacct", "philly"]
    from_: Duration = Field(default=0.0, alias="from")
    until: Duration | None = None
    classes: tuple[Text, ...] = ()
    speed: PositiveFloat = 1.0
    window: PositiveInt | None = None
    """Each seed draws so many jobs in a row."""
    resample: Period | None = None
    """Each seed draws periods of this length, with replacement."""

    @property
    def sample(self) -> TraceSample:
        return "window" if self.window else "resample" if self.resample else "fixed"

    @model_validator(mode="after")
    def _check_sample(self) -> Self:
        if self.window and self.resample:
            raise FieldError(("resample",), "a trace has `window` or `resample`, not both. Remove one.")
        return self


class Arrivals(StrictModel):
    """One stream. Its pods have the owner `Arrivals/NAME`."""

    name: Annotated[Text, Field(min_length=1)]
    rate: RateCurve | None = None
    every: RandomPeriod | None = None
    from_: Duration = Field(default=0.0, alias="from")
    until: Duration | None = None
    count: NonNegativeInt | None = None
    resubmit: bool | None = None
    """Left out, a pod is resubmitted if it has a runtime."""
    gang: bool = False
    template: Annotated[ArrivalTemplate, Parsed(parse_template, {"type": "object"})] | None = None
    trace: JobTrace | None = None
    priority_classes: Labels = Field(default_factory=dict)

    @property
    def owner(self) -> str:
        return f"Arrivals/{self.name}"

    @property
    def endless(self) -> bool:
        dries_up = self.rate is not None and self.rate.repeat is None and not self.rate.values[-1]
        return self.trace is None and self.until is None and self.count is None and not dries_up

    def trace_pod(self, service_class: str, app: str) -> Tree:
        """Return what all pods of its trace with this class and app have."""
        labels = {key: value for key, value in ((CLASS_LABEL, service_class), (APP_LABEL, app)) if value}
        spec = {
            "containers": [{"name": "main"}],
            "restartPolicy": "Never",
            "priorityClassName": self.priority_classes.get(service_class, ""),
        }
        return {"kind": "Pod", "metadata": {"labels": labels}, "spec": spec}

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.until is not None and self.until < self.from_:
            raise FieldError(("until",), "`until` is before `from`. Swap them.")
        if self.trace is not None:
            for field in ("template", "rate", "every"):
                if getattr(self, field) is not None:
                    raise FieldError(
                        (field,), "a trace brings its own pods and times. Remove this or `trace`."
                    )
            return self
        if self.template is None:
            raise ValueError("give a `template` (a Pod or a Job) or a `trace`.")
        if (self.rate is None) == (self.every is None):
            raise ValueError("give either `rate` (such as 20/min) or `every` (such as 10m).")
        if self.priority_classes:
            raise FieldError(
                ("priorityClasses",), "this goes with a `trace`. A template has `priorityClassName`."
            )
        if self.gang and self.template.kind != "Job":
            raise FieldError(("gang",), "a gang is the pods of a Job. Give a template of `kind: Job`.")
        return self
