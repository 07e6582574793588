"""JSON to plain trees: one value, or several in a row as `jq` prints them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic_core import from_json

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
    """Return None unless it is one large value and nothing else. Equal strings are shared, to save memory."""
    if len(data) >= _LARGEST_HAND_MADE:
        with suppress(ValueError):
            return Stream([from_json(data)])
    return None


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
