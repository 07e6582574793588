"""The options that `sweep`, `size`, `compare` and `report` share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ksim.api.errors import InputError

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of runs or sweeps.")]
Seeds = Annotated[
    int, typer.Option(metavar="N", min=1, help="How many seeds, counting up from the Scenario's.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="How many runs at once. Default: one for each core.")
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
Metrics = Annotated[
    list[str] | None,
    typer.Option("--metric", metavar="NAME", help="Look at this metric, and not the usual ones. Repeatable."),
]
Baseline = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Compare with this case, variant or value. Default: the first."),
]


def split_vary(text: str, example: str) -> tuple[str, str]:
    """Return the path and the rest. A key in brackets may hold `=`."""
    match = re.fullmatch(r"((?:[^=\[]|\[[^\]]*\])+)=(.*\S.*)", text, re.DOTALL)
    if match is None:
        raise InputError(
            f"--vary {text}: write a path and its values, such as nodePools.general.count={example}."
        )
    return match[1].strip(), match[2]
