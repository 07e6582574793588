"""Use that was measured for each pod becomes the mean for its owner."""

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
        pytest.param(rows("time,namespace,pod,container,cpu,memory", "0,default,{},main,{}m,{}Mi"), id="CSV"),
        pytest.param(json.dumps(METRICS), id="PodMetrics"),
        pytest.param(None, id="PodMetrics in the input"),
    ],
)
def test_pods_are_traced_to_their_owner(write, content):
    loaded = ksim.load(deployment("web"), scenario(usage=write("use.txt", content)) if content else METRICS)
    write_resolved(loaded, "saved")
    assert uses(loaded) == uses(ksim.load("saved")) == {("Deployment/web", "main"): (250, 300)}
    assert "Pod/gone" in loaded.warnings[0]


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
