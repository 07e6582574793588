"""`--set PATH=VALUE`."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ksim.api.base import KubeObject
from ksim.api.distributions import is_distribution
from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldPath, quote
from ksim.api.scenario import ScenarioSpec
from ksim.api.templates import ArrivalTemplate
from ksim.inputs import trees
from ksim.inputs.documents import Document, Place
from ksim.inputs.first_requests import keep_first_requests
from ksim.inputs.merging import spell_out_plugin
from ksim.inputs.objects import ObjectStore
from ksim.inputs.paths import check_path, expand, parse_path
from ksim.inputs.sources import Source, from_python

Settings = str | Iterable[str] | Mapping[str, object]
"""`PATH=VALUE` texts, in which a VALUE is YAML, or a map from paths to values."""

_ASSIGNMENT = re.compile(r"((?:[^=\[]|\[[^\]]*\])+)=(.*)", re.DOTALL)
_OBJECT_PATH = re.compile(r"[A-Z]\w*/")


class Setting(NamedTuple):
    path: str
    value: Source


def parse_settings(given: Settings) -> tuple[Setting, ...]:
    if isinstance(given, Mapping):
        return tuple(Setting(path, from_python(f"--set {path}", value)) for path, value in given.items())
    return tuple(map(_parse_setting, [given] if isinstance(given, str) else given))


def _parse_setting(text: str) -> Setting:
    match = _ASSIGNMENT.fullmatch(text)
    if match is None or not match[2].strip():
        raise InputError(f"--set {text}: write PATH=VALUE, such as nodePools.general.count=20.")
    path = match[1].strip()
    return Setting(path, Source(f"--set {path}", os.fsencode(match[2]), Path.cwd(), has_lines=False))


def parse_value(text: str) -> object:
    """Read the VALUE of a `--set`."""
    return _value_of(Source(quote(text), os.fsencode(text), Path.cwd(), has_lines=False))


def _value_of(source: Source) -> object:
    values = source.parse().documents
    if len(values) != 1:
        raise InputError(f"{source.name}: give one value. Quote it if it is text.")
    return values[0]


def apply_setting(setting: Setting, scenario: Document, store: ObjectStore) -> None:
    try:
        value, place = trees.without_nulls(_value_of(setting.value)), Place(setting.value, (0,))
        if _OBJECT_PATH.match(setting.path):
            document, model, keys = _find_object(setting.path, store)
            before = document.tree
            for path in list(expand(before, keys, must_exist=True)):
                check_path(model, path, before)
                document.edit(path, value, place)
            document.tree = keep_first_requests(before, document.tree)
        else:
            _set_in_scenario(scenario, parse_path(setting.path), value, place)
    except ValueError as error:
        raise InputError(f"{setting.value.name}: {error}") from None


def _set_in_scenario(scenario: Document, keys: tuple[str, ...], value: object, place: Place) -> None:
    if len(keys) > 2:
        spell_out_plugin(scenario, keys[:2])
    before = scenario.tree
    for path in list(expand(before, keys, must_exist=True)):
        _check_scenario_path(before, path)
        scenario.edit(path, value, place)
    if keys[0] == "arrivals" and len(keys) > 3:
        for at, stream in trees.items(before, "arrivals"):
            old, new = trees.get(stream, "template"), trees.get(scenario.tree, *at, "template")
            if isinstance(old, dict) and isinstance(new, dict):
                scenario.tree = trees.put(scenario.tree, (*at, "template"), keep_first_requests(old, new))


def _check_scenario_path(tree: object, path: FieldPath) -> None:
    check_path(ScenarioSpec, path, tree)
    match path:
        case ("arrivals", int(index), "template", *rest):
            template = trees.get(tree, "arrivals", index, "template")
            if isinstance(template, dict) and not _enters_distribution(template, rest):
                check_path(ArrivalTemplate.model_of(template), rest, template)


def _enters_distribution(tree: object, path: list[str | int]) -> bool:
    return any(is_distribution(trees.get(tree, *path[:length])) for length in range(len(path)))


def _find_object(path: str, store: ObjectStore) -> tuple[Document, type[KubeObject], tuple[str, ...]]:
    """Names may have dots, so the longest name of an object that begins the path is the one meant."""
    kind, _, rest = path.partition("/")
    named: dict[str, list[tuple[Document, type[KubeObject]]]] = {}
    for entry in store.entries:
        if entry.document.tree["kind"] == kind:
            for known_as in (entry.name, f"{entry.namespace}/{entry.name}"):
                named.setdefault(known_as, []).append((entry.document, entry.model))
    name = max((name for name in named if rest.startswith(f"{name}.")), key=len, default=None)
    if name is None and rest in named:
        raise ValueError(f"say which field, as in {path}.spec.replicas.")
    if name is None:
        known = [f"{entry.document.tree['kind']}/{entry.name}" for entry in store.entries]
        wanted = path.partition(".")[0]
        raise ValueError(f"the input has no {wanted}. {suggest(wanted, known)}")
    if len(named[name]) > 1:
        raise ValueError(f"several objects are named {kind}/{name}. Write {kind}/NAMESPACE/{name}.")
    return *named[name][0], parse_path(rest[len(name) + 1 :])
