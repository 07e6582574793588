"""What the YAML and JSON readers share."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Malformed(Exception):
    """The text cannot be read."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


class UnknownTag(str):
    """Stands for a value with a YAML tag. Nothing is built from it, and a run cannot use its object."""

    __slots__ = ()


class Clash(NamedTuple):
    """A key that one map has twice, with different values. The last value is the one kept."""

    document: int
    line: int | None
    key: str


@dataclass
class Stream:
    """The documents of one text."""

    documents: list[object] = field(default_factory=list)
    clashes: list[Clash] = field(default_factory=list)
