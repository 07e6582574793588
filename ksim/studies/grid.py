"""The cases and seeds of a study."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from ksim.api.errors import InputError
from ksim.api.scenario.loaded import Scenario
from ksim.inputs import derive
from ksim.inputs.loader import Input
from ksim.inputs.redaction import is_saved

MOST_CASES = 10_000
MOST_RUNS = 100_000
VARIANT = "variant"

_AMOUNT = re.compile(r"(-?\d{1,12}(?:\.\d{1,6})?) ?([A-Za-z%/]*)", re.ASCII)

Value = str | int | float | bool | None
Seeds = int | Iterable[int]
Variants = Mapping[str, Input] | Sequence[Input]


@dataclass(frozen=True)
class Case:
    """One point of the grid."""

    values: Mapping[str, Value]
    scenario: Scenario


def label_of(values: Mapping[str, Value]) -> str:
    """Name a case as its options would be typed."""
    words = [text_of(value) if key == VARIANT else f"{key}={text_of(value)}" for key, value in values.items()]
    return ", ".join(words) or "as given"


def text_of(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def split_unit(text: str) -> tuple[Decimal, str] | None:
    """Return 20 and `/min` for `20/min`."""
    match = _AMOUNT.fullmatch(text.strip())
    return match and (Decimal(match[1]), match[2])


def seeds_of(scenario: Scenario, seeds: Seeds) -> list[int]:
    """A number counts up from the scenario's own seed."""
    if isinstance(seeds, int | np.integer):
        seeds = range(scenario.spec.seed, scenario.spec.seed + seeds)
    listed = (
        [plain(seed) for seed in itertools.islice(seeds, MOST_RUNS + 1)]
        if isinstance(seeds, Iterable)
        else []
    )
    whole = [seed for seed in listed if isinstance(seed, int) and 0 <= seed < 2**63]
    if not listed or len(set(whole)) < len(listed):
        raise InputError("seeds: write how many, 1 or more, or a list of different whole numbers from 0 up.")
    _check_size(1, len(whole))
    return whole


def cases_of(
    scenario: Scenario, vary: Mapping[str, Iterable[object]], variants: Variants, seeds: int
) -> list[Case]:
    """Return each variant with each combination of values, all validated."""
    axes = {path: _axis(path, values) for path, values in vary.items()}
    named = _named(variants)
    _check_size(max(len(named), 1) * math.prod(map(len, axes.values())), seeds)
    bases: list[tuple[dict[str, Value], list[Input]]] = [
        ({VARIANT: name}, [more]) for name, more in named.items()
    ]
    labels = {path: _labels(path, values) for path, values in axes.items()}
    return [
        case_of(
            scenario, dict(zip(axes, point, strict=True)), values | dict(zip(axes, shown, strict=True)), more
        )
        for values, more in bases or [({}, [])]
        for point, shown in zip(
            itertools.product(*axes.values()), itertools.product(*labels.values()), strict=True
        )
    ]


def case_of(
    scenario: Scenario, point: Mapping[str, object], values: Mapping[str, Value], more: Sequence[Input] = ()
) -> Case:
    """`values` name the case, and `point` is set."""
    try:
        derived = derive(scenario, *more, set=point) if values else scenario
    except InputError as error:
        raise InputError(f"{label_of(values)}: {error}") from None
    if derived.spec.seed != scenario.spec.seed:
        raise InputError(f"{label_of(values)}: all cases share their seeds. Choose them with `seeds`.")
    return Case(values, derived)


def _check_size(cases: int, seeds: int) -> None:
    if cases > MOST_CASES or cases * seeds > MOST_RUNS:
        raise InputError(
            f"This study is too large: the most is {MOST_CASES:,} cases, and {MOST_RUNS:,} runs in all. "
            "Use fewer values or seeds, or split it."
        )


def _axis(path: str, values: Iterable[object]) -> list[object]:
    many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    listed = [plain(value) for value in itertools.islice(values, MOST_CASES + 1)] if many else []
    if not listed:
        raise InputError(f"vary: {path} needs a list of one value or more.")
    if isinstance(values, set | frozenset):
        listed.sort(
            key=lambda value: (0, value, "") if isinstance(value, int | float) else (1, 0, str(value))
        )
    _refuse_repeats([text_of(_as_value(value)) for value in listed], f"vary: {path} has the value")
    return listed


def _named(variants: Variants) -> dict[str, Input]:
    if isinstance(variants, Mapping):
        return {str(name): more for name, more in variants.items()}
    listed = [variants] if isinstance(variants, str | Path) else list(variants)
    paths = [
        Path(more) if isinstance(more, str | Path) else Path(f"variant-{n}")
        for n, more in enumerate(listed, 1)
    ]
    return dict(zip(short_names(paths), listed, strict=True))


def short_names(paths: Sequence[Path]) -> list[str]:
    """Return the last part of each path, or the whole paths where that would not tell them apart."""
    names = [path.stem if path.is_file() else path.resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [path.as_posix() for path in paths]
    _refuse_repeats(names, "The list has")
    return names


def _refuse_repeats(names: Sequence[str], opening: str) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{opening} {name} more than once. Give it once.")


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _labels(path: str, values: Sequence[object]) -> list[Value]:
    """Return what names each case, and so is saved. A value that a run does not read goes by its place."""
    as_json = json.loads(json.dumps(values, default=_as_json))
    return [
        _as_value(value) if is_saved(path, value) else f"#{place}" for place, value in enumerate(as_json, 1)
    ]


def hidden_where_unread(path: str, values: Sequence[Value]) -> dict[Value, Value]:
    """Return what to show for each value of a saved sweep. An earlier ksim saved unread ones too."""

    def is_shown(value: Value) -> bool:
        if isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(ValueError):
                return is_saved(path, json.loads(value))
        return path == VARIANT or value is None or is_saved(path, value)

    different = enumerate(dict.fromkeys(values), 1)
    return {value: value if is_shown(value) else f"#{place}" for place, value in different}


def _as_value(value: object) -> Value:
    if value is None or isinstance(value, str | int | float):
        return value
    return json.dumps(value, default=str, ensure_ascii=False)


def _as_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
