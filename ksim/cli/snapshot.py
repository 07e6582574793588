"""`ksim snapshot`."""

import gzip
import os
from collections import Counter
from dataclasses import replace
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
    prometheus: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Also save use from here. A token is taken from PROMETHEUS_TOKEN."),
    ] = None,
    days: Annotated[int, typer.Option(metavar="N", min=1, max=366, help="How much use to save.")] = 14,
) -> None:
    """Save what ksim reads of a live cluster. It only reads, through kubectl, and asks for no Secret."""
    from ksim.api.notes import Notes
    from ksim.inputs.history import TOKEN, Prometheus, last_step
    from ksim.inputs.snapshot import Kubectl, take_snapshot
    from ksim.results.files import write_file

    if not out.name.endswith((".json", ".json.gz")) or out.is_dir():
        raise InputError(f"{out}: a snapshot is one file. Give a name that ends in .json or .json.gz.")
    source = None if prometheus is None else Prometheus(prometheus, os.environ.get(TOKEN, ""))
    taken, replies = take_snapshot(Kubectl(context, kubeconfig, namespace)), {}
    if source is not None:
        stem, end, notes = out.name.removesuffix(".gz").removesuffix(".json"), last_step(), Notes()
        # Not .json, so that the folder as a whole can be an input.
        usage = {resource: f"{stem}.{resource}.gz" for resource in ("cpu", "memory")}
        replies = {
            name: source.history(resource, namespace, days, end, notes) for resource, name in usage.items()
        }
        taken = replace(taken, warnings=(*taken.warnings, *notes.warnings), usage=usage)
    out.parent.mkdir(parents=True, exist_ok=True)
    for name, reply in replies.items():
        write_file(out.with_name(name), reply)
    write_file(out, gzip.compress(taken.to_json(), 6) if out.suffix == ".gz" else taken.to_json())
    for warning in taken.warnings:
        warn(warning)
    kinds = Counter(item["kind"] for item in taken.objects)
    say(
        f"Saved {counted(kinds['Node'], 'node')}, {counted(kinds['Pod'], 'pod')} and "
        f"{counted(kinds.total() - kinds['Node'] - kinds['Pod'], 'other object')}"
        + (
            f", and their use in {' and '.join(replies)}. Next: ksim rightsize {out} --out advice"
            if replies
            else f". Next: ksim check {out}"
        )
    )
