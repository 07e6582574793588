import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ksim
from ksim.cli import main
from tests.build import deployment, pod, pool, scenario

SMALL = [deployment("web", 2), scenario(duration="1m", nodePools=[pool()])]
EXAMPLES = sorted(path.stem for path in Path(__file__).parents[2].glob("workloads/*.yaml"))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, given=SMALL):
        text = given if isinstance(given, str) else json.dumps(given)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return ended.value.code, *capsys.readouterr()

    return command


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ksim", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "polars", "pydantic", "matplotlib", "scipy", "numba", "simpy", "yaml"}


def test_the_quickstart_queues_and_preempts_and_writes_nothing(command):
    status, out, err = command("run", "-", "--json", given=command("example", "quickstart")[1])
    metrics = json.loads(out)["metrics"]
    assert (status, err, list(Path().iterdir())) == (0, "", [])
    assert metrics["preemptions.sum"] > 0
    assert metrics["pending_pods.max"] > 10


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_is_listed_and_stands_alone(command, name):
    assert name in command("example")[1]
    assert command("validate", "-", given=command("example", name)[1])[0] == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run", "-", "--set", "expect=[{metric: pods.count, min: 2}]"], 0, ""),
        (["run", "-", "--set", "expect=[{metric: pods.count, min: 3}]"], 1, ""),
        (["run", "missing.yaml"], 2, "error: there is no file 'missing.yaml'"),
        (["run", "-", "--set", "Deployment/web.spec.replicas=x"], 2, "Write a whole number"),
        (["run", "-", "--plugin", "missing.py"], 2, "missing.py"),
        (["run", "-", "--strict", "--set", "patches=[{set: {overhead.cpu: 5%}}]"], 2, "changes no pod"),
        (["run", "-", "--sed", "1"], 2, "--seed"),
        (["validate", "-", "--set", "events=[{at: 1, do: fail, nodes: nowhere}]"], 2, "nowhere"),
        (["example", "quickstar"], 2, "Did you mean 'quickstart'"),
    ],
)
def test_exit_statuses(command, arguments, status, words):
    ended, _, err = command(*arguments)
    assert ended == status
    assert words in err
    assert "Traceback" not in err


def test_a_crash_has_its_own_status(command, monkeypatch):
    monkeypatch.setattr(ksim.Simulation, "run", lambda *_, **__: 1 / 0)
    status, _, err = command("run", "-")
    assert status == 3
    assert "ZeroDivisionError" in err


def test_the_saved_result_has_the_seed_given(command):
    assert command("run", "-", "--seed", "7", "--out", "out")[0] == 0
    assert ksim.Result.open("out").summary["seed"] == 7


def test_out_is_checked_before_anything_is_read(command):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    status, _, err = command("run", "-", "--out", "mine", given="{{")
    assert (status, Path("mine/notes.txt").read_text()) == (2, "keep")
    assert "mine" in err


@pytest.mark.parametrize("fault", [[], ["--set", "Pod/\x1b[31m[bold]x.spec.priority=high"]])
def test_text_from_the_input_reaches_the_terminal_as_text(command, fault):
    _, out, err = command("run", "-", *fault, given=[pod("\x1b[31m[bold]x", cpu=99), *SMALL])
    assert "[bold]x" in out + err
    assert "\x1b" not in out + err


def test_ctrl_c_saves_what_was_simulated_as_partial(command, monkeypatch):
    play = ksim.Simulation.run

    def run(simulation, **arguments):
        simulation.env.timeout(1000).callbacks.append(lambda _: signal.raise_signal(signal.SIGINT))
        play(simulation, **arguments)

    monkeypatch.setattr(ksim.Simulation, "run", run)
    stream = {"name": "work", "every": "1s", "template": {"kind": "Pod"}}
    given = scenario(duration="10d", nodePools=[pool()], arrivals=[stream], behaviors=[{"runtime": 5}])
    assert command("run", "-", "--out", "out", given=given)[0] == 130
    result = ksim.Result.open("out")
    assert result.summary["partial"]
    assert 1000 <= len(result.pods) < 10_000


def test_a_closed_pipe_is_no_failure():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "ksim", "example"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_schema_has_the_fields_as_they_are_written(command):
    schema = json.loads(command("schema")[1])
    assert {"nodePools", "arrivals", "expect"} <= schema["properties"].keys()
    assert "for" in schema["$defs"]["Event"]["properties"]
    assert schema["additionalProperties"] is False
