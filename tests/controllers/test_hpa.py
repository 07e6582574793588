"""Syncs are at 15, 30, 45, ... Pods request 1 core and the target is 50%, so a load of L wants 2L pods."""

import pytest

import ksim
from tests.autoscaler.parts import app, events, hpa, named_metric, resource_metric, said
from tests.build import applied, container, deployment, pool, run, template, workload


def play(*objects, load=None, behavior=None, duration="20m", cpu=64, **fields):
    behavior = {**({"load": {"steps": load}} if load else {}), **(behavior or {})}
    behaviors = [{"match": {"labels": {"app": "web"}}, **behavior}]
    pools = [pool(cpu=cpu, memory="256Gi")]
    return run(*objects, nodePools=pools, behaviors=behaviors, duration=duration, **fields)


def steps(result):
    return [(time, int(message.split()[2][:-1])) for time, message in events(result, "SuccessfulRescale")]


def test_it_at_most_doubles_at_each_sync():
    assert steps(play(app(), hpa(), load={0: 9})) == [(15, 4), (30, 8), (45, 16), (60, 18)]


@pytest.mark.parametrize(("load", "expected"), [(5.5, []), (5.6, [(15, 12)]), (4.5, []), (4.4, [(315, 9)])])
def test_it_tolerates_ten_percent(load, expected):
    assert steps(play(app(replicas=10), hpa(), load={0: load})) == expected


def test_it_comes_down_five_minutes_after_the_last_high_recommendation():
    result = play(app(replicas=10), hpa(least=3), load={0: 5, 600: 3, 700: 1})
    assert steps(result) == [(585 + 300, 6), (690 + 300, 3)]


def test_it_follows_a_ramp():
    # Load is 5 + t/600. Ten pods read 56% at 360, and twelve at 1032.
    behavior = {"load": {"ramp": {0: 5, 1200: 7}}}
    assert steps(play(app(replicas=10), hpa(), behavior=behavior)) == [(360, 12), (1035, 14)]


def test_pods_that_are_starting_count_as_idle_on_the_way_up():
    # Two ready pods at 150% ask for 6. With four more at 0% the mean is 50%, so nothing more is added.
    result = play(app(replicas=2), hpa(), load={0: 1, 300: 3}, behavior={"startup": "2m"})
    assert steps(result) == [(300, 4), (315, 6)]


def test_pods_without_samples_count_as_full_on_the_way_down():
    # One of two nodes is cut off. Its 5 pods count as 100%, and the other 5 use 10%: 55% in all.
    later = [{"at": 310, "do": "partition", "nodes": "main-1"}]
    behaviors = [{"cpu": {"steps": {0: "500m", 320: "100m"}}}]
    given = {"nodePools": [pool(count=2, cpu=5)], "behaviors": behaviors, "duration": 640}
    assert steps(run(app(replicas=10), hpa(), **given)) == [(315 + 300, 2)]
    assert steps(run(app(replicas=10), hpa(), events=later, **given)) == []


def test_a_cpu_limit_hides_load():
    result = play(app(replicas=4, limits={"cpu": 1}), hpa(utilization=80), load={0: 8}, duration=50)
    assert steps(result) == [(15, 5), (30, 7), (45, 9)]


def policy(kind, value, seconds):
    return {"type": kind, "value": value, "periodSeconds": seconds}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, [(15, 6), (30, 12), (45, 14)]),
        ({"policies": [policy("Pods", 5, 60)]}, [(15, 7), (75, 12), (135, 14)]),
        ({"policies": [policy("Percent", 150, 30)]}, [(15, 5), (45, 13)]),
        (
            {"policies": [policy("Pods", 6, 15), policy("Percent", 100, 15)], "selectPolicy": "Min"},
            [(15, 4), (30, 8), (45, 14)],
        ),
        ({"stabilizationWindowSeconds": 120, "policies": [policy("Pods", 20, 15)]}, [(135, 14)]),
        ({"selectPolicy": "Disabled"}, []),
    ],
)
def test_behavior_going_up(rules, expected):
    assert steps(play(app(replicas=2), hpa(behavior={"scaleUp": rules}), load={0: 7})) == expected


def test_behavior_going_down():
    rules = {"stabilizationWindowSeconds": 0, "policies": [policy("Percent", 50, 60)]}
    result = play(app(replicas=15), hpa(behavior={"scaleDown": rules}), load={0: 0.5})
    assert steps(result) == [(15, 7), (75, 3), (135, 1)]


def test_the_largest_of_several_metrics_wins():
    metrics = [resource_metric("cpu", averageValue="500m"), resource_metric("memory", averageUtilization=50)]
    given = [app(replicas=4, memory="1Gi"), hpa(most=7, metrics=metrics)]
    result = play(*given, load={0: 3}, behavior={"memory": "800Mi"}, duration=20)
    assert said(result, "SuccessfulRescale") == [
        "New size: 7; reason: memory resource utilization (percentage of request) above target"
    ]


def test_a_failed_metric_blocks_only_the_way_down():
    metrics = [
        resource_metric("cpu", averageUtilization=50),
        resource_metric("memory", averageUtilization=50),
    ]
    result = play(app(replicas=2), hpa(metrics=metrics), load={0: 2, 60: 0.1})
    assert steps(result) == [(15, 4)]
    assert "missing request for memory" in said(result, "FailedGetResourceMetric")[0]


def test_a_container_metric_leaves_the_other_containers_out():
    pods = template(containers=[container("main", 1), container("proxy", 1)])
    source = {"name": "cpu", "container": "main", "target": {"type": "Utilization", "averageUtilization": 50}}
    metrics = [{"type": "ContainerResource", "containerResource": source}]
    given = {
        "nodePools": [pool(cpu=64)],
        "behaviors": [{"match": {"container": "proxy"}, "cpu": 0}],
        "duration": 20,
    }
    assert steps(run(deployment("web", 2, pods), hpa(metrics=metrics), **given)) == [(15, 4)]
    assert steps(run(deployment("web", 2, pods), hpa(), **given)) == []


def test_version_1_scales_a_stateful_set():
    old = hpa(kind="StatefulSet", targetCPUUtilizationPercentage=25) | {"apiVersion": "autoscaling/v1"}
    del old["spec"]["metrics"]
    assert steps(play(workload("StatefulSet", "web", replicas=2), old, load={0: 1})) == [(15, 4)]


@pytest.mark.parametrize(("replicas", "expected"), [(0, []), (1, [(15, 3)]), (9, [(15, 5)])])
def test_the_bounds_hold_without_metrics_but_zero_switches_it_off(replicas, expected):
    assert steps(play(app(replicas=replicas, cpu=None), hpa(least=3, most=5))) == expected


def test_it_can_be_applied_and_deleted_later():
    later = [applied(100, hpa()), {"at": 120, "do": "delete", "target": "HorizontalPodAutoscaler/web"}]
    assert steps(play(app(), load={0: 9}, events=later)) == [(115, 4)]


def test_two_on_one_target_do_nothing():
    result = play(app(), hpa(), hpa() | {"metadata": {"name": "other"}}, load={0: 9})
    assert steps(result) == []
    assert len(said(result, "AmbiguousSelector")) == 2


def test_a_run_without_duration_ends_once_it_has_settled():
    result = run(
        app(replicas=9),
        hpa(),
        nodePools=[pool(cpu=64)],
        behaviors=[{"match": {"owner": "Deployment/web"}, "load": 1}],
    )
    assert steps(result) == [(315, 2)]
    assert result.summary["warnings"] == []


def test_a_missing_target_is_named_metric():
    [warning] = play(app(), hpa("wbe"), duration=0).summary["warnings"]
    assert "Deployment/default/wbe" in warning
    nameless = hpa()
    del nameless["spec"]["scaleTargetRef"]
    with pytest.raises(ksim.InputError, match="scaleTargetRef"):
        play(app(), nameless)


def test_a_step_overwrites_an_older_one_that_the_other_direction_would_still_count():
    # Up by 2, 3 and 3, each overwriting the last. So the period of the way down starts from 10 - 3, not 2.
    behavior = {
        "scaleUp": {"policies": [policy("Pods", 10, 15)]},
        "scaleDown": {"stabilizationWindowSeconds": 0, "policies": [policy("Pods", 1, 600)]},
    }
    given = [app(replicas=2), hpa(metrics=[named_metric("External", averageValue=1)], behavior=behavior)]
    result = play(*given, externalMetrics=queue({"steps": {0: 4, 40: 7, 70: 10, 100: 1}}), duration=300)
    assert steps(result) == [(15, 4), (45, 7), (75, 10), (105, 10 - 3 - 1)]


def queue(value):
    return [{"name": "queue", "value": value}]


@pytest.mark.parametrize(
    ("metric", "value", "expected"),
    [
        (named_metric("External", averageValue=30), 100, [(15, 4)]),
        (named_metric("Object", averageValue="300m"), "1", [(15, 4)]),
        (named_metric("Pods", averageValue=30), 100, [(15, 4)]),
        pytest.param(named_metric("External", averageValue=30), 66, [], id="within tolerance"),
        pytest.param(
            named_metric("External", value=60), 90, [(15, 3), (30, 5), (45, 8)], id="ready pods times 1.5"
        ),
        (named_metric("Object", value=60), 90, [(15, 3), (30, 5), (45, 8)]),
        # 60 + t/10 passes 66 after 60 s, and 99 after 390 s.
        (named_metric("External", averageValue=30), {"ramp": {0: 60, 400: 100}}, [(75, 3), (405, 4)]),
    ],
)
def test_named_metrics(metric, value, expected):
    result = play(app(replicas=2), hpa(most=8, metrics=[metric]), externalMetrics=queue(value))
    assert steps(result) == expected
    assert result.summary["warnings"] == []


def test_a_value_multiplies_only_the_ready_pods():
    given = [app(replicas=2), hpa(metrics=[named_metric("External", value=60)])]
    result = play(*given, externalMetrics=queue({"steps": {0: 60, 100: 90}}), behavior={"startup": 50})
    assert steps(result)[:2] == [(105, 3), (165, 5)]


def test_a_metric_can_come_from_a_file(tmp_path):
    (tmp_path / "queue.csv").write_text("time,depth\n0,60\n100,120\n")
    given = [app(replicas=2), hpa(metrics=[named_metric("External", averageValue=30)])]
    assert steps(play(*given, externalMetrics=queue({"steps": str(tmp_path / "queue.csv")}))) == [(105, 4)]


def test_a_metric_that_nothing_gives_holds_it_and_is_said():
    metrics = [resource_metric("cpu", averageUtilization=50), named_metric("External", value=1)]
    misspelt = [{"name": "qeueu", "value": 1}]
    result = play(app(replicas=3), hpa(metrics=metrics), load={0: 2, 60: 0.1}, externalMetrics=misspelt)
    assert steps(result) == [(15, 4)]
    assert "Deployment/web (queue)" in str(result.summary["assumed"])
    assert "qeueu" in result.summary["warnings"][0]


@pytest.mark.parametrize(
    ("metric", "values", "message"),
    [
        (named_metric("Pods", value=1), queue(1), "needs `averageValue`"),
        (named_metric("External", value=0), queue(1), "above 0"),
        (named_metric("External", value=1), queue(-1), "negative"),
        (named_metric("External", value=1), queue(1) + queue(2), "two items"),
    ],
)
def test_mistakes_in_named_metrics(metric, values, message):
    with pytest.raises(ksim.InputError, match=message):
        play(app(), hpa(metrics=[metric]), externalMetrics=values)


def test_it_measures_the_pods_of_others_that_its_selector_matches():
    # Two of its own and four of the canary's use all their request, so six pods ask for twelve.
    canary = deployment("canary", 4, template(labels={"app": "web", "track": "canary"}))
    canary["spec"]["selector"] = {"matchLabels": {"track": "canary"}}
    given = [app(replicas=2), canary, hpa(behavior={"scaleUp": {"policies": [policy("Pods", 50, 15)]}})]
    assert steps(play(*given, behavior={"cpu": 1}, duration=20)) == [(15, 12)]
    rival = [{"at": 100, "do": "delete", "target": "HorizontalPodAutoscaler/canary"}]
    assert steps(play(*given, hpa("canary"), behavior={"cpu": 1}, events=rival, duration=110)) == [(105, 12)]


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        pytest.param({"memory": "1Gi"}, [(15, 3)], id="768Mi of the pod's 1Gi"),
        pytest.param({"cpu": 1}, [(15, 4)], id="of what the containers ask for, though one asks for none"),
    ],
)
def test_pod_level_requests_count_in_place_of_the_containers(requests, expected):
    containers = [container("main", memory="768Mi"), container("proxy")]
    pods = template(containers=containers, resources={"requests": requests})
    metrics = [resource_metric("memory", averageUtilization=50)]
    given = [deployment("web", 2, pods), hpa(metrics=metrics)]
    assert steps(play(*given, behavior={"memory": "384Mi"}, duration=20)) == expected


def test_a_status_is_read_against_pod_level_requests():
    # 50% of the pod's 2 cores is at the target. Taken of the container's request, it would be far below.
    pods = template(cpu="500m", resources={"requests": {"cpu": 2}})
    status = {"currentMetrics": [{"resource": {"name": "cpu", "current": {"averageUtilization": 50}}}]}
    assert steps(play(deployment("web", 4, pods), hpa() | {"status": status})) == []
