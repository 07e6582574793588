"""A result's folder. It always opens as one whole result or as none, and no other file in it is lost.

New files are written to a hidden folder inside it. One rename commits them, and they then move into
place. If that is cut short, a reader takes each file from where it is, and the next save finishes the move.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from ksim.api.errors import InputError
from ksim.inputs.resolved import OBJECTS, SCENARIO
from ksim.results.files import DERIVED, LOCK, checksum, files_in, hashes, inside, locked, remove_derived
from ksim.results.summary import FORMAT, Summary

Folder = str | os.PathLike[str]

SUMMARY = "summary.json"
INPUT = "input"

_WRITING = ".ksim-writing-"
_COMMITTED = ".ksim-committed"
_CHECKSUMS = ".ksim-checksums.json"
_SECONDS_FOR_ANOTHER_SAVE = 120


def check_target(path: Folder) -> None:
    """Raise InputError unless a result can be saved there: it must be new, empty or a result."""
    folder = Path(path)
    try:
        nearest = next(
            entry for entry in (folder, *folder.absolute().parents) if entry.exists() or entry.is_symlink()
        )
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder. Save the result elsewhere.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"{nearest} may not be written to. Save the result elsewhere.")
        if nearest is not folder or all(
            entry.name.startswith((_WRITING, LOCK)) for entry in folder.iterdir()
        ):
            return
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Save the result elsewhere.") from None
    if _summary_in(folder) is None:
        raise InputError(f"{folder} holds files and is not a ksim result. Name a new or empty folder.")
    read_summary(folder)
    inside(folder, f"{INPUT}/data")


@contextmanager
def reserved(path: Folder) -> Iterator[None]:
    """Keep the folder for a run that is under way, so that another is refused before it starts."""
    check_target(path)
    with locked(Path(path)):
        yield


def is_finished(path: Folder) -> bool:
    summary = _summary_in(Path(path))
    return summary is not None and not summary["partial"]


def read_summary(path: Folder) -> Summary:
    summary = _summary_in(Path(path))
    if summary is None:
        why = f"it has no {SUMMARY} that ksim wrote" if Path(path).is_dir() else "there is no such folder"
        raise InputError(f"{path} is not a ksim result: {why}. Name a folder written by `ksim run --out`.")
    if summary["format"] > FORMAT:
        raise InputError(
            f"{path} has result format {summary['format']}, and this ksim knows formats up to {FORMAT}. "
            f"Upgrade to ksim {summary['ksim']} or later."
        )
    if missing := sorted(Summary.__required_keys__ - summary.keys()):
        raise InputError(f"{Path(path, SUMMARY)} is damaged: it has no `{missing[0]}`. Run the input again.")
    return summary


def _summary_in(folder: Path) -> Summary | None:
    try:
        summary: Summary = json.loads(read(folder, SUMMARY))
    except (OSError, ValueError, RecursionError):
        return None
    ours = isinstance(summary, dict) and type(summary.get("format")) is int and "ksim" in summary
    return summary if ours else None


def read(folder: Path, name: str) -> bytes:
    newer = inside(folder, f"{_COMMITTED}/{name}")
    return (newer if newer.exists() else inside(folder, name)).read_bytes()


def read_checksums(folder: Path) -> dict[str, str]:
    """Return them by file. An earlier ksim saved none, and may have saved over a later one."""
    with suppress(OSError, ValueError, TypeError):
        checksums = dict(json.loads(read(folder, _CHECKSUMS)))
        if checksums.get(SUMMARY) == checksum(read(folder, SUMMARY)):
            return checksums
    return {}


def read_input(folder: Path) -> dict[str, bytes]:
    """Return the files of the resolved input, by their paths within it."""
    homes = [inside(folder, INPUT), inside(folder, f"{_COMMITTED}/{INPUT}")]
    paths = {path.relative_to(home): home for home in homes for path in sorted(home.rglob("*"))}
    found = {name.as_posix(): inside(home, name) for name, home in paths.items()}
    files = {name: path.read_bytes() for name, path in found.items() if path.is_file()}
    # A result may be sent without its input, but not with half of it.
    for name in (SCENARIO, OBJECTS) if files else ():
        if not files.get(name, b"").strip():
            raise InputError(f"{folder / INPUT / name} is missing or empty. Run the original input again.")
    return files


def write(path: Folder, fill: Callable[[Path], object]) -> None:
    """Replace the result in this folder by the files that `fill` puts in the folder that it is given."""
    folder = Path(path)
    check_target(folder)
    with locked(folder, _SECONDS_FOR_ANOTHER_SAVE):
        staging = folder / f"{_WRITING}{uuid4().hex}"
        try:
            _move_into_place(folder)
            for abandoned in folder.glob(f"{_WRITING}*"):
                shutil.rmtree(inside(folder, abandoned.name))
            staging.mkdir()
            fill(staging)
            (staging / _CHECKSUMS).write_text(json.dumps(hashes(staging, sorted(staging.glob("*.*")))))
            (staging / DERIVED).write_text(json.dumps(hashes(staging, files_in(staging / INPUT / "data"))))
            staging.rename(folder / _COMMITTED)
        except BaseException as error:
            if isinstance(error, OSError) and error.filename is None:
                error.filename = str(folder)
            shutil.rmtree(staging, ignore_errors=True)
            raise
        _move_into_place(folder)


def _move_into_place(folder: Path) -> None:
    committed = inside(folder, _COMMITTED)
    if not committed.exists():
        return
    if (committed / DERIVED).exists():
        # To any other reader, the folder has no summary while it holds parts of two results.
        (folder / SUMMARY).unlink(missing_ok=True)
        remove_derived(folder)
        (committed / DERIVED).replace(folder / DERIVED)
    for file in sorted(files_in(committed), key=lambda file: file.name == SUMMARY):
        parent = inside(folder, file.parent.relative_to(committed))
        parent.mkdir(parents=True, exist_ok=True)
        file.replace(parent / file.name)
    shutil.rmtree(committed)
