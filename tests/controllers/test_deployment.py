import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.build import applied, deployment, pool, run, template
from tests.controllers.histories import events, left, restart, scale, stuck, times

WEB = "Deployment/web"
TOO_LARGE = template(cpu=999)


def rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def play(web, *happenings, startup=10, **fields):
    behaviors = [{"startup": startup, "shutdown": 3}]
    return run(web, nodePools=[pool(cpu=64)], behaviors=behaviors, events=list(happenings), **fields)


@pytest.mark.parametrize(
    ("replicas", "strategy", "created", "deleted"),
    [
        pytest.param(
            3, {}, [100, 110, 120], [110, 120, 130], id="25% of 3 is one surge and none unavailable"
        ),
        pytest.param(4, {}, [100, 100, 110, 110], [100, 110, 110, 120], id="25% of 4 is one of each"),
        pytest.param(2, rolling(0, 1), [100, 110], [100, 110], id="no surge"),
        pytest.param(2, rolling(0, "10%"), [100, 110], [100, 110], id="both come to zero"),
        pytest.param(2, rolling("100%", 0), [100, 100], [110, 110], id="all at once"),
        pytest.param(2, {"type": "Recreate"}, [103, 103], [100, 100], id="recreate"),
    ],
)
def test_the_steps_of_a_rollout(replicas, strategy, created, deleted):
    result = play(deployment("web", replicas, strategy=strategy), restart(100, WEB))

    assert times(result, "created") == [0] * replicas + created
    assert times(result, "terminating") == deleted


def test_min_ready_seconds_slows_each_step():
    result = play(deployment("web", 2, strategy=rolling(1, 0), minReadySeconds=5), restart(100, WEB))

    assert times(result, "terminating") == [115, 130]


def test_scaling_in_mid_rollout_is_proportional():
    # The example of the Kubernetes documentation: 8 old and 5 new become 11 and 7.
    web, broken = (deployment("web", 10, pods, strategy=rolling(3, 2)) for pods in (None, TOO_LARGE))

    result = play(web, applied(100, broken), scale(200, WEB, 15))

    assert left(result, "cpu_request") == [1] * 11 + [999] * 7


def test_a_rollback_takes_up_the_old_replica_set():
    web = deployment("web", 3)

    result = play(web, applied(100, deployment("web", 3, TOO_LARGE)), applied(200, web))

    assert times(result, "created") == [0, 0, 0, 100]
    assert times(result, "terminating") == [200]
    assert stuck(result, "Deployment/default/web") is None


@pytest.mark.parametrize(("limit", "again"), [(1, False), (0, True)])
def test_old_replica_sets_are_kept_up_to_the_history_limit(limit, again):
    first, second = (deployment("web", 1, template(cpu), revisionHistoryLimit=limit) for cpu in (1, 2))
    old_set = "ReplicaSet/" + play(first).pods["name"][0].rpartition("-")[0]

    result = play(first, applied(100, second), {"at": 200, "do": "delete", "target": old_set})

    # Only one that is still there can be deleted.
    assert (result.actions["outcome"][-1] != "done") == again


def test_a_paused_deployment_scales_but_does_not_roll():
    paused, resumed = (deployment("web", 3, template(cpu=2), paused=state) for state in (True, False))

    held = play(deployment("web", 2), applied(100, paused))
    let_go = play(deployment("web", 2), applied(100, paused), applied(200, resumed))

    assert left(held, "cpu_request") == [1, 1, 1]
    assert stuck(held, "Deployment/default/web") == "its rollout is paused"
    assert left(let_go, "cpu_request") == [2, 2, 2]


def test_a_rollout_that_stands_still_says_what_it_waits_for():
    broken = deployment("web", 3, TOO_LARGE, progressDeadlineSeconds=60)

    result = play(deployment("web", 3), applied(100, broken), duration=1000)

    why = stuck(result, "Deployment/default/web")
    assert "0 of 3 new pods available, past its progress deadline" in why
    assert "maxSurge 1 and maxUnavailable 0" in why
    assert why.endswith("which is Pending")
    assert events(result, "ProgressDeadlineExceeded")["time"].to_list() == [160]


def test_each_step_restarts_the_progress_deadline():
    result = play(deployment("web", 3, progressDeadlineSeconds=15), restart(100, WEB), duration=1000)

    assert events(result, "ProgressDeadlineExceeded").is_empty()


def test_the_progress_deadline_leaves_out_pauses_and_later_scaling():
    def web(replicas, paused):
        return deployment("web", replicas, template(cpu=2), paused=paused, progressDeadlineSeconds=15)

    happenings = [applied(100, web(1, True)), applied(500, web(1, False)), scale(600, WEB, 99)]

    assert events(play(deployment("web"), *happenings, duration=1000), "ProgressDeadlineExceeded").is_empty()


@pytest.mark.parametrize("verb", [{"do": "delete"}, {"do": "scale", "replicas": 0}])
def test_it_undoes_what_is_done_to_its_replica_set(verb):
    web = deployment("web", 2)
    target = "ReplicaSet/" + play(web).pods["name"][0].rpartition("-")[0]

    assert len(left(play(web, {"at": 100, "target": target, **verb}))) == 2


def test_scaling_is_recorded_as_upstream_words_it():
    result = play(deployment("web", 2), scale(100, WEB, 1))

    name = result.pods["name"][0].rpartition("-")[0]
    assert events(result, "ScalingReplicaSet")["message"].to_list() == [
        f"Scaled up replica set {name} from 0 to 2",
        f"Scaled down replica set {name} from 2 to 1",
    ]


def test_deleting_a_deployment_deletes_its_pods():
    result = play(deployment("web", 2), {"at": 100, "do": "delete", "target": WEB})

    assert times(result, "ended") == [103, 103]
    assert result.workloads["desired"][-1] == 0


@pytest.mark.parametrize(
    ("change", "rolls"),
    [
        ({"dnsPolicy": "ClusterFirst", "securityContext": {}, "terminationGracePeriodSeconds": 30}, False),
        ({"cpu": "1000m"}, False),
        ({"dnsPolicy": "Default"}, True),
    ],
)
def test_spelling_out_a_default_is_no_new_revision(change, rolls):
    result = play(deployment("web", 1), applied(100, deployment("web", 1, template(**change))))

    assert result.pods.height == 1 + rolls


@settings(max_examples=15)
@given(
    replicas=st.integers(1, 12),
    surge=st.integers(0, 4),
    unavailable=st.integers(0, 4),
    again=st.integers(1, 40),
)
def test_overlapping_rollouts_keep_both_bounds_and_finish(replicas, surge, unavailable, again):
    unavailable = unavailable if surge else unavailable + 1
    web = deployment("web", replicas, strategy=rolling(surge, unavailable))

    result = play(
        web, restart(100, WEB), restart(100 + again, WEB), startup={"uniform": {"min": 1, "max": 20}}
    )

    pods = result.pods.fill_null(1e9).select("created", "ready", "terminating").rows()
    for now in {time for pod in pods for time in pod if 100 <= time < 1e9}:
        assert sum(created <= now < gone for created, _, gone in pods) <= replicas + surge
        assert sum(ready <= now < gone for _, ready, gone in pods) >= replicas - unavailable
    assert len(left(result)) == replicas
    assert min(left(result, "created")) >= 100 + again
