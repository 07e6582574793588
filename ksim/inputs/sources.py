"""The bytes of every input, held so that a Scenario never needs its files again."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldPath
from ksim.inputs import limits
from ksim.inputs.json_reader import JsonLines, read_json
from ksim.inputs.syntax import Malformed, Stream
from ksim.inputs.yaml_reader import YamlLines, read_yaml

_SUFFIXES = (".yaml", ".yml", ".json")
_CHUNK = 2**24
_TOO_LARGE = f"it is over {limits.FILE_BYTES // 2**30} GiB, which is the limit for one file."


@dataclass(eq=False)
class Source:
    """A file, standard input, a value from Python, or the value of a `--set`."""

    name: str
    data: bytes = field(repr=False)
    folder: Path
    """What paths in it are relative to."""
    has_lines: bool = True
    is_yaml: bool = False
    """Known once it was parsed."""

    def parse(self) -> Stream:
        try:
            try:
                return read_json(self.data)
            except Malformed:
                if self.name.lower().endswith(".json"):
                    raise
            self.is_yaml = True
            return read_yaml(self.data)
        except Malformed as error:
            raise InputError(f"{self.at(error.line)}: {error}") from None

    def at(self, line: int | None) -> str:
        return f"{self.name}:{line}" if line and self.has_lines else self.name

    def locate(self, address: FieldPath) -> str:
        """Return `file:line`. This parses the text again, so it is for messages only."""
        return self.at(_lines_of(self).line_of(address)) if self.has_lines else self.name


@lru_cache(maxsize=1)  # Warnings can ask for thousands of lines of one file.
def _lines_of(source: Source) -> YamlLines | JsonLines:
    return YamlLines(source.data) if source.is_yaml else JsonLines(source.data)


def from_python(name: str, value: object) -> Source:
    try:
        return Source(name, json.dumps(value, default=_as_json).encode(), Path.cwd(), has_lines=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name}: {error}. Give only what YAML can hold.") from None


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


def from_stdin() -> Source:
    try:
        return Source("standard input", _read_bounded(sys.stdin.buffer), Path.cwd())
    except (OSError, ValueError) as error:
        raise InputError(f"standard input: {error}") from None


def _read_bounded(stream: BinaryIO) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(_CHUNK):
        chunks.append(chunk)
        size += len(chunk)
        if size > limits.FILE_BYTES:
            raise ValueError(_TOO_LARGE)
    return b"".join(chunks)


def shown(path: Path) -> str:
    """Name a file as briefly as is clear."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def absolute(folder: Path, name: str | os.PathLike[str]) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(name)))  # noqa: PTH111 - Path's raises on `~typo`


@dataclass
class Disk:
    """Reads each file and folder once, and remembers it. What cannot be read is a ValueError."""

    files: dict[Path, Source] = field(default_factory=dict)
    folders: dict[Path, list[Path]] = field(default_factory=dict)

    def copy(self) -> "Disk":
        return Disk(dict(self.files), dict(self.folders))

    def read(self, path: Path) -> Source:
        if path not in self.files:
            try:
                self.files[path] = Source(shown(path), _read_file(path), path.parent)
            except FileNotFoundError:
                raise ValueError(
                    f"there is no file {shown(path)!r}. {_nearest_file(path)}".rstrip()
                ) from None
            except (OSError, ValueError) as error:
                raise ValueError(
                    f"cannot read {shown(path)!r}: {getattr(error, 'strerror', error)}"
                ) from None
        return self.files[path]

    def manifests_in(self, path: Path) -> list[Path] | None:
        """Return the YAML and JSON files under a folder, by name, or None if this is no folder."""
        if path not in self.folders and path not in self.files and os.path.isdir(path):  # noqa: PTH112
            self.folders[path] = _list_manifests(path)
        return self.folders.get(path)


def _read_file(path: Path) -> bytes:
    with path.open("rb") as stream:
        if not path.is_file():
            return _read_bounded(stream)
        if path.stat().st_size > limits.FILE_BYTES:
            raise ValueError(_TOO_LARGE)
        return stream.read()


def _nearest_file(path: Path) -> str:
    advice = suggest(path.name, (sibling.name for sibling in path.parent.glob("*")))
    return advice if advice.endswith("?") else ""


def _list_manifests(top: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise ValueError(f"cannot read {error.filename!r}: {error.strerror}")

    found = []
    for folder, subfolders, names in os.walk(top, onerror=refuse):
        # A saved result holds a copy of its input, which must not be laid over the original.
        subfolders[:] = [
            n for n in subfolders if n[0] != "." and not Path(folder, n, "summary.json").exists()
        ]
        found += [Path(folder, name) for name in names if name[0] != "." and name.lower().endswith(_SUFFIXES)]
    if not found:
        raise ValueError(f"the folder {shown(top)!r} holds no .yaml, .yml or .json file.")
    return sorted(found)
