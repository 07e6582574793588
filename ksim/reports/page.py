"""`ksim.report`: which page is made of what, and where it goes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ksim.api.errors import InputError
from ksim.checks import folder as checks
from ksim.checks.verdict import Check
from ksim.reports.advice_page import of_advice
from ksim.reports.check_page import of_check
from ksim.reports.rendering import render
from ksim.reports.run_page import of_run
from ksim.reports.study_page import of_study
from ksim.results.files import note_derived, write_file
from ksim.results.store import read_checksums
from ksim.studies.folder import RUNS
from ksim.studies.grid import hidden_where_unread
from ksim.studies.measures import Metrics
from ksim.studies.rightsizing import Advice
from ksim.studies.rightsizing.advice import ADVICE, open_advice
from ksim.studies.sources import Source, gather
from ksim.studies.study import Sweep, is_comparable

T = TypeVar("T")


def report(
    *sources: Source | Mapping[str, Source] | Check | Advice,
    out: str | os.PathLike[str],
    metrics: Metrics | None = None,
    baseline: str | float | None = None,
) -> Path:
    """Write a page on a result, a check, advice, or what `ksim.compare` takes, to the file `out`."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: the report is one file. Give a name that ends in .html.")
    folders = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    runs: list[Source | Mapping[str, Source]] = []
    for source in map(_opened, sources):
        if not isinstance(source, Check | Advice):
            runs.append(source)
        elif sources[1:] or metrics or baseline is not None:
            hint = " To compare two, use `ksim check --base`." if isinstance(source, Check) else ""
            raise InputError(f"A check or advice is reported alone, with no metric or baseline.{hint}")
        else:
            page = of_check(source) if isinstance(source, Check) else of_advice(source)
            return _write(path, render(page), folders)
    study = _without_unread_values(gather(*runs))
    if not study.runs:
        raise InputError("No run has finished, so there is nothing to report.")
    if baseline is not None and not is_comparable(study):
        raise InputError("baseline: there is only one case. Leave it out, or give more to compare.")
    alone = len(study.runs) == 1 and not study.failures and not metrics
    page = of_run(study.runs[0]) if alone else of_study(study, metrics, baseline)
    folders = [run.folder.resolve() for run in study.runs if run.folder]
    # An earlier ksim named revisions by a digest of the template, which would confirm a guessed password.
    html = render(page, hide_digests=not all(map(read_checksums, folders)))
    sweeps = [folder.parent.parent for folder in folders if folder.parent.name == RUNS]
    return _write(path, html, folders + sweeps)


def _opened(source: T) -> T | Check | Advice:
    if not isinstance(source, str | os.PathLike):
        return source
    folder = Path(source)
    if checks.CHECK.is_at(folder):
        return checks.CHECK.read(folder, Check)
    return open_advice(folder) if ADVICE.is_at(folder) else source


def _write(path: Path, html: str, homes: list[Path]) -> Path:
    """A page in the folder of what it shows is noted there, so that it goes when that is replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, html.encode(errors="replace"))
    if (home := path.parent.resolve()) in map(Path.resolve, homes):
        note_derived(home, [path])
    return path


def _without_unread_values(study: Sweep) -> Sweep:
    runs = (*study.runs, *study.failures)
    shown = {path: hidden_where_unread(path, [run.values.get(path) for run in runs]) for path in study.varied}
    if all(old == new for values in shown.values() for old, new in values.items()):
        return study
    return Sweep(
        replace(run, values={path: shown[path][value] for path, value in run.values.items()}) for run in runs
    )
