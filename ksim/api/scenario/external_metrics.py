"""The Scenario's `externalMetrics`: what a monitoring system or a message broker would tell an autoscaler."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveInt, model_validator

from ksim.api.base import StrictModel, Text
from ksim.api.fields import FieldError, Parsed
from ksim.api.values.curves import CURVE_PROPERTIES, Curve, RateCurve, parse_curve
from ksim.api.values.units import Duration, Reference, parse_rate, parse_size

_SCHEMA: dict[str, JsonValue] = {
    "type": ["string", "number", "object"],
    "properties": CURVE_PROPERTIES,
    "additionalProperties": False,
}
_OF_QUEUE = {"backlog": "backlog", "drained_by": "drainedBy", "per_pod": "perPod", "per_job": "perJob"}


def _parse_value(value: object) -> Curve:
    return parse_curve(value, parse_size)


class Outage(StrictModel):
    from_: Duration = Field(alias="from")
    until: Duration

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.until <= self.from_:
            raise FieldError(("until",), "this must be after `from`.")
        return self


class ExternalMetric(StrictModel):
    """A `value` by the clock, or a queue that fills at a `rate`."""

    name: Text = Field(min_length=1)
    value: Annotated[Curve, Parsed(_parse_value, _SCHEMA)] | None = None
    rate: RateCurve | None = None
    backlog: NonNegativeFloat = 0.0
    """At time 0."""
    drained_by: Reference | None = None
    per_pod: Annotated[float, Parsed(parse_rate, {"type": "string"})] | None = None
    """How fast each serving pod drains it."""
    per_job: PositiveInt | None = None
    """How many messages each pod takes as it starts."""
    unavailable: tuple[Outage, ...] = ()
    """When it cannot be read."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [alias for name, alias in _OF_QUEUE.items() if name in self.model_fields_set]
        if self.value is not None:
            if given or self.rate is not None:
                raise FieldError(
                    ((*given, "rate")[0],), "this is for a queue, which has no `value`. Remove one."
                )
        elif self.rate is None and "backlog" not in given:
            raise ValueError("give a `value`, or for a queue a `rate` or a `backlog`.")
        elif self.drained_by is None:
            raise FieldError(("drainedBy",), "a queue needs this. Name an owner, such as Deployment/worker.")
        elif bool(self.per_pod) == bool(self.per_job):
            raise ValueError("give either `perPod`, a rate above 0 such as 5/s, or `perJob`, a count.")
        return self
