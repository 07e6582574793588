"""Pods take 10 s to be Ready, and stop at once. Releases begin at 100 s."""

import copy
import random

import polars as pl
import pytest

import ksim
from ksim.controllers.rollouts.canary import approximate_weighted_counts
from tests.build import applied, budget, deployment, node, pool, scenario, template, workload
from tests.cluster.dumps import ago, dumped, owned_by, running

HASH = "rollouts-pod-template-hash"
RESTART = {"at": 100, "do": "restart", "target": "Rollout/web"}
STEPS = [{"setWeight": 25}, {"pause": {"duration": "1m"}}, {"setWeight": 50}, {"pause": {}}]
ROUTED = {"trafficRouting": {"nginx": {"stableIngress": "web"}}}


def pods_of(image="app:1", **spec):
    pods = template(cpu="100m", **spec)
    pods["spec"]["containers"][0]["image"] = image
    return pods


def rollout(strategy, replicas=4, image="app:1", **spec):
    made = workload("Rollout", "web", pods_of(image), replicas=replicas, strategy=strategy, **spec)
    return made | {"apiVersion": "argoproj.io/v1alpha1"}


def promote(at, **fields):
    return {"at": at, "do": "promote", "target": "Rollout/web", **fields}


def load(*objects, **fields):
    fields = {"nodePools": [pool(cpu=16)], "behaviors": [{"startup": 10, "shutdown": 0}], **fields}
    return ksim.load([*objects, scenario(**fields)])


def play(*objects, **fields):
    return ksim.run(load(*objects, **fields))


def times(result, column, owner="Rollout/web"):
    """When pods were created or told to stop, after time 0."""
    pods = result.pods.filter(pl.col("owner") == owner, pl.col(column) > 0)
    return sorted(pods[column])


def assumed(result):
    return " ".join(each["what"] for each in result.summary["assumed"])


@pytest.mark.parametrize(
    ("replicas", "weight", "surge", "counts"),
    [
        pytest.param(10, 20, 0, (2, 8), id="exact"),
        pytest.param(10, 5, 0, (1, 9), id="never no canary"),
        pytest.param(10, 99, 0, (9, 1), id="never no stable pod"),
        pytest.param(10, 41, 1, (4, 6), id="40% is nearer than 45%"),
        pytest.param(4, 20, 1, (1, 4), id="a fifth pod makes it exact"),
        pytest.param(1, 50, 1, (1, 1), id="one replica surges"),
        pytest.param(1, 20, 0, (0, 1), id="one replica cannot"),
    ],
)
def test_a_weight_is_approximated_in_whole_pods(replicas, weight, surge, counts):
    assert approximate_weighted_counts(replicas, weight, surge) == counts


@pytest.mark.parametrize(
    ("strategy", "events", "created", "deleted"),
    [
        pytest.param(
            {"canary": {"maxSurge": 1, "maxUnavailable": 0}},
            [],
            [100, 110, 120, 130],
            [110, 120, 130, 140],
            id="no steps: a rolling update",
        ),
        pytest.param(
            {"canary": {"steps": STEPS, "maxSurge": 1, "maxUnavailable": 0}},
            [promote(1000)],
            [100, 170, 1000, 1010],
            [110, 180, 1010, 1020],
            id="steps",
        ),
        pytest.param(
            {"canary": {"steps": STEPS, "maxSurge": 4, "maxUnavailable": 0}},
            [promote(120, full=True)],
            [100, 120, 120, 120],
            [110, 130, 130, 130],
            id="a full promotion skips the rest",
        ),
        pytest.param(
            {"canary": {"steps": STEPS, **ROUTED}},
            [promote(1000)],
            [100, 170, 1000, 1000],
            [1010 + 30] * 4,
            id="behind a router the stable pods stay",
        ),
        pytest.param(
            {"canary": {"steps": STEPS, "dynamicStableScale": True, **ROUTED}},
            [promote(1000)],
            [100, 170, 1000, 1000],
            [110, 180, 1010, 1010],
            id="or go as their traffic does",
        ),
        pytest.param(
            {"canary": {"steps": [{"setCanaryScale": {"replicas": 3}}, *STEPS[:2]], **ROUTED}},
            [],
            [100, 100, 100, 170],
            [180 + 30] * 4,
            id="setCanaryScale overrides the weight",
        ),
        pytest.param({"blueGreen": {}}, [], [100] * 4, [110 + 30] * 4, id="blue-green"),
        pytest.param(
            {"blueGreen": {"autoPromotionSeconds": 3000, "scaleDownDelaySeconds": 5}},
            [],
            [100] * 4,
            [110 + 3000 + 5] * 4,
            id="promoted after a time",
        ),
        pytest.param(
            {"blueGreen": {"autoPromotionEnabled": False, "previewReplicaCount": 1}},
            [promote(500)],
            [100, 500, 500, 500],
            [510 + 30] * 4,
            id="a small preview",
        ),
    ],
)
def test_the_course_of_a_release(strategy, events, created, deleted):
    result = play(rollout(strategy), events=[RESTART, *events])

    assert (times(result, "created"), times(result, "terminating")) == (created, deleted)
    assert result.summary["stuck"] == result.summary["warnings"] == []
    assert result.summary["workloads"][0]["times_below_desired"] == 0


def test_a_pause_without_an_end_lasts_and_says_so():
    result = play(rollout({"canary": {"steps": [{"analysis": {}}, *STEPS]}}), events=[RESTART], duration="1h")

    assert len(times(result, "created")) == 2
    assert [each["why"] for each in result.summary["stuck"]] == ["its rollout is paused at step 5 of 5"]
    assert "Nobody promotes" in assumed(result)
    assert "analyses of a Rollout pass" in assumed(result)
    assert "ProgressDeadlineExceeded" not in result.events["reason"]


def test_a_pause_that_is_promoted_assumes_nothing():
    result = play(rollout({"canary": {"steps": STEPS}}), events=[RESTART, promote(1000)])

    assert "promotes" not in assumed(result)


def test_going_back_to_the_stable_template_skips_the_steps():
    strategy = {"canary": {"steps": STEPS, "maxSurge": 4, "maxUnavailable": 0}}
    events = [applied(100, rollout(strategy, image="app:2")), applied(1000, rollout(strategy))]

    result = play(rollout(strategy), events=events)

    assert times(result, "created") == [100, 170, 1000, 1000]
    assert times(result, "terminating") == [110, 180, 1010, 1010]


def test_scaling_in_a_pause_keeps_the_weight():
    events = [RESTART, {"at": 500, "do": "scale", "target": "Rollout/web", "replicas": 10}]

    result = play(rollout({"canary": {"steps": STEPS}}), events=events)

    left = result.pods.filter(pl.col("terminating").is_null())
    assert left["name"].str.slice(0, 10).value_counts()["count"].to_list() == [5, 5]


def test_anti_affinity_needs_another_node_and_the_deadline_aborts():
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": {}}
    made = rollout({"blueGreen": {"antiAffinity": rule}}, progressDeadlineAbort=True)

    result = play(made, events=[RESTART], duration="1h")

    new = result.pods.filter(pl.col("created") == 100)
    assert new["node"].null_count() == 4
    assert times(result, "ended") == [100 + 600 + 30] * 4


def test_ephemeral_labels_follow_the_promotion():
    labels = {f"{role}Metadata": {"labels": {"role": role}} for role in ("canary", "stable")}
    guard = budget("web", minAvailable=4) | {
        "spec": {"selector": {"matchLabels": {"role": "stable"}}, "minAvailable": 4}
    }
    drain = {"at": 500, "do": "drain", "nodes": {}, "timeout": 60}

    result = play(rollout({"canary": labels}), guard, events=[RESTART, drain])

    assert "it needs 4 healthy pods and has 4" in result.actions["blocker"][-1]


def test_restart_at_evicts_a_pod_at_a_time():
    made = rollout({"canary": {"steps": STEPS}}, restartAt="2024-01-01T00:01:40Z")

    result = play(made, duration=600)

    assert times(result, "terminating") == times(result, "created") == [100, 110, 120, 130]


def test_the_preview_gets_no_load_and_the_hpa_looks_at_the_active_pods():
    target = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 20, "targetCPUUtilizationPercentage": 50}
    hpa = {"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}}
    demand = [{"startup": 10, "load": {"steps": {0: "200m", 2000: "300m"}}}]

    result = play(
        rollout({"blueGreen": {"autoPromotionEnabled": False}}),
        hpa | {"spec": spec},
        behaviors=demand,
        events=[RESTART, promote(1000)],
        duration=3000,
    )

    # 200m and 300m, at half of 100m a pod.
    assert result.workloads["desired"].unique(maintain_order=True).to_list() == [4, 6]
    assert result.workloads.filter(pl.col("time") > 10)["cpu_served"].min() == pytest.approx(0.2)


def by_reference(replicas=0, **reference):
    made = rollout({"blueGreen": {}}, workloadRef={"kind": "Deployment", "name": "web", **reference})
    del made["spec"]["template"], made["spec"]["selector"]
    return made, deployment("web", replicas, pods_of())


def test_a_rollout_follows_the_template_that_it_refers_to(tmp_path):
    patch = {"match": {"owner": "Rollout/web"}, "set": {"containers.*.resources.requests.cpu": "300m"}}
    events = [applied(100, deployment("web", 0, pods_of("app:2"))), applied(500, by_reference()[0])]

    result = play(*by_reference(), events=events, patches=[patch])
    result.save(tmp_path)

    assert (times(result, "created"), times(result, "terminating")) == ([100] * 4, [140] * 4)
    assert set(result.pods["cpu_request"]) == {0.3}
    assert ksim.run(ksim.load(tmp_path / "input")).pods.equals(result.pods)


@pytest.mark.parametrize(
    ("mode", "stopped"), [("never", []), ("onsuccess", [10] * 4), ("progressively", [10] * 4)]
)
def test_a_rollout_takes_the_place_of_its_deployment(mode, stopped):
    result = play(*by_reference(4, scaleDown=mode))

    assert times(result, "terminating", "Deployment/web") == stopped


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (by_reference()[:1], "workloadRef: the input has no Deployment web"),
        ([rollout({})], "either `canary` or `blueGreen`"),
        ([rollout({"canary": {"steps": [{"setWeight": 101}]}})], "at most 100"),
        ([rollout({"canary": {"steps": [{"pause": {"duration": "soon"}}]}})], "not a duration"),
    ],
)
def test_a_mistake_is_named(objects, message):
    with pytest.raises(ksim.InputError, match=message):
        load(*objects)


def dump(sizes, step, replica_sets=True, **status):
    """Four replicas. `old` is stable, and `new` has the labels that Argo gives a canary."""
    strategy = {"canary": {"steps": STEPS, "maxSurge": 1, "maxUnavailable": 0}}
    status = {"currentPodHash": "new", "stableRS": "old", "currentStepIndex": step, **status}
    objects = [node("a", cpu=16), dumped(rollout(strategy, image="app:2"), status=status)]
    for age, (name, size) in zip((9000, 8000), sizes.items(), strict=True):
        pods = pods_of("app:1" if name == "old" else "app:2", labels={"app": "web", HASH: name, "role": name})
        made = workload("ReplicaSet", f"web-{name}", pods, replicas=size)
        made["spec"]["selector"] = {"matchLabels": {"app": "web", HASH: name}}
        objects += [dumped(made, owned_by("Rollout", "web", "argoproj.io/v1alpha1"), age)] * replica_sets
        for index in range(size):
            owner, labels = owned_by("ReplicaSet", f"web-{name}"), pods["metadata"]["labels"]
            objects.append(running(f"web-{name}-{index}", "a", owner, labels=labels, **pods["spec"]))
    return objects


def made_anew(result):
    return sorted(result.pods.filter(~pl.col("name").str.contains(r"-\d$"))["created"])


PAUSED = {"pauseConditions": [{"reason": "CanaryPauseStep", "startTime": ago(20)}], "controllerPause": True}


@pytest.mark.parametrize("replica_sets", [True, False])
@pytest.mark.parametrize(
    ("sizes", "step", "status", "created"),
    [
        pytest.param({"old": 0, "new": 4}, 4, {"stableRS": "new"}, [], id="at rest"),
        pytest.param({"old": 2, "new": 2}, 3, PAUSED, [], id="in a pause without an end"),
        pytest.param({"old": 3, "new": 1}, 1, PAUSED, [60 - 20], id="in a timed pause"),
        pytest.param({"old": 4, "new": 0}, 0, {"abort": True}, [], id="aborted"),
    ],
)
def test_a_dump_goes_on_from_where_it_stands(tmp_path, replica_sets, sizes, step, status, created):
    result = play(*dump(sizes, step, replica_sets, **status), nodePools=[], duration="1h")
    result.save(tmp_path)

    assert made_anew(result) == created
    assert result.pods["terminating"].count() == len(created)
    assert set(result.pods["owner"]) == {"Rollout/web"}
    assert ksim.run(ksim.load(tmp_path / "input")).pods.equals(result.pods)


@pytest.mark.parametrize(("image", "created"), [("app:2", []), ("app:3", [0, 70])])
def test_a_manifest_over_a_dump_releases_only_a_change(image, created):
    objects = dump({"old": 0, "new": 4}, 4, stableRS="new")
    manifest = rollout(copy.deepcopy(objects[1]["spec"]["strategy"]), image=image)

    result = ksim.run(ksim.load(objects, manifest, scenario(behaviors=[{"startup": 10}], duration="1h")))

    assert made_anew(result) == created


def test_a_fork_in_a_pause_goes_on_as_the_run_does():
    given = load(rollout({"canary": {"steps": STEPS}}), events=[RESTART, promote(1000)], duration="1h")
    simulation = ksim.Simulation(given)
    simulation.run(until=130)

    fork = simulation.fork()
    fork.run()

    assert fork.result().pods.equals(ksim.run(given).pods)


def test_a_blue_green_dump_waits_in_its_preview():
    objects = dump({"old": 4, "new": 4}, 0, blueGreen={"activeSelector": "old"}, **PAUSED)
    objects[1]["spec"]["strategy"] = {"blueGreen": {"autoPromotionEnabled": False}}

    result = play(*objects, nodePools=[], events=[promote(500)])

    assert made_anew(result) == []
    assert times(result, "terminating") == [500 + 30] * 4


def test_the_verbs_for_pods_reach_those_of_a_rollout():
    events = [
        {"at": 100, "do": "unresponsive", "target": "Rollout/web", "for": 50},
        {"at": 200, "do": "resize", "target": "Rollout/web", "resources": {"requests": {"cpu": "200m"}}},
    ]

    result = play(rollout({"canary": {}}), events=events)

    assert result.summary["workloads"][0]["seconds_down"] == 50
    assert result.metrics["cpu_requested"][-1] == 0.8


def test_explain_says_where_the_rollout_stands():
    answer = ksim.explain(load(rollout({"canary": {"steps": STEPS}}), events=[RESTART]), "ro/web", at=130)

    assert "Rollout/default/web: its rollout is paused at step 2 of 4." in answer.notes


@pytest.mark.parametrize(("image", "created"), [("app:2", []), ("app:3", [0, 70])])
def test_a_dump_with_a_workload_ref_releases_only_a_change_of_the_deployment(image, created):
    objects = dump({"old": 0, "new": 4}, 4, stableRS="new")
    del objects[1]["spec"]["template"]
    objects[1]["spec"]["workloadRef"] = {"kind": "Deployment", "name": "web"}
    objects.append(dumped(deployment("web", 0, pods_of("app:2"))))
    change = {"Deployment/web.spec.template.spec.containers.main.image": image}

    result = ksim.run(ksim.load(objects, scenario(behaviors=[{"startup": 10}], duration="1h"), set=change))

    assert made_anew(result) == created


@pytest.mark.parametrize("seed", range(12))
def test_after_any_releases_and_scalings_it_settles_on_the_last_template(seed):
    draw = random.Random(seed)
    steps = [*({"setWeight": draw.randint(0, 100)} for _ in range(2)), {"pause": {"duration": 40}}]
    draw.shuffle(steps)
    basic = {"steps": steps, "maxSurge": draw.choice([1, "25%"]), "maxUnavailable": draw.choice([0, 1])}
    routed = basic | ROUTED | {"dynamicStableScale": draw.random() < 0.5}
    strategy = [{"canary": basic}, {"canary": routed}, {"blueGreen": {"previewReplicaCount": 2}}][seed % 3]
    events = []
    for at in sorted(draw.sample(range(20, 400), 8)):
        replicas, cpu = draw.randint(2, 9), draw.randint(1, 3) / 10
        made = workload("Rollout", "web", template(cpu), replicas=replicas, strategy=strategy)
        events.append(applied(at, made | {"apiVersion": "argoproj.io/v1alpha1"}))

    result = play(rollout(strategy), events=events)

    assert result.pods.filter(pl.col("ended").is_null())["cpu_request"].to_list() == [cpu] * replicas
    assert result.summary["stuck"] == []
    assert result.summary["workloads"][0]["times_down"] == 0
