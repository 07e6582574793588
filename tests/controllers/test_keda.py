"""KEDA polls at 0, 30, 60 and so on, and its HPA syncs at 15, 30, 45. Pods are Ready at once."""

import pickle
import random
from collections import deque

import polars as pl
import pytest

import ksim
from tests.build import applied, deployment, node, pool, scenario, template
from tests.cluster.dumps import ago, dumped, owned_by

SQS = {"type": "aws-sqs-queue", "metadata": {"queueURL": "https://user:hunter2@example.com/q"}}
NINE_TO_FIVE = {"timezone": "Europe/Paris", "start": "0 9 * * *", "end": "0 17 * * *", "desiredReplicas": "3"}
CPU = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}
TABLES = ("pods", "jobs", "workloads", "events", "metrics")


def keda(kind, triggers, annotations=None, **spec):
    metadata = {"name": "worker", "annotations": annotations or {}}
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": kind,
        "metadata": metadata,
        "spec": {"triggers": triggers, **spec},
    }


def scaled_object(*triggers, **spec):
    return keda("ScaledObject", list(triggers or [SQS]), scaleTargetRef={"name": "worker"}, **spec)


def scaled_job(*triggers, **spec):
    return keda("ScaledJob", list(triggers or [SQS]), jobTargetRef={"template": template("100m")}, **spec)


def worker(replicas=0):
    return deployment("worker", replicas, template("100m"))


def load(*objects, metric=None, **fields):
    entries = [{"name": "worker", **metric}] if metric else []
    return ksim.load(
        [*objects, scenario(**{"nodePools": [pool(cpu=16)], "externalMetrics": entries, **fields})]
    )


def play(*objects, **fields):
    return ksim.run(load(*objects, **fields))


def sizes(result):
    """The desired replicas, by the time at which they changed."""
    rows = result.workloads.filter(pl.col("desired").ne_missing(pl.col("desired").shift()))
    return dict(zip(rows["time"], rows["desired"], strict=True))


def steps(**points):
    return {"value": {"steps": {int(time.removeprefix("t")): value for time, value in points.items()}}}


BURST = steps(t0=0, t100=20, t1000=0)


@pytest.mark.parametrize(
    ("spec", "metric", "expected"),
    [
        # The HPA's last proposal of 4 is at 990, and so is the last active poll.
        pytest.param({}, BURST, {0: 0, 120: 4, 1290: 0}, id="5 messages a pod, and the cooldown"),
        pytest.param({"pollingInterval": 7}, BURST, {0: 0, 105: 4, 1290: 1, 994 + 301: 0}, id="interval"),
        pytest.param({"cooldownPeriod": 60}, BURST, {0: 0, 120: 4, 1050: 0}, id="short cooldown"),
        pytest.param({"minReplicaCount": 2}, BURST, {0: 2, 105: 4, 1290: 2}, id="minimum"),
        pytest.param({"maxReplicaCount": 3}, BURST, {0: 0, 120: 3, 1290: 0}, id="maximum"),
        pytest.param(
            {"minReplicaCount": 2, "idleReplicaCount": 0},
            steps(t0=0, t100=1, t1000=0),
            {0: 0, 120: 2, 1290: 0},
            id="idle",
        ),
        pytest.param(
            {"annotations": {"autoscaling.keda.sh/paused-replicas": "2"}}, BURST, {0: 2}, id="paused"
        ),
        pytest.param(
            {"annotations": {"autoscaling.keda.sh/paused-scale-in": "true"}},
            BURST,
            {0: 0, 120: 4},
            id="no way in",
        ),
    ],
)
def test_a_scaled_object_goes_from_zero_and_back(spec, metric, expected):
    result = play(worker(), scaled_object(**spec), metric=metric)

    assert sizes(result) == expected
    assert result.summary["warnings"] == []


def test_it_is_active_only_above_the_activation_threshold():
    trigger = {
        "type": "prometheus",
        "name": "rps",
        "metadata": {"threshold": "100", "activationThreshold": "9"},
    }
    entries = [{"name": "rps", "value": {"ramp": {0: 0, 1000: 10}}}]

    result = play(worker(), scaled_object(trigger), externalMetrics=entries)

    assert sizes(result) == {0: 0, 930: 1}  # At 900 it is exactly 9.


def test_a_workload_that_was_never_active_goes_after_the_initial_cooldown():
    result = play(worker(1), scaled_object(initialCooldownPeriod=100), metric={"value": 0})

    assert sizes(result) == {0: 1, 120: 0}


def test_cron_follows_its_time_zone():
    made = scaled_object({"type": "cron", "metadata": NINE_TO_FIVE})

    result = play(worker(), made, startTime="2025-01-06T00:00:00Z", duration="1d")

    # The last active poll is 30 s before five, and the HPA's last proposal of 3 is 15 s before.
    assert sizes(result) == {0: 0, 8 * 3600: 3, 16 * 3600 - 30 + 300: 0}


def test_cpu_alone_never_goes_to_zero():
    result = play(worker(), scaled_object(CPU), behaviors=[{"load": {"steps": {0: "150m", 600: 0}}}])

    assert list(sizes(result).values()) == [1, 3, 1]


def test_an_unknown_metric_holds_the_replicas_and_is_no_failure():
    result = play(worker(3), scaled_object(fallback={"failureThreshold": 1, "replicas": 9}), duration="1h")

    assert sizes(result) == {0: 3}
    told = [each["subjects"] for each in result.summary["assumed"] if "unknown" in each["what"]]
    assert told == [["ScaledObject/worker (aws-sqs-queue)"]]


@pytest.mark.parametrize(
    ("fallback", "expected"),
    [
        pytest.param(None, {0: 2}, id="none"),
        # Reads fail at 105, twice at 120, and for the fourth time at 135. The last to fail is at 990.
        pytest.param({"failureThreshold": 3, "replicas": 4}, {0: 2, 135: 4, 1290: 2}, id="static"),
        pytest.param(
            {"failureThreshold": 3, "replicas": 1, "behavior": "currentReplicasIfHigher"}, {0: 2}, id="higher"
        ),
    ],
)
def test_fallback_begins_above_the_threshold_of_failures(fallback, expected):
    metric = {"value": 10, "unavailable": [{"from": 100, "until": 1000}]}

    assert sizes(play(worker(2), scaled_object(fallback=fallback), metric=metric)) == expected


def test_deleting_it_deletes_its_hpa_and_may_restore_the_replicas():
    made = scaled_object(advanced={"restoreToOriginalReplicaCount": True})
    events = [{"at": 100, "do": "delete", "target": "ScaledObject/worker"}]

    assert sizes(play(worker(2), made, metric={"value": 20}, events=events)) == {0: 2, 15: 4, 100: 2}


def test_the_hpa_of_a_dump_is_taken_over(tmp_path):
    name = "s0-aws-sqs-q"
    source = {"metric": {"name": name}, "target": {"type": "AverageValue", "averageValue": "5"}}
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "worker"}, "maxReplicas": 100}
    hpa = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "keda-hpa-worker"},
    }
    hpa["spec"] = spec | {"metrics": [{"type": "External", "external": source}]}
    status = {"externalMetricNames": [name], "lastActiveTime": ago(100)}
    objects = [
        node("a"),
        dumped(worker(2)),
        dumped(scaled_object(), status=status),
        dumped(hpa, owned_by("ScaledObject", "worker", "keda.sh/v1alpha1")),
    ]

    result = play(*objects, nodePools=[], externalMetrics=[{"name": name, **steps(t0=0, t1000=15)}])
    result.save(tmp_path)

    assert sizes(result) == {0: 2, 210: 0, 1020: 3}
    assert result.summary["warnings"] == result.summary["stuck"] == []
    assert "hunter2" not in (tmp_path / "input" / "objects.json").read_text()
    assert ksim.run(ksim.load(tmp_path / "input")).workloads.equals(result.workloads)


@pytest.mark.parametrize(
    ("spec", "submitted"),
    [
        pytest.param({}, [0] * 3 + [120] * 3, id="default: those that run count"),
        pytest.param({"maxReplicaCount": 2}, [0] * 2 + [120] * 2, id="maximum"),
        pytest.param({"minReplicaCount": 1}, [0, 30, 30, 30, 120], id="the minimum comes on top"),
        pytest.param(
            {"maxReplicaCount": 7, "scalingStrategy": {"strategy": "accurate"}},
            [0] * 3 + [30] * 3 + [60] + [120] * 3,
            id="accurate: only those that wait count",
        ),
    ],
)
def test_a_scaled_job_makes_up_the_jobs_that_the_metric_asks_for(spec, submitted):
    result = play(scaled_job(**spec), metric={"value": 11}, behaviors=[{"runtime": 100}], duration=140)

    assert sorted(result.jobs["submitted"]) == submitted
    assert set(result.jobs["owner"]) == {"ScaledJob/worker"}


@pytest.mark.parametrize(("strategy", "deleted"), [("default", 2), ("gradual", 0)])
def test_a_changed_scaled_job_deletes_its_jobs_unless_gradual(strategy, deleted):
    change = applied(50, scaled_job(maxReplicaCount=9, rollout={"strategy": strategy}))

    result = play(
        scaled_job(), metric={"value": 10}, behaviors=[{"runtime": 500}], events=[change], duration=100
    )

    assert result.pods["terminating"].count() == deleted


# Queues


def queue(**fields):
    return {"drainedBy": "Deployment/worker", **fields}


def test_a_queue_shows_its_backlog_and_delay():
    metric = queue(rate={"steps": {0: "10/s", 100: "0/s"}}, perPod="2/s")
    expect = [
        {"metric": "worker_delay_seconds.max", "max": "2m"},
        {"metric": "worker_backlog.max", "max": 600},
    ]

    result = play(worker(2), metric=metric, expect=expect, duration=500)

    # It gains 6 a second up to 600. The last of 1,000 messages came at 100, and goes at 250.
    figures = result.summary["metrics"]
    assert (figures["worker_backlog.max"], figures["worker_backlog.mean"]) == (600, 600 * 250 / 2 / 500)
    assert figures["worker_delay_seconds.max"] == pytest.approx(150)
    at_50 = result.metrics.filter(pl.col("time") == 50)
    assert at_50.select("worker_backlog", "worker_delay_seconds").row(0) == pytest.approx((300, 50 - 20))
    assert [each["passed"] for each in result.summary["expectations"]] == [False, True]


def test_a_ramp_brings_its_area():
    result = play(worker(), metric=queue(rate={"ramp": {0: "0/s", 100: "10/s"}}, perPod="1/s"), duration=100)

    assert result.summary["metrics"]["worker_backlog.max"] == pytest.approx(500)
    assert result.summary["metrics"]["worker_delay_seconds.max"] == pytest.approx(100)


def test_a_backlog_is_worked_off_and_the_pods_then_go():
    result = play(worker(), scaled_object(maxReplicaCount=2), metric=queue(backlog=1015, perPod="1/s"))

    # One pod until 15 and then two, so it is empty at 515. The last active poll is at 510.
    assert sizes(result) == {0: 1, 15: 2, 810: 0}
    assert result.summary["metrics"]["worker_delay_seconds.max"] == pytest.approx(515)


def test_pods_that_keep_up_are_not_taken_for_idle():
    result = play(worker(1), scaled_object(), metric=queue(rate="5/s", perPod="10/s"), duration="1h")

    assert sizes(result) == {0: 1}


def test_each_job_takes_its_messages_as_it_starts():
    one_each = {"type": "rabbitmq", "metadata": {"mode": "QueueLength", "value": "1"}}
    made = scaled_job(one_each, maxReplicaCount=4, scalingStrategy={"strategy": "accurate"})
    metric = queue(backlog=10, perJob=1, drainedBy="ScaledJob/worker")

    result = play(made, metric=metric, behaviors=[{"runtime": 50}])

    assert sorted(result.jobs["submitted"]) == [0] * 4 + [60] * 4 + [120] * 2
    assert result.summary["metrics"]["worker_delay_seconds.max"] == pytest.approx(120)


@pytest.mark.parametrize(
    ("objects", "fields", "message"),
    [
        ([scaled_object(minReplicaCount=3, maxReplicaCount=2)], {}, "maxReplicaCount: this must be"),
        ([scaled_object({"type": "cpu", "metadata": {"value": "50"}})], {}, "needs Utilization or"),
        ([scaled_object(CPU | {"metadata": {"value": "50%"}})], {}, "without %"),
        ([scaled_object({"type": "cron", "metadata": NINE_TO_FIVE | {"end": "5pm"}})], {}, "metadata.end"),
        ([scaled_object({"type": "kafka", "metadata": {"lagThreshold": "few"}})], {}, "lagThreshold"),
        ([], {"metric": queue(rate="1/s")}, "either `perPod`"),
        ([], {"metric": queue(rate="1/s", perPod="1/s", drainedBy="Deployment/wroker")}, "Deployment/worker"),
        ([], {"metric": {"value": 1, "rate": "1/s"}}, "no `value`"),
        ([], {"expect": [{"metric": "orders_backlog.max", "max": 1}]}, "no queue 'orders'"),
    ],
)
def test_a_mistake_is_named(objects, fields, message):
    with pytest.raises(ksim.InputError, match=message):
        play(worker(), *objects, **fields)


def random_scenario(seed):
    draw = random.Random(seed)

    def curve(*values):
        times = sorted(draw.sample(range(0, 3000, draw.choice([1, 15])), 5))
        return {draw.choice(["steps", "ramp"]): {time: draw.choice(values) for time in times}, "repeat": 3000}

    def entry(name, owner):
        outage = {"from": (start := draw.randrange(0, 3000, 5)), "until": start + draw.randrange(5, 600, 5)}
        drain = draw.choice([{"perPod": "0.2/s"}, {"perJob": 5}]) if "Job" in owner else {"perPod": "0.2/s"}
        fed = {"rate": curve("0/s", "0/s", "0.1/s", "1/s"), "drainedBy": owner, **drain}
        return {"name": name, "unavailable": [outage], **draw.choice([fed, {"value": curve(0, 0, 3, 40)}])}

    cron = NINE_TO_FIVE | {"start": "10 * * * *", "end": "25 * * * *"}
    others = draw.sample([CPU, {"type": "cron", "metadata": cron}], draw.randint(0, 2))
    common = {"pollingInterval": draw.choice([7, 15, 30]), "maxReplicaCount": 6}
    fallback = draw.choice([None, {"failureThreshold": 3, "replicas": 4}])
    strategy = {"strategy": draw.choice(["default", "accurate", "eager"])}
    return load(
        worker(draw.randint(0, 2)),
        scaled_object(SQS, *others, cooldownPeriod=draw.choice([0, 60, 300]), fallback=fallback, **common),
        scaled_job(
            SQS | {"name": "jobs"}, scalingStrategy=strategy, minReplicaCount=draw.randint(0, 1), **common
        ),
        externalMetrics=[entry("worker", "Deployment/worker"), entry("jobs", "ScaledJob/worker")],
        behaviors=[
            {"match": {"owner": "Deployment/worker"}, "startup": draw.choice([0, 20]), "load": "80m"},
            {"match": {"owner": "ScaledJob/worker"}, "runtime": draw.choice([90, 200])},
        ],
        events=[
            {"at": draw.randrange(0, 4000, 15), "do": "scale", "target": "Deployment/worker", "replicas": 0},
            {"at": draw.randrange(0, 4000, 15), "do": "cordon", "nodes": {}, "for": 200},
        ],
        duration=4000,
    )


@pytest.mark.parametrize("seed", range(8))
def test_sleeping_changes_no_table(seed, monkeypatch):
    slept = ksim.run(random_scenario(seed))
    monkeypatch.setattr(ksim.Simulation, "_always_tick", True)
    ticked = ksim.run(random_scenario(seed))

    assert len(slept.pods) > 3
    for table in TABLES:
        assert getattr(slept, table).equals(getattr(ticked, table)), table


@pytest.mark.parametrize("seed", range(3))
def test_a_fork_goes_on_as_the_run_does(seed):
    simulation = ksim.Simulation(random_scenario(seed))
    simulation.run(until=1700)
    simulation.result()

    copies = [simulation.fork(), pickle.loads(pickle.dumps(simulation))]
    whole = ksim.run(random_scenario(seed))

    for copy in copies:
        copy.run()
        assert all(getattr(copy.result(), table).equals(getattr(whole, table)) for table in TABLES)


def test_explain_says_why_there_is_no_pod():
    answer = ksim.explain(load(worker(), scaled_object(), metric=BURST), "Deployment/worker", at=50)

    assert "keeps Deployment/default/worker at 0 replicas: no trigger is active" in answer.notes[0]


def test_its_hpa_comes_back_if_deleted():
    events = [{"at": 50, "do": "delete", "target": "HorizontalPodAutoscaler/keda-hpa-worker"}]
    made = scaled_object(minReplicaCount=1)

    # The new one syncs at 65, 80, 95 and 110.
    assert sizes(play(worker(1), made, metric=steps(t0=0, t100=20), events=events)) == {0: 1, 110: 4}


def test_an_invalid_one_does_not_spoil_a_dump():
    broken = dumped(scaled_object({"type": "cron", "metadata": NINE_TO_FIVE | {"timezone": "Mars"}}))

    result = play(dumped(worker(2)), broken)

    assert sizes(result) == {0: 2}
    assert ["is skipped" in warning and "timezone" in warning for warning in result.summary["warnings"]] == [
        True
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_delay_is_that_of_a_queue_of_single_messages(seed):
    draw = random.Random(seed)
    rates = [draw.choice([0, 10, 50]) for _ in range(10)]
    replicas = [draw.randint(0, 4) for _ in range(10)]
    metric = queue(
        rate={"steps": {50 * n: f"{rate}/s" for n, rate in enumerate(rates)}}, perPod="10/s", backlog=100
    )
    events = [
        {"at": 50 * n + 20, "do": "scale", "target": "Deployment/worker", "replicas": count}
        for n, count in enumerate(replicas)
    ]

    rows = play(
        worker(), metric=metric, events=events, behaviors=[{"shutdown": 0}], duration=500, measure={"step": 1}
    ).metrics

    waiting, misses = deque([0.0] * 100), 0
    for second in range(500):
        assert rows["worker_backlog"][second] == pytest.approx(len(waiting), abs=1e-3)
        misses += abs(rows["worker_delay_seconds"][second] - (second - waiting[0] if waiting else 0)) > 0.01
        rate = rates[second // 50]
        waiting.extend(second + n / rate for n in range(rate))
        for _ in range(min(10 * replicas[(second - 20) // 50] * (second >= 20), len(waiting))):
            waiting.popleft()
    assert misses == 0


@pytest.mark.parametrize("key", ["messageReceiveRateTarget", "aggregatedClientTxMsgRateTarget"])
def test_a_solace_trigger_has_its_own_target(key):
    trigger = {"type": "solace-event-queue", "metadata": {key: "50"}}
    assert sizes(play(worker(1), scaled_object(trigger), metric={"value": 150}, duration=60))[15] == 3
