"""`ksim report`."""

from pathlib import Path
from typing import Annotated

import typer

import ksim
from ksim.cli.study_options import Baseline, Folders, Metrics
from ksim.cli.terminal import say


def report(
    folders: Folders,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write here, and not to report.html in the first DIR."),
    ] = None,
    metrics: Metrics = None,
    baseline: Baseline = None,
) -> None:
    """Write one self-contained HTML page."""
    target = out / "report.html" if out and not out.suffix else out or folders[0] / "report.html"
    ksim.report(*folders, out=target, metrics=metrics, baseline=baseline)
    say(str(target))
