"""A check on disk: its answer, its fixes, and a replay for each finding."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ksim.api.errors import InputError
from ksim.api.scenario.spec import EMPTY_SCENARIO
from ksim.checks.findings import Finding
from ksim.checks.verdict import FORMAT, Check
from ksim.results.files import inside, locked, note_derived, remove_derived, write_file
from ksim.studies.output import FolderKind, as_yaml

ANSWER = "check.json"
FIXES = "fixes.yaml"
REPLAYS = "replays"

CHECK = FolderKind(ANSWER, FORMAT, "check", "a check's", "Check into a new folder.")
_FIXES_HEAD = "# Proved by ksim check. Give this after the input: ksim check INPUT... fixes.yaml\n"


@contextmanager
def reserved(folder: Path, inputs: Iterable[Path]) -> Iterator[None]:
    """Refuse, before any trial is played, a folder in which something would be lost."""
    if (folder / FIXES).resolve() in {path.resolve() for path in inputs}:
        raise InputError(f"{folder}: its {FIXES} is an input, and would be replaced. Name another folder.")
    if CHECK.is_at(folder):
        CHECK.read(folder, Check)
    else:
        CHECK.check_empty(folder)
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
        FIXES: _FIXES_HEAD + as_yaml(*check.fixes.objects or [EMPTY_SCENARIO]),
        "fixes.diff": "".join(f"{diff}\n\n" for diff in check.fixes.diffs),
    }
    inside(folder, REPLAYS).mkdir(exist_ok=True)
    for name, text in (files | replays).items():
        write_file(folder / name, text.encode())
    note_derived(folder, (folder / name for name in replays))
