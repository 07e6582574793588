import functools
import os
import socket

import numpy as np
import pytest
import yaml

import ksim
from ksim.studies import runner
from tests.build import scenario
from tests.studies.queues import NODES, queue, random_queue

WAIT = "pending_seconds.mean"
PLUGIN = """
import ksim

class Avoid(ksim.Plugin):
    def filter(self, pod, node):
        return "avoided" if node.name == {node!r} else None
"""


def avoiding(name):
    class Avoid(ksim.Plugin):
        def filter(self, pod, node):
            return "avoided" if node.name == name else None

    return Avoid


def failing(how):
    @functools.cache
    def is_bad(name, bad):
        return name == bad

    class Fail(ksim.Plugin):
        class Args(ksim.PluginArgs):
            node: str = "main-1"

        def filter(self, pod, node):
            if is_bad(node.name, self.args.node):
                how()

    return Fail


def stamps(study):
    return [(run.folder / "summary.json").stat().st_mtime_ns for run in study.runs]


def test_a_row_for_each_variant_value_and_seed(tmp_path):
    (tmp_path / "slow.yaml").write_text(yaml.dump(scenario(behaviors=[{"name": "all", "runtime": "90s"}])))

    study = ksim.sweep(
        ksim.load(queue(), seed=5),
        vary={NODES: [1, 2]},
        variants=[[], tmp_path / "slow.yaml"],
        seeds=2,
        jobs=1,
    )

    waits = {("variant-1", 1): 150, ("variant-1", 2): 40, ("slow", 1): 240, ("slow", 2): 70}
    expected = [(*case, seed, pytest.approx(total / 3)) for case, total in waits.items() for seed in (5, 6)]
    assert study.table.select("variant", NODES, "seed", WAIT).rows() == expected
    assert study.measure({"nodes": lambda result: len(result.nodes)})["nodes"].to_list() == [1, 1, 2, 2] * 2


def test_processes_give_the_same_table_and_one_that_dies_stops_no_other():
    arguments = {"vary": {NODES: [2, 1]}, "seeds": 1}

    alone = ksim.sweep(random_queue(), **arguments, jobs=1)
    apart = ksim.sweep(random_queue(), **arguments, jobs=2, plugins=[failing(lambda: os._exit(1))])

    assert [(run.values[NODES], "died" in run.error) for run in apart.failures] == [(2, True)]
    assert apart.table[1].equals(alone.table[1])


def test_dask_gives_the_same_table_without_the_input_file(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "queue.yaml").write_text(yaml.dump(queue()))
    (tmp_path / "avoid.py").write_text(PLUGIN.format(node="main-0"))
    loaded = ksim.load(tmp_path / "queue.yaml")
    (tmp_path / "queue.yaml").unlink()
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}

    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        study = ksim.sweep(
            loaded, vary={NODES: [2, 3]}, plugins=[tmp_path / "avoid.py"], cluster=cluster.scheduler_address
        )

    assert study.table[WAIT].to_list() == pytest.approx([50, 40 / 3])


def test_a_closed_dask_port_is_bad_input(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("ksim.studies.workers._CONNECT_SECONDS", 0.1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ksim.InputError, match="no Dask scheduler answers"):
            ksim.sweep(ksim.load(queue()), cluster=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_a_failing_run_is_reported_and_kept_in_the_table(tmp_path):
    ksim.sweep(
        ksim.load(queue()), vary={NODES: [2, 1]}, plugins=[failing(lambda: 1 / 0)], jobs=1, out=tmp_path
    )

    study = ksim.Sweep.open(tmp_path)

    assert study.table[WAIT].to_list() == [None, 50]
    assert "division by zero" in study.failures[0].error


def test_a_stopped_sweep_keeps_its_runs_and_resumes(tmp_path, monkeypatch):
    arguments = {"vary": {NODES: [1, 2]}, "jobs": 1, "out": tmp_path}
    write = runner.folder.write_run

    def write_and_stop(*written):
        write(*written)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runner.folder, "write_run", write_and_stop)
        with pytest.raises(KeyboardInterrupt):
            ksim.sweep(ksim.load(queue()), **arguments)
    [kept] = stamps(ksim.Sweep.open(tmp_path))
    study = ksim.sweep(ksim.load(queue()), **arguments)

    assert stamps(study)[0] == kept
    assert study.table[WAIT].to_list() == pytest.approx([50, 40 / 3])


def test_a_changed_input_is_run_again(tmp_path):
    waits = [
        ksim.sweep(ksim.load(queue(1, time)), jobs=1, out=tmp_path).table[WAIT][0] for time in ("60s", "90s")
    ]

    assert waits == [50, 80]


def test_another_ksim_runs_again(tmp_path, monkeypatch):
    before = ksim.sweep(ksim.load(queue()), jobs=1, out=tmp_path)
    monkeypatch.setattr("ksim.studies.workers._ThisProcess.code", "other")

    assert ksim.sweep(ksim.load(queue()), jobs=1, out=tmp_path).runs[0].folder != before.runs[0].folder


@pytest.mark.parametrize("as_file", [False, True])
def test_only_a_changed_plugin_is_run_again(tmp_path, as_file):
    def sweep(node):
        (tmp_path / "avoid.py").write_text(PLUGIN.format(node=node))
        plugin = tmp_path / "avoid.py" if as_file else avoiding(node)
        return ksim.sweep(ksim.load(queue(2)), plugins=[plugin], jobs=1, out=tmp_path / "out")

    first = stamps(sweep("main-0"))

    assert stamps(sweep("main-0")) == first
    assert sweep("main-1").runs[0].result.pods["node"].to_list() == ["main-0"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": {"nodePools.main.cuont": [1]}}, "count"),
        ({"vary": {NODES: [1, 2, "many"]}}, "count=many"),
        ({"vary": {"scheduler.preemption": ["NoSuchPolicy"]}}, "NoSuchPolicy"),
        ({"vary": {NODES: []}}, "one value or more"),
        ({"vary": {NODES: [1, 1]}}, "more than once"),
        ({"vary": {"seed": [1, 2]}}, "`seeds`"),
        ({"vary": {NODES: range(10**12)}}, "too large"),
        ({"vary": {NODES: range(1000)}, "seeds": 1000}, "too large"),
        ({"variants": ["absent.yaml"]}, "absent.yaml"),
        ({"plugins": ["absent.py"]}, "absent.py"),
        ({"seeds": 0}, "seeds"),
        ({"cluster": "tcp://127.0.0.1:1"}, "not both"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(ksim.InputError, match=message):
        ksim.sweep(ksim.load(queue()), **arguments, jobs=1, out=tmp_path / "out")

    assert not (tmp_path / "out").exists()


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "table.csv").write_text("mine")

    with pytest.raises(ksim.InputError, match="other files"):
        ksim.sweep(ksim.load(queue()), jobs=1, out=tmp_path)


def test_numpy_numbers_give_what_plain_ones_do(tmp_path):
    cost = "nodePools.main.hourlyCost"
    plain = {"vary": {NODES: [1, 2], cost: [0.5]}, "seeds": 2, "jobs": 1}
    numpy = {
        "vary": {NODES: np.arange(1, 3), cost: np.array([0.5])},
        "seeds": np.arange(2),
        "jobs": np.int64(1),
    }

    studies = [
        ksim.sweep(ksim.load(queue()), **one, out=tmp_path / str(n)) for n, one in enumerate((plain, numpy))
    ]

    assert (tmp_path / "0/sweep.json").read_text() == (tmp_path / "1/sweep.json").read_text()
    assert ksim.compare(studies[0], baseline=2).table.equals(
        ksim.compare(studies[1], baseline=np.int64(2)).table
    )
