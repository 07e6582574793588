"""Public manifests and a real dump give what a real control plane gave, or what can be read from them."""

from collections import Counter

import pytest

import ksim
from tests.build import pool, scenario
from tests.controllers.histories import left, times

ROOMY = scenario(nodePools=[pool(count=3, cpu=64, memory="256Gi", zones=["a", "b", "c"])], duration="20m")


@pytest.fixture
def play(shared):
    return lambda name, setting=ROOMY: ksim.run(ksim.load(str(shared / "manifests" / name), setting))


def warned(result, *words):
    return all(any(word in warning for warning in result.summary["warnings"]) for word in words)


@pytest.mark.parametrize(
    ("name", "phases"),
    [
        ("online-boutique", {"Running": 12}),
        ("ingress-nginx", {"Running": 1, "Succeeded": 2}),
        ("kube-prometheus", {"Running": 9}),
        ("vllm", {"Pending": 1}),
        ("website/daemonset.yaml", {"Running": 3}),
        ("website/replication.yaml", {"Running": 3}),
        ("website/replicaset", {"Running": 3}),
        ("website/quota", {"Running": 2}),
        ("website/job-sidecar.yaml", {"Succeeded": 1}),
        ("website/pod-with-scheduling-gates.yaml", {"Pending": 1}),
        ("website/pod-with-pod-affinity.yaml", {"Pending": 1}),
        ("website/two-constraints.yaml", {"Pending": 1}),
        ("website/invalid/low-priority-class.yaml", {}),
    ],
)
def test_every_pod_ever_made(play, name, phases):
    assert Counter(play(name).pods["phase"]) == phases


def test_the_pods_of_jobs_with_no_time_to_live_are_removed(play):
    assert len(times(play("ingress-nginx"), "terminating")) == 2


def test_what_is_not_modelled_is_named(play):
    assert warned(play("kube-prometheus"), "Prometheus", "Alertmanager")
    assert "vllm_num_requests_running" in str(play("vllm").summary["assumed"])


def test_cassandra_starts_in_order(play):
    result = play("cassandra", ROOMY | {"behaviors": [{"startup": 30}]})

    assert result.pods.sort("name").select("created", "qos", "phase").rows() == [
        (time, "Guaranteed", "Running") for time in (0, 30, 60)
    ]


def test_zookeeper_has_a_pod_on_each_node(play):
    assert left(play("website/zookeeper.yaml"), "node") == ["main-0", "main-1", "main-2"]


@pytest.mark.parametrize(
    ("name", "cpu", "memory"),
    [("website/limitrange", 0.8, 0), ("website/pod-level-resources.yaml", 1, 100 * 2**20)],
)
def test_requests(play, name, cpu, memory):
    assert play(name).pods.select("qos", "cpu_request", "memory_request").rows() == [
        ("Burstable", cpu, memory)
    ]


def test_a_pod_bound_to_no_node_is_collected(play):
    [(started, ended)] = play("website/pod-nginx-specific-node.yaml").pods.select("started", "ended").rows()

    assert started is None
    assert 40 <= ended <= 60


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("website/cronjob.yaml", "batch/v1"),
        ("website/invalid/deployment-with-capacity-reservation.yaml", "weight"),
    ],
)
def test_what_the_api_server_refuses(play, name, words):
    with pytest.raises(ksim.InputError, match=words):
        play(name)


def test_the_dump_is_at_rest(play):
    result = play("dump", scenario(duration="1h"))

    pods = result.pods
    assert pods.height == 58
    assert pods["node"].null_count() == 0
    assert Counter(owner.partition("/")[0] for owner in pods["owner"]) == {
        "Deployment": 23,
        "DaemonSet": 21,
        "Node": 7,
        "InstanceManager": 6,
        "Job": 1,
    }
    # The new pod of velero goes on crashing, so the old one stays.
    assert pods["terminating"].null_count() == 58
    running = pods.filter(pods["owner"].str.starts_with("Job/").not_()).sort("node").partition_by("node")
    assert [(on.height, round(on["cpu_request"].sum(), 3)) for on in running] == [
        (35, 2.54),
        (11, 2.09),
        (11, 2.09),
    ]


def test_a_drain_of_the_dump_leaves_daemon_and_static_pods(play):
    node = min(play("dump", scenario(duration=0)).pods["node"])

    result = play("dump", scenario(duration="1h", events=[{"at": 60, "do": "drain", "nodes": node}]))

    staying = result.pods.filter(result.pods["ended"].is_null(), node=node)
    assert {owner.partition("/")[0] for owner in staying["owner"]} == {"DaemonSet", "Node"}


@pytest.mark.parametrize(
    "name",
    ["init-request-stays-reserved", "rollout-deadlocked-by-anti-affinity", "spread-skewed-after-rollout"],
)
def test_cases_from_public_reports(shared, name):
    verdicts = ksim.run(ksim.load(str(shared / "cases" / f"{name}.yaml"))).summary["expectations"]

    assert verdicts
    assert [verdict for verdict in verdicts if not verdict["passed"]] == []
