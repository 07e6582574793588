"""What a Scenario was made from: enough to place a mistake, to make it again, and to tell it from another."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ksim.api.fields import FieldPath
from ksim.api.loaded import Scenario
from ksim.inputs.documents import Document, Place
from ksim.inputs.notes import Notes
from ksim.inputs.reading import Reader
from ksim.inputs.settings import Setting
from ksim.inputs.sources import Disk, Source


class Layer(NamedTuple):
    """The arguments of one call of `load` or `derive`."""

    inputs: tuple[Source | Path, ...]
    settings: tuple[Setting, ...]


@dataclass(frozen=True, eq=False)
class Recipe:
    """It keeps the inputs' bytes, and not their trees, which are several times as large."""

    layers: tuple[Layer, ...]
    disk: Disk
    scenario: Document
    places: Sequence[Place]
    """Of each object."""
    edits: dict[int, dict[FieldPath, Place]]
    data_files: dict[FieldPath, Source]
    """By the field that names each."""
    contents: tuple[bytes, ...]
    """Everything that was read, in order."""

    def describe(self, index: int | None, path: FieldPath) -> str:
        if index is None:
            return self.scenario.describe(path)
        place = self.places[index]
        reader = Reader(self.disk.copy(), Notes())
        reader.add(place.source)
        document = next(document for document in reader.documents if document.place == place)
        document.edits = self.edits.get(index)
        return document.describe(path)


def recipe_of(scenario: Scenario) -> Recipe:
    if not isinstance(scenario.provenance, Recipe):
        raise TypeError("this Scenario did not come from ksim.load")
    return scenario.provenance


def digest_of(contents: Iterable[bytes]) -> str:
    whole = hashlib.sha256()
    for content in contents:
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()
