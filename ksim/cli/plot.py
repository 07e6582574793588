"""`ksim plot`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import ksim
from ksim.api.errors import InputError
from ksim.cli.terminal import note, say


class Format(StrEnum):
    PNG = "png"
    SVG = "svg"
    PDF = "pdf"


def plot(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="A run, a sweep, or several to lay over each other."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write here, and not to figures/ in the first DIR.")
    ] = None,
    format: Annotated[Format, typer.Option(case_sensitive=False, help="The kind of file.")] = Format.PNG,
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="NAME", help="For a sweep or several runs: draw this. Repeatable."),
    ] = None,
) -> None:
    """Draw the figures of saved results."""
    from ksim.figures import of_run, of_study
    from ksim.figures.style import save_all
    from ksim.results.files import inside, note_derived
    from ksim.studies import is_sweep

    if len(folders) > 1 or is_sweep(folders[0]):
        figures = of_study(*folders, metrics=metrics or [])
    elif metrics:
        raise InputError("--metric is for a sweep or several runs. Remove it, or name another DIR.")
    else:
        figures = of_run(ksim.Result.open(folders[0]))
    if len(folders) > 1:
        # They share a folder with the first result's own figures.
        figures = {f"compared_{name}": figure for name, figure in figures.items()}
    if not figures:
        note("There is nothing to draw: the run has no node, and no pod waited.")
        return
    files = save_all(figures, out or inside(folders[0], "figures"), format.value)
    if out is None:
        note_derived(folders[0], files)
    for file in files:
        say(str(file))
