"""`ksim snapshot`."""

import gzip
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from ksim.api.errors import InputError
from ksim.api.phrases import counted
from ksim.cli.terminal import say, warn


def snapshot(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A name that ends in .json or .json.gz.")] = Path(
        "snapshot.json.gz"
    ),
    context: Annotated[str | None, typer.Option(metavar="NAME", help="As for kubectl.")] = None,
    kubeconfig: Annotated[str | None, typer.Option(metavar="FILE", help="As for kubectl.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this one, and not all.")
    ] = None,
) -> None:
    """Save what ksim reads of a live cluster. It only reads, through kubectl, and asks for no Secret."""
    from ksim.inputs.snapshot import Kubectl, take_snapshot
    from ksim.results.files import write_file

    if not out.name.endswith((".json", ".json.gz")) or out.is_dir():
        raise InputError(f"{out}: a snapshot is one file. Give a name that ends in .json or .json.gz.")
    taken = take_snapshot(Kubectl(context, kubeconfig, namespace))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_file(out, gzip.compress(taken.to_json(), 6) if out.suffix == ".gz" else taken.to_json())
    for warning in taken.warnings:
        warn(warning)
    kinds = Counter(item["kind"] for item in taken.objects)
    say(
        f"Saved {counted(kinds['Node'], 'node')}, {counted(kinds['Pod'], 'pod')} and "
        f"{counted(kinds.total() - kinds['Node'] - kinds['Pod'], 'other object')}. Next: ksim check {out}"
    )
