"""The command line: arguments in, text out. Commands import the simulator only when they run."""

from ksim.cli.app import main

__all__ = ["main"]
