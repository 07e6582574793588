import pytest

from tests.build import applied, deployment, job, pod, pool, priority_class, run, template, workload
from tests.controllers.histories import events, left, scale, stuck, times


def quota(hard, name="team", **spec):
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": name},
        "spec": {"hard": hard, **spec},
    }


def play(*objects, **fields):
    return run(*objects, **{"nodePools": [pool(cpu=64, extra={"nvidia.com/gpu": 16})], **fields})


@pytest.mark.parametrize(
    ("hard", "fit"),
    [
        ({"pods": 2}, 2),
        ({"count/pods": 1}, 1),
        ({"cpu": "3500m"}, 3),
        ({"limits.cpu": 4}, 2),
        ({"requests.memory": "4Gi"}, 4),
        ({"requests.nvidia.com/gpu": 3}, 3),
        ({"requests.ephemeral-storage": 0, "services": 0}, 5),
    ],
)
def test_pods_beyond_the_quota_never_exist(hard, fit):
    pods = template(cpu=1, memory="1Gi", limits={"cpu": 2, "nvidia.com/gpu": 1})

    assert play(quota(hard), deployment("web", 5, pods)).pods.height == fit


def test_a_refusal_is_in_upstreams_words():
    result = play(quota({"requests.cpu": "1500m"}), workload("ReplicaSet", "web", replicas=2))

    message = (
        'Error creating: pods "web-" is forbidden: exceeded quota: team, requested: requests.cpu=1, '
        "used: requests.cpu=1, limited: requests.cpu=1500m"
    )
    assert events(result, "FailedCreate")["message"].to_list() == [message]
    assert stuck(result, "ReplicaSet/default/web") == message


def test_a_quota_on_memory_obliges_each_container_to_state_it():
    result = play(quota({"limits.memory": "9Gi", "memory": "9Gi"}), deployment("web"))

    assert result.pods.is_empty()
    assert events(result, "FailedCreate")["message"][0].endswith(
        "failed quota: team: must specify limits.memory for: main; memory for: main"
    )


@pytest.mark.parametrize(
    ("scope", "refused"),
    [
        ({"scopes": ["BestEffort"]}, ["idle"]),
        ({"scopes": ["NotBestEffort", "NotTerminating"]}, ["high", "wide"]),
        ({"scopes": ["Terminating"]}, ["timed"]),
        ({"scopes": ["CrossNamespacePodAffinity"]}, ["wide"]),
        (
            {
                "scopeSelector": {
                    "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]
                }
            },
            ["high"],
        ),
    ],
)
def test_scopes(scope, refused):
    term = {"topologyKey": "zone", "namespaces": ["other"]}
    pods = {
        "idle": {"cpu": None},
        "high": {"priorityClassName": "high"},
        "timed": {"activeDeadlineSeconds": 9},
        "wide": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}},
    }

    result = play(
        quota({"pods": 0}, **scope), priority_class("high", 9), *(pod(name, **pods[name]) for name in pods)
    )

    assert sorted(pods.keys() - set(result.pods["name"])) == refused


def test_freed_quota_is_noticed_only_at_the_next_retry():
    happenings = [applied(100, deployment("late")), scale(110, "Deployment/web", 0)]

    result = play(quota({"pods": 1}), deployment("web"), events=happenings, behaviors=[{"shutdown": 5}])

    # The retries come 5 ms * (2^n - 1) after the first refusal, and the pod is gone after 15 s.
    assert times(result, "created", "Deployment/late") == [pytest.approx(100 + 0.005 * 4095)]


@pytest.mark.parametrize(("hard", "created"), [({"pods": 1}, [0, 11]), ({"count/pods": 1}, [0])])
def test_a_finished_pod_counts_only_as_an_object(hard, created):
    result = play(quota(hard), job("work", completions=2), behaviors=[{"runtime": 10}])

    assert times(result, "created") == created


def test_a_pod_on_a_dead_node_stops_counting_two_grace_periods_after_its_deletion():
    happenings = [
        {"at": 10, "do": "fail", "nodes": "main-0"},
        {"at": 11, "do": "add", "nodes": {"pool": "main", "count": 1}},
    ]

    result = play(quota({"pods": 1}), deployment("web"), events=happenings, duration="1h")

    assert 60 < times(result, "created")[1] - times(result, "terminating")[0] <= 2 * 60 + 1


def test_a_quota_that_comes_later_counts_the_pods_that_are_there():
    happenings = [applied(10, quota({"pods": 4})), scale(20, "Deployment/web", 9)]

    assert len(left(play(deployment("web", 3), events=happenings))) == 4


def test_storage_quota_stops_a_stateful_set():
    claim = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "2Gi"}}}}

    result = play(
        quota({"requests.storage": "5Gi"}),
        workload("StatefulSet", "db", replicas=4, volumeClaimTemplates=[claim]),
    )

    assert left(result) == ["db-0", "db-1"]
    assert 'persistentvolumeclaims "data-db-2" is forbidden' in stuck(result, "StatefulSet/default/db")


def test_a_count_of_workloads_gets_a_warning():
    assert "not enforced: count/jobs.batch" in play(quota({"count/jobs.batch": 1})).summary["warnings"][0]
