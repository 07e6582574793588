import math
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import ksim
from tests import build
from tests.scheduler.gpu.test_sharing import GPU, in_turn, placed, pod, run


def scored_by(plugin, **args):
    profile = {
        "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": plugin}]}},
        "pluginConfig": [{"name": plugin, "args": args}],
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [profile],
    }


def scores(plugin, gpus, **args):
    """Free are 128 cores and 8 GPUs on `idle`, 60 and 3.5 on `shared`, and 32 and 2 on `whole`."""
    objects = [
        build.node("idle", cpu=128, extra={GPU: 8}, labels={"nvidia.com/gpu.product": "T4"}),
        *(build.node(name, cpu=64, extra={GPU: 4}) for name in ("shared", "whole")),
        pod("half", 0.5, cpu=4, nodeName="shared"),
        pod("pair", 2, cpu=32, nodeName="whole"),
        pod("new", gpus, cpu=16),
    ]
    scenario = ksim.load(objects, scored_by(plugin, **args), build.scenario(scheduler={"gpuSharing": True}))
    by_node = ksim.explain(scenario, "default/new").to_dict()["scores"]
    return [by_node[name][plugin] for name in ("idle", "shared", "whole")]


def sigmoid(gpus):
    return int(100 / (1 + math.exp(-gpus)))


@pytest.mark.parametrize(
    ("plugin", "gpus", "expected"),
    [
        pytest.param("GpuDotProd", 2, [81, 91, 95], id="1 - (C/8 + G/4) / 2"),
        pytest.param("GpuBestFit", 2, [0, 73, 100], id="18, 73 and 93, stretched"),
        ("GpuPacking", 0.4, [33 - 8, 100 - 5, 50 - 1]),
        ("GpuPacking", 0.6, [33 - 8, 50 - 1, 50 - 1]),
        ("GpuPacking", 2, [33 - 8, 50 - 2, 50 - 2]),
        ("GpuClustering", 0.4, [25, 75 + 14, 0 + 18]),
        ("GpuClustering", 2, [25, 0 + 14, 75 + 18]),
    ],
)
def test_scores_follow_the_paper(plugin, gpus, expected):
    assert scores(plugin, gpus) == expected


@pytest.mark.parametrize(
    ("typical", "gains"),
    [
        pytest.param([{"gpus": 1}], [-0.6, 0.4, -0.6], id="a GPU is broken into, or a rest is used"),
        pytest.param([{"gpus": 0.5, "cpu": 20}], [0, 0, -1.6], id="CPU runs short"),
        pytest.param([{"gpus": 1, "models": ["T4"]}], [-0.6, 0.4, 0.4], id="other models are of no use"),
        pytest.param([{"gpus": 1, "count": 3}, {"cpu": 1}], [-0.35, 0.4, -0.35], id="weights"),
        pytest.param([{"gpus": 1, "count": 97}, {"cpu": 1, "count": 3}], [-0.6, 0.4, -0.6], id="rare kinds"),
    ],
)
def test_fgd_scores_the_fall_in_fragmentation(typical, gains):
    assert scores("FGD", 0.4, typicalPods=typical) == [sigmoid(gain) for gain in gains]


def test_fgd_picks_the_device_too():
    """The fullest GPU for 0.4 is the half-used one, which would then have no room for a typical pod."""
    timeline = in_turn(0.5, 0.4, 0.5, 0.6)

    assert all(placed(run({"a": 2}, timeline, scored_by("FGD", typicalPods=[{"gpus": 0.5}]))))
    assert not all(placed(run({"a": 2}, timeline)))


def test_fgd_learns_what_is_typical_from_the_pods():
    """The first pod shows that whole pairs are typical, so the single ones share a node."""
    timeline = in_turn(2, 1, 1, 2)

    assert all(
        all(placed(run(dict.fromkeys("abc", 2), timeline, scored_by("FGD"), seed=seed))) for seed in range(5)
    )


def test_the_random_policy_takes_any_node_and_any_device():
    runs = [
        run({"a": 2, "b": 2}, in_turn(0.1, 0.1, 1, 1, 1), scored_by("GpuRandom"), seed=seed)
        for seed in range(10)
    ]

    assert {result.pods["node"][0] for result in runs} == {"a", "b"}
    assert {sum(placed(result)) for result in runs} == {4, 5}


def test_the_packing_experiment_measures_what_is_allocated(tmp_path):
    """Pods of 0.6 GPUs leave 40% of every GPU empty, under any policy."""
    nodes = "".join(f"n{number},64000,262144,8,T4\n" for number in range(10))
    (tmp_path / "openb_node_list_gpu_node.csv").write_text(f"sn,cpu_milli,memory_mib,gpu,model\n{nodes}")
    head = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,scheduled_time,deletion_time"
    for trace in ("default", "gpuspec33"):
        (tmp_path / f"openb_pod_list_{trace}.csv").write_text(f"{head}\np,1000,1024,1,600,,0,,\n")
    script = Path(__file__).parents[3] / "experiments/gpu_packing.py"

    subprocess.run([sys.executable, script, tmp_path, "--seeds", "1", "--out", tmp_path / "out"], check=True)

    table = pl.read_csv(tmp_path / "out/allocation.csv")
    assert table.columns == ["trace", "policy", "seed", "load", "allocated"]
    assert table["allocated"].to_list() == [60] * 24
