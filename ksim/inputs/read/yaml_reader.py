"""YAML to plain trees, built from libyaml's events.

PyYAML's own loader would overflow the C stack on deep nesting, lose duplicate keys in silence, and turn
the label values `no`, `1.10` and `007` into False, 1.1 and 7.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ksim.api.fields import FieldPath
from ksim.inputs import limits
from ksim.inputs.read.syntax import Clash, Malformed, Stream, UnknownTag

_WORDS = {"true": True, "false": False, "null": None, "Null": None, "NULL": None, "~": None, "": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_DECIMAL = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,30}")
_HELM_NUMBER = re.compile(r"-?[1-9](?:\.[0-9]{1,15})?e\+(?:0[6-9]|1[0-5])")  # How Go prints a large one.
_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", *(_STANDARD + name for name in ("str", "binary", "timestamp")))
_TAGS = (None, *_TEXT_TAGS, *(_STANDARD + name for name in ("int", "float", "bool", "null", "map", "seq")))
_MERGE = "<<"
_UNRENDERED = "a key must be plain text. If this is a template, render it first, as with `helm template`."


def _resolve(text: str) -> object:
    """A scalar stays text unless a number or a word gives back the very same text. Fields parse the rest."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    if _HELM_NUMBER.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    return text


@dataclass(slots=True)
class _Open:
    """A map or list whose end has not come yet."""

    tree: Any
    anchor: str | None = None
    values_before: int = 0
    tag: str | None = None
    key: str | None = None
    merged: dict[str, object] = field(default_factory=dict)

    @property
    def wants_key(self) -> bool:
        return self.key is None and type(self.tree) is dict


class _Builder:
    """Builds trees from the parser's events, and notes lines down to `depth_of_lines`."""

    def __init__(self, depth_of_lines: int = 0) -> None:
        self.stream = Stream()
        self.lines: dict[FieldPath, int] = {}
        self._depth_of_lines = depth_of_lines
        self._open = [_Open(self.stream.documents)]
        self._anchors: dict[str, tuple[object, int]] = {}
        self._values = 0
        self._aliased = 0

    def feed(self, event: Any) -> None:
        if isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            tree = done.merged | done.tree if done.merged else done.tree
            if done.tag not in _TAGS:
                tree = UnknownTag(done.tag)
            self._add(tree, done.anchor, self._values - done.values_before, event)
        elif isinstance(event, yaml.NodeEvent):
            self._values += 1
            if len(self._open) <= self._depth_of_lines:
                self._note_line(event)
            self._start(event)

    def _start(self, event: Any) -> None:
        top = self._open[-1]
        if isinstance(event, yaml.AliasEvent):
            self._add(self._expand(event), None, 0, event)
        elif isinstance(event, yaml.ScalarEvent):
            is_text = event.style or top.wants_key or event.tag in _TEXT_TAGS
            value = event.value if is_text else _resolve(event.value)
            self._add(value if event.tag in _TAGS else UnknownTag(event.tag), event.anchor, 1, event)
        elif len(self._open) > limits.NESTING:
            raise _malformed(event, limits.TOO_DEEP)
        else:
            tree: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(tree, event.anchor, self._values, event.tag))

    def _expand(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise _malformed(
                event, f"no anchor &{event.anchor} ends before this alias. If it is text, quote it."
            )
        tree, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > limits.ALIASED_VALUES:
            raise _malformed(
                event, f"aliases expand to over {limits.ALIASED_VALUES:,} values, which is the limit."
            )
        return tree

    def _add(self, value: object, anchor: str | None, size: int, event: Any) -> None:
        if anchor is not None:
            self._anchors[anchor] = value, size
        top = self._open[-1]
        if top.key is not None:
            key, top.key = top.key, None
            if key == _MERGE:
                top.merged = _merge_sources(value, event) | top.merged
                return
            if key in top.tree and top.tree[key] != value:
                self.stream.clashes.append(Clash(len(self.stream.documents), _line(event), key))
            top.tree[key] = value
        elif type(top.tree) is list:
            top.tree.append(value)
        elif isinstance(value, dict | list):
            raise _malformed(event, _UNRENDERED)
        else:
            top.key = str(value)

    def _note_line(self, event: Any) -> None:
        """A key's line stands for its value."""
        top = self._open[-1]
        if top.key is None:
            above = (len(level.tree) if level.key is None else level.key for level in self._open[:-1])
            self.lines[*above, getattr(event, "value", "") if top.wants_key else len(top.tree)] = _line(event)


def _merge_sources(value: object, event: Any) -> dict[str, object]:
    merged: dict[str, object] = {}
    for source in value if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise _malformed(event, "`<<` merges maps. Write an alias of a map, or a list of them.")
        merged = source | merged
    return merged


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _malformed(event: Any, message: str) -> Malformed:
    return Malformed(_line(event), message)


def _build(text: str, builder: _Builder) -> _Builder:
    try:
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            builder.feed(event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        advice = "Check the quotes, and indent with spaces."
        raise Malformed(line, f"this is not valid YAML: {error.problem}{context}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Malformed(line, f"this is not valid YAML: {error.reason}. Remove the character.") from None
    except RecursionError:  # Aliases of aliases nest without the text doing so.
        raise Malformed(None, limits.TOO_DEEP) from None
    return builder


def read_yaml(text: str) -> Stream:
    return _build(text, _Builder()).stream


class YamlLines:
    """Finds the line of a field, by parsing the text again."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._depth = 0
        self._lines: dict[FieldPath, int] = {}

    def line_of(self, address: FieldPath) -> int | None:
        """Return the line of the deepest part of `address` that is there."""
        if len(address) > self._depth:
            self._depth = len(address)
            self._lines = _build(self._text, _Builder(self._depth)).lines
        parts = (address[:length] for length in range(len(address), 0, -1))
        return next((self._lines[part] for part in parts if part in self._lines), None)
