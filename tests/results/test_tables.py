import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ksim
from tests import build as b

TABLES = ["pods", "jobs", "workloads", "nodes", "node_load", "actions", "events", "metrics"]
GPU = "nvidia.com/gpu"


def stream(name="batch", cpu=2, every="10s", count=3, **spec):
    return {
        "name": name,
        "every": every,
        "count": count,
        "template": b.pod("", cpu, **spec) | {"metadata": {}},
    }


def queue(**fields):
    """Pods arrive at 0, 10 and 20 s, and take the one node for 60 s each."""
    pool = b.pool(cpu=2, zones=["a"], hourlyCost=3.6)
    return b.scenario(nodePools=[pool], arrivals=[stream()], behaviors=[{"runtime": "60s"}], **fields)


@pytest.fixture(scope="module")
def queued():
    return ksim.run(ksim.load(queue()))


def test_a_pod_row_tells_its_life(queued):
    row = queued.pods.row(1, named=True)

    times = {"created": 10, "scheduled": 60, "started": 60, "ready": 60, "terminating": None, "ended": 120}
    facts = {
        "owner": "Arrivals/batch",
        "node": "main-0",
        "zone": "a",
        "phase": "Succeeded",
        "qos": "Burstable",
    }
    assert row.items() >= (times | facts | {"cpu_request": 2, "pending_seconds": 50}).items()
    assert row["job"] == queued.jobs["job"][1]


def test_a_job_row_tells_its_slowdown(queued):
    jobs = queued.jobs.select("submitted", "finished", "completion_seconds", "slowdown", "outcome")

    assert jobs.rows() == [
        (0, 60, 60, 1, "succeeded"),
        (10, 120, 110, pytest.approx(110 / 60), "succeeded"),
        (20, 180, 160, pytest.approx(160 / 60), "succeeded"),
    ]


def test_the_starved_stay_in_the_figures():
    result = ksim.run(ksim.load(queue(duration="50s")))

    assert result.pods["pending_seconds"].to_list() == [0, 40, 30]
    assert result.jobs["completion_seconds"].to_list() == [50, 40, 30]
    assert result.summary["counts"]["pods_never_scheduled"] == 2
    assert result.summary["counts"]["jobs_unfinished"] == 3
    assert result.summary["metrics"]["pending_seconds.mean"] == pytest.approx(70 / 3)


def test_a_deleted_pod_waited_until_its_deletion():
    deletion = {"at": "25s", "do": "delete", "target": "Pod/big"}
    result = b.run(b.pod("big", cpu=9), nodePools=[b.pool()], events=[deletion], duration="1m")

    assert result.pods.select("scheduled", "ended", "pending_seconds").row(0) == (None, 25, 25)
    assert result.metric("pending_pods.sum") == 25


@pytest.mark.parametrize("runtime", [None, "1h"])
def test_only_finite_work_is_a_job_though_it_never_started(runtime):
    behaviors = [{"runtime": runtime}] if runtime else []
    arrivals = [stream(cpu=9, count=1) | {"resubmit": True}]

    result = b.run(nodePools=[b.pool()], arrivals=arrivals, behaviors=behaviors, duration="1m")

    assert len(result.jobs) == (1 if runtime else 0)


def test_a_request_reads_as_it_was_written():
    result = b.run(b.pod("a", cpu="700m", memory="1Gi"), nodePools=[b.pool()])

    assert result.pods.select("cpu_request", "memory_request").row(0) == (0.7, 2**30)


def test_a_run_of_no_length_has_the_values_of_its_instant():
    result = b.run(b.pod("a", cpu=1), nodePools=[b.pool(cpu=4)], behaviors=[{"cpu": "50%"}])

    assert result.summary["duration"] == 0
    assert result.metrics.select("time", "running_pods", "cpu_requested").rows() == [(0, 1, 1)]
    assert result.nodes.select("cpu_requested", "cpu_used").row(0) == (1 / 4, 1 / 8)
    assert result.metric("cpu_used.mean") == 0.5


def test_empty_tables_have_the_same_columns(queued):
    empty = b.run()

    for name in TABLES:
        assert getattr(empty, name).schema == getattr(queued, name).schema
        assert {*getattr(empty, name).dtypes} <= {pl.String, pl.Int64, pl.Float64}


def test_cost_is_for_the_time_present_and_idle_for_the_share_not_requested():
    pools = [b.pool("paid", count=2, cpu=4, hourlyCost=2), b.pool("free", cpu=4)]
    gone = {"at": "30m", "do": "remove", "nodes": "paid-1"}

    result = b.run(b.pod("a", cpu=1, nodeName="paid-0"), nodePools=pools, events=[gone], duration="2h")

    assert dict(result.nodes.select("name", "cost").rows()) == {"paid-0": 4, "paid-1": 1, "free-0": None}
    assert result.summary["cost"]["pools"] == [
        {"pool": "paid", "nodes": 2, "node_hours": 2.5, "cost": 5, "idle_cost": 4 * 3 / 4 + 1},
        {"pool": "free", "nodes": 1, "node_hours": 2, "cost": None, "idle_cost": None},
    ]
    assert result.metric("cost.sum", from_="1h") == 2
    assert result.metric("cost.sum", match={"node": "free-0"}) is None
    assert result.metric("cpu_allocatable.mean") == 8 + 4 / 4


def test_node_load_shows_when_a_node_was_busy():
    result = ksim.run(ksim.load(queue(duration="360s")))

    load = result.node_load
    assert load.filter(pl.col("until") <= 180)["cpu_requested"].unique().to_list() == [1]
    assert load.filter(pl.col("time") >= 180)["cpu_used"].unique().to_list() == [0]
    assert result.nodes["cpu_requested"].to_list() == [0.5]


def test_an_extended_resource_has_its_columns():
    pod = b.pod("train", limits={GPU: 2})

    result = b.run(pod, nodePools=[b.pool(extra={GPU: 8})], behaviors=[{"runtime": "10s"}], duration="40s")

    assert result.pods[f"{GPU}_request"].to_list() == [2]
    assert result.metrics.select(pl.col("^nvidia.*$")).row(0) == (8, 2, 2)
    assert result.summary["metrics"][f"{GPU}_requested.mean"] == 0.5


def test_workloads_has_a_row_for_each_settled_change():
    scale = {"at": "1m", "do": "scale", "target": "Deployment/web", "replicas": 3}

    result = b.run(
        b.deployment("web", 2), nodePools=[b.pool()], behaviors=[{"startup": "5s"}], events=[scale]
    )

    assert result.workloads.select("time", "desired", "ready", "serving", "cpu_served").rows() == [
        (0, 2, 0, 0, 2),
        (5, 2, 2, 2, 2),
        (60, 3, 2, 2, 3),
        (65, 3, 3, 3, 3),
    ]
    [web] = result.summary["workloads"]
    assert web["reached_desired"] == 5
    assert web["below_desired"] == [
        {"from": 60, "until": 65, "least_serving": 2, "desired": 3, "recovered": True}
    ]


def test_events_tell_of_each_binding_and_fold_repeats():
    limits = {"memory": "100Mi"}
    leaky = b.pod("leaky", memory="100Mi", limits=limits, restartPolicy="Always")
    pinned = b.pod("pinned", nodeName="main-0")
    behaviors = [{"match": {"owner": "Pod/leaky"}, "memory": {"ramp": {"0s": 0, "10s": "200Mi"}}}]

    result = b.run(leaky, pinned, nodePools=[b.pool()], behaviors=behaviors, duration="5m")

    events = result.events
    scheduled = events.filter(reason="Scheduled")
    assert scheduled["message"].to_list() == ["Successfully assigned default/leaky to main-0"]
    assert not events.select("kind", "name", "reason", "message").is_duplicated().any()
    assert events.filter(pl.col("count") > 1, pl.col("last_time") > pl.col("time")).height


def test_a_pod_that_a_dump_had_bound_was_not_scheduled_in_this_run():
    dumped = b.pod("old", nodeName="main-0", metadata={"uid": "1"}, status={"phase": "Running"})

    def scheduled(start):
        return (
            b.run(dumped, nodePools=[b.pool()], start=start)
            .events.filter(reason="Scheduled")["name"]
            .to_list()
        )

    assert (scheduled("asGiven"), scheduled("unbound")) == ([], ["old"])


def test_asking_for_a_result_changes_nothing(queued):
    simulation = ksim.Simulation(ksim.load(queue()))
    simulation.run(until="30s")
    early = simulation.result()
    simulation.run()

    assert simulation.result().summary == queued.summary
    assert early.summary["partial"]
    assert early.pods["ended"].to_list() == [None] * 3
    assert early.metric("pending_pods.max", from_="40s") is None


def test_no_row_is_lost_between_batches(monkeypatch, queued):
    in_one_batch = {name: getattr(queued, name) for name in TABLES}
    for module in ("pods", "jobs", "events"):
        monkeypatch.setattr(f"ksim.results.{module}.BATCH", 2)
    monkeypatch.setattr("ksim.results.columns.PART", 1)

    result = ksim.run(ksim.load(queue()))

    for name in TABLES:
        assert_frame_equal(getattr(result, name), in_one_batch[name])


def test_a_result_can_be_pickled(queued):
    copy = pickle.loads(pickle.dumps(ksim.run(ksim.load(queue()))))

    for name in TABLES:
        assert_frame_equal(getattr(copy, name), getattr(queued, name))


def test_the_digest_follows_the_workload_and_not_the_cluster(queued):
    def digest(*settings):
        return ksim.run(ksim.load(queue(), set=settings)).summary["workload"]

    assert digest("nodePools.main.count=3", "seed=5") == queued.summary["workload"]
    assert digest("arrivals.batch.every=11s") != queued.summary["workload"]
    assert digest("behaviors.0.runtime=61s") != queued.summary["workload"]
