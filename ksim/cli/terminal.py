"""Printing. Text from the input stays text, and a reader that stops early changes no exit status."""

import json
import os
import re
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import RenderableType

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        print(
            text.rstrip("\n").encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True
        )
    except OSError as error:
        # Python flushes once more as it exits, which would fail again and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def say(text: str) -> None:
    """Print a command's answer."""
    _write(sys.stdout, _visible(text))


def show(answer: "RenderableType") -> None:
    """Print an answer that Rich lays out: in colour on a terminal, and without padded lines elsewhere."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 110)
    with console.capture() as capture:
        console.print(answer)
    _write(sys.stdout, "\n".join(line.rstrip() for line in capture.get().split("\n")))


def say_json(value: object) -> None:
    say(json.dumps(value, indent=2))


def note(text: str) -> None:
    """Print what is no part of the answer."""
    _write(sys.stderr, _visible(text))


def warn(text: str) -> None:
    note(f"warning: {text}")


def complain(text: str) -> None:
    note(f"error: {text}")
