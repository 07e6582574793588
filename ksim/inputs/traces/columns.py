"""What the readers of traces share."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from ksim.api.fields import quote
from ksim.api.scenario.data import Ints, Objects
from ksim.api.values.distributions import Floats
from ksim.api.values.quantity import parse_amount
from ksim.api.values.units import parse_number
from ksim.inputs.data.tables import Table

WHOLE_GPU = 1000
_SMALL_UNITS = ("m", "k", "Ki", "M", "Mi")


def amounts(table: Table, column: str, resource: str, unit: str = "", *, empty: float | None = None) -> Ints:
    whole = unit in _SMALL_UNITS
    return table.numbers(column, partial(parse_amount, resource), empty=empty, unit=unit, whole=whole).astype(
        np.int64
    )


def counts(
    table: Table, column: str, *, least: int = 0, most: int = 2**31, empty: float | None = None
) -> Ints:
    def parse(text: str) -> float:
        number = parse_number(text)
        if not (number.is_integer() and least <= number <= most):
            raise ValueError(f"got {quote(text)}. Write a whole number from {least} to {most}.")
        return number

    return table.numbers(column, parse, empty=empty, whole=True).astype(np.int64)


def objects(values: Iterable[object]) -> Objects:
    return np.fromiter(values, dtype=object)


def gpu_models(table: Table, column: str) -> Objects:
    return objects(tuple(dict.fromkeys(filter(None, text.split("|")))) for text in table.texts(column))


def names(table: Table, column: str) -> Objects:
    """A name that comes again gets a number, and a row with none is called by its place."""
    taken: dict[str, int] = {}
    for row, text in enumerate(table.texts(column)):
        name = given = text or f"job-{row}"
        while name in taken:
            taken[given] += 1
            name = f"{given}-{taken[given]}"
        taken[name] = 1
    return objects(taken)


def span(table: Table, start: Floats, end: Floats, end_column: str) -> Floats:
    table.refuse(end < start, end_column, "the job ends before it starts. Mend the times, or remove the row.")
    return np.round(end - start, 6)
