"""What sweeps, checks and advice share in writing their folders, and in reading them back."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import TypeAdapter

from ksim.api.errors import InputError
from ksim.results.files import inside

T = TypeVar("T")


@dataclass(frozen=True)
class FolderKind:
    """A kind of folder, known by a JSON file that has a `format`. The texts are for messages."""

    file: str
    format: int
    noun: str
    contents: str
    if_damaged: str

    def is_at(self, folder: str | os.PathLike[str]) -> bool:
        return Path(folder, self.file).is_file()

    def read(self, folder: Path, model: type[T]) -> T:
        path = inside(folder, self.file)
        try:
            if json.loads(data := path.read_bytes())["format"] > self.format:
                raise InputError(f"{path}: this {self.noun} is from a newer ksim. Upgrade to open it.")
            return TypeAdapter(model).validate_json(data)
        except OSError as error:
            raise InputError(f"{folder}: this holds no {self.noun}: {self.file}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(
                f"{path}: this file is damaged, or is not this ksim's. {self.if_damaged}"
            ) from None

    def check_empty(self, folder: Path) -> None:
        """Raise InputError unless the folder is new, or holds only hidden files."""
        if folder.is_file():
            raise InputError(f"{folder}: this is a file. Name a folder for the {self.noun}.")
        if folder.is_dir() and not all(entry.name.startswith(".") for entry in folder.iterdir()):
            raise InputError(
                f"{folder}: this folder holds other files than {self.contents}. Choose a new or empty one."
            )


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def as_yaml(*documents: object) -> str:
    """Write it as people do, with no anchors."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
