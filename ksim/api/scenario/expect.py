"""What a run measures, and what it is expected to show."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator, model_validator
from pydantic.alias_generators import to_camel

from ksim.api.base import StrictModel, Text
from ksim.api.fields import FieldError, Parsed
from ksim.api.scenario.match import Match
from ksim.api.scenario.metrics import Metric, follows_pods, parse_metric
from ksim.api.values.units import SCALAR, Duration, Period

Bound = Annotated[float, WithJsonSchema(SCALAR)]


class Measure(StrictModel):
    """The summary's window, and the sampling step of the `metrics` table."""

    from_: Duration = Field(default=0.0, alias="from")
    until: Duration | None = None
    step: Period | None = None

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.until is not None and self.until < self.from_:
            raise FieldError(("until",), "`until` is before `from`. Swap them.")
        return self


class RowMatch(Match):
    """Rows of a result table."""

    phase: Literal["Pending", "Running", "Succeeded", "Failed", "Unknown"] | None = None
    reason: Text | None = None
    node: Text | None = None
    zone: Text | None = None

    @property
    def given(self) -> set[str]:
        return {name for name, value in self if value is not None and value != {}}


_OF_OWNER = ("owner", "namespace", "labels", "priority_class")
_OF_POD = (*_OF_OWNER, "phase", "reason", "node", "zone")
_MATCHES = {
    "pods": _OF_POD,
    "jobs": _OF_POD,
    "workloads": _OF_OWNER,
    "nodes": ("node", "zone"),
    "events": ("owner", "namespace", "reason", "node"),
}
_GROUPS = {
    "pods": ("owner", "namespace", "priorityClass", "node", "zone"),
    "jobs": ("owner", "namespace", "priorityClass"),
    "workloads": ("owner", "namespace"),
    "nodes": ("node", "zone"),
    "events": ("namespace",),
}


class Query(StrictModel):
    """A metric of some rows, in some window."""

    metric: Annotated[Metric, Parsed(parse_metric, {"type": "string"})]
    match: RowMatch = Field(default_factory=RowMatch)
    each: Literal["owner", "namespace", "priorityClass", "node", "zone"] | None = None
    from_: Duration | None = Field(default=None, alias="from")
    until: Duration | None = None

    @model_validator(mode="after")
    def _check_scope(self) -> Self:
        if self.until is not None and self.until < (self.from_ or 0.0):
            raise FieldError(("until",), "`until` is before `from`. Swap them.")
        metric, table = self.metric, self.metric.table
        if table == "metrics" and metric.statistic != "count" and follows_pods(metric.column or ""):
            table = "pods"
        if unusable := sorted(self.match.given.difference(_MATCHES.get(table, ()))):
            key, usable = to_camel(unusable[0]), [to_camel(name) for name in _MATCHES.get(table, ())]
            raise FieldError(("match", key), f"{metric} cannot be narrowed by `{key}`. {_instead(usable)}")
        if self.each is not None and self.each not in (groups := _GROUPS.get(table, ())):
            raise FieldError(("each",), f"{metric} cannot be had for each {self.each}. {_instead(groups)}")
        return self


def _instead(usable: Sequence[str]) -> str:
    return f"Write one of: {', '.join(usable)}." if usable else "It is of the whole cluster: remove this."


class Expectation(Query):
    """Bounds on a metric, in the unit of its column. A run that breaks one exits with status 1."""

    name: Text = ""
    min: Bound | None = None
    max: Bound | None = None

    @field_validator("min", "max", mode="before")
    @classmethod
    def _in_unit_of_metric(cls, value: object, info: ValidationInfo) -> float | None:
        metric: Metric | None = info.data.get("metric")
        return metric.parse_value(value) if metric and value is not None else None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise FieldError(("min",), "`min` is above `max`. Swap them.")
        return self
