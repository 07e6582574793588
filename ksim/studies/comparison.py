"""Differences between cases, paired by seed."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import groupby

import polars as pl

from ksim.api.errors import InputError, suggest
from ksim.studies.bounds import Reading
from ksim.studies.difference import Difference
from ksim.studies.difference_text import as_sentence, as_sheet
from ksim.studies.display import View
from ksim.studies.doubts import doubts_of_all, doubts_of_pair, why_censored
from ksim.studies.grid import Value, label_of, plain, text_of
from ksim.studies.measures import Gauge, Metrics
from ksim.studies.sources import Source, gather
from ksim.studies.study import Run, Sweep, gauges_for, is_comparable, read_bounds

_INTERVALS = {
    "fixed": "Every seed plays the same jobs of the trace, so the intervals cover ties and other draws, "
    "but not the choice of jobs. Set `trace.window` or `trace.resample` for that.",
    "window": "Each seed draws a window of the trace, so the intervals cover the choice of window. "
    "Windows may overlap: they speak for this trace, and not for others like it.",
    "resample": "Each seed resamples the trace, so the intervals cover which of its periods are played, "
    "and in which order.",
    "none": "The intervals cover what a seed draws: arrivals, runtimes, ties and the like.",
}
"""By what a seed draws of a trace."""


class Contrast:
    """The differences between the cases of a study, and the reasons to doubt them."""

    def __init__(self, study: Sweep, gauges: Sequence[Gauge], baseline: Value) -> None:
        self._study = study
        self.warnings: list[str] = []
        self.differences: list[Difference] = []
        self.samples = [kind for kind in _INTERVALS if any(kind in _samples(run) for run in study.runs)]

        @cache
        def read(run: Run, unschedulable: bool) -> dict[str, Reading | None]:
            return read_bounds(run, gauges, unschedulable=unschedulable)

        for case, base in _baselines(study, baseline).items():
            before, after = study.cases[base], study.cases[case]
            self.warnings += doubts_of_pair(before, after)
            sides = [
                {run.seed: read(run, _fits_fewer(run, others)) for run in runs}
                for runs, others in ((before, after), (after, before))
            ]
            for gauge in gauges:
                self._add(
                    case,
                    base,
                    gauge,
                    *({seed: row[gauge.name] for seed, row in side.items()} for side in sides),
                )
            if any(difference.bounds for difference in self.differences if difference.case == case):
                self.warnings += [*why_censored(before), *why_censored(after)]
        self.warnings = [*doubts_of_all(study), *dict.fromkeys(self.warnings)]

    def _add(
        self,
        case: str,
        base: str,
        gauge: Gauge,
        before: Mapping[int, Reading | None],
        after: Mapping[int, Reading | None],
    ) -> None:
        shared = [seed for seed in before if seed in after]
        old, new = (
            {seed: value for seed, value in side.items() if value is not None} for side in (before, after)
        )
        pairs = [seed for seed in shared if seed in old and seed in new]
        if (old or new) and any(value is None for value in (*before.values(), *after.values())):
            self.warnings.append(
                f"{gauge.name} has no value in some runs of {case} or {base}. They are left out."
            )
        if pairs or (old and new and not shared):
            readings = ([side[seed] for seed in pairs or side] for side in (old, new))
            self.differences.append(Difference.of(case, base, gauge, *readings, paired=bool(pairs)))

    def view(self) -> View:
        groups = [list(group) for _, group in groupby(self.differences, lambda difference: difference.case)]
        sentences = [as_sentence(self._title(group[0]), group) for group in groups] or [
            "These runs have no metric in common."
        ]
        if any(difference.seeds > 1 for difference in self.differences):
            sentences += [_INTERVALS[kind] for kind in self.samples]
        return View(sentences, [as_sheet(self._title(group[0]), group) for group in groups], self.warnings)

    def _title(self, difference: Difference) -> str:
        """Name the baseline by what sets it apart."""
        case, base = (self._study.cases[name][0].values for name in (difference.case, difference.baseline))
        apart = {key: value for key, value in base.items() if key not in case or case[key] != value}
        return f"{difference.case}, against {label_of(apart or base)}"


class Comparison:
    """Get one from `ksim.compare`. Print it, or read its `table`."""

    def __init__(self, contrast: Contrast) -> None:
        self._contrast = contrast
        self.warnings = contrast.warnings

    @property
    def table(self) -> pl.DataFrame:
        """A row for each case and metric. `low` and `high` bound the difference with 95% confidence."""
        rows = [
            (
                *(difference.case, difference.baseline, difference.gauge.name),
                *(difference.before, difference.after, difference.change.mean),
                *difference.interval,
                *(difference.seeds, difference.paired, difference.conclusion, difference.bounds is not None),
                ", ".join(self._contrast.samples) or None,
            )
            for difference in self._contrast.differences
        ]
        schema = pl.Schema(
            dict.fromkeys(("case", "baseline", "metric"), pl.String)
            | dict.fromkeys(("baseline_mean", "mean", "difference", "low", "high"), pl.Float64)
            | {"seeds": pl.Int64, "paired": pl.Boolean, "conclusion": pl.String}
            | {"censored": pl.Boolean, "trace_sample": pl.String}
        )
        return pl.DataFrame(rows, schema, orient="row")

    def __repr__(self) -> str:
        return self._contrast.view().text()

    def _repr_html_(self) -> str:
        return self._contrast.view().html()


def compare(
    *sources: Source | Mapping[str, Source], metrics: Metrics | None = None, baseline: Value = None
) -> Comparison:
    """Compare results, sweeps or their folders, or a dict of them by name, or the cases of one sweep.

    The baseline is the first, unless `baseline` names a case or a value of the first thing varied.
    Where more was varied, each case is compared with the baseline that is otherwise like it.
    """
    study = gather(*sources)
    if not is_comparable(study):
        raise InputError(
            "There is nothing to compare with. Give two runs, or a sweep with two finished cases."
        )
    return Comparison(Contrast(study, gauges_for(study, metrics), baseline))


def _baselines(study: Sweep, wanted: Value) -> dict[str, str]:
    """Return the baseline of each case that is not one itself."""
    cases = {name: runs[0].values for name, runs in study.cases.items() if runs}
    key = study.varied[0]
    levels = {name: text_of(values.get(key)) for name, values in cases.items()}
    level = next(iter(levels.values())) if wanted is None else text_of(plain(wanted))
    bases = [name for name in cases if levels[name] == level]
    if not bases and level not in cases:
        raise InputError(
            f"baseline: no finished case is named {level!r}. {suggest(level, {*cases, *levels.values()})}"
        )
    if len(bases) in (0, len(cases)):
        bases = bases[:1] or [level]
    conditions = {name: repr({**values, key: None}) for name, values in cases.items()}
    alike = {conditions[name]: name for name in bases}
    return {name: alike.get(conditions[name], bases[0]) for name in cases if name not in bases}


def _samples(run: Run) -> Collection[str]:
    """A stored result may not say."""
    return (run.summary["traces"].values() or ["none"]) if "traces" in run.summary else ()


def _fits_fewer(run: Run, others: Sequence[Run]) -> bool:
    """Jobs that can never fit are left out of both sides alike, but must not flatter a smaller cluster."""
    rivals = [other for other in others if other.seed == run.seed] or others
    own, *theirs = (each.summary["counts"].get("jobs_unschedulable", 0) for each in (run, *rivals))
    return own > min(theirs)
