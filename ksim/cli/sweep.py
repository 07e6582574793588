"""`ksim sweep`."""

from pathlib import Path
from typing import Annotated

import typer

import ksim
from ksim.api.errors import InputError
from ksim.cli.options import Inputs, Plugins, Seed, Set, Status, Strict
from ksim.cli.study_options import Cluster, Jobs, Seeds, split_vary
from ksim.cli.terminal import note, say


def sweep(
    inputs: Inputs,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Keep the runs here. Those that it holds are not run again.")
    ],
    vary: Annotated[
        list[str] | None, typer.Option(metavar="PATH=A,B,C", help="Try each of these values. Repeatable.")
    ] = None,
    variant: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Try this file laid over the input. Repeatable.")
    ] = None,
    seeds: Seeds = 1,
    jobs: Jobs = None,
    cluster: Cluster = None,
    seed: Seed = None,
    settings: Set = None,
    plugins: Plugins = None,
    strict: Strict = False,
) -> None:
    """Run a grid of values, variants and seeds."""
    from ksim import studies

    grid = _grid(vary or [])
    scenario = ksim.load(*inputs, set=settings or (), seed=seed, strict=strict)
    try:
        study = studies.sweep(
            scenario,
            vary=grid,
            variants=variant or (),
            seeds=seeds,
            plugins=plugins or (),
            jobs=jobs,
            cluster=cluster,
            out=out,
        )
    except KeyboardInterrupt:
        note(f"Stopped. Finished runs are kept in {out}, and the same command resumes.")
        raise typer.Exit(Status.INTERRUPTED) from None
    say(str(study))
    note(f"Saved in {out}. For a page with figures: ksim report {out}")
    if study.failures:
        raise typer.Exit(Status.CRASH)
    if not all(run.summary["passed"] for run in study.runs):
        raise typer.Exit(Status.EXPECTATION_FAILED)


def _grid(options: list[str]) -> dict[str, list[object]]:
    from ksim.inputs import parse_value

    grid = {}
    for option in options:
        path, text = split_vary(option, "10,20,30")
        if path in grid:
            raise InputError(f"--vary {path} is given twice. List all of its values in one.")
        # As a YAML list, a value may itself be a list, a map or quoted text with commas.
        values = parse_value(f"[{text}]", path)
        if not isinstance(values, list):
            raise InputError(f"--vary {option}: write values with commas between them.")
        grid[path] = values
    return grid
