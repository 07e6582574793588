import pytest

import ksim
from tests.build import applied, budget, by_name, node, pod, priority_class, run

CLASSES = [priority_class("low", 1), priority_class("high", 9)]
ALL, SINGLE = {"all": {}}, {"single": {}}


def group(name, count, version="v1beta1", **spec):
    spec["schedulingPolicy"] = {"gang": {"minCount": count}} if count else {"basic": {}}
    head = {"apiVersion": f"scheduling.k8s.io/{version}", "kind": "PodGroup"}
    return {**head, "metadata": {"name": name}, "spec": spec}


def members(name, count, cpu=2, **spec):
    return [pod(f"{name}{n}", cpu, schedulingGroup={"podGroupName": name}, **spec) for n in range(count)]


def running(name, nodes, cpu=2, **spec):
    pods = members(name, len(nodes), cpu, priorityClassName="low", **spec)
    return [one | {"spec": one["spec"] | {"nodeName": where}} for one, where in zip(pods, nodes, strict=True)]


def victims(*objects, then, **fields):
    result = run(*CLASSES, *objects, events=[applied("10s", *then)], duration="60s", **fields)
    return {name for name, by in by_name(result, "preempted_by").items() if by}


def placed(result):
    return {name for name, where in by_name(result, "node").items() if where}


@pytest.mark.parametrize(("count", "expected"), [(3, 0), (2, 2), (0, 2)], ids=["too many", "enough", "basic"])
def test_min_count_pods_are_placed_together_or_not_at_all(count, expected):
    assert len(placed(run(node("a"), group("g", count), *members("g", 3)))) == expected


def test_it_is_apart_from_the_pod_group_of_coscheduling():
    namesake = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g"}}
    other = pod("other", 0, labels={"scheduling.x-k8s.io/pod-group": "g"})
    assert placed(run(node("a"), group("g", 3), namesake, other, *members("g", 3))) == {"other"}


def test_pods_wait_for_their_group_to_exist():
    result = run(node("a"), *members("g", 2), events=[applied("30s", group("g", 2))])
    assert result.pods["scheduled"].to_list() == [30, 30]


def test_each_replica_of_a_workloads_group_is_a_gang():
    workload = {"apiVersion": "scheduling.k8s.io/v1alpha1", "kind": "Workload", "metadata": {"name": "w"}}
    workload["spec"] = {"podGroups": [{"name": "g", "policy": {"gang": {"minCount": 2}}}]}
    pods = [
        pod(f"{key}{n}", 2, workloadRef={"name": "w", "podGroup": "g", "podGroupReplicaKey": key})
        for key in "xy"
        for n in range(2)
    ]
    assert placed(run(node("a", 6), workload, *pods)) == {"x0", "x1"}


def test_a_group_whose_pods_have_another_priority_is_not_placed():
    result = run(*CLASSES, node("a"), group("g", 2, priorityClassName="high"), *members("g", 2))
    assert placed(result) == set()
    assert "differ in priority" in result.summary["warnings"][0]


def test_a_group_needs_one_policy():
    with pytest.raises(ksim.InputError, match=r"schedulingPolicy.*basic"):
        run(group("g", 1) | {"spec": {"schedulingPolicy": {}}})


@pytest.mark.parametrize(
    ("version", "mode", "count"),
    [("v1beta1", None, 1), ("v1beta1", SINGLE, 1), ("v1beta1", ALL, 2), ("v1alpha2", "PodGroup", 2)],
)
def test_the_disruption_mode_says_how_much_of_a_group_goes(version, mode, count):
    objects = [node("a", 2), node("b", 2), group("g", 2, version, disruptionMode=mode), *running("g", "ab")]
    assert len(victims(*objects, then=[pod("urgent", 2, priorityClassName="high")])) == count


def test_a_pod_prefers_the_node_where_fewer_pods_stop_in_all():
    objects = [*(node(name, 2) for name in "abc"), group("g", 2, disruptionMode=ALL), *running("g", "ab")]
    old = pod("old", 2, priorityClassName="low", nodeName="c")
    assert victims(*objects, old, then=[pod("urgent", 2, priorityClassName="high")]) == {"old"}


URGENT = [group("u", 2, priorityClassName="high"), *members("u", 2, 1, priorityClassName="high")]


@pytest.mark.parametrize(
    ("protected", "expected"),
    [([], {"lone"}), ([budget("lone", minAvailable=1)], {"g0", "g1"})],
    ids=["a group outranks a pod", "a budget outranks a group"],
)
def test_a_group_reprieves_its_victims_by_importance(protected, expected):
    lone = pod("lone", 2, labels={"app": "lone"}, priorityClassName="low", nodeName="a")
    objects = [node("a"), lone, group("g", 2, disruptionMode=ALL), *running("g", "aa", 1), *protected]
    assert victims(*objects, then=URGENT) == expected


def test_a_group_that_would_not_fit_evicts_nothing():
    too_many = [group("u", 3), *members("u", 3, priorityClassName="high")]
    assert victims(node("a"), group("g", 2), *running("g", "aa"), then=too_many) == set()


def test_another_policy_is_said_not_to_heed_the_mode():
    result = run(node("a"), group("g", 2, disruptionMode=ALL), scheduler={"preemption": "YoungestFirst"})
    assert "disruptionMode" in result.summary["warnings"][0]
