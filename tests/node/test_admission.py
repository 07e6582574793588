import pytest

from tests.build import applied, by_name, container, pod, pool, run

GPU = "nvidia.com/gpu"
PORT = [container(ports=[{"containerPort": 80, "hostPort": 80}])]


def pinned(name, *arguments, **fields):
    return pod(name, *arguments, nodeName="main-0", **fields)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({"cpu": 3}, {"cpu": 1}, None),
        ({"cpu": 3}, {"cpu": 2, "memory": "20Gi"}, "OutOfcpu"),
        ({}, {"memory": "20Gi"}, "OutOfmemory"),
        ({"limits": {GPU: 1}}, {"cpu": 9, "limits": {GPU: 1}}, "UnexpectedAdmissionError"),
        ({}, {"limits": {"example.com/dongle": 1}}, None),
        ({}, {"nodeSelector": {"disk": "ssd"}}, "NodeAffinity"),
        ({"containers": PORT}, {"containers": PORT}, "NodePorts"),
    ],
)
def test_a_pinned_pod_is_refused_a_second_later(first, second, reason):
    result = run(pinned("first", **first), pinned("second", **second), nodePools=[pool(extra={GPU: 1})])
    assert by_name(result, "reason") == {"first": None, "second": reason}
    assert by_name(result, "ended")["second"] == (1 if reason else None)


def test_the_count_of_pods_is_checked_first():
    result = run(pinned("first", 4), pinned("second", 4), nodePools=[pool(extra={"pods": 1})])
    message = "Node didn't have enough resource: pods, requested: 1, used: 1, capacity: 1"
    assert result.events.filter(reason="OutOfpods")["message"].to_list() == [message]


@pytest.mark.parametrize(("effect", "started"), [("NoSchedule", 0), ("NoExecute", None)])
def test_only_no_execute_taints_count(effect, started):
    result = run(pinned("a"), nodePools=[pool(taints=[{"key": "team", "effect": effect}])])
    assert by_name(result, "started") == {"a": started}


def test_a_terminating_pod_counts_until_it_has_stopped():
    events = [
        {"at": 10, "do": "delete", "target": "Pod/old"},
        applied(20, pinned("early", 4)),
        applied(41, pinned("late", 4)),
    ]
    result = run(pinned("old", 4), nodePools=[pool()], events=events)
    assert by_name(result, "started") == {"old": 0, "early": None, "late": 41}


@pytest.mark.parametrize(
    ("cpu", "ended", "started"),
    [
        pytest.param(1, {"small": 130}, 130, id="the smallest that is enough"),
        pytest.param(3, {"large": 130, "small": 160}, 160, id="Burstable first, one after another"),
        pytest.param(4, {"large": 130, "guaranteed": 160}, 160, id="Guaranteed only if need be"),
        pytest.param(7, {}, None, id="nothing would do"),
    ],
)
def test_a_critical_pod_makes_room(cpu, ended, started):
    result = run(
        pinned("guaranteed", 3, "1Gi", {"cpu": 3, "memory": "1Gi"}),
        pinned("large", 2, "1Gi"),
        pinned("small", 1, "2Gi" if cpu == 4 else "1Gi"),
        nodePools=[pool(cpu=6)],
        events=[applied(100, pinned("agent", cpu, priorityClassName="system-node-critical"))],
    )
    assert dict(result.pods.filter(reason="Preempting").select("name", "ended").rows()) == ended
    assert by_name(result, "started")["agent"] == started
