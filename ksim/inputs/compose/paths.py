"""The paths of `--set` and of patches, and the check that one names a field."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from ksim.api.errors import suggest
from ksim.api.fields import FieldPath, quote
from ksim.inputs import limits
from ksim.inputs.read import trees
from ksim.inputs.read.field_types import fields_of, is_model, plain

EVERY = "*"
_STEP = re.compile(r"\.([^.\[\]]+)|\.?\[([^\[\]]+)\]")


def parse_path(text: str) -> tuple[str, ...]:
    """Split `a.b[c.d].0` into its keys."""
    dotted = text if text.startswith("[") else f".{text}"
    steps = list(_STEP.finditer(dotted))
    if sum(len(step[0]) for step in steps) != len(dotted):
        advice = "Join names with dots, and put a key that has dots in brackets: allocatable[nvidia.com/gpu]."
        raise ValueError(f"{quote(text)} is not a path. {advice}")
    if len(steps) > limits.NESTING:
        raise ValueError(limits.TOO_DEEP)
    return tuple(step[1] or step[2].strip("\"'") for step in steps)


def expand(tree: Any, keys: Sequence[str], at: FieldPath = (), *, must_exist: bool) -> Iterator[FieldPath]:
    """Yield the places that `keys` lead to, with list items as indexes. Missing maps count as empty."""
    if not keys:
        yield at
        return
    key, steps = keys[0], list[str | int]()
    if key == EVERY:
        steps += range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
    elif not isinstance(tree, list):
        steps.append(key)
    elif (index := trees.index_of(tree, key)) is not None:
        steps.append(index)
    if must_exist and not steps:
        names = [trees.name_of(item) or str(index) for index, item in enumerate(tree)] if key != EVERY else []
        raise ValueError(f"the list has no item {quote(key)}. {suggest(key, names)}")
    for step in steps:
        yield from expand(trees.get(tree, step), keys[1:], (*at, step), must_exist=must_exist)


def check_path(model: type[BaseModel], keys: Sequence[str | int], tree: object = None) -> None:
    """Refuse a path that is neither in the model nor already in `tree`."""
    annotation: Any = model
    for key in keys:
        annotation, given = plain(annotation), trees.get(tree, key)
        origin = get_origin(annotation)
        if is_model(annotation):
            fields = fields_of(annotation)
            if key not in fields and given is None:
                raise ValueError(f"ksim reads no field {quote(key)} here. {suggest(str(key), fields)}")
            annotation = fields.get(str(key))
        elif origin in (dict, Mapping):
            annotation = get_args(annotation)[1]
        elif origin in (tuple, list):
            if tree is not None and not isinstance(key, int):
                raise ValueError(f"the list has no item {quote(key)}. It is empty, so set the whole list.")
            annotation = get_args(annotation)[0]
        elif annotation in (int, float, str, bool):
            raise ValueError(f"there is no {quote(key)} inside a single value. Shorten the path.")
        else:
            return
        tree = None if tree is None else {} if given is None else given
