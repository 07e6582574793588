"""What a Scenario was made from: enough to place a mistake, to make it again, and to tell it from another."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ksim.api.base import KubeObject
from ksim.api.fields import FieldPath
from ksim.api.scenario.loaded import Scenario
from ksim.inputs.compose.settings import Setting
from ksim.inputs.read.documents import Document, Place
from ksim.inputs.read.sources import Disk, Source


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
    objects: Sequence[KubeObject]
    places: Sequence[Place]
    """Of each object."""
    edits: dict[int, dict[FieldPath, Place]]

    def describe(self, index: int | None, path: FieldPath) -> str:
        if index is None:
            return self.scenario.describe(path)
        tree = self.objects[index].model_dump(by_alias=True, warnings=False)
        return Document(tree, self.places[index], self.edits.get(index)).describe(path)


def recipe_of(scenario: Scenario) -> Recipe:
    if not isinstance(scenario.provenance, Recipe):
        raise TypeError("this Scenario did not come from ksim.load")
    return scenario.provenance


def digest_of(contents: Iterable[bytes]) -> str:
    whole = hashlib.sha256()
    for content in contents:
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()
