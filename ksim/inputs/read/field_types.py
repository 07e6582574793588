"""What a model expects at each place in a tree."""

from functools import cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel


def plain(annotation: Any) -> Any:
    """Strip `Annotated` and `| None`. A choice among several types gives None."""
    if get_origin(annotation) is Annotated:
        return plain(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        options = [option for option in get_args(annotation) if option is not type(None)]
        return plain(options[0]) if len(options) == 1 else None
    return annotation


def is_model(annotation: Any) -> bool:
    return get_origin(annotation) is None and hasattr(annotation, "__pydantic_fields__")


@cache
def fields_of(model: type[BaseModel]) -> dict[str, Any]:
    """Return the plain type of each field, by the name that users write."""
    return {field.alias or name: plain(field.annotation) for name, field in model.__pydantic_fields__.items()}
