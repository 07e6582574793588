"""Label selectors and node selectors."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from ksim.api.base import Labels, Model, Text

_INTEGER = re.compile(r"[+-]?\d{1,18}", re.ASCII)
_SYMBOLS = {"In": "in", "NotIn": "not in", "Gt": ">", "Lt": "<"}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        key, operator, values = self
        value = labels.get(key)
        if operator == "In":
            return value in values
        if operator == "NotIn":
            return value not in values
        if operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (operator == "Exists")
        if value is None or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(values[0])):
            return False
        return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {_SYMBOLS[self.operator]} ({', '.join(self.values)})"


class Selector(tuple[Requirement, ...]):
    """Requirements that must all hold. Hashable, so that caches can be keyed by it."""

    __slots__ = ()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> Self:
        return cls(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self)

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(dict.fromkeys((*self, *other)))

    def __str__(self) -> str:
        return ", ".join(map(str, self)) or "everything"


NOTHING = Selector([Requirement("", "In", ())])
"""What an absent selector selects."""


class NodeSelectorRequirement(Model):
    key: Text = Field(min_length=1)
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"operator {self.operator} needs `values`. List at least one.")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"operator {self.operator} takes no `values`. Remove them.")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise ValueError(f"operator {self.operator} takes exactly one value.")
        return self

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.key, self.operator, self.values)


class LabelSelectorRequirement(NodeSelectorRequirement):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class LabelSelector(Model):
    match_labels: Labels = Field(default_factory=dict)
    match_expressions: tuple[LabelSelectorRequirement, ...] = ()

    @cached_property
    def selector(self) -> Selector:
        return Selector.of(self.match_labels) & Selector(part.requirement for part in self.match_expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.selector.matches(labels)

    def __hash__(self) -> int:
        return hash(self.selector)


class NodeSelectorTerm(Model):
    match_expressions: tuple[NodeSelectorRequirement, ...] = ()
    match_fields: tuple[NodeSelectorRequirement, ...] = ()

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        for field in self.match_fields:
            if (
                field.key != "metadata.name"
                or field.operator not in ("In", "NotIn")
                or len(field.values) != 1
            ):
                raise ValueError(
                    "matchFields takes the key metadata.name, In or NotIn, and exactly one value."
                )
        return self

    @cached_property
    def on_labels(self) -> Selector:
        return Selector(part.requirement for part in self.match_expressions)

    @cached_property
    def on_fields(self) -> Selector:
        return Selector(part.requirement for part in self.match_fields)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term matches no node."""
        if self.match_fields:
            return self.on_fields.matches({"metadata.name": name}) and self.on_labels.matches(labels)
        return bool(self.match_expressions) and self.on_labels.matches(labels)

    def __str__(self) -> str:
        return ", ".join(map(str, (*self.on_labels, *self.on_fields))) or "an empty term"


class NodeSelector(Model):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = Field(min_length=1)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)

    def __str__(self) -> str:
        return " or ".join(map(str, self.node_selector_terms))
