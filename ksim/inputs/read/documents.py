"""An object as it was parsed, and where each part of it was written."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from ksim.api.errors import InputError
from ksim.api.fields import FieldPath, as_field_error
from ksim.api.scenario.templates import Tree
from ksim.inputs.read import trees
from ksim.inputs.read.sources import Source

_NO_EDITS: Mapping[FieldPath, "Place"] = MappingProxyType({})


class Place(NamedTuple):
    """Where in an input something is written."""

    source: Source
    address: FieldPath
    """From the index of a document in the source."""

    def under(self, *path: str | int) -> "Place":
        return Place(self.source, self.address + path)

    def __str__(self) -> str:
        return self.source.locate(self.address)


@dataclass(slots=True, eq=False)
class Document:
    """One object or Scenario as a tree, with where each part of it came from."""

    tree: Tree
    place: Place
    edits: dict[FieldPath, Place] | None = field(default=None, repr=False)
    """The parts that a later Scenario, a `--set` or a patch wrote."""
    found_in: Path | None = None
    """The input folder, if its file was not named itself."""

    @property
    def is_dumped(self) -> bool:
        """Whether a cluster showed this object."""
        metadata = self.tree.get("metadata")
        return isinstance(metadata, dict) and bool(metadata.get("uid") or metadata.get("resourceVersion"))

    @property
    def label(self) -> str:
        metadata = self.tree.get("metadata")
        name = trees.get(metadata, "name") or trees.get(metadata, "generateName")
        kind = self.tree.get("kind", "object")
        if kind == "Scenario" or name is None:
            return str(kind)
        namespace = trees.get(metadata, "namespace")
        return f"{kind}/{namespace}/{name}" if namespace not in (None, "", "default") else f"{kind}/{name}"

    def edit(self, path: FieldPath, value: object, place: Place) -> None:
        self.tree = trees.put(self.tree, path, value)
        kept = {old: at for old, at in (self.edits or _NO_EDITS).items() if old[: len(path)] != path}
        self.edits = kept | {path: place}

    def place_of(self, path: FieldPath) -> Place:
        edits = self.edits or _NO_EDITS
        for length in range(len(path), -1, -1):
            if path[:length] in edits:
                return edits[path[:length]].under(*path[length:])
        return self.place.under(*path)

    def describe(self, path: FieldPath = ()) -> str:
        """Return `file:line: Object, field`. List items may be given by name."""
        indexed, names = self._follow(path)
        place = self.place_of(indexed)
        where = f"{place}: {self.label}, {format_path(names)}" if path else f"{place}: {self.label}"
        # A rule about several fields is broken at their parent, yet the cause is often an edit below it.
        below = [at for old, at in (self.edits or _NO_EDITS).items() if old[: len(indexed)] == indexed]
        return f"{where} (after {below[-1]})" if below and below[-1] != place else where

    def _follow(self, path: FieldPath) -> tuple[FieldPath, FieldPath]:
        tree: object = self.tree
        indexed, names = [], []
        for key in path:
            if isinstance(tree, list | tuple) and (index := trees.index_of(tree, key)) is not None:
                key = index
            tree = trees.get(tree, key)
            indexed.append(key)
            names.append(trees.name_of(tree) or key if isinstance(key, int) else key)
        return tuple(indexed), tuple(names)

    def error(self, path: FieldPath, message: str) -> InputError:
        return InputError(f"{self.describe(path)}: {message}")

    @contextmanager
    def blamed(self, *path: str | int) -> Iterator[None]:
        """Report a ValueError in the block as a mistake at or under `path`."""
        try:
            yield
        except ValueError as error:
            found = as_field_error(error)
            raise self.error(path + found.path, str(found)) from None


def format_path(path: FieldPath) -> str:
    """Write a path as `--set` reads it."""
    return "".join(f"[{key}]" if "." in str(key) else f".{key}" for key in path).removeprefix(".")
