import pytest

from tests.build import applied, by_name, deployment, node, pod, pool, run

AT_ONCE = {"defaultUnreachableTolerationSeconds": 0}


def evicted(down, size, other_zone=True, events=(), seed=0, **settings):
    """Fail the first nodes of a zone at 100 s. Return when each got the NoExecute taint, from the first."""
    result = run(
        *(pod(f"on-{index}", nodeName=f"main-{index}") for index in range(down)),
        nodePools=[pool(count=size, zones=["a"]), pool("other", int(other_zone), zones=["b"])],
        # Back at 50 s, they all beat at 100 s and so are all overdue at 150 s.
        events=[
            {"at": 49, "do": "partition", "nodes": {}, "for": 1},
            {"at": 100, "do": "fail", "nodes": [f"main-{index}" for index in range(down)]},
            *events,
        ],
        controllers=AT_ONCE | settings,
        seed=seed,
    )
    return sorted(result.pods["terminating"].drop_nulls())


@pytest.mark.parametrize(
    ("down", "size", "fields", "times"),
    [
        pytest.param(2, 3, {}, [150, 160], id="two nodes are no disruption"),
        pytest.param(3, 6, {}, [150, 160, 170], id="under the threshold"),
        pytest.param(3, 5, {}, [], id="most of a small zone"),
        pytest.param(3, 5, {"largeClusterSizeThreshold": 4}, [150, 250, 350], id="most of a large zone"),
        pytest.param(3, 3, {}, [150, 160, 170], id="a whole zone"),
        pytest.param(3, 3, {"other_zone": False}, [], id="every zone"),
        pytest.param(
            2, 3, {"nodeEvictionRate": 0.5, "nodeMonitorGracePeriod": 22}, [125, 127], id="settings"
        ),
    ],
)
def test_the_state_of_a_zone_sets_the_rate_of_tainting(down, size, fields, times):
    assert evicted(down, size, **fields) == times


@pytest.mark.parametrize(
    "event", [{"do": "recover", "nodes": "main-2"}, {"do": "add", "nodes": {"pool": "main"}}]
)
def test_after_a_halt_the_first_node_waits_its_turn(event):
    # The next check is at 205 s, and the bucket starts empty.
    assert evicted(3, 5, events=[{"at": 201, **event}])[:2] == [215, 225]


def test_the_control_plane_notices_within_the_span_of_a_heartbeat():
    noticed = set()
    for seed in range(8):
        events = [
            {"at": 1, "do": "add", "nodes": {"pool": "main"}},
            {"at": 100, "do": "fail", "nodes": "main-0"},
        ]
        rows = run(deployment("web"), nodePools=[pool()], events=events, seed=seed).workloads
        assert rows.filter(ready=1, serving=0)["time"].min() == 100
        noticed.add(rows.filter(ready=0)["time"].min())
    assert noticed == {145, 150}


@pytest.mark.parametrize(
    ("span", "noticed", "left"), [(30, False, False), (200, True, False), (400, True, True)]
)
def test_a_node_that_is_back_in_time_keeps_its_pods(span, noticed, left):
    events = [{"at": 100, "do": "partition", "nodes": "main-0", "for": span}]
    result = run(pod("stay", nodeName="main-0"), nodePools=[pool(count=2)], events=events)
    assert ("NodeNotReady" in result.events["reason"]) == noticed
    assert by_name(result, "reason") == {"stay": "TaintManagerEviction" if left else None}
    assert result.metrics["ready_nodes"][-1] == 2


@pytest.mark.parametrize("status", ["False", "Unknown"])
def test_a_node_given_as_not_ready_stays_so_until_it_is_recovered(status):
    down = node("down")
    down["status"]["conditions"] = [{"type": "Ready", "status": status}]
    objects = [down, pod("old", nodeName="down"), pod("new", nodeSelector={"kubernetes.io/hostname": "down"})]
    result = run(*objects, nodePools=[pool()], events=[{"at": 1000, "do": "recover", "nodes": "down"}])
    assert by_name(result, "terminating") == {"old": 300, "new": None}
    assert by_name(result, "started")["new"] == 1000


def test_a_given_condition_becomes_a_taint():
    full = node("full")
    full["status"]["conditions"] = [{"type": "DiskPressure", "status": "True"}]
    assert by_name(run(full, pod("new")), "node") == {"new": None}


def test_a_halt_is_reported():
    events = [applied(0, pod("lone")), {"at": 9, "do": "fail", "nodes": {}}]
    assert "not evicted while every node is not Ready" in str(
        run(nodePools=[pool()], events=events).summary["stuck"]
    )


def test_a_dumped_pod_on_a_node_that_is_not_ready_is_not_ready_either():
    down = node("down")
    down["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    dumped = pod("web-1", labels={"app": "web"}, nodeName="down", metadata={"uid": "1"}, status=status)
    dumped["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web", "controller": True}]
    rows = run(down, dumped, duration=10).workloads
    assert rows.select("desired", "ready", "serving").rows()[-1] == (1, 0, 0)
