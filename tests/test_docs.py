"""The examples in the README and the docs work, page by page, in a folder that has only `workloads/`.

- A block whose first line is `# name.ext` is saved under that name first.
- A `python` block is run, and a `yaml` block with a `kind` is loaded.
- Each `ksim` line of an `sh` block is run, and must exit with 0. Under `sh status=N`, the last exits with N.
- A `text` block is what the last `sh` block printed, where `...` stands for anything.
- A `console` block holds what cannot run here, such as a command that needs a cluster.
"""

import doctest
import io
import re
import shlex
import shutil
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest
import yaml

import ksim
from ksim.api.scenario.spec import ScenarioSpec
from ksim.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)(?: status=(\d+))?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


class Block(NamedTuple):
    language: str
    status: int
    name: str | None
    text: str


def blocks_of(page):
    for language, status, indented in BLOCK.findall(page.read_text(encoding="utf-8")):
        text = dedent(indented)
        named = FILE_NAME.match(text)
        yield Block(language, int(status or 0), named and named[1], text[named.end() if named else 0 :])


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def save(block):
    if block.name:
        Path(block.name).parent.mkdir(parents=True, exist_ok=True)
        Path(block.name).write_text(block.text, encoding="utf-8")


@pytest.fixture
def shell(capsys, monkeypatch):
    """Run a block's commands in this process, since starting one for each costs more than most runs do."""

    def run_command(command, given, status):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main(shlex.split(command)[1:])
        out, err = capsys.readouterr()
        assert exited.value.code == status, f"{command}\n{out}{err}"
        return out, err

    def run_block(block):
        lines = [line for line in block.text.replace("\\\n", "").splitlines() if line.startswith("ksim ")]
        printed = ""
        for number, line in enumerate(lines, 1):
            pipeline, _, file = line.partition(" > ")
            *sources, command = pipeline.split(" | ")
            out = ""
            for source in sources:
                out, _ = run_command(source, out, 0)
            out, err = run_command(command, out, block.status if number == len(lines) else 0)
            if file:
                Path(file).write_text(out, encoding="utf-8")
            printed += err if file else out + err
        return printed

    return run_block


def load_yaml(name, earlier):
    """A block may stand alone, or lie over the page's earlier blocks or the quickstart."""
    errors = []
    for under in ([], earlier, ["workloads/quickstart.yaml"]):
        try:
            return ksim.load(under, name)
        except ksim.InputError as error:
            errors.append(str(error))
    pytest.fail(errors[0])


@each_of([page for page in PAGES if any(blocks_of(page))])
def test_the_examples_work(page, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # So a sweep starts no workers either.
    shutil.copytree(ROOT / "workloads", "workloads")
    blocks = list(blocks_of(page))
    for block in reversed(blocks):
        save(block)
    commands = "".join(block.text for block in blocks if block.language in ("sh", "python"))
    namespace, earlier, printed = {"__name__": "__main__"}, [], ""
    for index, block in enumerate(blocks):
        save(block)
        if block.language == "python":
            exec(compile(block.text, f"{page.name}, block {index + 1}", "exec"), namespace)
        elif block.language == "sh":
            printed = shell(block)
        elif block.language == "text":
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(block.text, printed, flags), printed
        elif block.language == "yaml" and re.search(r"^kind:", block.text, re.MULTILINE):
            name = block.name or f".block-{index + 1}.yaml"
            save(block._replace(name=name))
            if name not in commands:  # Otherwise the page itself says what it goes with.
                load_yaml(name, earlier)
            earlier.append(name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_of(PAGES)
def test_the_links_lead_somewhere(page):
    broken = []
    for path, anchor in LINK.findall(prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path, _ in LINK.findall(prose_of(ROOT / "README.md"))}
    assert set(PAGES[1:]) - linked == set()


def test_the_reference_names_every_field_of_the_scenario():
    schema = ScenarioSpec.model_json_schema()
    fields = {name for model in (schema, *schema["$defs"].values()) for name in model.get("properties", ())}
    pages = [ROOT / "docs" / name for name in ("scenario.md", "events.md", "data-files.md", "add-ons.md")]
    words = set(re.findall(r"\w+", "".join(page.read_text(encoding="utf-8") for page in pages)))
    assert fields - words == set()


def test_the_defaults_in_the_reference_are_the_real_ones():
    (listed,) = [block for block in blocks_of(ROOT / "docs/scenario.md") if block.name == "defaults.yaml"]
    assert (
        ScenarioSpec.model_validate(yaml.safe_load(listed.text)).model_dump() == ScenarioSpec().model_dump()
    )
