"""Lays one Scenario over another: maps by key, list items by name, unnamed items appended."""

from typing import Any

from ksim.api.fields import FieldPath
from ksim.api.values.curves import CURVE_FORMS
from ksim.api.values.distributions import is_distribution
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document, Place

_NAMED_PLUGINS: tuple[FieldPath, ...] = tuple(
    ("scheduler", field) for field in ("preemption", "queueSort", "jobPolicy")
)


def merge(merged: Document, later: Document) -> None:
    with later.blamed():
        trees.without_nulls(later.tree)  # Refuses nesting that would overflow the stack below.
    if not merged.edits:
        merged.place = later.place
    for key, value in later.tree.items():
        if key != "manifests":
            _lay(merged, (key,), value, later.place.under(key))


def spell_out_plugin(merged: Document, path: FieldPath) -> None:
    """Turn `preemption: NAME` into `{name: NAME}` when something is about to be put inside it."""
    if path in _NAMED_PLUGINS and isinstance(name := trees.get(merged.tree, *path), str):
        merged.tree = trees.put(merged.tree, path, {"name": name})


def _lay(merged: Document, path: FieldPath, later: Any, place: Place) -> None:
    if isinstance(later, dict):
        spell_out_plugin(merged, path)
    earlier = trees.get(merged.tree, *path)
    if isinstance(earlier, dict) and isinstance(later, dict) and not _replaces(later, earlier, path):
        for key, value in later.items():
            _lay(merged, (*path, key), value, place.under(key))
    elif isinstance(earlier, list) and _is_list_of_maps(later):
        _lay_items(merged, path, later, place)
    else:
        merged.edit(path, later, place)


def _is_list_of_maps(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _lay_items(merged: Document, path: FieldPath, later: list[Any], place: Place) -> None:
    earlier = trees.get(merged.tree, *path)
    named = {trees.name_of(item): index for index, item in enumerate(earlier)}
    named.pop(None, None)
    appended = []
    for index, item in enumerate(later):
        if (match := named.pop(trees.name_of(item), None)) is not None:
            _lay(merged, (*path, match), item, place.under(index))
        else:
            appended.append((item, place.under(index)))
    merged.tree = trees.put(merged.tree, path, trees.get(merged.tree, *path) + [item for item, _ in appended])
    places = {(*path, index): at for index, (_, at) in enumerate(appended, len(earlier))}
    merged.edits = (merged.edits or {}) | places


def _replaces(later: dict[str, object], earlier: dict[str, object], path: FieldPath) -> bool:
    """Some maps are one value: a blend of two curves, or of two policies' arguments, is neither."""
    if path in _NAMED_PLUGINS:
        return later.get("name", earlier.get("name")) != earlier.get("name")
    if any(form in later for form in (*CURVE_FORMS, "choice")):
        return True
    return is_distribution(later) and later.keys() != earlier.keys()
