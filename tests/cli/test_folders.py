"""Commands in a folder that someone else made, or that holds something worth keeping."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
import yaml

import ksim
from ksim.cli import main
from tests.studies.queues import NODES, queue

RESULT_1 = Path(__file__).parents[1] / "results/format_1/result"
RUN = "run queue.yaml --out out"
SWEEP = "sweep queue.yaml --jobs 1 --out out"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("queue.yaml").write_text(yaml.dump(queue(2)))


def status(command):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    return stop.value.code


def plugin(body, top=""):
    lines = ["import ksim", top, "class Mine(ksim.Plugin):", " def filter(self, pod, node):", f"  {body}"]
    Path("mine.py").write_text("\n".join(lines))
    return " --plugin mine.py"


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_no_module_is_imported_from_the_current_folder():
    for name in ("random", "signal", "pathlib", "loky", "typer"):
        Path(f"{name}.py").write_text("open('imported', 'w')")
    command = [sys.executable, "-m", "ksim", "sweep", "queue.yaml", "--jobs", "2", "--out", "out"]

    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(Path(ksim.__file__).parents[1])})

    assert not Path("imported").exists()
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("made_by", "link", "command"),
    [
        (RUN, "input/objects.json", "report out"),
        (RUN, "input", "report out"),
        (RUN, "summary.json", "report out"),
        (RUN, "pods.parquet", "report out"),
        (RUN, "figures", "plot out"),
        (RUN, "input", RUN),
        (RUN, ".ksim-committed", RUN),
        (RUN, ".lock", RUN),
        (SWEEP, "runs", "report out"),
        (SWEEP, "runs", f"{SWEEP} --seed 1"),
        (SWEEP, "sweep.json", "report out"),
    ],
)
def test_a_link_out_of_a_result_is_refused(capsys, made_by, link, command):
    status(made_by)
    path, outside = Path("out", link), Path("outside/target").absolute()
    outside.parent.mkdir()
    if not path.exists():
        path.mkdir()
        (path / "mine").write_text("mine")
    path.rename(outside)
    path.symlink_to(outside)
    before = contents("outside")

    assert status(command) == 2
    assert "symbolic link" in capsys.readouterr().err
    assert contents("outside") == before


def test_a_report_writes_through_no_link():
    status(RUN)
    Path("mine").write_text("mine")
    for name in ("report.html", ".report.html.unfinished", ".ksim-derived.json"):
        Path("out", name).unlink(missing_ok=True)
        Path("out", name).symlink_to(Path("mine").absolute())

    assert status("report out") == 0
    assert Path("mine").read_text() == "mine"


def test_no_cell_of_the_csv_is_a_formula():
    names = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1", " =1", "a=1"]

    ksim.sweep(ksim.load(queue()), variants={name: [] for name in names}, jobs=1, out="out")

    for column in ("case", "variant"):
        assert pl.read_csv("out/table.csv")[column].to_list() == [f"'{name}" for name in names[:-1]] + ["a=1"]
    assert pl.read_parquet("out/table.parquet")["variant"].to_list() == names


@pytest.mark.parametrize(
    "files",
    [
        {"sweep.json": '{"method": "bayes"}', "table.csv": "mine"},
        {"sweep.json": '{"runs": []}'},
        {"sweep.json": "", ".lock": ""},
        {"sweep.json": '{"format": 2, "runs": [{"values": {}, "seed": 0, "folder": "a"}]}'},
        {"runs/1/log": "mine"},
    ],
)
def test_a_sweep_leaves_another_tools_folder_alone(files):
    for name, text in files.items():
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text(text)
    before = contents("out")

    assert status(SWEEP) == 2
    assert contents("out") == before


def test_a_sweep_mends_its_own_damaged_list():
    status(SWEEP)
    Path("out/sweep.json").write_text("")

    assert status(SWEEP) == 0
    assert len(ksim.Sweep.open("out").runs) == 1


def test_ctrl_c_keeps_a_finished_result_and_replaces_a_partial_one():
    interrupted = RUN + plugin("raise KeyboardInterrupt")

    assert [status(interrupted), status(f"{interrupted} --seed 1")] == [130, 130]
    assert ksim.Result.open("out").summary["seed"] == 1
    assert status(RUN) == 0
    before = contents("out")
    assert status(interrupted) == 130
    assert contents("out") == before


def test_a_second_run_into_a_folder_is_refused_while_the_first_plays():
    second = [sys.executable, "-m", "ksim", *RUN.split(), "--seed", "1"]
    once = f"@functools.cache\ndef second(): json.dump(subprocess.call({second}), open('status', 'w'))"

    assert status(RUN + plugin("second()", f"import functools, json, subprocess\n{once}")) == 0
    assert Path("status").read_text() == "2"


def test_saves_into_one_folder_take_turns():
    results = [ksim.run(ksim.load(queue()), seed=seed) for seed in range(4)]

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda result: result.save("out"), results * 3))

    assert ksim.Result.open("out").summary["seed"] == ksim.load("out/input").spec.seed


@pytest.mark.parametrize("command", ["run queue.yaml", "explain queue.yaml --pod Arrivals/batch --at 5"])
@pytest.mark.parametrize("code", [("sys.exit()", "import sys"), ("pass", "import sys; sys.exit(1)")])
def test_a_plugin_that_exits_gives_no_verdict(capsys, command, code):
    assert status(command + plugin(*code)) == 2
    assert "mine.py" in capsys.readouterr().err


@pytest.mark.parametrize(
    "read",
    [
        pytest.param("open('avoid' + '.csv'[:len(node.name)]).read().strip()", id="by Python"),
        pytest.param("polars.scan_csv('avoid.csv', has_header=False).collect().item()", id="by a library"),
    ],
)
def test_a_sweep_runs_again_when_a_file_that_its_plugin_reads_changes(capsys, read):
    command = SWEEP + plugin(f"return node.name != {read}", "import polars")
    Path("avoid.csv").write_text("main-0\n")
    status(command)
    assert "Reusing" not in capsys.readouterr().err
    status(command)
    assert "Reusing 1 of 1 run" in capsys.readouterr().err
    Path("avoid.csv").write_text("main-1\n")

    status(command)

    assert "avoid.csv" in capsys.readouterr().err
    assert ksim.Sweep.open("out").runs[0].result.pods["node"].to_list() == ["main-0"] * 3


def test_a_new_table_takes_the_old_report_and_figures_away():
    for command in (f"{SWEEP} --vary {NODES}=1,2", "report out", "plot out", f"{SWEEP} --vary {NODES}=1,2"):
        assert status(command) == 0
    assert Path("out/report.html").exists()
    Path("out/figures/mine.png").write_text("mine")

    status(f"{SWEEP} --vary {NODES}=1,3")

    assert not Path("out/report.html").exists()
    assert list(contents("out/figures")) == [Path("out/figures/mine.png")]


@pytest.mark.parametrize("old", [False, True])
def test_a_table_that_is_damaged_in_the_middle_is_named(capsys, old):
    shutil.copytree(RESULT_1, "out") if old else status(RUN)
    table = bytearray(Path("out/pods.parquet").read_bytes())
    table[100:600] = bytes(500)
    Path("out/pods.parquet").write_bytes(table)

    assert status("report out") == 2
    assert "pods.parquet is missing or damaged" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["run out/input", "report out"])
@pytest.mark.parametrize("damage", [lambda path: path.write_text(""), Path.unlink], ids=["emptied", "lost"])
def test_a_result_without_its_objects_is_not_replayed(capsys, command, damage):
    status(RUN)
    assert "items" in json.loads(Path("out/input/objects.json").read_text())
    damage(Path("out/input/objects.json"))

    assert status(command) == 2
    assert "objects.json" in capsys.readouterr().err


def test_a_varied_label_keeps_its_text():
    assert status(f"{SWEEP} --vary nodePools.main.labels.version=1.29,1.30") == 0

    assert ksim.Sweep.open("out").table["nodePools.main.labels.version"].to_list() == ["1.29", "1.30"]
