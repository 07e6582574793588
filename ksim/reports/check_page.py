"""The page of a check."""

from importlib.metadata import version
from pathlib import Path

from ksim.checks import folder
from ksim.results.files import note_derived, write_file
from ksim.studies.display import templates


def report_check(home: Path, path: Path) -> Path:
    check = folder.read(home)
    page = templates().get_template("check.html")
    html = page.render(check=check, view=check.view(), version=version("ksim-kubernetes"))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, html.encode(errors="replace"))
    note_derived(home, [path])
    return path
