"""A study on disk: a list of its runs, and a folder for each that has finished."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from ksim.api.errors import InputError
from ksim.inputs.resolved import write_files
from ksim.results.files import LOCK, inside
from ksim.studies.grid import Value, text_of

FORMAT = 1
MANIFEST = "sweep.json"
RUNS = "runs"

_RUN_NAME = re.compile(r"(.*_)?seed\d+_[0-9a-f]{16}")
_UNFINISHED = ".unfinished"


class Entry(BaseModel):
    """One run, as the manifest lists it."""

    values: dict[str, Value]
    seed: int
    folder: str = Field(pattern=r"^\w[\w.-]*$")
    error: str | None = None


class Manifest(BaseModel):
    """What `sweep.json` holds."""

    format: int
    runs: list[Entry] = Field(min_length=1)


def run_name(values: Mapping[str, Value], seed: int, *digests: str) -> str:
    """The name holds a digest of all that decides the run, so a folder of this name is this very run."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(map(text_of, values.values())))[:48].strip("-")
    key = hashlib.sha256(json.dumps([values, seed, digests]).encode()).hexdigest()[:16]
    return "_".join(filter(None, [words, f"seed{seed}", key]))


def read_manifest(root: Path) -> Manifest:
    path = inside(root, MANIFEST)
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{root}: this is not a sweep: {MANIFEST}: {error.strerror}.") from None
    except ValidationError:
        raise InputError(
            f"{path}: this file is damaged, or is not this ksim's. Run the sweep again."
        ) from None
    if manifest.format > FORMAT:
        raise InputError(f"{path}: this sweep is from a newer ksim. Upgrade to open it.")
    return manifest


def check_usable(root: Path) -> None:
    """Raise InputError unless the folder is new, empty or a sweep's. Other tools write a `sweep.json` too."""
    if root.is_file():
        raise InputError(f"{root}: this is a file. Name a folder for the sweep.")
    runs = inside(root, RUNS)
    if not root.is_dir() or all(path.name.startswith(".") for path in root.iterdir()):
        return
    try:
        version = Manifest.model_validate_json(inside(root, MANIFEST).read_bytes()).format
    except (OSError, ValidationError):
        version = None
    if version is not None:
        read_manifest(root)
    elif not ((root / LOCK).exists() and any(_RUN_NAME.fullmatch(run.name) for run in runs.glob("*"))):
        raise InputError(f"{root}: this folder holds other files than a sweep's. Choose a new or empty one.")


def write_run(folder: Path, files: Mapping[str, bytes]) -> None:
    """The folder appears whole or not at all."""
    draft = inside(folder.parent, _UNFINISHED)
    shutil.rmtree(draft, ignore_errors=True)
    write_files(files, draft)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
