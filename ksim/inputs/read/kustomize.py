"""Kustomize folders. A plain list of resources is followed; whatever edits them needs Kustomize itself."""

import shlex
from pathlib import Path

from ksim.inputs.read import trees
from ksim.inputs.read.sources import Source, absolute, shown

_FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_LISTS = ("resources", "bases")
_WITHOUT_BEARING = (
    "apiVersion",
    "kind",
    "metadata",
    "configMapGenerator",
    "secretGenerator",
    "generatorOptions",
)


def is_kustomization(path: Path) -> bool:
    return path.name in _FILE_NAMES


def resources_of(kustomization: Source, top: Path) -> list[Path]:
    """Return the files and folders that it lists. `top` is the folder that leads to it."""
    tree = next((tree for tree in kustomization.parse().documents if isinstance(tree, dict)), {})
    names = [str(name) for field in _LISTS for _, name in trees.items(tree, field)]
    unread = [f"`{key}`" for key, value in tree.items() if value and key not in (*_LISTS, *_WITHOUT_BEARING)]
    unread += [name for name in names if "://" in name or name.startswith(("github.com/", "git@"))]
    if unread:
        raise ValueError(
            f"{kustomization.name}: ksim does not build Kustomize folders, and this one uses {unread[0]}. "
            f"Build it first: kubectl kustomize {shlex.quote(shown(top))} | ksim run - ..."
        )
    return [absolute(kustomization.folder, name) for name in names]
