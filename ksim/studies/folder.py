"""A study on disk: a list of its runs, and a folder for each that has finished."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from ksim.inputs.resolved import write_files
from ksim.results.files import LOCK, inside
from ksim.studies.grid import Value, text_of
from ksim.studies.output import FolderKind

FORMAT = 1
MANIFEST = "sweep.json"
RUNS = "runs"

_RUN_NAME = re.compile(r"(.*_)?seed\d+_[0-9a-f]{16}")
_UNFINISHED = ".unfinished"
SWEEP = FolderKind(MANIFEST, FORMAT, "sweep", "a sweep's", "Run the sweep again.")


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
    return SWEEP.read(root, Manifest)


def check_usable(root: Path) -> None:
    """Raise InputError unless the folder is new, empty or a sweep's. Other tools write a `sweep.json` too."""
    runs = inside(root, RUNS)
    try:
        Manifest.model_validate_json(inside(root, MANIFEST).read_bytes())
    except (OSError, ValidationError):
        if not ((root / LOCK).exists() and any(_RUN_NAME.fullmatch(run.name) for run in runs.glob("*"))):
            SWEEP.check_empty(root)
    else:
        read_manifest(root)


def write_run(folder: Path, files: Mapping[str, bytes]) -> None:
    """The folder appears whole or not at all."""
    draft = inside(folder.parent, _UNFINISHED)
    shutil.rmtree(draft, ignore_errors=True)
    write_files(files, draft)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
