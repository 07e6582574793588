import pytest

from tests.build import applied, deployment, job, pod, pool, priority_class, run, template, workload
from tests.controllers.histories import events, left, restart, scale, stuck, times
from tests.controllers.test_cron_job import cron
from tests.controllers.test_keda import scaled_job
from tests.controllers.test_rollouts import rollout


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


def delete(at, target):
    return {"at": at, "do": "delete", "target": target}


def second_revision(freed_at, *later, **spec):
    """The quota has room for the new ReplicaSet of `web` once `other` is deleted."""
    objects = quota({"count/replicasets.apps": 2}), deployment("web", 2, **spec), deployment("other")
    happenings = [restart(10, "Deployment/web"), delete(freed_at, "Deployment/other"), *later]
    return play(*objects, events=happenings, behaviors=[{"startup": 3, "shutdown": 2}], duration=400)


def test_a_rollout_waits_for_room_for_its_replica_set():
    result = second_revision(25)

    # As on a real control plane: the twelfth retry comes 5 ms * (2^12 - 1) after the first refusal.
    assert times(result, "created", "Deployment/web") == pytest.approx([0, 0, 30.475, 33.475])
    assert events(result, "ReplicaSetCreateError")["message"][0].endswith(
        "is forbidden: exceeded quota: team, requested: count/replicasets.apps=1, "
        "used: count/replicasets.apps=2, limited: count/replicasets.apps=2"
    )
    assert stuck(result, "Deployment/default/web") is None


def test_recreate_stops_the_old_pods_before_it_is_refused():
    result = second_revision(25, strategy={"type": "Recreate"})

    assert times(result, "terminating", "Deployment/web") == [10, 10]
    assert times(result, "created", "Deployment/web") == pytest.approx([0, 0, 32.475, 32.475])


def test_a_deployment_gives_up_after_fifteen_retries_until_it_changes():
    # The last retry is at 10 + 0.005 * (2^15 - 1) = 173.835 s.
    assert times(second_revision(173), "created", "Deployment/web")[2] == pytest.approx(173.835)
    assert "exceeded quota" in stuck(second_revision(174), "Deployment/default/web")
    assert times(second_revision(174, scale(370, "Deployment/web", 3)), "created", "Deployment/web")[2] == 370


def test_an_argo_rollout_retries_every_ten_seconds():
    objects = quota({"count/replicasets.apps": 2}), rollout({"canary": {}}, replicas=1), deployment("other")
    happenings = [applied(10, rollout({"canary": {}}, 1, "app:2"))]

    refused = play(*objects, events=happenings, duration=400)
    freed = play(*objects, events=[*happenings, delete(300, "Deployment/other")], duration=400)

    assert "exceeded quota" in stuck(refused, "Rollout/default/web")
    # From 1 ms the delays double to 8.192 s, 16.383 s in all, and are then 10 s.
    assert times(freed, "created", "Rollout/web") == pytest.approx([0, 10 + 16.383 + 280])


@pytest.mark.parametrize(("kept", "minutes"), [(1, [5, 10, 15]), (3, [5, 10])])
def test_finished_jobs_count_against_a_cron_job(kept, minutes):
    objects = quota({"count/jobs.batch": 2}), cron(successfulJobsHistoryLimit=kept)

    result = play(*objects, behaviors=[{"runtime": 10}], duration=1000)

    assert times(result, "created") == [60 * minute for minute in minutes]
    assert (stuck(result, "CronJob/default/report") is None) == (kept == 1)


def test_a_cron_job_makes_up_its_run_at_the_first_retry_with_room():
    objects = quota({"count/jobs.batch": 1}), cron(), job("other")

    result = play(*objects, behaviors=[{"runtime": 10}], events=[delete(330, "Job/other")], duration=590)

    assert times(result, "created", "CronJob/report") == [pytest.approx(300 + 0.005 * 8191)]
    assert stuck(result, "CronJob/default/report") is None


def test_a_scaled_job_gets_only_the_jobs_that_the_quota_allows():
    objects = quota({"count/jobs.batch": 2}), scaled_job(), job("other")
    fields = {"externalMetrics": [{"name": "worker", "value": 100}], "behaviors": [{"runtime": "1h"}]}

    result = play(*objects, events=[delete(100, "Job/other")], duration=200, **fields)

    assert times(result, "created", "ScaledJob/worker") == [0, 120]
    assert "exceeded quota" in stuck(result, "ScaledJob/default/worker")


def test_an_arriving_job_that_is_refused_has_failed():
    stream = {"name": "batch", "every": 10, "count": 3, "template": job("")}

    result = play(quota({"count/jobs.batch": 2}), arrivals=[stream], behaviors=[{"runtime": 100}])

    assert result.jobs.sort("submitted")["outcome"].to_list() == ["succeeded", "succeeded", "failed"]
    assert "1 arrivals never ran" in stuck(result, "Arrivals/default/batch")


def test_an_apply_may_change_an_object_but_not_add_one():
    happenings = [applied(10, deployment("web", 2), deployment("late"))]

    result = play(quota({"count/deployments.apps": 1}), deployment("web"), events=happenings)

    assert left(result, "owner") == ["Deployment/web"] * 2
    assert result.actions["outcome"].to_list() == ["refused"]
    assert 'deployments.apps "late" is forbidden' in result.actions["blocker"][0]


@pytest.mark.parametrize("most", [1, 2])
def test_what_the_input_has_beyond_a_quota_is_kept_with_a_warning(most):
    result = play(quota({"count/deployments.apps": most}), deployment("web"), deployment("api"))

    assert result.pods.height == 2
    assert any("count/deployments.apps" in warning for warning in result.summary["warnings"]) == (most == 1)
