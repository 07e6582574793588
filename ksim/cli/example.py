"""`ksim example`."""

from pathlib import Path
from typing import Annotated

import typer

from ksim.api.errors import InputError, suggest
from ksim.cli.terminal import say


def _examples() -> dict[str, str]:
    """The wheel has `workloads/` inside the package, and a checkout has it beside."""
    package = Path(__file__).parents[1]
    folder = package / "workloads" if (package / "workloads").is_dir() else package.parent / "workloads"
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.yaml"))}


def example(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The scenario to print.")] = None,
) -> None:
    """List the bundled scenarios, or print one."""
    examples = _examples()
    if name is None:
        width = max(map(len, examples))
        for stem, text in examples.items():
            say(f"{stem:<{width}}  {text.splitlines()[0].lstrip('# ')}")
    elif name in examples:
        say(examples[name])
    else:
        raise InputError(f"there is no example {name!r}. {suggest(name, examples)}")
