"""The limit on pods holds wherever they come from."""

import json
import subprocess
import sys

import pytest

import ksim
from tests.build import applied, deployment, pool, scenario, workload

BILLION = 10**9


def autoscaler(**spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    head = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}}
    return head | {"spec": {"scaleTargetRef": target, "maxReplicas": BILLION, **spec}}


def owned(name, replicas, kind="ReplicaSet", owner="Deployment"):
    child = workload(kind, name, replicas=replicas)
    child["metadata"]["ownerReferences"] = [{"kind": owner, "name": "web", "controller": True}]
    return child


@pytest.mark.parametrize(
    "given",
    [
        pytest.param([deployment("web"), autoscaler(minReplicas=BILLION)], id="minReplicas"),
        pytest.param([owned("web-1", BILLION)], id="owner missing"),
        pytest.param([deployment("web"), owned("web-1", BILLION)], id="owner there"),
        pytest.param([owned("web-1", 3 * 10**6), owned("web-2", 3 * 10**6)], id="siblings"),
        pytest.param([owned("db", BILLION, "StatefulSet", "Database")], id="operator's"),
        pytest.param([scenario(events=[applied(1, autoscaler(minReplicas=BILLION))])], id="applied"),
        pytest.param(
            [scenario(events=[applied(at, deployment(f"web-{at}", 3 * 10**6)) for at in (1, 2)])],
            id="in turn",
        ),
    ],
)
def test_too_many_pods_are_refused_on_loading(given):
    with pytest.raises(ksim.InputError, match="pods at once, and the limit is 5,000,000"):
        ksim.load(given)


def test_a_workload_counts_once_with_its_replica_set_its_autoscaler_and_its_next_version():
    many = 3 * 10**6
    later = scenario(events=[applied(1, deployment("web", many))])

    loaded = ksim.load(deployment("web", many), owned("web-1", many), autoscaler(minReplicas=many), later)

    assert len(loaded.objects) == 3


def test_an_autoscaler_that_passes_the_limit_stops_the_run():
    resource = pytest.importorskip("resource")
    leap = {"scaleUp": {"policies": [{"type": "Pods", "value": BILLION, "periodSeconds": 15}]}}
    target = {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "1m"}}
    given = [
        deployment("web"),
        autoscaler(behavior=leap, metrics=[{"type": "Resource", "resource": target}]),
        scenario(duration="10m", nodePools=[pool(cpu=10_000)], behaviors=[{"load": 9000}]),
    ]

    done = subprocess.run(
        [sys.executable, "-m", "ksim", "run", "-"],
        input=json.dumps(given),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )

    assert done.returncode == 2
    assert "and the limit is 5,000,000" in done.stderr


def test_scaling_several_workloads_adds_up():
    events = [
        {"at": 1, "do": "scale", "target": f"Deployment/{name}", "replicas": 3 * 10**6} for name in "ab"
    ]

    with pytest.raises(ksim.InputError, match="6,000,000 pods at once"):
        ksim.load(deployment("a"), deployment("b"), scenario(events=events))


def test_nodes_that_a_repeated_event_adds_pile_up():
    more = {"every": "1m", "do": "add", "nodes": {"pool": "main", "count": 10_000}}

    with pytest.raises(ksim.InputError, match="600,001 nodes"):
        ksim.load(scenario(duration="1h", nodePools=[pool()], events=[more]))


@pytest.mark.parametrize(
    ("gap", "jobs", "message"), [(0, 51, "5,100,000 pods at once"), (1, 1001, "100,100,000 arriving")]
)
def test_a_trace_is_held_to_the_limits(tmp_path, gap, jobs, message):
    rows = "".join(f"{job * gap},1,1,100000\n" for job in range(jobs))
    (tmp_path / "log.csv").write_text(f"arrival,runtime,cpu,pods\n{rows}")
    stream = {"name": "log", "trace": {"format": "csv", "file": str(tmp_path / "log.csv")}}

    with pytest.raises(ksim.InputError, match=message):
        ksim.load(scenario(nodePools=[pool()], arrivals=[stream]))
