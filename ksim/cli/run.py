"""`ksim run`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

import ksim
from ksim.cli.options import Inputs, Json, Plugins, Seed, Set, Status, Strict
from ksim.cli.terminal import note, say_json, show

Report = Callable[[float, float | None], None]


def run(
    inputs: Inputs,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Save the tables, summary and input here. Without it, nothing is written."
        ),
    ] = None,
    as_json: Json = False,
    seed: Seed = None,
    settings: Set = None,
    plugins: Plugins = None,
    strict: Strict = False,
) -> None:
    """Play a scenario, and print a summary."""
    from ksim.results.store import check_target, is_finished, reserved
    from ksim.results.text import render

    if out is not None:
        check_target(out)
    scenario = ksim.load(*inputs, set=settings or (), seed=seed, strict=strict)
    simulation = ksim.Simulation(scenario, plugins=plugins or ())
    with nullcontext() if out is None else reserved(out):
        finished = _play(simulation)
        result = simulation.result()
        spared = out is not None and not finished and is_finished(out)
        try:
            if out is not None and not spared:
                result.save(out)
        finally:
            # A full disk should not cost the user the summary too.
            say_json(result.summary) if as_json else show(render(result.summary))
    if spared:
        note(f"This partial result was not saved, since {out} holds a finished one.")
    elif out is not None and not as_json:
        note(f"Saved in {out}. For figures: ksim plot {out}")
    if not finished:
        raise typer.Exit(Status.INTERRUPTED)
    if not result.summary["passed"]:
        raise typer.Exit(Status.EXPECTATION_FAILED)


def _play(simulation: "ksim.Simulation") -> bool:
    """Return False after Ctrl-C. The first one waits for a point between events, where the state is whole."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with _progress_bar() as report:

        def progress(now: float, end: float | None) -> None:
            if interrupted:
                raise KeyboardInterrupt
            report(now, end)

        handler = signal.signal(signal.SIGINT, interrupt)
        try:
            simulation.run(progress=progress)
        except KeyboardInterrupt:
            return False
        finally:
            signal.signal(signal.SIGINT, handler)
    return True


@contextmanager
def _progress_bar() -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield lambda now, end: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    from ksim.results.words import duration

    columns = (
        TextColumn("Simulated {task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("0s", total=None)
        yield lambda now, end: bar.update(task, description=duration(now), completed=now, total=end)
