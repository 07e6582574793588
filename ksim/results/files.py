"""Files in a folder that someone else may have made, or be writing to. No link in it is followed."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import filelock

from ksim.api.errors import InputError

LOCK = ".lock"
DERIVED = ".ksim-derived.json"


def inside(folder: Path, name: str | Path) -> Path:
    """Return `folder / name`, or raise InputError if the way there could lead out of the folder."""
    path = folder
    for part in Path(name).parts:
        path /= part
        if path.is_symlink():
            raise InputError(
                f"{path} is a symbolic link, which ksim does not follow here. Remove it, or put a copy there."
            )
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is neither a file nor a folder. Remove it.")
    return path


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


def write_file(path: Path, data: bytes) -> None:
    """The file is replaced whole or not at all. If it is a link, the link is replaced."""
    draft = path.with_name(f".{uuid4().hex}.unfinished")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Make the folder, and keep other writers out. The lock ends with the process, however that ends.

    Its holder may take it again. A folder that was made and then left empty is removed.
    """
    made = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(inside(folder.resolve(), LOCK), is_singleton=True).acquire(patience)
    except filelock.Timeout:
        raise InputError(
            f"{folder}: another ksim is writing here. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror}. Choose another folder.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                if made and all(path.name == LOCK for path in folder.iterdir()):
                    (folder / LOCK).unlink(missing_ok=True)
                    for path in made:
                        path.rmdir()


def note_derived(folder: Path, files: Iterable[Path]) -> None:
    """Have these files, such as figures, go when what they show is replaced, unless someone changes them."""
    folder = folder.resolve()
    if within := [file for file in map(Path.resolve, files) if file.is_relative_to(folder)]:
        write_file(folder / DERIVED, json.dumps(_derived(folder) | hashes(folder, within)).encode())


def remove_derived(folder: Path) -> None:
    noted = _derived(folder)
    files = (
        [file for file in files_in(folder) if file.relative_to(folder).as_posix() in noted] if noted else []
    )
    for name, digest in hashes(folder, files).items():
        if digest == noted[name]:
            (folder / name).unlink()


def _derived(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads(inside(folder, DERIVED).read_bytes()))
    except (OSError, ValueError, TypeError, InputError):
        return {}


def hashes(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    return {file.relative_to(folder).as_posix(): checksum(file.read_bytes()) for file in files}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
