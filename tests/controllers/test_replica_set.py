import pytest

from tests.build import applied, deployment, node, pod, pool, run, template, workload
from tests.cluster.dumps import dumped, owned_by, running
from tests.controllers.histories import evict, left, scale, times


def test_a_replacement_is_made_as_soon_as_deletion_starts():
    result = run(
        workload("ReplicaSet", "web", replicas=2),
        nodePools=[pool()],
        behaviors=[{"shutdown": 7}],
        events=[evict(10, "main-0")],
    )

    assert times(result, "created") == [0, 0, 10, 10]
    assert times(result, "ended") == [17, 17]


def test_a_replication_controller_selects_by_a_plain_map():
    spec = {"replicas": 3, "selector": {"app": "old"}, "template": template(labels={"app": "old"})}
    controller = {
        "apiVersion": "v1",
        "kind": "ReplicationController",
        "metadata": {"name": "old"},
        "spec": spec,
    }

    result = run(controller, nodePools=[pool()])

    assert left(result, "owner") == ["ReplicationController/old"] * 3


def test_bare_pods_that_match_are_adopted_and_counted():
    mine, other = (pod(name, labels={"app": name}, restartPolicy="Always") for name in ("web", "other"))

    result = run(workload("ReplicaSet", "web", replicas=2), mine, other, nodePools=[pool()])

    assert left(result, "owner") == ["Pod/other", "ReplicaSet/web", "ReplicaSet/web"]
    assert result.workloads.filter(owner="ReplicaSet/web")["ready"][-1] == 2


def test_a_bare_pod_that_comes_later_is_adopted_and_is_one_too_many():
    late = pod("late", labels={"app": "web"}, restartPolicy="Always")

    result = run(workload("ReplicaSet", "web", replicas=1), nodePools=[pool()], events=[applied(60, late)])

    assert result.pods.filter(name="late")["terminating"].to_list() == [60]


def test_a_deployment_adopts_no_bare_pod():
    bare = pod("bare", labels={"app": "web"}, restartPolicy="Always")

    result = run(deployment("web", 1), bare, nodePools=[pool()])

    assert left(result, "owner") == ["Deployment/web", "Pod/bare"]


def member(name, node="a", cost=None, **status):
    annotations = {} if cost is None else {"controller.kubernetes.io/pod-deletion-cost": str(cost)}
    body = running(name, node, owned_by("ReplicaSet", "web-1"), labels={"app": "web"}, **status)
    body["metadata"]["annotations"] = annotations
    return body


@pytest.mark.parametrize(
    "pods",
    [
        pytest.param([member("goes", node=None), member("stays", ready=None, cost=-9)], id="unbound"),
        pytest.param(
            [member("goes", "lost", phase="Pending", cost=9), member("stays", ready=None)], id="pending"
        ),
        pytest.param([member("goes", ready=None, cost=9), member("stays", ready=1)], id="not ready"),
        pytest.param([member("goes", ready=900, cost=-1), member("stays", ready=1)], id="cheaper"),
        pytest.param(
            [member("goes", ready=100), member("stays", ready=900), member("stays-too", "b", ready=1)],
            id="on a crowded node",
        ),
        pytest.param(
            [member("goes", ready=100), member("stays", ready=900, restarts=5)], id="ready for less"
        ),
        pytest.param([member("goes", restarts=1, age=900), member("stays", age=100)], id="more restarts"),
        pytest.param([member("goes", age=100), member("stays", age=900)], id="newer"),
    ],
)
def test_scale_down_order(pods):
    web = dumped(deployment("web", len(pods) - 1))

    result = run(node("a"), node("b"), web, *pods, behaviors=[{"startup": 60}], duration=0)

    assert result.pods.drop_nulls("terminating")["name"].to_list() == ["goes"]


def test_ages_within_a_factor_of_two_are_a_tie():
    # 2^39 ns is 550 s and 2^40 ns is 1,100 s.
    pods = [member("younger", ready=600), member("older", ready=1000), member("oldest", ready=1200)]
    objects = [node("a"), dumped(deployment("web", 2)), *pods]

    gone = {
        run(*objects, seed=seed, duration=0).pods.drop_nulls("terminating")["name"][0] for seed in range(10)
    }

    assert gone == {"younger", "older"}


def test_crowding_is_counted_anew_for_each_scale_down():
    places = {"a-1": "a", "a-2": "a", "a-3": "a", "b-1": "b", "b-2": "b"}
    pods = [member(name, on, ready=10 * 4**age) for age, (name, on) in enumerate(places.items())]
    steps = [scale(at, "Deployment/web", 5 - at) for at in (1, 2, 3)]

    result = run(node("a"), node("b"), dumped(deployment("web", 5)), *pods, events=steps, duration=3)

    # Three on a, then two on each and the younger goes, then two on b.
    assert result.pods.drop_nulls("terminating").sort("terminating")["name"].to_list() == [
        "a-1",
        "a-2",
        "b-1",
    ]


def test_a_new_template_is_for_new_pods_only():
    before, after = (workload("ReplicaSet", "web", template(cpu), replicas=cpu) for cpu in (1, 2))

    result = run(before, nodePools=[pool()], events=[applied(10, after)])

    assert result.pods.select("created", "cpu_request", "ended").rows() == [(0, 1, None), (10, 2, None)]
