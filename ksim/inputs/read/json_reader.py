"""JSON to plain trees: one value, or several in a row as `jq` prints them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from json.decoder import JSONArray, JSONObject  # type: ignore[attr-defined]
from typing import Any

from ksim.api.fields import FieldPath
from ksim.inputs import limits
from ksim.inputs.read.syntax import Clash, Malformed, Stream

_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,:]*")
# Looking for duplicate keys halves the parser's speed, and nobody edits a larger file by hand.
_LARGEST_HAND_MADE = 4 * 2**20


_TOKENS = re.compile(
    r"""\s*[\[{](?:[\s\[\]{}:]++|,(?!\s*[\]}])|"(?:[^"\\\n]++|\\.)*+"|-?\d[\d.]*+(?:e[+-]?\d+)?|true|false|null)*+"""
)
_OPENING = 2**16


def is_json(text: str) -> bool:
    """For a file whose name does not say. YAML may begin with a brace too."""
    end = text.find("\n", _OPENING)
    return bool(_TOKENS.fullmatch(text, 0, end if end > 0 else len(text))) and "\n---" not in text


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def read_large_json(data: bytes) -> Stream | None:
    """Return None unless it is one large map and nothing else, as a dump is."""
    if len(data) >= _LARGEST_HAND_MADE and data.startswith(b"{"):
        with suppress(ValueError, RecursionError):
            text = data.decode()
            tree, end = JSONObject((text, 1), True, _ListReader().member, None, None)
            if _skip(_SPACE, text, end) == len(text):
                return Stream([tree])
    return None


class _ListReader:
    """Reads one item at a time. A dump's neighbours are mostly alike, and sharing saves gigabytes."""

    def __init__(self) -> None:
        self._decode = json.JSONDecoder().raw_decode
        self._last: object = None

    def member(self, text: str, position: int) -> Any:
        if text.startswith("[", position):
            return JSONArray((text, position + 1), self._item)
        return self._decode(text, position)

    def _item(self, text: str, position: int) -> tuple[object, int]:
        item, end = self._decode(text, position)
        self._last = _sharing(item, self._last)
        return self._last, end


def _sharing(new: Any, old: Any) -> Any:
    """Return `new`, made of the keys and parts of `old` where they are equal."""
    if type(new) is dict and type(old) is dict:
        if new.keys() != old.keys():
            return new | {key: _sharing(value, old[key]) for key, value in new.items() if key in old}
        shared = old
        for key, before in old.items():
            if (value := new[key]) != before:
                if shared is old:
                    shared = old.copy()
                shared[key] = value if type(value) is str else _sharing(value, before)
        return shared
    if new == old:
        return old
    if type(new) is list and type(old) is list:
        new[: len(old)] = map(_sharing, new, old)
    return new


def read_json(text: str) -> Stream:
    hand_made = len(text) < _LARGEST_HAND_MADE
    stream = Stream()

    def noting_clashes(pairs: list[tuple[str, object]]) -> dict[str, object]:
        tree = dict(pairs)
        if len(tree) < len(pairs):
            stream.clashes += [Clash(len(stream.documents), None, k) for k, v in pairs if tree[k] != v]
        return tree

    decoder = json.JSONDecoder(object_pairs_hook=noting_clashes if hand_made else None)
    try:
        position = 0
        while (position := _skip(_SPACE, text, position)) < len(text):
            document, position = decoder.raw_decode(text, position)
            stream.documents.append(document)
    except json.JSONDecodeError as error:
        raise Malformed(
            error.lineno, f"this is not valid JSON: {error.msg} (column {error.colno})."
        ) from None
    except ValueError:
        raise Malformed(None, "a number has thousands of digits. Shorten it.") from None
    except RecursionError:
        raise Malformed(None, limits.TOO_DEEP) from None
    return stream


def _members(text: str, position: int, *, keyed: bool) -> Iterator[tuple[str | int, int]]:
    """Yield the key or index of each member from `position` on, and where its value starts."""
    decode = json.JSONDecoder().raw_decode
    index = 0
    while (position := _skip(_SEPARATOR, text, position)) < len(text) and text[position] not in "]}":
        key: str | int = index
        if keyed:
            key, position = decode(text, position)
            position = _skip(_SEPARATOR, text, position)
        yield key, position
        position = decode(text, position)[1]
        index += 1


class JsonLines:
    """Finds the line on which a part of a JSON text begins."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._members: dict[int, dict[str | int, int]] = {}
        """By the position at which a map or list opens. The row of documents opens at -1."""

    def line_of(self, address: FieldPath) -> int:
        """Return the line of the deepest part of `address` that is there."""
        text, found = self._text, -1
        for key in address:
            opening = text[found] if found >= 0 else "["
            if opening in "[{" and found not in self._members:
                self._members[found] = dict(_members(text, found + 1, keyed=opening == "{"))
            if key not in self._members.get(found, ()):
                break
            found = self._members[found][key]
        return text.count("\n", 0, max(found, 0)) + 1
