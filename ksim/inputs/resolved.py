"""Writes the resolved input of a run: merged, set and patched, with its data files and without secrets."""

import json
import os
from pathlib import Path

import yaml

from ksim.api.loaded import Scenario
from ksim.api.pod import Pod
from ksim.api.secrecy import without_env
from ksim.inputs import trees
from ksim.inputs.assembly import Assembly
from ksim.inputs.loader import collector_paused
from ksim.inputs.pods import slimmed
from ksim.inputs.recipe import recipe_of
from ksim.inputs.sources import Source


def write_resolved(scenario: Scenario, folder: str | os.PathLike[str], *, seed: int | None = None) -> None:
    """Fill `folder` so that loading it gives the same run. `seed` is the run's, if not the Scenario's own.

    It gets `scenario.yaml`, `objects.json` and `data/`. Kinds that ksim skips, such as Secret, are left out.
    """
    recipe, target = recipe_of(scenario), Path(folder)
    target.mkdir(parents=True, exist_ok=True)
    with collector_paused():
        assembly = Assembly(recipe.layers, recipe.disk.copy())
        _write_objects(assembly, target / "objects.json")
    tree = assembly.scenario.tree | {"seed": scenario.spec.seed if seed is None else seed}
    tree.pop("patches", None)
    copies: dict[Source, str] = {}
    for field, source in recipe.data_files.items():
        if source not in copies:
            copies[source] = f"data/{len(copies) + 1}-{Path(source.name).stem[:100]}.csv"
            (target / "data").mkdir(exist_ok=True)
            (target / copies[source]).write_bytes(source.data)
        tree = trees.put(tree, field, copies[source])
    text = yaml.dump(
        without_env(tree), Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, encoding="utf-8"
    )
    (target / "scenario.yaml").write_bytes(text)


def _write_objects(assembly: Assembly, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [')
        for index, (document, item) in enumerate(assembly.loaded):
            tree = slimmed(document.tree) if type(item) is Pod and item.metadata.uid else document.tree
            file.write(",\n" if index else "\n")
            file.write(json.dumps(without_env(tree)))
        file.write("\n]}\n")
