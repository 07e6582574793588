from pathlib import Path
from textwrap import dedent

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in an empty working folder, and return its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(
            content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
        )
        return name

    return write
