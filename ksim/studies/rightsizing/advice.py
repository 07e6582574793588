"""The answer of `rightsize`, and its folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from ksim.results.files import inside, locked, note_derived, remove_derived, write_file
from ksim.studies.output import FolderKind
from ksim.studies.rightsizing.findings import (
    Drawn,
    Findings,
)
from ksim.studies.rightsizing.text import view_of

FORMAT = 1
FINDINGS, CHANGES, TOP, PATCHES = "rightsize.json", "changes.yaml", "top.yaml", "patches"

ADVICE = FolderKind(FINDINGS, FORMAT, "advice", "advice", "Ask for advice again.")


class _Stored(Findings):
    use: list[Drawn]


def check_usable(folder: str | os.PathLike[str]) -> None:
    if ADVICE.is_at(folder):
        open_advice(Path(folder))
    else:
        ADVICE.check_empty(Path(folder))


@dataclass(frozen=True, repr=False)
class Advice:
    """Get one from `ksim.rightsize`."""

    _findings: Findings
    _use: list[Drawn]
    _files: Mapping[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, object]:
        """As `ksim rightsize --json` prints it."""
        return dict(self._findings)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it to a folder that is new, empty or earlier advice. Files that were edited are kept."""
        root = Path(folder)
        with locked(root):
            check_usable(root)
            paths = {inside(root, name): content for name, content in self._files.items()}
            remove_derived(root)
            for path in filter(Path.exists, paths):
                path.replace(_unused(path))
            write_file(inside(root, FINDINGS), json.dumps({**self._findings, "use": self._use}).encode())
            for path, content in paths.items():
                path.parent.mkdir(exist_ok=True)
                write_file(path, content.encode())
            note_derived(root, paths)

    def __repr__(self) -> str:
        return view_of(self._findings).text()

    def _repr_html_(self) -> str:
        return view_of(self._findings).html()


def open_advice(folder: Path) -> Advice:
    """Read the findings of saved advice, without its patches."""
    stored = ADVICE.read(folder, _Stored)
    return Advice(TypeAdapter(Findings).validate_python(stored), stored["use"])


def contents_of(advice: Advice) -> tuple[Findings, list[Drawn]]:
    """For the report and its figures."""
    return advice._findings, advice._use


def _unused(path: Path) -> Path:
    """Return a name under which a file that someone edited can stay."""
    while path.exists():
        path = path.with_name(f"{path.name}.edited")
    return path
