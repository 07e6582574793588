"""`load`, and what works on a loaded Scenario."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ksim.api.errors import InputError
from ksim.api.scenario.loaded import Scenario
from ksim.inputs.assembly import Assembly
from ksim.inputs.compose.settings import Settings, parse_settings
from ksim.inputs.read.sources import Disk, Source, absolute, from_python, from_stdin
from ksim.inputs.recipe import Layer, recipe_of

_WALKED_QUICKLY = 500_000

Input = str | os.PathLike[str] | Mapping[str, object] | Iterable["Input"]


def load(*inputs: Input, set: Settings = (), seed: int | None = None, strict: bool = False) -> Scenario:
    """Read Kubernetes objects and Scenarios. Later input goes over earlier.

    An input is a file, a folder, `-` for standard input, a dict, or a list of those. `set` holds
    `PATH=VALUE` texts, or maps paths to values. `strict` makes warnings errors. Bad input raises InputError.
    """
    return _build((_layer(inputs, set, seed),), Disk(), strict=strict)


def derive(scenario: Scenario, *more_inputs: Input, set: Settings = ()) -> Scenario:
    """Lay more input and settings over a Scenario. Only files that it has not read yet need be there."""
    recipe = recipe_of(scenario)
    return _build(
        (*recipe.layers, _layer(more_inputs, set, None)), recipe.disk.copy(), strict=scenario.strict
    )


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsing makes millions of objects and no garbage, and the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _WALKED_QUICKLY and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # This makes them old without a walk.
        if was_enabled:
            gc.enable()


def _build(layers: tuple[Layer, ...], disk: Disk, *, strict: bool) -> Scenario:
    with collector_paused():
        return Assembly(layers, disk).finish(strict=strict)


def _layer(inputs: Iterable[Input], settings: Settings, seed: int | None) -> Layer:
    seeded = parse_settings({} if seed is None else {"seed": seed})
    given = (_capture(source, number) for number, source in enumerate(_flattened(inputs), 1))
    return Layer(tuple(given), parse_settings(settings) + seeded)


def _flattened(inputs: Iterable[Input]) -> Iterator[str | os.PathLike[str] | Mapping[str, object]]:
    for given in inputs:
        if isinstance(given, str | os.PathLike | Mapping):
            yield given
        elif isinstance(given, Iterable) and not isinstance(given, bytes):
            yield from _flattened(given)
        elif given is not None:
            raise InputError(
                f"a {type(given).__name__} is not an input. Give a path, a dict, or a list of them."
            )


def _capture(given: str | os.PathLike[str] | Mapping[str, object], number: int) -> Source | Path:
    if isinstance(given, Mapping):
        return from_python(f"input {number}", given)
    if given == "":
        raise InputError("the name of an input is empty. Give a file, a folder, or - for standard input.")
    return from_stdin() if given == "-" else absolute(Path.cwd(), given)
