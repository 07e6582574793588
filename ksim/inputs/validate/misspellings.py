"""Finds fields of a manifest that are misspelt or misindented.

Most unknown fields are real ones with no bearing on a run, so only those that resemble a known one count.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from ksim.api.fields import FieldPath
from ksim.api.kubernetes.batch import JobSpec
from ksim.api.kubernetes.keda_triggers import TriggerMetadata
from ksim.api.kubernetes.pod import Container, PodSpec, PodTemplateSpec
from ksim.api.kubernetes.workloads import WorkloadSpec
from ksim.api.phrases import nearest
from ksim.inputs.read.field_types import fields_of, is_model, plain

_AROUND_POD_SPEC = (Container, PodTemplateSpec, WorkloadSpec, JobSpec)


def find_slips(annotation: Any, tree: object, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yield the path of each, and what was probably meant."""
    if isinstance(tree, list) and get_origin(annotation) is tuple:
        for index, item in enumerate(tree):
            yield from find_slips(plain(get_args(annotation)[0]), item, (*path, index))
    elif isinstance(tree, dict) and is_model(annotation):
        fields = fields_of(annotation)
        for key, value in tree.items():
            if key not in fields:
                if advice := _advice(annotation, key):
                    yield (*path, key), advice
            elif key != "status" and isinstance(value, dict | list):
                yield from find_slips(fields[key], value, (*path, key))


@lru_cache(maxsize=4096)
def _advice(model: type[BaseModel], key: str) -> str | None:
    if key in model.__pydantic_fields__:
        return None
    if key in ("requests", "limits") and issubclass(model, Container | PodSpec):
        return "belongs under `resources`"
    if key in fields_of(PodSpec) and issubclass(model, _AROUND_POD_SPEC):
        return "belongs in the pod's `spec`"
    # Each of KEDA's scalers has keys of its own, and many are alike.
    meant = nearest(key, fields_of(model), cutoff=0.9 if model is TriggerMetadata else 0.86)
    return meant and f"should be `{meant}`"
