"""The input of runs, as a report shows it."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from ksim.api.errors import InputError
from ksim.inputs.resolved import for_reading
from ksim.reports.layout import Detail
from ksim.results.result import write_input
from ksim.results.store import read_input
from ksim.studies.study import Run

_LONGEST_INPUT = 200_000
_LONGEST_DIFFERENCE = 50_000


def input_of(run: Run) -> dict[str, str]:
    """Return the texts by their files' names. A result may have been sent without them."""
    with TemporaryDirectory() as scratch:
        if run.folder is None:
            write_input(run.result, Path(scratch))
        files = read_input(run.folder or Path(scratch))
    try:
        return for_reading(files)
    except (ValueError, RecursionError, yaml.YAMLError):
        raise InputError(f"{run.folder}: its saved input is damaged. Run the original input again.") from None


def in_full(texts: Mapping[str, str], title: str = "Input") -> list[Detail]:
    return [Detail(f"{title}: {name}", text=_shortened(text, _LONGEST_INPUT)) for name, text in texts.items()]


def differences(first: Mapping[str, str], others: Sequence[Run]) -> Iterator[Detail]:
    for run in others:
        lines = [
            line
            for name, text in input_of(run).items()
            for line in difflib.unified_diff(
                first.get(name, "").splitlines(), text.splitlines(), name, name, lineterm=""
            )
        ]
        text = "\n".join(lines) or "Its objects and Scenario are the same."
        yield Detail(f"Input of {run.case}: how it differs", text=_shortened(text, _LONGEST_DIFFERENCE))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\n… The rest is in the run's input folder."
