"""What a run takes from a dump's timestamps, statuses and HPAs."""

import polars as pl
import pytest

import ksim
from tests.autoscaler.parts import hpa
from tests.build import applied, container, deployment, job, node, pool, run, scenario, template, workload
from tests.cluster.dumps import ago, dumped, owned_by, running

NODES = [dumped(node(name, cpu=16)) for name in ("one", "two")]
SCALE = {"at": 100, "do": "scale", "target": "Deployment/web", "replicas": 5}
CRASHING = {
    "restartCount": 9,
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {"terminated": {"exitCode": 2, "startedAt": ago(60), "finishedAt": ago(55)}},
}


def sibling(name, startup=20, age=9000, restarts=0, status=None, containers_ready=None, **spec):
    """A pod of Deployment/web that was Ready `startup` after it was scheduled, and started 2 s after that."""
    labels = {"app": "web", "pod-template-hash": "x1"}
    made = running(name, "one", owned_by("ReplicaSet", "web-x1"), age, labels=labels, **spec)
    state = {"name": "main", "restartCount": restarts, "state": {"running": {"startedAt": ago(age - 2)}}}
    after = {"PodScheduled": 0} | ({} if status else {"Ready": startup})
    after |= {"ContainersReady": containers_ready} if containers_ready else {}
    made["status"]["conditions"] = [
        {"type": kind, "status": "True", "lastTransitionTime": ago(age - late)}
        for kind, late in after.items()
    ]
    made["status"]["containerStatuses"] = [state | (status or {})]
    return made


def play(*pods, more=(), nodes=NODES, **fields):
    web = dumped(deployment("web", len(pods)))
    return run(*nodes, web, *pods, *more, **{"duration": "20m", "events": [SCALE], **fields})


def new_pods(result):
    return result.pods.filter(pl.col("created") > 0)


def assumed(result):
    return " ".join(str(entry) for entry in result.summary["assumed"])


@pytest.mark.parametrize(
    ("pods", "behaviors", "startup"),
    [
        pytest.param([sibling("a", 10), sibling("b", 20), sibling("c", 90)], [], 20, id="the median"),
        pytest.param([sibling("a", 30), sibling("b", 5, restarts=1)], [], 30, id="not of a restart"),
        pytest.param([sibling("a", 30), sibling("b", 8000), sibling("c", 7000)], [], 30, id="came back"),
        pytest.param([sibling("a", 400, containers_ready=25)], [], 25, id="its node flapped"),
        pytest.param([sibling("a", 30)], [{"startup": 7}], 7, id="a behaviour comes first"),
    ],
)
def test_a_new_pod_starts_as_its_siblings_did(pods, behaviors, startup):
    result = play(*pods, behaviors=behaviors)
    assert set(new_pods(result)["ready"]) == {100 + startup}
    assert ("timestamps" in assumed(result)) == (not behaviors)


def test_a_pull_that_is_played_is_not_counted_twice():
    images = {"pullRate": "10Mi/s", "defaultSize": "100Mi"}
    result = play(sibling("a", 30), images=images, events=[SCALE | {"replicas": 2}])
    assert new_pods(result).select("node", "ready").rows() == [("two", 100 + 10 + (30 - 2))]


@pytest.mark.parametrize(
    ("pools", "seconds"), [([], 40), ([{"name": "all", "adopt": {}, "provisionTime": 200}], 200)]
)
def test_a_replacement_takes_as_long_as_the_nodes_did(pools, seconds):
    nodes = [dumped(node(f"n{late}"), age=90_000) for late in (30, 40, 50, 80_000, 70_000)]
    for made in nodes:
        since = ago(90_000 - int(made["metadata"]["name"][1:]))
        made["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastTransitionTime": since}]
    drain = {"at": 10, "do": "drain", "nodes": "n30", "then": "replace"}
    assert run(*nodes, events=[drain], nodePools=pools).nodes["added"].max() == 10 + seconds


@pytest.mark.parametrize(
    ("hook", "shutdown", "seconds"),
    [
        ({"sleep": {"seconds": 12}}, 1, 12),
        ({"sleep": {"seconds": 12}}, 20, 20),
        ({"exec": {"command": ["/bin/sh", "-c", "sleep 5 && nginx -s quit; sleep 2s"]}}, 1, 7),
        ({"exec": {"command": ["sleep", "2m"]}}, 1, 30),
        ({"httpGet": {"port": 80}}, 1, 1),
    ],
)
def test_a_pod_takes_at_least_its_pre_stop_sleep(hook, shutdown, seconds):
    web = deployment("web", pods=template(containers=[container(lifecycle={"preStop": hook})]))
    events = [SCALE | {"replicas": 0}]
    result = run(web, nodePools=[pool()], behaviors=[{"shutdown": shutdown}], events=events)
    assert result.pods["ended"].to_list() == [100 + seconds]


def measured(percent, least=2):
    current = {"name": "cpu", "current": {"averageUtilization": percent}}
    return dumped(hpa(least=least), status={"currentMetrics": [{"type": "Resource", "resource": current}]})


@pytest.mark.parametrize(
    ("load", "replicas"), [(None, 2), ("3x", 5), ({"steps": {0: "1x", 300: "5x"}}, 8), (3, 6)]
)
def test_the_status_of_an_hpa_gives_the_demand(load, replicas):
    """Two pods at 40% of a core want 0.8 cores, and the target is half a core each."""
    behaviors = [{"load": load}] if load else []
    result = play(sibling("a"), sibling("b"), more=[measured(40)], behaviors=behaviors, events=[])
    assert result.workloads["desired"].max() == replicas


def test_a_multiple_with_nothing_known_is_of_the_hpas_target():
    objects = deployment("web", 4), hpa(), deployment("other")
    result = run(*objects, nodePools=[pool(cpu=64)], behaviors=[{"load": "2x"}], duration="10m")
    assert result.workloads["desired"].max() == 8
    assert "Deployment/other" in result.summary["warnings"][0]


def test_a_multiple_goes_over_an_earlier_load():
    behaviors = [{"load": {"ramp": {0: 1, 100: 2}}}, {"load": {"steps": {0: "1x", 50: "2x"}}}]
    result = run(deployment("web"), nodePools=[pool()], behaviors=behaviors, duration=200)
    assert result.metric("cpu_used.mean") == pytest.approx((1.25 * 50 + 3.5 * 50 + 4 * 100) / 200)


def test_an_hpa_holds_while_nothing_is_known():
    result = run(deployment("web", 10), hpa(), nodePools=[pool(cpu=64)], duration="1h")
    assert set(result.workloads["desired"]) == {10}
    assert "unknown" in assumed(result)


def test_an_hpa_scales_up_but_not_down_while_one_metric_is_unknown():
    scaler = hpa()
    scaler["spec"]["metrics"] = [
        *scaler["spec"]["metrics"],
        {
            "type": "Pods",
            "pods": {"metric": {"name": "qps"}, "target": {"type": "AverageValue", "averageValue": 1}},
        },
    ]
    behaviors = [{"load": {"steps": {0: 3, 100: 0.5}}}]
    result = run(deployment("web", 4), scaler, nodePools=[pool(cpu=64)], behaviors=behaviors, duration="1h")
    assert result.workloads["desired"][-1] == 6


@pytest.mark.parametrize(("kind", "cores"), [("Deployment", 2 * 0.5), ("DaemonSet", 3 * 0.5)])
def test_replicas_share_measured_cpu_but_daemons_do_not(tmp_path, kind, cores):
    usage = tmp_path / "usage.csv"
    usage.write_text(f"time,namespace,owner,container,cpu\n0,default,{kind}/web,main,0.5\n")
    web = workload(kind, "web", **({"replicas": 2} if kind == "Deployment" else {}))
    more = SCALE if kind == "Deployment" else {"at": 100, "do": "add", "nodes": {"pool": "main"}}
    fields = {"usage": str(usage), "events": [more], "duration": 200, "measure": {"from": 150}}
    assert run(web, nodePools=[pool(count=2)], **fields).metric("cpu_used.mean") == pytest.approx(cores)


@pytest.mark.parametrize("event", [SCALE, {"at": 100, "do": "restart", "target": "Deployment/web"}])
def test_a_crashing_revision_stays_so(event):
    result = play(sibling("a", status=CRASHING), events=[event])
    assert result.workloads["ready"].max() == 0
    assert new_pods(result)["restarts"].min() > 0


def test_a_new_template_or_a_behaviour_mends_it():
    mended = deployment("web", pods=template(containers=[container(cpu=1, image="app:2")]))
    for fields in (
        {"events": [applied(100, mended)]},
        {"events": [], "behaviors": [{"match": {"namespace": "default"}, "exitCode": 0}]},
    ):
        assert play(sibling("a", status=CRASHING), **fields).workloads["ready"][-1] == 1


def test_one_crash_among_healthy_siblings_stays_with_its_pod():
    result = play(sibling("a", status=CRASHING), sibling("b"), sibling("c"))
    assert result.workloads["ready"][-1] == 5 - 1


def test_new_pods_cannot_pull_what_one_sibling_cannot():
    stuck = sibling("a", status={"state": {"waiting": {"reason": "ErrImagePull"}}}, phase="Pending")
    result = play(stuck, sibling("b"), sibling("c"))
    assert result.workloads["ready"].max() == 2
    assert any("ImagePullBackOff" in entry["why"] for entry in result.summary["stuck"])


@pytest.mark.parametrize(("age", "ready"), [(30, 1), (9000, 0)])
def test_a_pod_that_has_long_not_been_ready_stays_so(age, ready):
    alive = dumped(node("one"))
    alive["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastHeartbeatTime": ago(1)}]
    result = play(sibling("a", age=age, status={"ready": False}), nodes=[alive], events=[])
    assert result.workloads["ready"][-1] == ready


@pytest.mark.parametrize(("labels", "cores"), [({}, 1.25), ({"sidecar.istio.io/inject": "false"}, 1)])
def test_a_new_pod_gets_the_injected_sidecar(labels, cores):
    meshed = sibling("a", initContainers=[container("proxy", cpu="250m", restartPolicy="Always")])
    newer = deployment("web", pods=template(labels=labels, containers=[container(cpu=1, image="app:2")]))
    assert new_pods(play(meshed, events=[applied(100, newer)]))["cpu_request"].to_list() == [cores]


@pytest.mark.parametrize(
    ("reason", "asked", "cores"), [("Deferred", 3, 3), ("Infeasible", 3, 2), ("Deferred", 1, 2)]
)
def test_a_pod_in_mid_resize_holds_the_larger_request(reason, asked, cores):
    made = running("a", "one", cpu=asked)
    made["status"]["conditions"].append({"type": "PodResizePending", "status": "True", "reason": reason})
    made["status"]["containerStatuses"][0]["resources"] = {"requests": {"cpu": 2}}
    assert run(*NODES, made).pods["cpu_request"].to_list() == [cores]


def test_a_runtime_for_all_passes_over_services():
    result = run(
        deployment("web"), job("once"), nodePools=[pool()], behaviors=[{"runtime": 30}], duration=600
    )
    assert result.pods["restarts"].sum() == 0
    assert result.jobs["finished"].to_list() == [30]


def test_the_order_of_evictions_follows_the_seed():
    apps = [deployment(name, pods=template(cpu="100m")) for name in "abcd"]
    events = [{"at": 5, "do": "add", "nodes": {"pool": "main"}}, {"at": 10, "do": "drain", "nodes": "main-0"}]
    loaded = ksim.load(apps, scenario(nodePools=[pool()], events=events))
    orders = {tuple(new_pods(ksim.run(loaded, seed=seed))["owner"]) for seed in range(6)}
    assert len(orders) > 2
