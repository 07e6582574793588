"""What the programs in containers do."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ksim.api.base import StrictModel, Text
from ksim.api.fields import Parsed, quote
from ksim.api.scenario.match import Match
from ksim.api.scenario.pools import GPU_MODEL
from ksim.api.values.curves import CURVE_PROPERTIES, Curve, is_curve, parse_curve
from ksim.api.values.distributions import (
    DISTRIBUTION_SCHEMA,
    Distribution,
    RandomDuration,
    Unit,
    parse_distribution,
)
from ksim.api.values.units import (
    Duration,
    Period,
    is_share,
    parse_millicores,
    parse_number,
    parse_share,
    parse_size,
)


@dataclass(frozen=True)
class Use:
    """CPU in millicores or memory in bytes; or, with `share`, a multiple of the request as first given."""

    amount: Distribution | Curve
    share: bool = False


@dataclass(frozen=True)
class Multiple:
    """A factor on the demand that an owner has otherwise, by the clock."""

    factor: Curve


def is_multiple(value: object) -> bool:
    return isinstance(value, str) and value.rstrip().endswith(("x", "X", "\N{MULTIPLICATION SIGN}"))


def parse_multiple(value: object) -> float:
    if not is_multiple(value):
        raise ValueError(
            f"multiples and amounts are mixed at {quote(value)}. Write every value as in 3x, or none."
        )
    factor = parse_number(str(value).rstrip()[:-1].strip())
    if factor < 0:
        raise ValueError(f"{quote(value)} is negative. Write a multiple such as 0.5x or 3x.")
    return factor


def _parse_load(value: object) -> Use | Multiple:
    curves = (
        [points for points in value.values() if isinstance(points, dict)] if isinstance(value, dict) else []
    )
    if is_multiple(value) or (is_curve(value) and any(is_multiple(v) for c in curves for v in c.values())):
        return Multiple(parse_curve(value, parse_multiple))
    return _parse_use(value, parse_millicores)


def _parse_use(value: object, absolute: Unit) -> Use:
    shares: set[bool] = set()

    def unit(given: object) -> float:
        number = parse_share(given) if is_share(given) else absolute(given)
        if number:
            shares.add(is_share(given))
        if len(shares) > 1:
            raise ValueError("shares and amounts are mixed. Write every value with % or none.")
        return number

    amount = parse_curve(value, unit) if is_curve(value) else parse_distribution(value, unit)
    return Use(amount, share=True in shares)


def _parse_exit_code(value: object) -> float:
    code = parse_number(value)
    if not (code.is_integer() and 0 <= code <= 255):
        raise ValueError(f"{quote(value)} is not an exit code. Write a whole number from 0 to 255.")
    return code


def _parse_exit_codes(value: object) -> Distribution:
    if isinstance(value, dict) and "choice" not in value:
        raise ValueError("write one exit code, or a choice such as {choice: [0, 1], weights: [9, 1]}.")
    return parse_distribution(value, _parse_exit_code)


_USE_SCHEMA = {**DISTRIBUTION_SCHEMA, "patternProperties": {f"^{k}$": v for k, v in CURVE_PROPERTIES.items()}}
CpuUse = Annotated[Use, Parsed(lambda value: _parse_use(value, parse_millicores), _USE_SCHEMA)]
MemoryUse = Annotated[Use, Parsed(lambda value: _parse_use(value, parse_size), _USE_SCHEMA)]


class Checkpoint(StrictModel):
    """How much work survives an interruption."""

    every: Period | None = None
    on_termination: bool = False
    restore: Duration = 0.0


Factor = Annotated[float, Field(ge=1e-6, le=1e6)]


class Speed(StrictModel):
    """The seconds of its `runtime` that a job does in one second. A gang goes as its slowest pod does."""

    gpu_models: Mapping[Text, Factor] = Field(default_factory=dict)
    across_nodes: Factor = 1.0

    def on(self, nodes: Collection[Mapping[str, str]]) -> float:
        """Return it on nodes with these labels."""
        slowest = min(self.gpu_models.get(labels.get(GPU_MODEL, ""), 1.0) for labels in nodes)
        return slowest * self.across_nodes if len(nodes) > 1 else slowest


class Behavior(StrictModel):
    """What the matching pods do. A later match overrides an earlier one, field by field."""

    name: str = ""
    match: Match = Field(default_factory=Match)
    runtime: RandomDuration | None = None
    checkpoint: Checkpoint | None = None
    speed: Speed | None = None
    startup: RandomDuration | None = None
    shutdown: RandomDuration | None = None
    cpu: CpuUse | None = None
    memory: MemoryUse | None = None
    ephemeral_storage: MemoryUse | None = None
    load: Annotated[Use | Multiple, Parsed(_parse_load, _USE_SCHEMA)] | None = None
    exit_code: Annotated[Distribution, Parsed(_parse_exit_codes, DISTRIBUTION_SCHEMA)] | None = None
