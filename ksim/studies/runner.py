"""Plays cases on workers, and keeps each run as it ends."""

import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from shutil import rmtree

from pydantic import ValidationError

from ksim.api.errors import InputError
from ksim.api.scenario.loaded import Scenario
from ksim.inputs import fingerprint
from ksim.results import Result
from ksim.results.files import inside
from ksim.studies import dependencies, folder
from ksim.studies.grid import Case, label_of
from ksim.studies.plugins import Plugins
from ksim.studies.progress import progress
from ksim.studies.study import UNFINISHED, Run, Sweep
from ksim.studies.task import Outcome, Setup, Task
from ksim.studies.workers import Workers


class StudyFolder:
    """A study's folder. A temporary one lasts as long as any of its runs is referred to."""

    def __init__(self, out: str | Path | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="ksim-sweep-") if out is None else out).absolute()
        folder.check_usable(self.path)
        if out is None:
            weakref.finalize(self, rmtree, self.path, ignore_errors=True)


@dataclass
class PlannedRun:
    """A run that is wanted, and how far it has come."""

    case: Case
    task: Task
    folder: Path
    error: str | None = UNFINISHED
    changed_files: list[str] = field(default_factory=list)
    """Those that plugins read in an earlier run, which therefore no longer counts."""


class Runner:
    """Plans, checks and plays the runs of one study, less those that its folder holds."""

    def __init__(self, home: StudyFolder, workers: Workers, plugins: Plugins) -> None:
        self._home = home
        self._workers = workers
        self._plugins = plugins

    def plan(self, cases: Sequence[Case], seeds: Sequence[int]) -> list[PlannedRun]:
        planned = []
        for case in cases:
            setup = Setup(case.scenario, self._plugins)
            digests = fingerprint(case.scenario), self._plugins.digest, self._workers.code
            for seed in seeds:
                name = folder.run_name(case.values, seed, *digests)
                planned.append(
                    PlannedRun(case, Task(setup, seed), inside(self._home.path, f"{folder.RUNS}/{name}"))
                )
                self._reuse(planned[-1])
        return planned

    def _reuse(self, run: PlannedRun) -> None:
        """Mark it as done if its folder holds a whole run, and what the plugins read then is unchanged."""
        with suppress(InputError, OSError, ValidationError):
            if Result.open(run.folder).summary["partial"]:
                return
            if self._plugins.any:
                saved = inside(run.folder, dependencies.NAME).read_bytes()
                read = dependencies.Dependencies.model_validate_json(saved)
                run.changed_files = read.changed_files()
                if run.changed_files or read.fingerprint != _fingerprint(run.case.scenario, read.annotations):
                    return
            run.error = None

    def check(self, planned: Sequence[PlannedRun]) -> None:
        """Build each case once. Some mistakes, such as an unknown policy, show only then."""
        one_each = {run.task.setup: run for run in planned if run.error}
        trials = [Task(setup, run.task.seed, trial=True) for setup, run in one_each.items()]
        with progress("Checking", len(trials)) as advance:
            for task, outcome in self._workers.play(trials):
                if outcome.refused:
                    values = one_each[task.setup].case.values
                    raise InputError(f"{label_of(values)}: {outcome.error}" if values else outcome.error)
                advance()

    def play(self, planned: Sequence[PlannedRun], title: str) -> None:
        # Seed by seed, so that a sweep that is stopped early has all of its cases to compare.
        waiting = {run.task: run for run in sorted(planned, key=lambda run: run.task.seed) if run.error}
        named = {task.setup: self._plugins.named_files(task.setup.scenario) for task in waiting}
        with progress(title, len(planned), done=len(planned) - len(waiting)) as advance:
            for task, outcome in self._workers.play(list(waiting)):
                if outcome.error is None:
                    self._keep(waiting[task], outcome, named[task.setup])
                waiting[task].error = outcome.error
                advance()

    def _keep(self, run: PlannedRun, outcome: Outcome, named: dependencies.Stamps) -> None:
        files = dict(outcome.files)
        if self._plugins.any:
            read = dependencies.Dependencies(
                files=outcome.opened | named,
                annotations=outcome.annotations,
                fingerprint=_fingerprint(run.case.scenario, outcome.annotations),
            )
            files[dependencies.NAME] = read.model_dump_json().encode()
        folder.write_run(run.folder, files)

    def study(self, planned: Sequence[PlannedRun]) -> Sweep:
        return Sweep(
            Run(run.case.values, run.task.seed, run.folder, run.error, self._home) for run in planned
        )


def _fingerprint(scenario: Scenario, annotations: Sequence[str]) -> str | None:
    """The name of a run's folder covers the rest of its input."""
    return fingerprint(scenario, annotations) if annotations else None
