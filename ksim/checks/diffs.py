"""The proved fixes as diffs against the user's own files."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.templates import Tree
from ksim.inputs.assembly import Assembly
from ksim.inputs.compose.strategic_merge import three_way
from ksim.inputs.read import trees
from ksim.inputs.recipe import recipe_of
from ksim.studies.output import as_yaml


def identity_of(tree: Tree) -> tuple[object, ...]:
    namespace = trees.get(tree, "metadata", "namespace") or "default"
    return tree["kind"], namespace, trees.get(tree, "metadata", "name")


def diffs(scenario: Scenario, objects: Sequence[Tree]) -> Iterator[str]:
    """Yield each change against the user's own object. Only the fields that change are shown."""
    recipe = recipe_of(scenario)
    assembly = Assembly(recipe.layers, recipe.disk.copy())
    documents = {identity_of(document.tree): document for document, _ in assembly.loaded}
    for tree in objects:
        head = {key: tree[key] for key in ("apiVersion", "kind")}
        if tree["kind"] == "Scenario":
            given = {pool["name"]: pool for _, pool in trees.items(assembly.scenario.tree, "nodePools")}
            pools = [_shown(given[pool["name"]], pool) for pool in tree["nodePools"]]
            place, old, new = (
                str(assembly.scenario.place_of(("nodePools",))),
                head | {"nodePools": pools},
                tree,
            )
        elif document := documents.get(identity_of(tree)):
            head["metadata"] = _shown(document.tree["metadata"], dict.fromkeys(("name", "namespace")))
            spec = _shown(document.tree["spec"], tree["spec"])
            place, old = str(document.place), head | {"spec": spec}
            new = head | {"spec": three_way(None, tree["spec"], spec)}
        else:
            place, old, new = "new", {}, tree
        before, after = [
            as_yaml(side).replace(": {}\n", ":\n").splitlines() if side else [] for side in (old, new)
        ]
        changes = list(difflib.unified_diff(before, after, n=99, lineterm=""))[3:]
        yield "\n".join([f"--- {place}", "+++ fixed", *changes])


def _shown(tree: Any, patch: Any) -> Any:
    if not (isinstance(tree, dict) and isinstance(patch, dict)):
        return tree
    return {key: _shown(value, patch[key]) for key, value in tree.items() if key in patch}
