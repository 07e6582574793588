"""Printing. Text from the input stays text, and a reader that stops early changes no exit status."""

import json
import os
import re
import sys
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _write(stream: TextIO, text: str) -> None:
    visible = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text.rstrip("\n"))
    encoding = stream.encoding or "utf-8"
    try:
        print(visible.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        # Python flushes once more as it exits, which would fail again and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def say(text: str) -> None:
    """Print a command's answer."""
    _write(sys.stdout, text)


def say_json(value: object) -> None:
    say(json.dumps(value, indent=2))


def note(text: str) -> None:
    """Print what is no part of the answer."""
    _write(sys.stderr, text)


def warn(text: str) -> None:
    note(f"warning: {text}")


def complain(text: str) -> None:
    note(f"error: {text}")
