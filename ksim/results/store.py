"""A result's folder. It always opens as one whole result or as none, and no other file in it is lost.

New files are written to a hidden folder inside it. One rename commits them, and they then move into
place. If that is cut short, a reader takes each file from where it is, and the next save finishes the move.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from ksim.api.errors import InputError
from ksim.results.summary import FORMAT, Summary

Folder = str | os.PathLike[str]

SUMMARY = "summary.json"
INPUT = "input"

_WRITING = ".ksim-writing-"
_COMMITTED = ".ksim-committed"
_DERIVED = ".ksim-derived.json"


def check_target(path: Folder) -> None:
    """Raise InputError unless a result can be saved there: it must be new, empty or a result."""
    folder = Path(path)
    try:
        nearest = next(
            one for one in (folder, *folder.absolute().parents) if one.exists() or one.is_symlink()
        )
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder. Save the result elsewhere.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"{nearest} may not be written to. Save the result elsewhere.")
        if nearest is not folder or all(one.name.startswith(_WRITING) for one in folder.iterdir()):
            return
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Save the result elsewhere.") from None
    if _summary_in(folder) is None:
        raise InputError(f"{folder} holds files and is not a ksim result. Name a new or empty folder.")
    read_summary(folder)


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
    if missing := [key for key in Summary.__annotations__ if key not in summary]:
        raise InputError(f"{Path(path, SUMMARY)} is damaged: it has no `{missing[0]}`. Run the input again.")
    return summary


def _summary_in(folder: Path) -> Summary | None:
    try:
        summary: Summary = json.loads(read(folder, SUMMARY))
    except (OSError, ValueError):
        return None
    ours = isinstance(summary, dict) and type(summary.get("format")) is int and "ksim" in summary
    return summary if ours else None


def read(folder: Path, name: str) -> bytes:
    newer = folder / _COMMITTED / name
    return (newer if newer.exists() else folder / name).read_bytes()


def read_input(folder: Path) -> dict[str, bytes]:
    """Return the files of the resolved input, by their paths within it."""
    homes = [folder / INPUT, folder / _COMMITTED / INPUT]
    return {file.relative_to(home).as_posix(): file.read_bytes() for home in homes for file in _files(home)}


def write(path: Folder, fill: Callable[[Path], object]) -> None:
    """Replace the result in this folder by the files that `fill` puts in the folder that it is given."""
    folder = Path(path)
    check_target(folder)
    made = [one for one in (folder, *folder.absolute().parents) if not one.exists()]
    staging = folder / f"{_WRITING}{uuid4().hex}"
    try:
        if not made:
            _move_into_place(folder)
            for abandoned in folder.glob(f"{_WRITING}*"):
                shutil.rmtree(abandoned)
        staging.mkdir(parents=True)
        fill(staging)
        (staging / _DERIVED).write_text(json.dumps(_hashes(staging, _files(staging / INPUT / "data"))))
        staging.rename(folder / _COMMITTED)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename is None:
            error.filename = str(folder)
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            for one in made:
                one.rmdir()
        raise
    _move_into_place(folder)


def _move_into_place(folder: Path) -> None:
    committed = folder / _COMMITTED
    if not committed.exists():
        return
    if (committed / _DERIVED).exists():
        # To any other reader, the folder has no summary while it holds parts of two results.
        (folder / SUMMARY).unlink(missing_ok=True)
        _remove_derived(folder)
        (committed / _DERIVED).replace(folder / _DERIVED)
    for file in sorted(_files(committed), key=lambda file: file.name == SUMMARY):
        target = folder / file.relative_to(committed)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
    shutil.rmtree(committed)


def note_derived(path: Folder, files: Iterable[Path]) -> None:
    """Have these files, such as figures, go when the result is replaced, unless someone has changed them."""
    folder = Path(path).resolve()
    inside = [file for file in map(Path.resolve, files) if file.is_relative_to(folder)]
    if inside and (folder / SUMMARY).exists():
        (folder / _DERIVED).write_text(json.dumps(_derived(folder) | _hashes(folder, inside)))


def _derived(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _DERIVED).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _remove_derived(folder: Path) -> None:
    noted = _derived(folder)
    files = [file for file in _files(folder) if file.relative_to(folder).as_posix() in noted]
    for name, digest in _hashes(folder, files).items():
        if digest == noted[name]:
            (folder / name).unlink()


def _hashes(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    return {
        file.relative_to(folder).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest() for file in files
    }


def _files(folder: Path) -> list[Path]:
    return sorted(one for one in folder.rglob("*") if one.is_file())
