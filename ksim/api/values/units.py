"""Durations, rates, shares and references to objects, as a Scenario writes them."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated

import numpy as np
from pydantic import JsonValue

from ksim.api.fields import Parsed, quote
from ksim.api.values.quantity import parse_quantity

SECONDS_PER = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
LONGEST_DURATION = 100 * 365.25 * SECONDS_PER["d"]
"""A float holds microseconds exactly for a little longer than this."""

SCALAR: dict[str, JsonValue] = {"type": ["string", "number"]}

_LARGEST_NUMBER = 1e18
_NUMBER = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?"
_DURATION_PART = re.compile(rf"({_NUMBER}) ?({'|'.join(SECONDS_PER)}) ?", re.ASCII)
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern}){{1,6}}", re.ASCII)
_RATE = re.compile(rf"({_NUMBER}) ?/ ?(s|min|m|h|d)", re.ASCII)
_SHARE = re.compile(rf"({_NUMBER}) ?%", re.ASCII)
_SIGNED = re.compile(rf"[+-]?{_NUMBER}", re.ASCII)


def _plain_number(value: object) -> float | None:
    if isinstance(value, str):
        value = float(value) if _SIGNED.fullmatch(value.strip()) else None
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        return None
    return float(value) if -_LARGEST_NUMBER <= value <= _LARGEST_NUMBER else None


def parse_number(value: object) -> float:
    number = _plain_number(value)
    if number is None:
        raise ValueError(
            f"{quote(value)} is not a number between -1e18 and 1e18. Write one such as 2 or 0.5."
        )
    return number


def parse_duration(value: object) -> float:
    """Return seconds, rounded to microseconds."""
    seconds = _plain_number(value)
    text = value.strip() if isinstance(value, str) else ""
    if seconds is None and _DURATION.fullmatch(text):
        seconds = sum(float(number) * SECONDS_PER[unit] for number, unit in _DURATION_PART.findall(text))
    if seconds is None and ":" in text:
        raise ValueError(f"{quote(value)} could be hours or minutes. Give the units: 9h, 9h30m or 9m30s.")
    if seconds is None:
        raise ValueError(
            f"{quote(value)} is not a duration. Write 90s, 5m, 1h30m, 2d or a number of seconds."
        )
    if not 0 <= seconds <= LONGEST_DURATION:
        raise ValueError(f"{quote(value)} is out of range. Write a duration from 0s to 100 years.")
    return round(seconds, 6)


def format_duration(seconds: float) -> str:
    """Write a duration exactly, as a Scenario would: `1h30m`."""
    text, left = "", round(seconds, 6)
    for unit in ("d", "h", "m"):
        whole, left = divmod(left, SECONDS_PER[unit])
        text += f"{whole:.0f}{unit}" if whole else ""
    return text if text and not left else f"{text}{left:.6f}".rstrip("0").rstrip(".") + "s"


def parse_period(value: object) -> float:
    """Return the seconds between repeats, which cannot be none."""
    if seconds := parse_duration(value):
        return seconds
    raise ValueError(f"{quote(value)} is no time at all. Write a duration above 0s.")


def parse_rate(value: object) -> float:
    """Return occurrences per second."""
    match = _RATE.fullmatch(value.strip()) if isinstance(value, str) else None
    if match is None:
        raise ValueError(f"{quote(value)} is not a rate. Write a number and its unit: 20/s, 20/min or 20/h.")
    return parse_number(match[1]) / SECONDS_PER[match[2]]


def is_share(value: object) -> bool:
    return isinstance(value, str) and value.rstrip().endswith("%")


def parse_share(value: object) -> float:
    """Return 0.4 for 40%."""
    match = _SHARE.fullmatch(value.strip()) if isinstance(value, str) else None
    if match is None:
        raise ValueError(f"{quote(value)} is not a share. Write a percentage of 0% or more, such as 40%.")
    return parse_number(match[1]) / 100


def parse_size(value: object) -> float:
    """Return a quantity that cannot be negative, in cores, bytes or whole units."""
    size = parse_quantity(value)
    if size < 0:
        raise ValueError(f"{quote(value)} is negative. Write 0 or more.")
    if size > _LARGEST_NUMBER:
        raise ValueError(f"{quote(value)} is too large. The most is 1E.")
    return float(size)


def parse_millicores(value: object) -> float:
    return round(parse_size(value) * 1000, 6)


@dataclass(frozen=True)
class Portion:
    """So many of something, or a share of it."""

    amount: float
    share: bool = False

    def of(self, total: int) -> int:
        """A share is rounded to the nearest, but is none only if it is 0%."""
        if not self.share:
            return int(self.amount)
        exact = Fraction(self.amount).limit_denominator(10**9) * total
        return max(math.floor(exact + Fraction(1, 2)), 1 if exact else 0)


def parse_portion(value: object) -> Portion:
    if is_share(value):
        if (share := parse_share(value)) > 1:
            raise ValueError(f"{quote(value)} is more than all. Write at most 100%.")
        return Portion(share, share=True)
    number = _plain_number(value)
    if number is None or number < 0 or not number.is_integer():
        raise ValueError(
            f"{quote(value)} is not a count. Write a whole number such as 3, or a share such as 10%."
        )
    return Portion(number)


def _parse_threshold(value: object) -> Portion:
    return parse_portion(value) if is_share(value) else Portion(parse_size(value))


@dataclass(frozen=True)
class ObjectRef:
    """`Kind/name`, or `Kind/namespace/name`."""

    kind: str
    name: str
    namespace: str | None = None

    @property
    def owner(self) -> str:
        """As in the `owner` column of the results."""
        return f"{self.kind}/{self.name}"

    def matches(self, owner: str, namespace: str) -> bool:
        return owner == self.owner and self.namespace in (None, namespace)

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}" if self.namespace else self.owner


def parse_object_ref(value: object) -> ObjectRef:
    match value.split("/") if isinstance(value, str) else None:
        case [kind, name] if kind and name:
            return ObjectRef(kind, name)
        case [kind, namespace, name] if kind and namespace and name:
            return ObjectRef(kind, name, namespace)
    raise ValueError(f"{quote(value)} does not name an object. Write Kind/name or Kind/namespace/name.")


Duration = Annotated[float, Parsed(parse_duration, SCALAR)]
Period = Annotated[float, Parsed(parse_period, SCALAR)]
Share = Annotated[float, Parsed(parse_share, {"type": "string", "pattern": "%$"})]
PortionField = Annotated[Portion, Parsed(parse_portion, {"type": ["integer", "string"]})]
Threshold = Annotated[Portion, Parsed(_parse_threshold, SCALAR)]
"""Bytes, or a share of the node's capacity."""
Reference = Annotated[ObjectRef, Parsed(parse_object_ref, {"type": "string", "pattern": "/"})]
