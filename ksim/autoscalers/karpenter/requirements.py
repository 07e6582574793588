"""Karpenter's algebra of labels: the values that each key may still take."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple, Protocol

from ksim.api.kubernetes.karpenter import ARCH, CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, OS
from ksim.api.kubernetes.node import BETA_REGION, BETA_ZONE, HOSTNAME, REGION, ZONE
from ksim.api.phrases import some_of

WELL_KNOWN = frozenset((NODE_POOL, ZONE, REGION, INSTANCE_TYPE, ARCH, OS, CAPACITY_TYPE))
NORMALIZED = {
    BETA_ZONE: ZONE,
    BETA_REGION: REGION,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "topology.ebs.csi.aws.com/zone": ZONE,
}
_CACHED = 2**14


class Expression(Protocol):
    """A requirement as a pod, a volume or a NodePool writes it."""

    @property
    def key(self) -> str: ...
    @property
    def operator(self) -> str: ...
    @property
    def values(self) -> tuple[str, ...]: ...


class Requirement(NamedTuple):
    """These values of a label, or with `complement` all others within the bounds."""

    key: str
    values: frozenset[str] = frozenset()
    complement: bool = False
    gte: float = -inf
    lte: float = inf
    min_values: int = 0

    @classmethod
    def of(cls, given: Expression) -> "Requirement":
        key, operator = NORMALIZED.get(given.key, given.key), given.operator
        least = getattr(given, "min_values", None) or 0
        if not operator.startswith(("Gt", "Lt")):
            listed = frozenset(given.values if operator.endswith("In") else ())
            return cls(key, listed, operator in ("NotIn", "Exists"), min_values=least)
        if (bound := _number(given.values[0])) is None:
            return cls(key)
        if operator.startswith("Gt"):
            return cls(key, complement=True, gte=bound + (operator == "Gt"), min_values=least)
        return cls(key, complement=True, lte=bound - (operator == "Lt"), min_values=least)

    @property
    def negative(self) -> bool:
        """Whether it is NotIn or DoesNotExist, which a node without the label meets."""
        return self.complement == bool(self.values)

    @property
    def only_value(self) -> str | None:
        return next(iter(self.values)) if len(self.values) == 1 and not self.complement else None

    def has(self, value: str) -> bool:
        return (value in self.values) != self.complement and _within(value, self.gte, self.lte)

    def admits(self, value: str | None) -> bool:
        """Judge a node's label, or with None its absence."""
        return self.negative if value is None else self.has(value)

    def intersection(self, other: "Requirement") -> "Requirement":
        gte, lte = max(self.gte, other.gte), min(self.lte, other.lte)
        least = max(self.min_values, other.min_values)
        if self.complement and other.complement and gte <= lte:
            excluded = frozenset(value for value in self.values | other.values if _within(value, gte, lte))
            return Requirement(self.key, excluded, True, gte, lte, least)
        kept = (value for value in self.values | other.values if self.has(value) and other.has(value))
        return Requirement(self.key, frozenset(kept), min_values=least)

    def any_value(self) -> str | None:
        """Return a label for a node that must meet this. Upstream draws it, and here it is the least."""
        if not self.complement:
            return min(self.values, default=None)
        first = int(max(self.gte, 0))
        return next(filter(self.has, map(str, range(first, first + len(self.values) + 1))), None)

    def __str__(self) -> str:
        operator = ("NotIn", "Exists") if self.complement else ("In", "DoesNotExist")
        text = f"{operator[0]} [{some_of(sorted(self.values))}]" if self.values else operator[1]
        bounds = ((">=", self.gte), ("<=", self.lte))
        return f"{self.key} {text}" + "".join(f" {sign}{at:g}" for sign, at in bounds if abs(at) < inf)


def _number(value: str) -> int | None:
    return int(value) if value.removeprefix("-").isdecimal() and len(value) < 19 else None


def _within(value: str, gte: float, lte: float) -> bool:
    return (gte, lte) == (-inf, inf) or ((number := _number(value)) is not None and gte <= number <= lte)


class Requirements(frozenset[Requirement]):
    """One for each key. A frozen set remembers its hash, so what follows from two of them can be cached."""

    @classmethod
    def of(cls, parts: Iterable[Requirement]) -> "Requirements":
        merged: dict[str, Requirement] = {}
        for part in parts:
            merged[part.key] = part.intersection(merged[part.key]) if part.key in merged else part
        return _shared(cls(merged.values()))

    @classmethod
    def of_expressions(cls, expressions: Iterable[Expression]) -> "Requirements":
        return cls.of(map(Requirement.of, expressions))

    @classmethod
    def of_labels(cls, labels: Mapping[str, str]) -> "Requirements":
        return cls.of(Requirement(NORMALIZED.get(key, key), frozenset((labels[key],))) for key in labels)

    @cached_property
    def by_key(self) -> dict[str, Requirement]:
        return {part.key: part for part in sorted(self, key=lambda part: part.key)}

    @cached_property
    def with_min_values(self) -> list[Requirement]:
        return [part for part in self.by_key.values() if part.min_values]

    def get(self, key: str) -> Requirement:
        return self.by_key.get(key) or Requirement(key, complement=True)

    def admits(self, labels: Mapping[str, str]) -> bool:
        return all(part.admits(_label(labels, part.key)) for part in self)

    def __str__(self) -> str:
        return ", ".join(str(part) for key, part in self.by_key.items() if key != HOSTNAME) or "none"


def _label(labels: Mapping[str, str], key: str) -> str | None:
    if key in labels:
        return labels[key]
    return next((labels[old] for old, new in NORMALIZED.items() if new == key and old in labels), None)


@lru_cache(_CACHED)
def _shared(requirements: Requirements) -> Requirements:
    return requirements


@lru_cache(_CACHED)
def add(existing: Requirements, incoming: Requirements) -> Requirements:
    return Requirements.of((*existing, *incoming))


@lru_cache(_CACHED)
def narrowed(existing: Requirements, key: str, values: frozenset[str]) -> Requirements:
    return Requirements.of((*existing, Requirement(key, values)))


@lru_cache(_CACHED)
def conflict(existing: Requirements, incoming: Requirements, undefined: frozenset[str]) -> str | None:
    """Say why they are not compatible, if so. `existing` need not mention the keys in `undefined`."""
    for key, wanted in incoming.by_key.items():
        offered = existing.by_key.get(key)
        if offered is None:
            if key not in undefined and not wanted.negative:
                return f'label "{key}" does not have known values'
        elif not (offered.negative and wanted.negative):
            common = wanted.intersection(offered)
            if not (common.complement or common.values):
                return f"{wanted} not in {offered}"
    return None
