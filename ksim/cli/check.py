"""`ksim check`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import ksim
from ksim.api.errors import InputError
from ksim.cli.options import Inputs, Json, Plugins, Seed, Set, Status, Strict
from ksim.cli.study_options import Cluster, Jobs
from ksim.cli.terminal import note, say, say_json


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    SARIF = "sarif"


def check(
    inputs: Inputs,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Prove fixes, and save them here with the replays.")
    ] = None,
    base: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT", help="Report only what is new or worse than there. Repeatable."),
    ] = None,
    load: Annotated[
        str | None, typer.Option(metavar="3x", help="For the peak, multiply the known demand by this.")
    ] = None,
    accept: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Accept the findings listed here. Repeatable.")
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="How to print the answer.")] = Format.TEXT,
    as_json: Json = False,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many seeds. Default: 3, or 1 from 200 nodes.")
    ] = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    seed: Seed = None,
    settings: Set = None,
    plugins: Plugins = None,
    strict: Strict = False,
) -> None:
    """Find what a failed node or zone, an upgrade, a rollout or a peak would take down."""
    from ksim.checks import folder, formats

    if as_json and form not in (Format.TEXT, Format.JSON):
        raise InputError(f"give --json or --format {form}, not both.")
    answer = ksim.check(
        ksim.load(*inputs, set=settings or (), seed=seed, strict=strict),
        base=ksim.load(*base) if base else None,
        load=load,
        accept=accept or (),
        seeds=seeds,
        plugins=plugins or (),
        jobs=jobs,
        cluster=cluster,
        out=out,
    )
    if as_json or form is Format.JSON:
        say_json(answer.to_dict())
    elif form is Format.SARIF:
        say_json(formats.sarif(answer, inputs[0]))
    elif form is Format.MARKDOWN:
        say(formats.markdown(answer))
    else:
        say(str(answer))
        if answer.findings and out is None:
            note("\nTo prove the fixes, and get a replay of each finding, add: --out DIR")
        elif answer.findings and out is not None:
            given = [*inputs, str(out / folder.replay_name(answer.findings[0]))]
            given += [f"--set={setting}" for setting in settings or ()]
            note(f"\nSaved in {out}. To replay the worst: {shlex.join(['ksim', 'run', *given])}")
    if not answer.passed:
        raise typer.Exit(Status.EXPECTATION_FAILED)
