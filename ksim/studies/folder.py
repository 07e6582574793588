"""A study on disk: a list of its runs, and a folder for each that has finished."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock
from pydantic import BaseModel, Field, ValidationError

from ksim.api.errors import InputError
from ksim.studies.grid import Value, text_of

FORMAT = 1
MANIFEST = "sweep.json"
RUNS = "runs"

_LOCK = ".lock"
_UNFINISHED = ".unfinished"


class Entry(BaseModel):
    values: dict[str, Value]
    seed: int
    folder: str = Field(pattern=r"^\w[\w.-]*$")
    error: str | None = None


class Manifest(BaseModel):
    format: int = FORMAT
    runs: list[Entry]


def run_name(values: Mapping[str, Value], seed: int, *digests: str) -> str:
    """The name holds a digest of all that decides the run, so a folder of this name is this very run."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(map(text_of, values.values())))[:48].strip("-")
    key = hashlib.sha256(json.dumps([values, seed, digests]).encode()).hexdigest()[:16]
    return "_".join(filter(None, [words, f"seed{seed}", key]))


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{root}: this is not a sweep: {MANIFEST}: {error.strerror}.") from None
    except ValidationError:
        raise InputError(
            f"{path}: this file is damaged, or from a newer ksim. Run the sweep again."
        ) from None
    if manifest.format > FORMAT:
        raise InputError(f"{path}: this sweep is from a newer ksim. Upgrade to open it.")
    return manifest


@contextmanager
def claimed(root: Path) -> Iterator[None]:
    """Keep the folder for one sweep at a time. The lock ends with the process, however that ends."""
    check_usable(root)
    try:
        (root / RUNS).mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(root / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(
            f"{root}: another sweep is writing here. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"{root}: cannot write here: {error.strerror}. Choose another folder.") from None
    with lock:
        yield


def check_usable(root: Path) -> None:
    if root.is_file():
        raise InputError(f"{root}: this is a file. Name a folder for the sweep.")
    if root.is_dir() and not (root / MANIFEST).exists():
        others = [path for path in root.iterdir() if not path.name.startswith(".") and path.name != RUNS]
        if others:
            raise InputError(
                f"{root}: this folder holds other files than a sweep's. Choose a new or empty one."
            )


def write_file(path: Path, data: bytes) -> None:
    """The file is replaced whole or not at all."""
    draft = path.with_name(f".{path.name}{_UNFINISHED}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_run(folder: Path, files: Mapping[str, bytes]) -> None:
    """The folder appears whole or not at all."""
    draft = folder.with_name(_UNFINISHED)
    shutil.rmtree(draft, ignore_errors=True)
    for name, data in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(data)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
