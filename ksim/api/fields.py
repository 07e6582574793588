"""Helpers for fields that ksim parses itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, JsonValue, ValidationError
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from ksim.api.base import UnknownField
from ksim.api.errors import suggest

FieldPath = tuple[str | int, ...]
"""Keys and list indexes, from some object down to one of its fields."""

_LONGEST_QUOTE = 60
_EXPECTED = {
    "bool": "true or false",
    "datetime": "a time such as 2025-01-31T09:00:00Z",
    "dataclass": "a map of `key: value` lines",
    "dict": "a map of `key: value` lines",
    "float": "a number",
    "int": "a whole number",
    "list": "a list",
    "mapping": "a map of `key: value` lines",
    "model": "a map of `key: value` lines",
    "string": "text",
    "tuple": "a list",
}


class FieldError(ValueError):
    """A mistake further down than the value being validated. `path` leads there."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(message)
        self.path = path


def quote(value: object) -> str:
    """Show a user's value in a message, briefly."""
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def as_field_error(error: ValueError) -> FieldError:
    """Return the place and the plain words of any failed validation."""
    if isinstance(error, FieldError):
        return error
    if isinstance(error, UnknownField):
        return FieldError((error.key,), str(error))
    if not isinstance(error, ValidationError):
        return FieldError((), str(error))
    first = error.errors(include_url=False)[0]
    path = tuple(key for key in first["loc"] if key != "[key]")
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, ValueError):
        inner = as_field_error(cause)
        return FieldError(path + inner.path, str(inner))
    return FieldError(path, _in_plain_words(first))


def _in_plain_words(error: ErrorDetails) -> str:
    kind, given = error["type"], error["input"]
    if kind == "missing":
        return "this field is required."
    if kind in ("literal_error", "enum"):
        known = [name.strip("'") for name in error["ctx"]["expected"].replace(" or ", ", ").split(", ")]
        return f"{quote(given)} is not allowed here. {suggest(str(given), known)}"
    if kind == "too_short":
        return "this may not be empty."
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"got {quote(given)}. Write {expected}."
    return f"got {quote(given)}. {error['msg'].replace('Input should', 'It must')}."


@contextmanager
def within(*path: str | int) -> Iterator[None]:
    """Place any mistake found in the block under `path`."""
    try:
        yield
    except ValueError as error:
        inner = as_field_error(error)
        raise FieldError(path + inner.path, str(inner)) from None


def checked_map(
    value: object, *, required: Iterable[str] = (), optional: Iterable[str] = ()
) -> dict[str, object]:
    """Return `value`, which must be a map with these keys and no others."""
    known = [*required, *optional]
    if not isinstance(value, dict):
        raise ValueError(f"got {quote(value)}. Write a map with the keys {', '.join(known)}.")
    for key in value:
        if key not in known:
            raise UnknownField(str(key), known)
    for key in required:
        if key not in value:
            raise FieldError((key,), "this field is required.")
    return value


@dataclass(frozen=True, eq=False)
class Parsed:
    """In `Annotated`, names the function that reads a field, and the JSON Schema that editors get."""

    parse: Callable[[object], object]
    schema: Mapping[str, JsonValue]

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.parse)

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return dict(self.schema)
