"""Plain trees of maps and lists. Aliases share subtrees, so nothing here changes a tree in place."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ksim.api.fields import FieldPath, quote
from ksim.api.scenario.templates import Tree
from ksim.inputs import limits
from ksim.inputs.read.syntax import UnknownTag

CONTAINER_LISTS = ("containers", "initContainers")

# In these maps a null means something: an empty label value, or in a patch, removal.
_LABEL_MAPS = ("labels", "matchLabels", "nodeSelector", "set")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def without_nulls(tree: Any, depth: int = 0, *, keep_here: bool = False) -> Any:
    """Drop null fields, as the API server does. A null label value stays, and is empty text."""
    if not isinstance(tree, dict | list):
        return _checked(tree)
    if depth > limits.NESTING:
        raise ValueError(limits.TOO_DEEP)
    if isinstance(tree, list):
        return [without_nulls(item, depth + 1) for item in tree if item is not None]
    return {
        key: without_nulls(value, depth + 1, keep_here=key in _LABEL_MAPS)
        for key, value in tree.items()
        if keep_here or value is not None
    }


def _checked(scalar: object) -> object:
    """YAML and JSON can spell values that a run cannot hold."""
    if type(scalar) is UnknownTag:
        raise ValueError(f"the tag {quote(scalar)} is not understood. Write the value itself.")
    if type(scalar) is int and scalar.bit_length() > 64:
        raise ValueError(f"the number {quote(scalar)} does not fit in 64 bits. Write a smaller one.")
    if type(scalar) is str and not scalar.isascii() and _SURROGATE.search(scalar):
        raise ValueError(f"the text {quote(scalar)} has half a character. Save it again as UTF-8.")
    return scalar


def get(tree: Any, *path: str | int) -> Any:
    """Return what is at `path`, or None."""
    for key in path:
        if isinstance(tree, dict):
            tree = tree.get(key)
        elif isinstance(tree, list | tuple) and isinstance(key, int) and key < len(tree):
            tree = tree[key]
        else:
            return None
    return tree


def put(tree: Any, path: FieldPath, value: object) -> Any:
    """Return a tree with `value` at `path`, and maps for the levels that were missing. None removes."""
    if not path:
        return value
    changed: Any = tree.copy() if isinstance(tree, dict | list) else {}
    child = put(get(tree, path[0]), path[1:], value)
    if child is not None:
        changed[path[0]] = child
    elif isinstance(changed, dict):
        changed.pop(path[0], None)
    else:
        del changed[int(path[0])]
    return changed


def items(tree: Any, *path: str | int) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and the value of each item of the list at `path`, if there is one."""
    listed = get(tree, *path)
    for index, item in enumerate(listed if isinstance(listed, list) else ()):
        yield (*path, index), item


def index_of(listed: Sequence[object], key: str | int) -> int | None:
    """Find a list item by its name, or else by its index."""
    if isinstance(key, str):
        for index, item in enumerate(listed):
            if name_of(item) == key:
                return index
    text = str(key)
    return int(text) if text.isdecimal() and len(text) < 10 and int(text) < len(listed) else None


def name_of(item: object) -> str | None:
    name = get(item, "name")
    return str(name) if isinstance(name, str | int | float) and name != "" else None


def pod_templates(tree: Tree) -> Iterator[FieldPath]:
    """Yield the paths of the parts of an object that have a pod's `metadata` and `spec`."""
    if tree.get("kind") == "Pod":
        yield ()
        return
    tasks = [(*path, "template") for path, _ in items(tree, "spec", "tasks")]
    for path in (
        ("spec", "template"),
        ("spec", "jobTemplate", "spec", "template"),
        ("spec", "jobTargetRef", "template"),
        *tasks,
    ):
        if isinstance(get(tree, *path), dict):
            yield path


def containers(tree: object, template: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    yield from items(tree, *template, "spec", "initContainers")
    yield from items(tree, *template, "spec", "containers")
