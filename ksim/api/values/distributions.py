"""Distributions, as maps from uniform draws to values.

Drawing through the quantile keeps a job's luck the same when a parameter changes, and truncates exactly.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from ksim.api.errors import suggest
from ksim.api.fields import FieldError, Parsed, checked_map, quote, within
from ksim.api.values.units import LONGEST_DURATION, SCALAR, parse_duration, parse_number

Floats = NDArray[np.float64]
Unit = Callable[[object], float]
"""Reads one value of a field, such as `5m`."""

LARGEST_DRAW = 2.0**60
_STANDARD_NORMAL = NormalDist()
_NEARLY_ONE = 1 - 2.0**-53
_NEARLY_ZERO = 1e-300


class Distribution(ABC):
    """Values are in the unit of the field: seconds, millicores, bytes or a plain number."""

    @abstractmethod
    def quantile(self, u: Floats) -> Floats:
        """Return the value for each uniform draw in (0, 1)."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that can be drawn."""

    @property
    def constant(self) -> float | None:
        """The value, if there is only one."""
        low, high = self.bounds
        return low if low == high else None

    def at(self, u: float) -> float:
        """Return the value for one draw."""
        return float(self.quantile(np.array([u]))[0])


@dataclass(frozen=True)
class Constant(Distribution):
    value: float

    def quantile(self, u: Floats) -> Floats:
        return np.full(u.shape, self.value, dtype=np.float64)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.value, self.value


@dataclass(frozen=True)
class Choice(Distribution):
    values: tuple[float, ...]
    weights: tuple[float, ...]

    @property
    def edges(self) -> Floats:
        """The draw at which each value gives way to the next."""
        totals = np.cumsum(self.weights, dtype=np.float64)
        return totals / float(totals[-1])

    def quantile(self, u: Floats) -> Floats:
        return np.array(self.values, dtype=np.float64)[np.searchsorted(self.edges[:-1], u, side="right")]

    @property
    def bounds(self) -> tuple[float, float]:
        return min(self.values), max(self.values)


@dataclass(frozen=True, kw_only=True)
class Continuous(Distribution):
    """A family, truncated to `min`..`max`: what lies outside is never drawn, and does not pile up."""

    min: float = 0.0
    max: float = LARGEST_DRAW

    @abstractmethod
    def _cdf(self, x: float) -> float: ...

    @abstractmethod
    def _inverse_cdf(self, p: Floats) -> Floats: ...

    @property
    def mass(self) -> float:
        return self._cdf(self.max) - self._cdf(self.min)

    def quantile(self, u: Floats) -> Floats:
        p = np.clip(self._cdf(self.min) + u * self.mass, _NEARLY_ZERO, _NEARLY_ONE)
        with np.errstate(over="ignore"):
            return np.clip(self._inverse_cdf(p), self.min, self.max)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.min, self.max


def _probit(p: Floats) -> Floats:
    return np.fromiter(map(_STANDARD_NORMAL.inv_cdf, p.ravel().tolist()), np.float64, p.size).reshape(p.shape)


@dataclass(frozen=True, kw_only=True)
class Uniform(Continuous):
    def _cdf(self, x: float) -> float:
        return (x - self.min) / (self.max - self.min)

    def _inverse_cdf(self, p: Floats) -> Floats:
        return self.min + p * (self.max - self.min)


@dataclass(frozen=True, kw_only=True)
class Exponential(Continuous):
    mean: float

    def _cdf(self, x: float) -> float:
        return -math.expm1(-max(x, 0) / self.mean)

    def _inverse_cdf(self, p: Floats) -> Floats:
        return -self.mean * np.log1p(-p)


@dataclass(frozen=True, kw_only=True)
class Normal(Continuous):
    mean: float
    sd: float

    def _cdf(self, x: float) -> float:
        return _STANDARD_NORMAL.cdf((x - self.mean) / self.sd)

    def _inverse_cdf(self, p: Floats) -> Floats:
        return self.mean + self.sd * _probit(p)


@dataclass(frozen=True, kw_only=True)
class Lognormal(Continuous):
    median: float
    sigma: float

    def _cdf(self, x: float) -> float:
        return _STANDARD_NORMAL.cdf((math.log(x) - math.log(self.median)) / self.sigma) if x > 0 else 0.0

    def _inverse_cdf(self, p: Floats) -> Floats:
        return self.median * np.exp(self.sigma * _probit(p))


@dataclass(frozen=True, kw_only=True)
class Pareto(Continuous):
    alpha: float

    def _cdf(self, x: float) -> float:
        return 1 - math.pow(self.min / x, self.alpha)

    def _inverse_cdf(self, p: Floats) -> Floats:
        return self.min * np.exp(-np.log1p(-p) / self.alpha)


# For each family: its class, the parameters that it needs, and those that must be above zero.
_FAMILIES: dict[str, tuple[type[Continuous], tuple[str, ...], tuple[str, ...]]] = {
    "exponential": (Exponential, ("mean",), ("mean",)),
    "lognormal": (Lognormal, ("median", "sigma"), ("median",)),
    "normal": (Normal, ("mean", "sd"), ()),
    "uniform": (Uniform, ("min", "max"), ()),
    "pareto": (Pareto, ("min", "alpha"), ("min", "alpha")),
}
SHAPE_PARAMETERS = ("sigma", "alpha")
"""Plain numbers, whatever the unit of the field."""


def is_distribution(value: object) -> bool:
    """Tell a distribution from a map of a manifest, such as labels with the key `normal`."""
    return isinstance(value, dict) and (
        isinstance(value.get("choice"), list) or any(isinstance(value.get(name), dict) for name in _FAMILIES)
    )


def parse_distribution(value: object, unit: Unit, largest: float = LARGEST_DRAW) -> Distribution:
    if not isinstance(value, dict):
        return Constant(unit(value))
    if "choice" in value:
        return _parse_choice(checked_map(value, required=["choice"], optional=["weights"]), unit)
    family = next((str(key) for key in value if key in _FAMILIES), None)
    if family is None:
        name = str(next(iter(value), ""))
        raise ValueError(f"{quote(name)} is not a distribution. {suggest(name, [*_FAMILIES, 'choice'])}")
    if beside := [str(key) for key in value if key != family]:
        raise FieldError((beside[0],), f"nothing may stand beside `{family}`. Put its parameters inside it.")
    with within(family):
        return _parse_family(family, value[family], unit, largest)


def _parse_choice(given: dict[str, object], unit: Unit) -> Choice:
    options = given["choice"]
    if not isinstance(options, list) or not options:
        raise FieldError(("choice",), "write a list of one or more values.")
    with within("choice"):
        values = [unit(option) for option in options]
    listed = given.get("weights", [1] * len(values))
    with within("weights"):
        if not isinstance(listed, list) or len(listed) != len(values):
            raise ValueError(f"write a list of {len(values)} numbers, one for each choice.")
        weights = [parse_number(weight) for weight in listed]
        if min(weights) < 0 or not any(weights):
            raise ValueError("no weight may be negative, and one must be above 0.")
    kept = [index for index, weight in enumerate(weights) if weight]
    return Choice(tuple(values[index] for index in kept), tuple(weights[index] for index in kept))


def _parse_family(name: str, value: object, unit: Unit, largest: float) -> Distribution:
    family, required, positive = _FAMILIES[name]
    parameters = {"min": 0.0, "max": largest}
    optional = [key for key in parameters if key not in required]
    for key, given in checked_map(value, required=required, optional=optional).items():
        with within(key):
            number = parameters[key] = parse_number(given) if key in SHAPE_PARAMETERS else unit(given)
            if (key in positive and number <= 0) or (key in ("sd", "sigma") and number < 0):
                raise ValueError(f"got {quote(given)}. It must be above 0.")
    low, high = parameters["min"], parameters["max"]
    if low > high:
        raise ValueError("`min` is above `max`. Swap them.")
    if low == high:
        return Constant(low)
    if 0 in (parameters.get("sd"), parameters.get("sigma")):
        return Constant(min(max(parameters[required[0]], low), high))
    distribution = family(**parameters)
    if distribution.mass < 1e-9:
        raise ValueError("hardly any of this distribution lies between `min` and `max`. Widen them.")
    return distribution


def parse_random_duration(value: object) -> Distribution:
    return parse_distribution(value, parse_duration, LONGEST_DURATION)


def _parse_random_period(value: object) -> Distribution:
    period = parse_random_duration(value)
    if period.bounds[1] < 1e-6:
        raise ValueError("this is no time at all. Write a duration above 0s.")
    return period


def _schema_of(name: str) -> JsonValue:
    required = _FAMILIES[name][1]
    return {
        "type": "object",
        "properties": dict.fromkeys((*required, "min", "max"), SCALAR),
        "required": list(required),
        "additionalProperties": False,
    }


DISTRIBUTION_SCHEMA: dict[str, JsonValue] = {
    "type": ["string", "number", "object"],
    "properties": {
        **{name: _schema_of(name) for name in _FAMILIES},
        "choice": {"type": "array", "items": SCALAR},
        "weights": {"type": "array", "items": {"type": "number"}},
    },
    "additionalProperties": False,
}

RandomDuration = Annotated[Distribution, Parsed(parse_random_duration, DISTRIBUTION_SCHEMA)]
RandomPeriod = Annotated[Distribution, Parsed(_parse_random_period, DISTRIBUTION_SCHEMA)]
