"""Runs a grid."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ksim.api.loaded import Scenario
from ksim.scheduler import PluginSource
from ksim.studies import folder
from ksim.studies.grid import Seeds, Variants, cases_of, seeds_of
from ksim.studies.runner import Home, Runner, Slot
from ksim.studies.study import Sweep
from ksim.studies.task import Plugins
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
    home, held = Home(out), Plugins(plugins)
    with open_workers(jobs, cluster) as workers:
        runner = Runner(home, workers, held)
        slots = runner.plan(cases, seeds)
        runner.check(slots)
        with folder.claimed(home.path):
            _write_index(slots, runner.study(slots), home.path)
            try:
                runner.play(slots, "Running")
            finally:
                study = runner.study(slots)
                _write_index(slots, study, home.path)
    return study


def _write_index(slots: Sequence[Slot], study: Sweep, root: Path) -> None:
    entries = [
        folder.Entry(
            values=dict(slot.case.values), seed=slot.task.seed, folder=slot.folder.name, error=slot.error
        )
        for slot in slots
    ]
    folder.write_file(
        root / folder.MANIFEST, folder.Manifest(runs=entries).model_dump_json(indent=1).encode()
    )
    table = io.BytesIO()
    study.table.write_parquet(table)
    folder.write_file(root / "table.parquet", table.getvalue())
    folder.write_file(root / "table.csv", study.table.write_csv().encode())
