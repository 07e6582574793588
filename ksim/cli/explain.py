"""`ksim explain`."""

from typing import Annotated

import typer

import ksim
from ksim.cli.options import Inputs, Json, Plugins, Seed, Set, Strict
from ksim.cli.terminal import say, say_json, warn


def explain(
    inputs: Inputs,
    pod: Annotated[
        str,
        typer.Option("--pod", metavar="POD|OBJECT", help="web-0, shop/web-0, Deployment/web or Node/NAME."),
    ],
    at: Annotated[
        str | None, typer.Option("--at", metavar="TIME", help="Play until then, and look at the cluster.")
    ] = None,
    as_json: Json = False,
    seed: Seed = None,
    settings: Set = None,
    plugins: Plugins = None,
    strict: Strict = False,
) -> None:
    """Say why a pod is Pending, or why it got its node."""
    scenario = ksim.load(*inputs, set=settings or (), seed=seed, strict=strict)
    answer = ksim.explain(scenario, pod, at=at, plugins=plugins or ())
    for warning in answer.warnings:
        warn(warning)
    if as_json:
        say_json(answer.to_dict())
    else:
        say(str(answer))
