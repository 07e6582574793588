"""Runs a grid."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from ksim.api.phrases import counted
from ksim.api.scenario.loaded import Scenario
from ksim.results.files import DERIVED, locked, remove_derived, write_file
from ksim.scheduler import PluginSource
from ksim.studies import folder
from ksim.studies.display import some
from ksim.studies.grid import Seeds, Variants, cases_of, seeds_of
from ksim.studies.plugins import Plugins
from ksim.studies.progress import tell
from ksim.studies.runner import PlannedRun, Runner, StudyFolder
from ksim.studies.study import Sweep
from ksim.studies.workers import open_workers


def sweep(
    scenario: Scenario,
    *,
    vary: Mapping[str, Iterable[object]] | None = None,
    variants: Variants = (),
    seeds: Seeds = 1,
    plugins: Iterable[PluginSource] = (),
    jobs: int | None = None,
    cluster: str | None = None,
    out: str | Path | None = None,
) -> Sweep:
    """Run each variant, with each combination of values, with each seed.

    `vary` gives the values for each path. `variants` are inputs to lay over it, in a list or by name.
    `seeds` is how many, counting up from the scenario's, or a list. `jobs` is the number of local processes:
    by default one for each core, and with 1 this process. `cluster` is the address of a Dask scheduler.
    With `out`, runs are kept in that folder as they end, and those that it already holds are not run again.
    """
    seeds = seeds_of(scenario, seeds)
    cases = cases_of(scenario, vary or {}, variants, len(seeds))
    home, held = StudyFolder(out), Plugins(plugins)
    with open_workers(jobs, cluster) as workers:
        runner = Runner(home, workers, held)
        planned = runner.plan(cases, seeds)
        runner.check(planned)
        with locked(home.path):
            _tell_of_reuse(planned)
            _write_index(planned, runner.study(planned), home.path)
            try:
                runner.play(planned, "Running")
            finally:
                study = runner.study(planned)
                _write_index(planned, study, home.path)
    return study


def _tell_of_reuse(planned: Sequence[PlannedRun]) -> None:
    if reused := sum(run.error is None for run in planned):
        tell(f"Reusing {reused:,} of {counted(len(planned), 'run')}, which the folder already holds.")
    if changed := sorted({path for run in planned for path in run.changed_files}):
        tell(f"Running again, since a plugin reads {some(changed)}, which changed.")


def _write_index(planned: Sequence[PlannedRun], study: Sweep, root: Path) -> None:
    entries = [
        folder.Entry(
            values=dict(run.case.values), seed=run.task.seed, folder=run.folder.name, error=run.error
        )
        for run in planned
    ]
    table = io.BytesIO()
    study.table.write_parquet(table)
    files = {
        folder.MANIFEST: folder.Manifest(format=folder.FORMAT, runs=entries)
        .model_dump_json(indent=1)
        .encode(),
        "table.parquet": table.getvalue(),
        "table.csv": _for_spreadsheets(study.table).write_csv().encode(),
    }
    before = root / folder.MANIFEST
    if any(run.error for run in planned) or not before.exists() or before.read_bytes() != files[before.name]:
        _remove_report_and_figures(root)
    for name, content in files.items():
        write_file(root / name, content)


def _remove_report_and_figures(root: Path) -> None:
    report = root / "report.html"
    # An earlier ksim kept no note of a sweep's report.
    if not (root / DERIVED).exists() and report.is_file() and b"Simulated with ksim" in report.read_bytes():
        report.unlink()
    remove_derived(root)


def _for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each text that a spreadsheet would take for a formula."""

    def as_text(texts: pl.Series) -> pl.Series:
        return texts.str.replace(r"^(\s*[=+@-]|[\t\r])", "'${1}")

    columns = [as_text(column) if column.dtype == pl.String else column for column in table]
    return pl.DataFrame(dict(zip(as_text(pl.Series(table.columns)), columns, strict=True)))
