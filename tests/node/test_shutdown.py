import pytest

from tests.build import applied, by_name, deployment, pod, pool, run

GRACEFUL = {"shutdownGracePeriod": 60, "shutdownGracePeriodCriticalPods": 20}


def shut_down(*objects, kubelet=GRACEFUL, more=(), **event):
    events = [{"at": 100, "do": "shutdown", "nodes": "main-0", **event}, *more]
    return run(*objects, nodePools=[pool()], kubelet=kubelet, events=events, duration=600)


@pytest.mark.parametrize(("grace", "ended"), [(300, [140, 160]), (5, [105, 125])])
def test_critical_pods_have_their_turn_when_the_others_have_stopped(grace, ended):
    plain = pod("plain", terminationGracePeriodSeconds=grace)
    result = shut_down(plain, pod("agent", priorityClassName="system-node-critical"))
    assert result.pods["ended"].to_list() == ended
    assert set(result.pods["reason"]) == {"Terminated"}
    assert result.metric("ready_nodes.mean") == pytest.approx(100 / 600)


def test_a_node_that_is_shutting_down_takes_no_pod():
    result = shut_down(pod("plain"), more=[applied(110, pod("late", nodeName="main-0"))])
    assert by_name(result, "reason")["late"] == "NodeShutdown"


@pytest.mark.parametrize(("seconds", "back"), [(200, 300), (10, 130)])
def test_it_comes_back_when_its_time_is_up_and_its_pods_have_stopped(seconds, back):
    result = shut_down(deployment("web"), **{"for": seconds})
    assert result.pods["ready"].to_list() == [0, back]


def test_by_default_it_is_a_failure():
    result = shut_down(pod("plain"), kubelet={})
    assert result.pods["ended"].to_list() == [None]
    assert any("shuts down" in entry["what"] for entry in result.summary["assumed"])
