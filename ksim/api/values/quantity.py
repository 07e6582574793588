"""Kubernetes quantities, as integers: millicores for CPU, whole units for everything else."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
EPHEMERAL_STORAGE = "ephemeral-storage"
GPU = "nvidia.com/gpu"

_BINARY = {suffix: 1024 ** (power + 1) for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"))}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SCALES = {suffix: Fraction(10) ** exponent for suffix, exponent in _EXPONENTS.items()} | _BINARY
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]?))", re.ASCII
)
# A score multiplies an amount by 100, which has to fit in 64 bits.
_MOST = 2**56


def parse_quantity(value: object) -> Fraction:
    """Return the exact value of a quantity such as `500m`, `1.5Gi` or `1e3`."""
    match = _QUANTITY.fullmatch(str(value).strip()) if isinstance(value, str | int | float) else None
    if match is None:
        raise ValueError(
            f"{value!r} is not a quantity. Write a number with an optional suffix: 2, 500m, 256Mi or 1.5Gi."
        )
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SCALES[suffix])


def parse_amount(resource: str, value: object) -> int:
    """Return an amount in the scheduler's unit, rounded up as it rounds."""
    return _cached_amount(resource, value if isinstance(value, str | int | float) else repr(value))


@lru_cache(maxsize=8192, typed=True)
def _cached_amount(resource: str, value: str | float) -> int:
    exact = parse_quantity(value)
    if exact < 0:
        raise ValueError(f"{value!r} is negative. Write 0 or more.")
    amount = math.ceil(exact * 1000 if _is_cpu(resource) else exact)
    if amount > _MOST:
        raise ValueError(f"{value!r} is too large. The most is 64Pi.")
    return amount


def _is_cpu(resource: str) -> bool:
    return resource in (CPU, "requests.cpu", "limits.cpu")


def format_amount(resource: str, amount: int) -> str:
    """Write an amount exactly, as `kubectl` would."""
    if _is_cpu(resource):
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_in_bytes(resource):
        for suffix, scale in reversed(_BINARY.items()):
            if amount % scale == 0:
                return f"{amount // scale}{suffix}"
    return str(amount)


def is_in_bytes(resource: str) -> bool:
    return resource.endswith((MEMORY, "storage")) or "hugepages-" in resource


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _parse_resource_list(given: object) -> object:
    if not isinstance(given, dict):
        return given
    amounts = {}
    for resource, value in given.items():
        try:
            amounts[resource] = parse_amount(str(resource), value)
        except ValueError as error:
            raise ValueError(f"{resource}: {error}") from None
    return amounts


def _format_resource_list(amounts: dict[str, int]) -> dict[str, str]:
    return {resource: format_amount(resource, amount) for resource, amount in amounts.items()}


_Written = str | float
Millicores = Annotated[int, BeforeValidator(partial(parse_amount, CPU), json_schema_input_type=_Written)]
Bytes = Annotated[int, BeforeValidator(partial(parse_amount, MEMORY), json_schema_input_type=_Written)]
ResourceList = Annotated[
    dict[str, int],
    BeforeValidator(_parse_resource_list, json_schema_input_type=dict[str, _Written]),
    PlainSerializer(_format_resource_list),
]


@dataclass(frozen=True, slots=True)
class CountOrShare:
    """Upstream's IntOrString, where the string is a percentage."""

    value: int
    percent: bool = False

    def of(self, total: int, *, round_up: bool) -> int:
        if not self.percent:
            return self.value
        return -(-self.value * total // 100) if round_up else self.value * total // 100

    def __str__(self) -> str:
        return f"{self.value}%" if self.percent else str(self.value)

    @staticmethod
    def parse(given: object) -> "CountOrShare":
        if isinstance(given, CountOrShare):
            return given
        match = re.fullmatch(r"(\d{1,10})(%?)", str(given), re.ASCII)
        if match is None:
            raise ValueError(f"{given!r} is not a count. Write a whole number or a percentage: 1 or 25%.")
        return CountOrShare(int(match[1]), bool(match[2]))


IntOrPercent = Annotated[
    CountOrShare, PlainValidator(CountOrShare.parse, json_schema_input_type=int | str), PlainSerializer(str)
]
