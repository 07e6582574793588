"""Shows how far a study has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich import progress as rich
from rich.console import Console

from ksim.results.words import printable

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield what to call after each step. A terminal gets a bar, and anything else a line now and then."""
    console = Console(stderr=True)
    if console.is_jupyter or not console.is_terminal:
        yield _lines(printable(title), total, done)
        return
    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeElapsedColumn(),
        rich.TimeRemainingColumn(),
    )
    with rich.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=2
    ) as bar:
        task = bar.add_task(printable(title), total=total, completed=done)
        yield lambda: bar.advance(task)


def tell(line: str) -> None:
    with suppress(OSError):  # A closed pipe is no reason to stop.
        print(printable(line), file=sys.stderr, flush=True)


def _lines(title: str, total: int, done: int) -> Callable[[], None]:
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def advance() -> None:
        nonlocal done, due
        done += 1
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            tell(f"{title}: {done:,} of {total:,}")

    return advance
