"""Use that was measured for each pod is traced to its owner."""

import json

import pytest

import ksim
from ksim.inputs import write_resolved
from tests.build import container, deployment, scenario, template

MI = 2**20
PODS = {"web-7b6c9d8f55-b2x4k": (200, 280), "web-7b6c9d8f55-c7m9q": (300, 320), "gone": (900, 900)}
METRICS = {
    "kind": "PodMetricsList",
    "apiVersion": "metrics.k8s.io/v1beta1",
    "items": [
        {
            "metadata": {"name": name, "namespace": "default"},
            "containers": [{"name": "main", "usage": {"cpu": f"{cpu}000000n", "memory": f"{memory}Mi"}}],
        }
        for name, (cpu, memory) in PODS.items()
    ],
}


def rows(header, form):
    return "\n".join((header, *(form.format(name, *use) for name, use in PODS.items())))


def uses(loaded):
    return {(one.owner, one.container): (one.cpu.constant, one.memory.constant / MI) for one in loaded.usage}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(rows("NAME  CPU(cores)  MEMORY(bytes)", "{}  {}m  {}Mi"), id="top"),
        pytest.param(
            rows("NAMESPACE POD NAME CPU(cores) MEMORY(bytes)", "default {} main {}m {}Mi"), id="top -A"
        ),
        pytest.param(json.dumps(METRICS), id="PodMetrics"),
        pytest.param(None, id="PodMetrics in the input"),
    ],
)
def test_pods_are_traced_to_their_owner(write, content):
    loaded = ksim.load(deployment("web"), scenario(usage=write("use.txt", content)) if content else METRICS)
    write_resolved(loaded, "saved")
    assert uses(loaded) == uses(ksim.load("saved")) == {("Deployment/web", "main"): (250, 300)}
    assert "Pod/gone" in loaded.warnings[0]


@pytest.mark.parametrize("lag", [0, 7], ids=["sampled together", "sampled one after another"])
def test_a_csv_by_pod_gives_total_cpu_and_the_memory_of_the_fullest(write, lag):
    old, new, _ = PODS
    lines = [f"{at},default,{old},main,200m,280Mi" for at in (0, 300)]
    lines += [f"{at + lag},default,{new},main,300m,320Mi" for at in (0, 300, 600)]
    table = write("use.csv", "\n".join(("time,namespace,pod,container,cpu,memory", *lines)))
    loaded = ksim.load(deployment("web", 5), scenario(usage=table))
    write_resolved(loaded, "saved")

    for (use,) in (loaded.usage, ksim.load("saved").usage):
        assert [use.cpu_total.value(at) for at in (0, 301, 400, 700)] == [500, 500, 500, 300]
        assert use.memory.constant == 320 * MI


def test_a_pod_s_use_is_split_by_request_within_limits(write):
    containers = [container(cpu=3, memory="10Mi"), container("proxy", 1, "10Mi", limits={"memory": "20Mi"})]
    top = write("top.txt", "NAME CPU(cores) MEMORY(bytes)\nweb-7b6c9d8f55-b2x4k 400m 100Mi")
    loaded = ksim.load(deployment("web", pods=template(containers=containers)), scenario(usage=top))
    assert uses(loaded) == {("Deployment/web", "main"): (300, 80), ("Deployment/web", "proxy"): (100, 20)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("NAME CPU(cores) CPU% MEMORY(bytes) MEMORY%\nn 1m 1% 1Mi 1%", "use of nodes"),
        ("web-0 1m 1Mi\n", "header is missing"),
        ("NAME CPU(cores) MEMORY(bytes)\nother 1m 1Mi", "no pod of the input"),
    ],
)
def test_the_wrong_printout_is_named(write, content, message):
    with pytest.raises(ksim.InputError, match=message):
        ksim.load(deployment("web"), scenario(usage=write("top.txt", content)))
