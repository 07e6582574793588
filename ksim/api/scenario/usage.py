"""Measured use: the files that a Scenario names for it, and what they hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import JsonValue

from ksim.api.fields import Parsed, checked_map
from ksim.api.values.curves import Curve
from ksim.api.values.distributions import Floats
from ksim.api.values.quantity import CPU, MEMORY

REPLAY = "replay"
"""Whether Prometheus' replies are played from their first sample. A dump otherwise starts at their last."""


def _parse_files(value: object) -> str | Mapping[str, object]:
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or not value.keys() - {REPLAY}:
        raise ValueError("name one file, or Prometheus' replies, as in {cpu: cpu.json, memory: memory.json}.")
    if not isinstance(value.get(REPLAY, False), bool):
        raise ValueError(f"write `{REPLAY}: true` or `{REPLAY}: false`.")
    return checked_map(value, optional=[CPU, MEMORY, REPLAY])


_REPLIES: JsonValue = {CPU: {"type": "string"}, MEMORY: {"type": "string"}, REPLAY: {"type": "boolean"}}
UsageFiles = Annotated[object, Parsed(_parse_files, {"type": ["string", "object"], "properties": _REPLIES})]
"""One file, or a reply of Prometheus for each resource."""


class Samples(NamedTuple):
    """Millicores or bytes, at rising times."""

    times: Floats
    values: Floats

    def curve(self) -> Curve:
        """Hold each value until the next. Time 0 has the last one up to then, or else the first of all."""
        first = max(int(np.searchsorted(self.times, 0, side="right")) - 1, 0)
        times, values = self.times[first:], self.values[first:]
        changes = np.diff(values, prepend=np.nan) != 0
        starts = (0.0, *times[changes][1:].tolist())
        return Curve(starts, tuple(values[changes].tolist()), (0.0,) * len(starts))


@dataclass(frozen=True)
class UsageSeries:
    """Measured use by the clock, of one container in each of an owner's pods. A sample is a step."""

    namespace: str
    owner: str
    container: str
    cpu: Curve | None
    """Millicores."""
    memory: Curve | None
    """Bytes."""
    cpu_total: Curve | None = None
    """Of all the owner's pods together, if every one was measured."""
    pods: Mapping[str, tuple[Samples, ...]] = field(default_factory=dict, compare=False, repr=False)
    """By resource, the samples of each pod. A run does not read them."""
    is_past: bool = False
    """Whether time 0 was put at the last sample."""
