"""The Scenario's `externalMetrics`: what a monitoring system would tell an autoscaler."""

from typing import Annotated

from pydantic import Field, JsonValue

from ksim.api.base import StrictModel, Text
from ksim.api.fields import Parsed
from ksim.api.values.curves import CURVE_PROPERTIES, Curve, parse_curve
from ksim.api.values.units import parse_size

_SCHEMA: dict[str, JsonValue] = {
    "type": ["string", "number", "object"],
    "properties": CURVE_PROPERTIES,
    "additionalProperties": False,
}


def _parse_value(value: object) -> Curve:
    return parse_curve(value, parse_size)


class ExternalMetric(StrictModel):
    """The value of each Pods, Object or External metric of this name, by the clock."""

    name: Text = Field(min_length=1)
    value: Annotated[Curve, Parsed(_parse_value, _SCHEMA)]
