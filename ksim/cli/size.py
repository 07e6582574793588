"""`ksim size`."""

from typing import Annotated

import typer

import ksim
from ksim.api.errors import InputError
from ksim.cli.options import Inputs, Json, Plugins, Seed, Set, Status, Strict
from ksim.cli.study_options import Cluster, Jobs, Seeds, split_vary
from ksim.cli.terminal import say, say_json


def size(
    inputs: Inputs,
    vary: Annotated[
        list[str], typer.Option(metavar="PATH=LOW..HIGH", help="The field to size, and its range.")
    ],
    greatest: Annotated[
        bool, typer.Option("--greatest", help="Find the greatest value, not the least.")
    ] = False,
    seeds: Seeds = 1,
    jobs: Jobs = None,
    cluster: Cluster = None,
    as_json: Json = False,
    seed: Seed = None,
    settings: Set = None,
    plugins: Plugins = None,
    strict: Strict = False,
) -> None:
    """Find the least value at which `expect` holds for every seed."""
    from ksim import studies

    path, bounds = split_vary(vary[0], "1..50")
    low, dots, high = bounds.partition("..")
    if len(vary) > 1 or not dots:
        raise InputError("--vary: give one path and one range, such as nodePools.general.count=1..50.")
    scenario = ksim.load(*inputs, set=settings or (), seed=seed, strict=strict)
    sizing = studies.size(
        scenario,
        vary={path: (low, high)},
        greatest=greatest,
        seeds=seeds,
        plugins=plugins or (),
        jobs=jobs,
        cluster=cluster,
    )
    say_json(sizing.to_dict()) if as_json else say(str(sizing))
    if sizing.value is None:
        raise typer.Exit(Status.EXPECTATION_FAILED)
