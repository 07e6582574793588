"""Resizing in place, on one node of 4 cores."""

import pytest

import ksim
from tests.build import applied, by_name, container, deployment, pod, pool, run, template


def resize(at=100, target="Pod/a", **resources):
    return {"at": at, "do": "resize", "target": target, "resources": resources}


def play(*objects, events, duration=400, **fields):
    return run(*objects, nodePools=[pool()], events=events, duration=duration, **fields)


def times(result, reason):
    return result.events.filter(result.events["reason"] == reason)["time"].to_list()


def test_a_pod_that_shrinks_makes_room_and_the_results_keep_both_sizes(tmp_path):
    result = play(pod("a", 3), pod("b", 2), events=[resize(requests={"cpu": 1})])
    result.save(tmp_path / "r")
    for opened in (result, ksim.Result.open(tmp_path / "r")):
        assert by_name(opened, "scheduled") == {"a": 0, "b": 100}
        assert opened.metric("cpu_requested.mean") == opened.metric("cpu_requested.max") == 3
        assert opened.nodes["cpu_requested"].to_list() == [3 / 4]


def test_a_resize_that_does_not_fit_waits_and_is_counted_meanwhile():
    events = [resize(requests={"cpu": 3}), applied(150, pod("c", 1))]
    behaviors = [{"match": {"owner": "Pod/b"}, "runtime": 200}]
    result = play(pod("a", 1), pod("b", 2), events=events, behaviors=behaviors)
    assert (times(result, "ResizeDeferred"), times(result, "ResizeCompleted")) == ([100], [200])
    assert by_name(result, "scheduled")["c"] == 200


def test_a_resize_that_can_never_fit_is_not_counted():
    result = play(pod("a", 1), events=[resize(requests={"cpu": 5}), applied(150, pod("c", 3))])
    assert times(result, "ResizeInfeasible") == [100]
    assert by_name(result, "scheduled")["c"] == 150


def test_a_higher_limit_lifts_the_throttle():
    # At a quarter of its pace for 100 s, 75 s of its 100 are left.
    behaviors = [{"runtime": 100, "cpu": 2}]
    result = play(
        pod("a", "250m", limits={"cpu": "500m"}), events=[resize(limits={"cpu": 2})], behaviors=behaviors
    )
    assert result.pods.select("ended", "throttled_seconds").rows() == [(175, 100)]


@pytest.mark.parametrize(("resource", "amount", "restarts"), [("memory", "2Gi", 1), ("cpu", 2, 0)])
def test_the_policy_says_what_takes_a_restart(resource, amount, restarts):
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    web = deployment("web", pods=template(containers=[container(cpu=1, memory="1Gi", resizePolicy=policy)]))
    events = [resize(target="Deployment/web", requests={resource: amount})]
    result = play(web, events=events, behaviors=[{"load": 1}])
    assert result.pods["restarts"].to_list() == [restarts]
    assert result.metric("cpu_used.mean") == pytest.approx(1)


def test_a_memory_limit_is_not_lowered_under_the_use():
    events = [resize(requests={"memory": "1Gi"}, limits={"memory": "1Gi"})]
    result = play(pod("a", 1, "2Gi", {"memory": "3Gi"}), events=events)
    assert (times(result, "ResizeError"), result.pods["oom_kills"].sum()) == ([100], 0)


QUOTA = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"cpu": 2}}}


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"requests": {"cpu": 3}, "limits": {"cpu": 4}}, "exceeded quota"),
        ({"requests": {"cpu": 3}}, "less than or equal to the cpu limit"),
        ({"requests": {"cpu": 2}, "limits": {"memory": "1Gi"}}, "QOS Class may not change"),
        ({"requests": {"ephemeral-storage": "1Gi"}}, "only cpu and memory"),
    ],
)
def test_the_api_server_refuses(resources, words):
    result = play(QUOTA, pod("a", 1, "1Gi", {"cpu": 2}), events=[resize(**resources)])
    assert result.actions["outcome"].to_list() == ["refused"]
    assert words in result.actions["blocker"][0]
