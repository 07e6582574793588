"""What `compare`, `plot` and `report` take: results, sweeps or their folders, made into one Sweep."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ksim.results import Result
from ksim.results.store import read_summary
from ksim.studies import folder
from ksim.studies.grid import VARIANT, short_names
from ksim.studies.study import Run, Sweep

Source = Sweep | Result | str | os.PathLike[str]


def is_sweep(path: str | os.PathLike[str]) -> bool:
    return folder.SWEEP.is_at(path)


def gather(*sources: Source | Mapping[str, Source]) -> Sweep:
    """Make one Sweep of runs and sweeps. Where there are several, or they are named, each is a variant."""
    if len(sources) == 1 and not isinstance(sources[0], Mapping):
        return _as_sweep(sources[0])
    named = {
        name: source for given in sources if isinstance(given, Mapping) for name, source in given.items()
    }
    plain = [source for source in sources if not isinstance(source, Mapping)]
    paths = [
        Path(f"#{n}" if isinstance(source, Sweep | Result) else source) for n, source in enumerate(plain, 1)
    ]
    named = dict(zip(short_names(paths), plain, strict=True)) | named
    studies = {name: _as_sweep(source) for name, source in named.items()}
    return Sweep(
        _under(name, run) for name, study in studies.items() for run in (*study.runs, *study.failures)
    )


def _under(name: str, run: Run) -> Run:
    variant = f"{name}/{run.values[VARIANT]}" if VARIANT in run.values else name
    return replace(run, values={VARIANT: variant} | {**run.values, VARIANT: variant})


def _as_sweep(source: Source) -> Sweep:
    if isinstance(source, Sweep):
        return source
    if isinstance(source, Result):
        return Sweep([Run({}, source.summary["seed"], source)])
    if is_sweep(source):
        return Sweep.open(source)
    return Sweep([Run({}, read_summary(source)["seed"], Path(source))])
