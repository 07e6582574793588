"""Runs that belong together, and their table."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from ksim.api.errors import InputError
from ksim.api.phrases import counted
from ksim.results import Result
from ksim.results.files import inside
from ksim.results.store import read_summary
from ksim.results.summary import Summary
from ksim.studies import folder
from ksim.studies.bounds import Reading, is_at_risk, mark, worst_values
from ksim.studies.display import Sheet, View, some
from ksim.studies.grid import Value, label_of, text_of
from ksim.studies.intervals import estimate
from ksim.studies.measures import Gauge, Metrics, diverse_first, gauges_of, usual_gauges, values_in

UNFINISHED = "Not run yet. Start the sweep again to resume."

_USUAL_METRICS = 4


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
            place = inside(Path(path).absolute(), f"{folder.RUNS}/{entry.folder}")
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
        rows = [{} if run.error else values_in(run.summary) for run in self._all]
        names = dict.fromkeys(name for row in rows for name in row)
        return self._keys().with_columns(
            pl.Series(
                "passed", [None if run.error else run.summary["passed"] for run in self._all], pl.Boolean
            ),
            *(pl.Series(name, [row.get(name) for row in rows], pl.Float64) for name in names),
            pl.Series("error", [run.error for run in self._all], pl.String),
        )

    def measure(self, metrics: Metrics) -> pl.DataFrame:
        """Like `table`, with these metrics alone: names, or a dict of names or of functions of a Result."""
        gauges = gauges_of(metrics)
        rows = [{} if run.error else read_gauges(run, gauges) for run in self._all]
        return self._keys().with_columns(
            pl.Series(gauge.name, [row.get(gauge.name) for row in rows], pl.Float64) for gauge in gauges
        )

    @property
    def warnings(self) -> list[str]:
        """Those of all runs, each once."""
        return list(dict.fromkeys(warning for run in self.runs for warning in run.summary["warnings"]))

    def _keys(self) -> pl.DataFrame:
        return pl.DataFrame(
            [
                pl.Series("case", [run.case for run in self._all], pl.String),
                *(_column(key, [run.values.get(key) for run in self._all]) for key in self.varied),
                pl.Series("seed", [run.seed for run in self._all], pl.Int64),
            ]
        )

    def __repr__(self) -> str:
        return view_of(self).text()

    def _repr_html_(self) -> str:
        return view_of(self).html()


def read_gauges(run: Run, gauges: Iterable[Gauge]) -> dict[str, float | None]:
    known, result = values_in(run.summary), None
    values = {}
    for name, _, how in gauges:
        if how is None or (isinstance(how, str) and how in known):
            value = known.get(how or name)
        else:
            result = result or run.result
            value = result.metric(how) if isinstance(how, str) else how(result)
        values[name] = None if value is None or math.isnan(value) else float(value)
    return values


def read_bounds(
    run: Run, gauges: Sequence[Gauge], *, unschedulable: bool = False
) -> dict[str, Reading | None]:
    at_risk = is_at_risk(run.summary, gauges)
    worst = worst_values(run.result, gauges, unschedulable=unschedulable) if at_risk else {}
    return {
        name: None if value is None else Reading.of(value, worst.get(name, value))
        for name, value in read_gauges(run, gauges).items()
    }


def is_comparable(study: Sweep) -> bool:
    return sum(map(bool, study.cases.values())) > 1


def gauges_for(study: Sweep, metrics: Metrics | None) -> list[Gauge]:
    return gauges_of(metrics) if metrics else usual_gauges(run.summary for run in study.runs)


def telling_gauges(study: Sweep, metrics: Metrics | None) -> list[Gauge]:
    """Return the metrics asked for, or else the first few that differ between runs."""
    gauges = gauges_for(study, metrics)
    if metrics:
        return gauges
    rows = [read_gauges(run, gauges) for run in study.runs]
    differing = [gauge for gauge in gauges if len({row[gauge.name] for row in rows}) > 1]
    return diverse_first(differing or gauges)[:_USUAL_METRICS]


def view_of(study: Sweep, metrics: Metrics | None = None) -> View:
    """Its first sentence counts the runs, and the others tell of those that failed."""
    gauges = telling_gauges(study, metrics)
    judged = any(run.summary["expectations"] for run in study.runs)
    heads = ["Case", "Seeds", *(["Expect holds"] if judged else []), *(gauge.name for gauge in gauges)]
    rows = []
    for case, runs in study.cases.items():
        values = [read_bounds(run, gauges) for run in runs]
        held = [f"{sum(run.summary['passed'] for run in runs)} of {len(runs)}"] if judged else []
        means = [_mean(gauge, [row[gauge.name] for row in values]) for gauge in gauges]
        rows.append([case, str(len(runs)), *held, *means])
    planned = counted(len(study.runs) + len(study.failures), "run")
    opening = f"{len(study.runs):,} of {planned} finished, in {counted(len(rows), 'case')}."
    sheet = Sheet("Means over seeds, with 95% intervals", heads, rows)
    return View([opening, *_failure_sentences(study.failures)], [sheet], study.warnings)


def _failure_sentences(failures: Iterable[Run]) -> list[str]:
    by_error: dict[str | None, list[str]] = {}
    for run in failures:
        by_error.setdefault(run.error, []).append(f"{run.case} (seed {run.seed})")
    return [f"No result for {some(runs)}: {error}" for error, runs in by_error.items()]


def _mean(gauge: Gauge, values: Sequence[Reading | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "none"
    text = mark(known) + gauge.spread(*estimate([reading.value for reading in known]))
    return text if len(known) == len(values) else f"{text} (of {counted(len(known), 'seed')})"


def _column(name: str, values: Sequence[Value]) -> pl.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({bool}, {int}, {float}, {int, float}):
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [None if value is None else text_of(value) for value in values], pl.String)


def all_passed(runs: Iterable[Run]) -> bool:
    return all(run.summary["passed"] for run in runs)
