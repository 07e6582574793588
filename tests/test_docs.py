"""The examples in the README and the docs work, page by page, in a folder that has only `workloads/`.

A `python` block is run, a `yaml` block with a `kind` is loaded, and each `ksim` line of an `sh` block is run.
A block whose first line is `# name.ext` is saved under that name first.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest

import ksim
from ksim.api.scenario.spec import ScenarioSpec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
LINK = re.compile(r"\]\((?!\w+:)([^)#]+)(?:#[^)]*)?\)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    name: str | None
    text: str


def blocks_of(page):
    for language, indented in BLOCK.findall(page.read_text(encoding="utf-8")):
        text = dedent(indented)
        named = FILE_NAME.match(text)
        yield Block(language, named[1], text[named.end() :]) if named else Block(language, None, text)


def save(block):
    if block.name:
        Path(block.name).parent.mkdir(parents=True, exist_ok=True)
        Path(block.name).write_text(block.text, encoding="utf-8")


def run_commands(text):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for line in text.replace("\\\n", "").splitlines():
        if line.startswith("ksim "):
            command = ["bash", "-o", "pipefail", "-c", line]
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                env=environment,
                timeout=120,
            )
            # Some examples show an expectation that fails.
            assert done.returncode in (0, 1), f"{line}\n{done.stderr}"
            assert "Traceback" not in done.stderr, f"{line}\n{done.stderr}"


def load_yaml(name, earlier):
    """A block may stand alone, or lie over the page's earlier blocks or the quickstart."""
    errors = []
    for under in ([], earlier, ["workloads/quickstart.yaml"]):
        try:
            return ksim.load(under, name)
        except ksim.InputError as error:
            errors.append(str(error))
    pytest.fail(errors[0])


@each_page
def test_the_examples_work(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    shutil.copytree(ROOT / "workloads", "workloads")
    blocks = list(blocks_of(page))
    for block in reversed(blocks):
        save(block)
    commands = "".join(block.text for block in blocks if block.language in ("sh", "python"))
    namespace, earlier = {"__name__": "__main__"}, []
    for index, block in enumerate(blocks):
        save(block)
        if block.language == "python":
            exec(compile(block.text, f"{page.name}, block {index + 1}", "exec"), namespace)
        elif block.language == "sh":
            run_commands(block.text)
        elif block.language == "yaml" and re.search(r"^kind:", block.text, re.MULTILINE):
            name = block.name or f".block-{index + 1}.yaml"
            save(block._replace(name=name))
            if name not in commands:  # Otherwise the page itself says what it goes with.
                load_yaml(name, earlier)
            earlier.append(name)


@each_page
def test_the_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


def test_the_reference_names_every_field_of_the_scenario():
    schema = ScenarioSpec.model_json_schema()
    fields = {name for model in (schema, *schema["$defs"].values()) for name in model.get("properties", ())}
    words = set(re.findall(r"\w+", (ROOT / "docs/scenario.md").read_text(encoding="utf-8")))
    assert fields - words == set()
