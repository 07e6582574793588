"""`--set PATH=VALUE`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldPath, quote
from ksim.api.scenario.spec import ScenarioSpec
from ksim.api.scenario.templates import ArrivalTemplate
from ksim.api.values.distributions import is_distribution
from ksim.inputs.compose.first_requests import keep_first_requests
from ksim.inputs.compose.merging import spell_out_plugin
from ksim.inputs.compose.objects import Entry
from ksim.inputs.compose.paths import check_path, expand, parse_path
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document, Place
from ksim.inputs.read.sources import Source, from_python

Settings = str | Iterable[str] | Mapping[str, object]
"""`PATH=VALUE` texts, in which a VALUE is YAML, or a map from paths to values."""

_ASSIGNMENT = re.compile(r"((?:[^=\[]|\[[^\]]*\])+)=(.*)", re.DOTALL)
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?=[.eE])(?:\.\d+)?(?:[eE][+-]?\d\d?)?")
_TEXT_PATH = re.compile(r"[lL]abels|annotations|Selector|[aA]ffinity|tolerations|taints|\.env\b|zones")
_OBJECT_PATH = re.compile(r"[A-Z]\w*/")


class Setting(NamedTuple):
    """One `--set`, with its value not yet parsed."""

    path: str
    value: Source

    @property
    def is_of_object(self) -> bool:
        return _OBJECT_PATH.match(self.path) is not None


def parse_settings(given: Settings) -> tuple[Setting, ...]:
    if isinstance(given, Mapping):
        return tuple(Setting(path, from_python(f"--set {path}", value)) for path, value in given.items())
    return tuple(map(_parse_setting, [given] if isinstance(given, str) else given))


def _parse_setting(text: str) -> Setting:
    match = _ASSIGNMENT.fullmatch(text)
    if match is None or not match[2].strip():
        raise InputError(f"--set {text}: write PATH=VALUE, such as nodePools.general.count=20.")
    path = match[1].strip()
    return Setting(path, _typed(f"--set {path}", match[2]))


def _typed(name: str, text: str) -> Source:
    return Source(name, os.fsencode(text), Path.cwd(), has_lines=False, is_yaml=True)


def parse_value(text: str, path: str = "") -> object:
    """Read the VALUE of a `--set`."""
    return _value_of(_typed(quote(text), text), path)


def _value_of(source: Source, path: str) -> object:
    """1.30 and 1e3 are numbers, unless they are quoted or the field holds text, as a label does."""
    values = source.parse().documents
    if len(values) != 1:
        raise InputError(f"{source.name}: give one value. Quote it if it is text.")
    if _TEXT_PATH.search(path) or b'"' in source.data or b"'" in source.data:
        return values[0]
    return [*map(_as_number, values[0])] if isinstance(values[0], list) else _as_number(values[0])


def _as_number(value: object) -> object:
    return float(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


@contextmanager
def _setting(setting: Setting) -> Iterator[tuple[object, Place]]:
    try:
        value = trees.without_nulls(_value_of(setting.value, setting.path))
        yield value, Place(setting.value, (0,))
    except ValueError as error:
        raise InputError(f"{setting.value.name}: {error}") from None


def set_in_scenario(setting: Setting, scenario: Document) -> None:
    with _setting(setting) as (value, place):
        _set_in_scenario(scenario, parse_path(setting.path), value, place)


def set_in_objects(setting: Setting, entries: Sequence[Entry], done: Sequence[Entry] = ()) -> None:
    """Edit each version of the object that is meant, but for those that are `done` already.

    Events may apply several versions, and a list item need not be in them all.
    """
    with _setting(setting) as (value, place):
        versions, keys = _find_object(setting.path, [*done, *entries])
        failures = []
        for entry in versions:
            document, before = entry.document, entry.document.tree
            try:
                paths = list(expand(before, keys, must_exist=True))
                for path in paths:
                    check_path(entry.model, path, before)
            except ValueError as error:
                failures.append(error)
                continue
            if not any(entry is earlier for earlier in done):
                for path in paths:
                    document.edit(path, value, place)
                document.tree = keep_first_requests(before, document.tree)
        if len(failures) == len(versions):
            raise failures[0]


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


def _find_object(path: str, entries: Sequence[Entry]) -> tuple[list[Entry], tuple[str, ...]]:
    """Names may have dots, so the longest name of an object that begins the path is the one meant."""
    kind, _, rest = path.partition("/")
    named: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.document.tree["kind"] == kind:
            for known_as in (entry.name, f"{entry.namespace}/{entry.name}"):
                named.setdefault(known_as, []).append(entry)
    name = max((name for name in named if rest.startswith(f"{name}.")), key=len, default=None)
    if name is None and rest in named:
        raise ValueError(f"say which field, as in {path}.spec.replicas.")
    if name is None:
        known = [f"{entry.document.tree['kind']}/{entry.name}" for entry in entries]
        wanted = path.partition(".")[0]
        raise ValueError(f"the input has no {wanted}. {suggest(wanted, known)}")
    if len({entry.key for entry in named[name]}) > 1:
        raise ValueError(f"several objects are named {kind}/{name}. Write {kind}/NAMESPACE/{name}.")
    return named[name], parse_path(rest[len(name) + 1 :])
