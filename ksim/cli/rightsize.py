"""`ksim rightsize`."""

from pathlib import Path
from typing import Annotated

import typer

import ksim
from ksim.cli.options import Inputs, Json, Plugins, Seed, Set, Strict
from ksim.cli.study_options import Jobs
from ksim.cli.terminal import note, say, say_json


def rightsize(
    inputs: Inputs,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write changes.yaml and the patches to this folder.")
    ] = None,
    headroom: Annotated[
        str, typer.Option(metavar="SHARE", help="The advice must hold when use is this much higher.")
    ] = "10%",
    strategy: Annotated[
        str, typer.Option(metavar="NAME", help="ksim, or as a baseline the rule of krr or vpa.")
    ] = "ksim",
    top: Annotated[
        int, typer.Option(metavar="N", min=0, help="Also play the N changes that save most, alone.")
    ] = 5,
    jobs: Jobs = None,
    as_json: Json = False,
    seed: Seed = None,
    settings: Set = None,
    plugins: Plugins = None,
    strict: Strict = False,
) -> None:
    """Advise on requests from measured use, and play the advice."""
    scenario = ksim.load(*inputs, set=settings or (), seed=seed, strict=strict)
    advice = ksim.rightsize(
        scenario, out=out, strategy=strategy, headroom=headroom, top=top, plugins=plugins or (), jobs=jobs
    )
    say_json(advice.to_dict()) if as_json else say(str(advice))
    if out is not None and not as_json:
        note(f"Wrote changes.yaml and patches/ to {out}. To see use against the requests: ksim report {out}")
