"""Plays cases on workers, and keeps each run as it ends."""

import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

from ksim.api.errors import InputError
from ksim.inputs import fingerprint
from ksim.results import Result
from ksim.studies import folder
from ksim.studies.grid import Case, label_of
from ksim.studies.progress import progress
from ksim.studies.study import UNFINISHED, Run, Sweep
from ksim.studies.task import Plugins, Setup, Task
from ksim.studies.workers import Workers


class Home:
    """A study's folder. A temporary one lasts as long as any of its runs is referred to."""

    def __init__(self, out: str | Path | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="ksim-sweep-") if out is None else out).absolute()
        folder.check_usable(self.path)
        if out is None:
            weakref.finalize(self, rmtree, self.path, ignore_errors=True)


@dataclass
class Slot:
    """A run that is wanted, and how far it has come."""

    case: Case
    task: Task
    folder: Path
    error: str | None


class Runner:
    def __init__(self, home: Home, workers: Workers, plugins: Plugins) -> None:
        self._home = home
        self._workers = workers
        self._plugins = plugins

    def plan(self, cases: Sequence[Case], seeds: Sequence[int]) -> list[Slot]:
        slots = []
        for case in cases:
            setup = Setup(case.scenario, self._plugins)
            digests = fingerprint(case.scenario), self._plugins.digest, self._workers.code
            for seed in seeds:
                place = self._home.path / folder.RUNS / folder.run_name(case.values, seed, *digests)
                slots.append(Slot(case, Task(setup, seed), place, None if _is_whole(place) else UNFINISHED))
        return slots

    def check(self, slots: Sequence[Slot]) -> None:
        """Build each case once. Some mistakes, such as an unknown policy, show only then."""
        one_each = {slot.task.setup: slot for slot in slots if slot.error}
        trials = [Task(setup, slot.task.seed, trial=True) for setup, slot in one_each.items()]
        with progress("Checking", len(trials)) as advance:
            for task, outcome in self._workers.play(trials):
                if outcome.refused:
                    values = one_each[task.setup].case.values
                    raise InputError(f"{label_of(values)}: {outcome.error}" if values else outcome.error)
                advance()

    def play(self, slots: Sequence[Slot], title: str) -> None:
        # Seed by seed, so that a sweep that is stopped early has all of its cases to compare.
        waiting = {slot.task: slot for slot in sorted(slots, key=lambda slot: slot.task.seed) if slot.error}
        with progress(title, len(slots), done=len(slots) - len(waiting)) as advance:
            for task, outcome in self._workers.play(list(waiting)):
                if outcome.error is None:
                    folder.write_run(waiting[task].folder, outcome.files)
                waiting[task].error = outcome.error
                advance()

    def study(self, slots: Sequence[Slot]) -> Sweep:
        return Sweep(
            Run(slot.case.values, slot.task.seed, slot.folder, slot.error, self._home) for slot in slots
        )


def _is_whole(place: Path) -> bool:
    try:
        return not Result.open(place).summary["partial"]
    except InputError:
        return False
