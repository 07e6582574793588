"""The files and the pods' annotations that a run's plugins read. It is reused while those are unchanged."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path

from pydantic import BaseModel

from ksim.inputs.read.sources import shown
from ksim.studies.identity import is_installed_file

NAME = ".ksim-dependencies.json"

Stamps = dict[str, str | None]
"""By path. A stamp, unlike a digest, tells nothing of a file's contents."""

_READS = ("open", "os.listdir", "os.scandir", "sqlite3.connect")
_opened: ContextVar[Stamps | None] = ContextVar("opened", default=None)
_opened_by_plugins: dict[str, Stamps] = {}


class Dependencies(BaseModel):
    """Saved with each run of a sweep that has plugins."""

    files: Stamps
    annotations: tuple[str, ...]
    fingerprint: str | None = None
    """Of the input with the values of those annotations."""

    def changed_files(self) -> list[str]:
        return [path for path, stamp in self.files.items() if stamp != stamp_of(path)]


def stamp_of(path: str) -> str | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def named_files(texts: Iterable[str], folders: Iterable[Path]) -> Stamps:
    """Return the files that these texts name. Python does not see what a library such as Polars opens."""
    paths = (folder / text for folder in (Path(), *folders) for text in texts)
    return {shown(path): stamp_of(str(path)) for path in paths if os.path.isfile(path)}  # noqa: PTH113 - Path's raises


@contextmanager
def noting_files(plugins: str) -> Iterator[Stamps]:
    """Yield the files that the plugins of this digest have opened in this process.

    Those of earlier runs count too, since a plugin may have kept what it read or imported then.
    """
    _listen()
    stamps = _opened_by_plugins.setdefault(plugins, {})
    token = _opened.set(stamps)
    try:
        yield stamps
    finally:
        _opened.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[object, ...]) -> None:
    if event not in _READS or (stamps := _opened.get()) is None:
        return
    given, *rest = arguments
    writes = bool(rest) and isinstance(flags := rest[-1], int) and flags & (os.O_WRONLY | os.O_CREAT)
    if writes or not isinstance(given, str | bytes | os.PathLike):
        return
    name = os.fsdecode(given)
    with suppress(ValueError):
        name = source_from_cache(name)
    path = Path(name).absolute()
    # Python itself lists the folders that it imports from.
    searched = event != "open" and name in (*sys.path, os.curdir, str(Path.cwd()))
    if not (searched or is_installed_file(path) or path.parts[1:2] in (("proc",), ("sys",), ("dev",))):
        stamps[shown(path)] = stamp_of(name)
