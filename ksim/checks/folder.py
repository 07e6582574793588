"""A check on disk: its answer, its fixes, and a replay for each finding."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ksim.api.errors import InputError
from ksim.checks.findings import Finding
from ksim.checks.fixes import as_yaml
from ksim.checks.setting import HEAD
from ksim.checks.verdict import FORMAT, Check
from ksim.results.files import inside, locked, note_derived, remove_derived, write_file

ANSWER = "check.json"
FIXES = "fixes.yaml"
REPLAYS = "replays"

_FIXES_HEAD = "# Proved by ksim check. Give this after the input: ksim check INPUT... fixes.yaml\n"


def is_check(folder: Path) -> bool:
    return (folder / ANSWER).is_file()


def read(folder: Path) -> Check:
    path = inside(folder, ANSWER)
    try:
        if json.loads(data := path.read_bytes())["format"] > FORMAT:
            raise InputError(f"{path}: this check is from a newer ksim. Upgrade to open it.")
        return TypeAdapter(Check).validate_json(data)
    except (ValidationError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(
            f"{path}: this file is damaged, or is not ksim's. Check into a new folder."
        ) from None


@contextmanager
def reserved(folder: Path, inputs: Iterable[Path]) -> Iterator[None]:
    """Refuse, before any trial is played, a folder in which something would be lost."""
    if folder.is_file():
        raise InputError(f"{folder}: this is a file. Name a folder for the check.")
    if (folder / FIXES).resolve() in {path.resolve() for path in inputs}:
        raise InputError(f"{folder}: its {FIXES} is an input, and would be replaced. Name another folder.")
    if is_check(folder):
        read(folder)
    elif folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(
            f"{folder}: this folder holds other files than a check's. Choose a new or empty one."
        )
    inside(folder, REPLAYS)
    with locked(folder):
        yield


def replay_name(finding: Finding) -> str:
    words = re.sub(r"[^A-Za-z0-9.]+", "-", finding.name.replace("/", ".")).lower()[:200]
    return f"{REPLAYS}/{words}.{finding.trial}.{finding.reason}.yaml"


def save(check: Check, folder: Path) -> None:
    assert check.fixes is not None
    remove_derived(folder)
    replays = {
        replay_name(finding): as_yaml(finding.replay) for finding in (*check.findings, *check.accepted)
    }
    files = {
        ANSWER: json.dumps(check.to_dict(), indent=2) + "\n",
        FIXES: _FIXES_HEAD + "---\n".join(map(as_yaml, check.fixes.objects or [HEAD])),
        "fixes.diff": "".join(f"{diff}\n\n" for diff in check.fixes.diffs),
    }
    inside(folder, REPLAYS).mkdir(exist_ok=True)
    for name, text in (files | replays).items():
        write_file(folder / name, text.encode())
    note_derived(folder, (folder / name for name in replays))
