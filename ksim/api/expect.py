"""What a run measures, and what it is expected to show."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator, model_validator

from ksim.api.base import StrictModel, Text
from ksim.api.fields import FieldError, Parsed
from ksim.api.match import Match
from ksim.api.metrics import Metric, parse_metric
from ksim.api.units import SCALAR, Duration, Period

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


class Expectation(StrictModel):
    """Bounds on a metric, in the unit of its column. A run that breaks one exits with status 1."""

    name: Text = ""
    metric: Annotated[Metric, Parsed(parse_metric, {"type": "string"})]
    match: RowMatch = Field(default_factory=RowMatch)
    each: Literal["owner", "namespace", "priorityClass", "node", "zone"] | None = None
    from_: Duration | None = Field(default=None, alias="from")
    until: Duration | None = None
    min: Bound | None = None
    max: Bound | None = None

    @field_validator("min", "max", mode="before")
    @classmethod
    def _in_unit_of_metric(cls, value: object, info: ValidationInfo) -> float | None:
        metric: Metric | None = info.data.get("metric")
        return metric.parse_value(value) if metric else None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise FieldError(("min",), "`min` is above `max`. Swap them.")
        if self.until is not None and self.until < (self.from_ or 0.0):
            raise FieldError(("until",), "`until` is before `from`. Swap them.")
        return self
