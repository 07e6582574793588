import pytest

from tests.build import applied, node, pod, pool, run, template, workload
from tests.controllers.histories import events, left, restart, stuck, times

AGENT = "DaemonSet/agent"


def agent(pods=None, **spec):
    return workload("DaemonSet", "agent", pods, **spec)


def play(*objects, events=(), count=4, **fields):
    behaviors = [{"startup": 10, "shutdown": 3}]
    return run(*objects, nodePools=[pool(count=count)], behaviors=behaviors, events=list(events), **fields)


def test_which_nodes_get_a_pod():
    def tainted(name, effect):
        return node(name, labels={"role": "edge"}, taints=[{"key": "mine", "effect": effect}])

    nodes = [
        node("plain", labels={"role": "edge"}),
        node("cordoned", labels={"role": "edge"}, unschedulable=True),
        node("other-role"),
        tainted("soft", "PreferNoSchedule"),
        tainted("hard", "NoSchedule"),
    ]

    result = run(agent(template(nodeSelector={"role": "edge"})), *nodes)

    assert left(result, "node") == ["cordoned", "plain", "soft"]
    assert result.workloads["desired"][-1] == 3


def test_a_node_with_no_room_gets_a_pending_pod():
    result = run(agent(template(cpu=2)), node("small", cpu=1), node("large"))

    assert sorted(result.pods["phase"]) == ["Pending", "Running"]


def test_it_follows_nodes_as_they_come_and_change():
    happenings = [
        {"at": 100, "do": "add", "nodes": {"pool": "main", "count": 1}},
        {"at": 200, "do": "taint", "nodes": "main-0", "taint": "a=b:NoSchedule"},
        {"at": 300, "do": "label", "nodes": "main-1", "labels": {"kubernetes.io/os": "windows"}},
    ]

    result = play(agent(template(nodeSelector={"kubernetes.io/os": "linux"})), count=1, events=happenings)

    assert result.pods.sort("created").select("node", "created", "terminating").rows() == [
        ("main-0", 0, None),
        ("main-1", 100, 300),
    ]


def test_its_pods_stay_on_a_dead_node():
    result = play(agent(), count=2, events=[{"at": 100, "do": "fail", "nodes": "main-0"}], duration="1h")

    assert times(result, "terminating") == []


def updates(**rolling):
    return {"updateStrategy": {"rollingUpdate": rolling}}


@pytest.mark.parametrize(
    ("spec", "deleted", "created"),
    [
        pytest.param({}, [100, 113, 126, 139], [103, 116, 129, 142], id="one at a time"),
        pytest.param({"minReadySeconds": 7}, [100, 121, 142, 163], [103, 124, 145, 166], id="min ready"),
        pytest.param(
            updates(maxUnavailable="30%"), [100, 100, 113, 113], [103, 103, 116, 116], id="rounds up"
        ),
        pytest.param(
            updates(maxSurge=3, maxUnavailable=0), [110, 110, 110, 120], [100, 100, 100, 110], id="surge"
        ),
        pytest.param({"updateStrategy": {"type": "OnDelete"}}, [], [], id="on delete"),
    ],
)
def test_the_steps_of_an_update(spec, deleted, created):
    result = play(agent(**spec), events=[restart(100, AGENT)])

    assert times(result, "terminating") == deleted
    assert times(result, "created") == [0] * 4 + created


def test_old_pods_that_are_not_ready_are_replaced_at_once():
    assert times(play(agent(), events=[restart(5, AGENT)]), "terminating") == [5] * 4


def test_an_update_that_does_not_fit_stops_at_the_first_node():
    result = play(agent(), events=[applied(100, agent(template(cpu=99)))])

    assert left(result, "cpu_request") == [1, 1, 1, 99]
    assert stuck(result, "DaemonSet/default/agent").startswith(
        "its rollout has 3 nodes to go. With maxUnavailable 1"
    )


def test_a_failed_pod_is_replaced_after_a_doubling_delay():
    # Bound by name, it skips the scheduler, and the kubelet turns it down a second later.
    full = pod("full", cpu=4, nodeName="main-0", restartPolicy="Always")

    result = play(full, agent(template(nodeName="main-0")), count=1, duration=20)

    assert times(result, "created", AGENT) == [0, 1, 2, 4, 8, 16]
    assert events(result, "FailedDaemonPod").height == 5
