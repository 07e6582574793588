import json

import pytest
import yaml

from ksim.cli import main
from tests.studies.queues import NODES, queue


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queue.yaml").write_text(
        yaml.dump(queue(expect=[{"metric": "pending_seconds.max", "max": "40s"}]))
    )

    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(line.split())
        return ending.value.code, *capsys.readouterr()

    return run


def test_sweep_then_compare(command):
    status, out, _ = command(f"sweep queue.yaml --vary {NODES}=1,2 --jobs 1 --out study")
    assert (status, out.splitlines()[0]) == (1, "2 of 2 runs finished, in 2 cases.")

    status, out, _ = command("compare study --metric pending_seconds.max --json")
    assert (status, json.loads(out)["differences"][0]["difference"]) == (0, 40 - 100)


@pytest.mark.parametrize(("bounds", "status", "value"), [("1..3", 0, 2), ("1..1", 1, None)])
def test_size(command, bounds, status, value):
    found, out, _ = command(f"size queue.yaml --vary {NODES}={bounds} --jobs 1 --json")

    assert (found, json.loads(out)["value"]) == (status, value)


@pytest.mark.parametrize(
    "line",
    [
        f"sweep queue.yaml --vary {NODES} --out study",
        f"sweep queue.yaml --vary {NODES}=1 --vary {NODES}=2 --out study",
        f"sweep queue.yaml --vary {NODES}=1,[2 --out study",
        f"size queue.yaml --vary {NODES}=1,2",
        "compare absent",
        "report absent",
    ],
)
def test_bad_input_has_status_2(command, line):
    status, _, error = command(line)

    assert (status, error[:6]) == (2, "error:")
