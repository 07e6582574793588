"""The arguments and exit statuses that commands share."""

from enum import IntEnum
from pathlib import Path
from typing import Annotated

import typer


class Status(IntEnum):
    """The exit statuses other than 0."""

    EXPECTATION_FAILED = 1
    BAD_INPUT = 2
    CRASH = 3
    INTERRUPTED = 130


Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="YAML or JSON files, folders of them, or - for standard input."),
]
Seed = Annotated[
    int | None, typer.Option("--seed", metavar="N", min=0, help="Use this seed, and not the Scenario's.")
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="PATH=VALUE",
        help="Change a field: nodePools.general.count=20 or Deployment/web.spec.replicas=5. Repeatable.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Load scheduler plugins from a file. Repeatable."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Make warnings errors.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
