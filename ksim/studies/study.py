"""Runs that belong together, and their table."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from ksim.api.errors import InputError
from ksim.api.metrics import parse_metric
from ksim.results import Result
from ksim.results.store import read_summary
from ksim.results.summary import Summary
from ksim.studies import folder
from ksim.studies.grid import VARIANT, Value, label_of, short_names, text_of

Measure = Callable[[Result], float | None]
Metrics = Iterable[str] | Mapping[str, str | Measure]

UNFINISHED = "Not run yet. Start the sweep again to resume."


@dataclass(frozen=True, eq=False)
class Run:
    """One case with one seed."""

    values: Mapping[str, Value]
    """The variant, and the value at each varied path."""
    seed: int
    _source: Path | Result = field(repr=False)
    error: str | None = None
    """Why it has no result."""
    _keeps_folder: object = field(default=None, repr=False)

    @property
    def case(self) -> str:
        return label_of(self.values)

    @property
    def folder(self) -> Path | None:
        return self._source if isinstance(self._source, Path) else None

    @property
    def result(self) -> Result:
        """Read from disk at each use, so that a large sweep is never all in memory."""
        if self.error is not None:
            raise InputError(f"{self.case}, seed {self.seed} has no result: {self.error}")
        return Result.open(self._source) if isinstance(self._source, Path) else self._source

    @cached_property
    def summary(self) -> Summary:
        return read_summary(self.folder) if self.folder and self.error is None else self.result.summary


class Sweep:
    """Get one from `ksim.sweep` or `Sweep.open`."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._all = tuple(runs)
        self.runs = tuple(run for run in self._all if run.error is None)
        """The runs that have a result, in the order of the grid."""
        self.failures = tuple(run for run in self._all if run.error is not None)
        """The others, each with its `error`."""
        self.varied = tuple(dict.fromkeys(key for run in self._all for key in run.values))
        """The columns that tell cases apart."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Sweep":
        """Read a sweep's folder, also one that is still running or was stopped."""
        runs = []
        for entry in folder.read_manifest(Path(path)).runs:
            place = Path(path).absolute() / folder.RUNS / entry.folder
            runs.append(
                Run(entry.values, entry.seed, place, None if place.is_dir() else entry.error or UNFINISHED)
            )
        return cls(runs)

    @cached_property
    def cases(self) -> dict[str, list[Run]]:
        """The finished runs of each case, by its name."""
        cases: dict[str, list[Run]] = {run.case: [] for run in self._all}
        for run in self.runs:
            cases[run.case].append(run)
        return cases

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row for each run: its case, its seed, `passed`, the summary's metrics, and `error`."""
        names = dict.fromkeys(name for run in self.runs for name in run.summary["metrics"])
        rows = [{} if run.error else run.summary["metrics"] for run in self._all]
        return self._keys().with_columns(
            pl.Series(
                "passed", [None if run.error else run.summary["passed"] for run in self._all], pl.Boolean
            ),
            *(pl.Series(name, [row.get(name) for row in rows], pl.Float64) for name in names),
            pl.Series("error", [run.error for run in self._all], pl.String),
        )

    def measure(self, metrics: Metrics) -> pl.DataFrame:
        """Like `table`, with these metrics alone: names, or a dict of names or of functions of a Result."""
        named = name_metrics(metrics)
        rows = [{} if run.error else read_metrics(run, named) for run in self._all]
        return self._keys().with_columns(
            pl.Series(name, [row.get(name) for row in rows], pl.Float64) for name in named
        )

    def _keys(self) -> pl.DataFrame:
        return pl.DataFrame(
            [
                pl.Series("case", [run.case for run in self._all], pl.String),
                *(_column(key, [run.values.get(key) for run in self._all]) for key in self.varied),
                pl.Series("seed", [run.seed for run in self._all], pl.Int64),
            ]
        )

    def __repr__(self) -> str:
        return f"<Sweep: {len(self.cases)} cases, {len(self.runs)} of {len(self._all)} runs finished>"


def _column(name: str, values: Sequence[Value]) -> pl.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({bool}, {int}, {float}, {int, float}):
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [None if value is None else text_of(value) for value in values], pl.String)


def name_metrics(metrics: Metrics) -> dict[str, str | Measure]:
    metrics = [metrics] if isinstance(metrics, str) else metrics
    named: dict[str, str | Measure] = (
        dict(metrics) if isinstance(metrics, Mapping) else {m: m for m in metrics}
    )
    for how in named.values():
        try:
            if not callable(how):
                parse_metric(how)
        except ValueError as error:
            raise InputError(f"metric: {error}") from None
    return named


def read_metrics(run: Run, metrics: Mapping[str, str | Measure]) -> dict[str, float | None]:
    known, result = run.summary["metrics"], None
    values = {}
    for name, how in metrics.items():
        if isinstance(how, str) and how in known:
            values[name] = known[how]
        else:
            result = result or run.result
            value = result.metric(how) if isinstance(how, str) else how(result)
            values[name] = None if value is None else float(value)
    return values


Source = Sweep | Result | str | os.PathLike[str]


def is_sweep(path: str | os.PathLike[str]) -> bool:
    return Path(path, folder.MANIFEST).is_file()


def gather(sources: Sequence[Source] | Mapping[str, Source]) -> Sweep:
    """Make one Sweep of runs and sweeps. Where there are several, each is a variant."""
    if isinstance(sources, Mapping):
        named = dict(sources)
    elif len(sources) == 1:
        return _as_sweep(sources[0])
    else:
        paths = [
            Path(f"#{n}" if isinstance(one, Sweep | Result) else one) for n, one in enumerate(sources, 1)
        ]
        named = dict(zip(short_names(paths), sources, strict=True))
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
