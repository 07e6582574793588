"""The `ksim` command, and its exit statuses."""

import atexit
import gc
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from typing import Annotated

import typer

from ksim.api.errors import InputError, PluginError, SimulationError
from ksim.cli.options import Status
from ksim.cli.terminal import complain, say

# Each is a function in the module of the same name.
_COMMANDS = (
    "snapshot",
    "check",
    "run",
    "explain",
    "validate",
    "sweep",
    "size",
    "rightsize",
    "compare",
    "plot",
    "report",
    "example",
    "schema",
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 done, 1 an expectation or a check failed, 2 bad input, 3 a crash.",
)


def _without_exit(command: Callable[..., None]) -> Callable[..., None]:
    """Commands end by `typer.Exit`. A `sys.exit` is a plugin's, and its status would pass for a verdict."""

    @wraps(command)
    def guarded(**options: object) -> None:
        try:
            command(**options)
        except SystemExit as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise PluginError(
                f"{place.filename}:{place.lineno}: a plugin called sys.exit(), so the run has no result."
            ) from None

    return guarded


for _name in _COMMANDS:
    app.command(_name)(_without_exit(getattr(import_module(f"ksim.cli.{_name}"), _name)))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"ksim {version('ksim-kubernetes')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Simulate a Kubernetes cluster.

    To begin: ksim example weak-spots | ksim check -
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit."""
    if arguments is None:
        # The process is ours. Its millions of objects are hardly garbage, so scanning them is wasted time.
        gc.set_threshold(2_000_000, 20, 100)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="ksim")
    except (InputError, PluginError) as error:
        complain(str(error))
        sys.exit(Status.BAD_INPUT)
    except (SimulationError, OSError) as error:
        complain(str(error))
        sys.exit(Status.CRASH)
    except MemoryError:
        complain("ksim ran out of memory. Give it more, or make the input smaller.")
        sys.exit(Status.CRASH)
    except Exception:
        complain(f"ksim crashed, which is a bug. Please report it with the input.\n{traceback.format_exc()}")
        sys.exit(Status.CRASH)
