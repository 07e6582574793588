"""A plugin's arguments, from what a configuration gives to its `Args`."""

from collections.abc import Mapping

from pydantic import ValidationError

from ksim.api.base import Model, UnknownField
from ksim.api.errors import suggest
from ksim.api.fields import FieldError, FieldPath
from ksim.scheduler.framework.interface import PluginArgs


def parse_arguments(model: type[PluginArgs], given: Mapping[str, object]) -> PluginArgs:
    """Return them, or raise a FieldError for the first mistake."""
    fields = {key: value for key, value in given.items() if key not in ("apiVersion", "kind")}
    try:
        args = model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "literal_error":
            options = str(first["ctx"]["expected"]).replace(" or ", ", ").replace("'", "").split(", ")
            message = f"unknown value {first['input']!r}. {suggest(str(first['input']), options)}"
        raise FieldError(first["loc"], message) from None
    _refuse_unknown_fields(args, fields, ())
    return args


def _refuse_unknown_fields(parsed: object, given: object, path: FieldPath) -> None:
    """The models that arguments share with pods, such as an affinity, would pass over them."""
    if isinstance(parsed, Model) and isinstance(given, dict):
        names = {field.alias or name: name for name, field in type(parsed).model_fields.items()}
        for key, value in given.items():
            if key not in names and key not in names.values():
                raise FieldError(path, str(UnknownField(key, list(names))))
            _refuse_unknown_fields(getattr(parsed, names.get(key) or key), value, (*path, key))
    elif isinstance(parsed, tuple) and isinstance(given, list):
        for index, (model, value) in enumerate(zip(parsed, given, strict=False)):
            _refuse_unknown_fields(model, value, (*path, index))
