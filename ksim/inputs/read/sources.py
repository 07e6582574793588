"""The bytes of every input, held so that a Scenario never needs its files again."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldPath
from ksim.inputs import limits
from ksim.inputs.read import archives
from ksim.inputs.read.json_reader import JsonLines, is_json, read_json, read_large_json
from ksim.inputs.read.printouts import objects_only
from ksim.inputs.read.syntax import Malformed, Stream
from ksim.inputs.read.yaml_reader import YamlLines, read_yaml

ARCHIVES = (".tar", ".tar.gz", ".tgz")
_SUFFIXES = (".yaml", ".yml", ".json")
_UNDECODED = re.compile(r"[\udc80-\udcff]")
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
    is_yaml: bool | None = None
    """If not given, known once it was parsed."""

    def text(self) -> str:
        """Return what it holds, less the logs and remarks that tools print between objects."""
        try:
            # A container's log may hold any bytes, so they are judged once the logs are gone.
            text = objects_only(self.data.decode(json.detect_encoding(self.data), "surrogateescape"))
            undecoded = None if text.isascii() else _UNDECODED.search(text)
            if undecoded is None:
                return text
            line = text.count("\n", 0, undecoded.start()) + 1
        except UnicodeDecodeError:
            line = None
        except Malformed as error:
            raise InputError(f"{self.at(error.line)}: {error}") from None
        raise InputError(f"{self.at(line)}: this is not UTF-8 or UTF-16 text. Save it as UTF-8.")

    @property
    def suffix(self) -> str:
        return _suffix(self.name)

    def parse(self) -> Stream:
        if not self.is_yaml and (stream := read_large_json(self.data)):
            self.is_yaml = False
            return stream
        text = self.text()
        if self.is_yaml is None:
            self.is_yaml = self.suffix != ".json" and not is_json(text)
        try:
            return read_yaml(text) if self.is_yaml else read_json(text)
        except Malformed as error:
            raise InputError(f"{self.at(error.line)}: {error}") from None

    def at(self, line: int | None) -> str:
        return f"{self.name}:{line}" if line and self.has_lines else self.name

    def locate(self, address: FieldPath) -> str:
        """Return `file:line`. This parses the text again, so it is for messages only."""
        return self.at(_lines_of(self).line_of(address)) if self.has_lines else self.name


@lru_cache(maxsize=1)  # Warnings can ask for thousands of lines of one file.
def _lines_of(source: Source) -> YamlLines | JsonLines:
    return YamlLines(source.text()) if source.is_yaml else JsonLines(source.text())


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def from_python(name: str, value: object) -> Source:
    try:
        data = json.dumps(_with_plain_keys(value), default=_as_json).encode()
        return Source(name, data, Path.cwd(), has_lines=False, is_yaml=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name}: {error}. Give only what YAML can hold.") from None


def _with_plain_keys(value: object) -> object:
    if isinstance(value, Mapping):
        return {k.item() if isinstance(k, np.generic) else k: _with_plain_keys(v) for k, v in value.items()}
    return [*map(_with_plain_keys, value)] if isinstance(value, list | tuple) else value


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


def from_stdin() -> Source:
    try:
        data = _read_bounded(sys.stdin.buffer)
        return Source(
            "standard input", archives.gunzip(data) if archives.is_gzipped(data) else data, Path.cwd()
        )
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
    unpacked: int = 0
    """The bytes that gzipped files have given so far."""

    def copy(self) -> "Disk":
        return Disk(dict(self.files), dict(self.folders), self.unpacked)

    def name_of(self, path: Path, archive: Path | None = None) -> str:
        """Names reach results that are sent on, so they do not say where on the machine an input lies."""
        if path.is_relative_to(Path.cwd()):
            return shown(path)
        given = archive or next(filter(path.is_relative_to, self.folders), path)
        taken = {source.name for source in self.files.values()}
        names = (str(path.relative_to(folder)) for folder in given.parents)
        return next((name for name in names if name not in taken), str(path))

    def read(self, path: Path) -> Source:
        if path not in self.files:
            with _reading(path):
                self.files[path] = Source(self.name_of(path), self._unpack(_read_file(path)), path.parent)
        return self.files[path]

    def _unpack(self, data: bytes) -> bytes:
        if archives.is_gzipped(data):
            data = archives.gunzip(data, archives.UNPACKED_BYTES - self.unpacked)
            self.unpacked += len(data)
        return data

    def manifests_in(self, path: Path) -> list[Path] | None:
        """Return the manifests and archives under a folder or in an archive, by name. For a file, None."""
        if path not in self.folders and path not in self.files:
            if os.path.isdir(path):  # noqa: PTH112 - Path's raises on a name that is too long
                found = _list_manifests(path)
            elif path.name.lower().endswith(ARCHIVES):
                found = self._open_archive(path)
            else:
                return None
            if not found:
                raise ValueError(f"the folder {shown(path)!r} holds no .yaml, .yml or .json file.")
            self.folders[path] = sorted(found)
        return self.folders.get(path)

    def _open_archive(self, path: Path) -> list[Path]:
        members = {}
        with _reading(path):
            for name, data in archives.tar_members(self._unpack(_read_file(path)), _is_manifest):
                inner = path.joinpath(*(part for part in name.split("/") if part != ".."))
                members[inner] = Source(self.name_of(inner, path), self._unpack(data), inner.parent)
        self.files |= members
        return list(members)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"there is no file {shown(path)!r}. {_nearest_file(path)}".rstrip()) from None
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {shown(path)!r}: {getattr(error, 'strerror', error)}") from None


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


def _is_manifest(name: str) -> bool:
    base = Path(name).name
    return not base.startswith(".") and (_suffix(base) in _SUFFIXES or base == "Kustomization")


def _is_saved_result(folder: Path) -> bool:
    """A run's holds a copy of its input, and others hold advice. None must be laid over the original."""
    if (folder / "rightsize.json").exists() or (
        (folder / "check.json").exists() and (folder / "fixes.yaml").exists()
    ):
        return True
    copies = (folder / "input" / name for name in ("scenario.yaml", "objects.json"))
    return (folder / "summary.json").exists() and any(copy.exists() for copy in copies)


def _list_manifests(top: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise ValueError(f"cannot read {error.filename!r}: {error.strerror}")

    found, seen = [], set[Path]()
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.update((real, *real.parents) if not seen else (real,))
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and not _is_saved_result(Path(folder, n)))
        found += [Path(folder, n) for n in names if _is_manifest(n) or n.lower().endswith(ARCHIVES)]
    return found
