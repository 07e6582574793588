"""Cuts input down to what a run reads. The models list what stays, so a new field needs nothing here."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from ksim.api.base import KubeObject, ObjectMeta
from ksim.api.kubernetes.annotations import WITHHELD, is_read
from ksim.api.kubernetes.config_map import ConfigMap
from ksim.api.kubernetes.karpenter import Hashed
from ksim.api.kubernetes.kinds import KINDS
from ksim.api.kubernetes.pod import Pod, PodSpec, PodTemplateSpec
from ksim.api.kubernetes.scheduler_config import KubeSchedulerConfiguration
from ksim.api.kubernetes.workloads import PodTemplate
from ksim.api.scenario.spec import Patch, ScenarioSpec
from ksim.api.scenario.templates import ArrivalTemplate, Tree
from ksim.inputs.compose.paths import parse_path
from ksim.inputs.read import trees
from ksim.inputs.read.field_types import is_model, plain

# Fields whose models take any map, and the keys of it that are read.
_KEYS_READ: dict[tuple[type[BaseModel], str], tuple[str, ...]] = {
    (ConfigMap, "data"): ("priorities",),
    (KubeSchedulerConfiguration, "extenders"): (),
    (ScenarioSpec, "metadata"): ("name", "warnings"),
}


class Redactor:
    """Use one for a whole input. `annotations` are the keys of pods' annotations that plugins read.

    A change anywhere in a pod template is a rollout, also in a part that is cut. So with `numbered`, each
    template says which of the input's different templates it was. Unlike a digest, that confirms no guess.
    """

    def __init__(self, annotations: Collection[str] = (), *, numbered: bool = True) -> None:
        self._annotations = annotations
        self._numbered = numbered
        self._numbers: dict[str, int] = {}

    def redact(self, annotation: Any, tree: Any) -> Any:
        """Return the part of `tree` that is read as this type. `KubeObject` stands for any kind."""
        if not isinstance(tree, dict | list):
            return tree
        if isinstance(tree, dict) and annotation is ArrivalTemplate:
            # Its distributions are no valid values yet, and work that ends is never rolled out.
            return Redactor(self._annotations, numbered=False).redact(ArrivalTemplate.model_of(tree), tree)
        if isinstance(tree, dict) and annotation is KubeObject:
            models = _models_of(str(tree.get("kind")), tree.get("apiVersion"))
            return self._model(models[0], tree) if models else {}
        if (item := _item_type(annotation)) is not None:
            if isinstance(tree, list):
                return [self.redact(item, child) for child in tree]
            return {key: self.redact(item, child) for key, child in tree.items()}
        return self._model(annotation, tree) if isinstance(tree, dict) and _is_model(annotation) else tree

    def _model(self, model: type[BaseModel], given: Tree) -> Tree:
        types = _types_of(model)
        kept = {
            key: self.redact(types[key], value) if isinstance(value, dict | list) else value
            for key, value in (_normalised(model, given) if _normalisers(model) else given).items()
            if key in types
        }
        for key in kept:
            if (model, key) in _KEYS_READ:
                kept[key] = _only(kept[key], _KEYS_READ[model, key])
        if types.get("metadata") is ObjectMeta and isinstance(
            trees.get(kept, "metadata", "annotations"), dict
        ):
            self._cut_annotations(kept["metadata"], of_pod=issubclass(model, Pod | PodTemplateSpec))
        if issubclass(model, PodTemplate | Hashed):
            kept.pop("digest", None)
            if self._numbered:
                digest = model.model_validate(given).digest
                kept["redacted"] = self._numbers.setdefault(digest, len(self._numbers) + 1)
        elif model is Patch and isinstance(edits := kept.get("set"), dict):
            kept["set"] = dict(_read_edits(edits))
        elif model is ScenarioSpec and isinstance(kept.get("patches"), list):
            kept["patches"] = [patch for patch in kept["patches"] if trees.get(patch, "set")]
        return kept

    def _cut_annotations(self, metadata: Tree, *, of_pod: bool) -> None:
        """A pod keeps its keys, so that a plugin that asks for a value that is gone is told so."""
        annotations = {}
        for key, value in metadata.pop("annotations").items():
            if is_read(str(key)) or (of_pod and key in self._annotations):
                annotations[key] = value
            elif of_pod and "last-applied" not in str(key):
                annotations[key] = WITHHELD
        if annotations:
            metadata["annotations"] = annotations


def is_saved(path: str, value: object) -> bool:
    """Return whether a run reads all of the value of this `--set`, so that it may be shown."""
    kind, slash, rest = path.partition("/")
    try:
        keys = parse_path(rest if slash and kind[:1].isupper() else path)
    except ValueError:
        return False
    if slash and kind[:1].isupper():
        # The name may have dots, so the field begins at the first key that the kind has.
        return any(
            _keeps(model, keys[start:], value)
            for model in _models_of(kind)
            for start in [at for at in range(1, len(keys)) if keys[at] in _types_of(model)][:1]
        )
    match keys:
        case ("arrivals", _, "template", *inner) | ("events", _, "objects", _, *inner) if inner:
            return any(_keeps(known.model, inner, value) for known in KINDS.values())
    return _keeps(ScenarioSpec, keys, value)


def _nested(keys: Sequence[str], value: object) -> object:
    return {keys[0]: _nested(keys[1:], value)} if keys else value


def _keeps(model: type[BaseModel], keys: Sequence[str], value: object) -> bool:
    tree = _nested(keys, value)
    return {*_leaves(tree)} <= {*_leaves(Redactor(numbered=False).redact(model, tree))}


def _read_edits(edits: Tree) -> Iterator[tuple[str, object]]:
    """Yield those of a patch, each with the part of its value that is read."""
    for path, new in edits.items():
        keys = parse_path(path)
        if _keeps(PodSpec, keys, new):
            yield path, new
        elif part := trees.get(Redactor(numbered=False).redact(PodSpec, _nested(keys, new)), *keys):
            yield path, part


def _leaves(tree: object, path: tuple[object, ...] = ()) -> Iterator[tuple[object, ...]]:
    if isinstance(tree, dict | list):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _leaves(child, (*path, key))
    else:
        yield *path, repr(tree)


def _only(tree: object, keys: Collection[str]) -> object:
    if isinstance(tree, list):
        return [_only(item, keys) for item in tree]
    return {key: value for key, value in tree.items() if key in keys} if isinstance(tree, dict) else {}


def _normalised(model: type[BaseModel], given: Tree) -> Tree:
    """A model may work a field out from something else, as a preStop sleep from a command. Keep the field."""

    def normalise(tree: Tree) -> Tree:
        for normaliser in _normalisers(model):
            tree = normaliser(tree)
        return tree

    with suppress(ValueError):
        normal = normalise(given)
        only_adds_defaults = given.items() <= normal.items() and given.keys() <= _types_of(model).keys()
        if not only_adds_defaults and normalise(normal) == normal:
            return normal
    return given


@cache
def _normalisers(model: type[BaseModel]) -> list[Callable[..., Any]]:
    validators = model.__pydantic_decorators__.model_validators.values()
    return [validator.func for validator in validators if validator.info.mode == "before"]


@cache
def _types_of(model: type[BaseModel]) -> dict[str, Any]:
    """By each name that validation accepts."""
    return {
        key: plain(field.annotation)
        for name, field in model.__pydantic_fields__.items()
        for key in (name, field.alias or name)
    }


@cache
def _item_type(annotation: Any) -> Any:
    origin = get_origin(annotation)
    if origin in (tuple, list):
        return plain(get_args(annotation)[0])
    return plain(get_args(annotation)[1]) if origin in (dict, Mapping) else None


_is_model = cache(is_model)


def _models_of(kind: str, api_version: object = None) -> list[type[KubeObject]]:
    group = str(api_version).rpartition("/")[0]
    if (group, kind) in KINDS and api_version is not None:
        return [KINDS[group, kind].model]
    return [known.model for (_, name), known in KINDS.items() if name == kind and api_version is None]
