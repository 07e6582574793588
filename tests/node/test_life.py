"""Starting, restarting and stopping, and what is reported when."""

import gc

import polars as pl
import pytest

import ksim
from ksim.cluster.records import Pod
from tests.build import by_name, container, deployment, job, pod, pool, run, scenario, template

NODE = [pool()]
MOMENTS = ("started", "ready", "ended", "phase", "reason")


def only(result, *columns):
    return result.pods.select(columns).row(0)


def changes(result, column):
    table = result.workloads.sort("time")
    return table.filter(pl.col(column).ne_missing(pl.col(column).shift())).select("time", column).rows()


def named(name, **fields):
    return {"match": {"container": name}, **fields}


@pytest.mark.parametrize(
    ("behavior", "expected"),
    [
        ({"runtime": 60}, (0, 0, 60, "Succeeded", None)),
        ({"runtime": 60, "startup": 20}, (0, 20, 60, "Succeeded", None)),
        ({"runtime": 10, "startup": 20}, (0, None, 10, "Succeeded", None)),
        ({"runtime": 60, "exitCode": 3}, (0, 0, 60, "Failed", "Error")),
        ({"startup": 5}, (0, 5, None, "Running", None)),
    ],
)
def test_a_pod_runs_its_course(behavior, expected):
    assert only(run(pod("a"), nodePools=NODE, behaviors=[behavior]), *MOMENTS) == expected


@pytest.mark.parametrize(
    ("shutdown", "grace", "ended"), [(None, 30, 130), (5, 30, 105), (50, 30, 130), (5, 0, 100)]
)
def test_a_deleted_pod_has_its_grace_period_at_most(shutdown, grace, ended):
    result = run(
        pod("a", terminationGracePeriodSeconds=grace),
        nodePools=NODE,
        behaviors=[{"runtime": 110, "shutdown": shutdown}],
        events=[{"at": 100, "do": "delete", "target": "Pod/a"}],
    )
    assert only(result, "terminating", "ended", "phase") == (100, ended, "Failed")


def test_restarts_wait_twice_as_long_each_time_up_to_five_minutes():
    result = run(deployment("web"), nodePools=NODE, behaviors=[{"runtime": 5, "startup": 1}], duration=1000)
    steps = changes(result, "ready")[1:]
    exits = [time for time, ready in steps if not ready]
    starts = [time - 1 for time, ready in steps if ready]
    waits = [start - end for end, start in zip(exits, starts[1:], strict=False)]
    assert waits == [0, 10, 20, 40, 80, 160, 300, 300]
    assert only(result, "restarts", "phase") == (8, "Running")


@pytest.mark.parametrize(("runtime", "restarts"), [(601, 3), (600, 2)])
def test_a_run_of_over_ten_minutes_is_restarted_at_once(runtime, restarts):
    result = run(deployment("web"), nodePools=NODE, behaviors=[{"runtime": runtime}], duration=1805)
    assert only(result, "restarts") == (restarts,)


def test_a_crash_loop_does_not_keep_a_run_going():
    result = run(deployment("web"), nodePools=NODE, behaviors=[{"runtime": 5, "exitCode": 1}])
    assert only(result, "restarts") == (0,)
    assert result.jobs.is_empty()


def test_init_containers_run_in_order_and_a_sidecar_holds_up_only_the_start():
    inits = [container("fetch"), container("proxy", restartPolicy="Always"), container("migrate")]
    behaviors = [
        {"runtime": 100},
        named("fetch", runtime=10),
        named("proxy", startup=5),
        named("migrate", runtime=20),
    ]
    result = run(pod("a", initContainers=inits), nodePools=NODE, behaviors=behaviors)
    assert only(result, *MOMENTS) == (35, 35, 135, "Succeeded", None)


def test_a_failed_init_container_fails_a_pod_that_never_restarts():
    behaviors = [{"runtime": 100}, named("init", runtime=10, exitCode=1)]
    result = run(pod("a", initContainers=[container("init")]), nodePools=NODE, behaviors=behaviors)
    assert only(result, *MOMENTS) == (None, None, 10, "Failed", "Error")


def test_sidecars_stop_after_the_app_and_within_the_grace_period():
    sidecars = [container(name, restartPolicy="Always") for name in ("first", "second")]
    result = run(
        pod("roomy", initContainers=sidecars),
        pod("tight", initContainers=sidecars, terminationGracePeriodSeconds=12),
        nodePools=NODE,
        behaviors=[{"shutdown": 5}, named("first", shutdown=4), named("second", shutdown=6)],
        events=[{"at": 100, "do": "delete", "target": f"Pod/{name}"} for name in ("roomy", "tight")],
    )
    assert by_name(result, "ended") == {"roomy": 115, "tight": 112}


def test_a_pod_ends_with_its_last_app_container_and_fails_if_any_did():
    result = run(
        pod("a", containers=[container("short"), container("long")]),
        nodePools=NODE,
        behaviors=[{"runtime": 100}, named("short", runtime=10, exitCode=1)],
    )
    assert only(result, "ended", "phase") == (100, "Failed")


def test_the_active_deadline_runs_from_the_start_and_stops_the_pod_gracefully():
    result = run(
        pod("first", cpu=4),
        pod("late", cpu=4, activeDeadlineSeconds=50, restartPolicy="OnFailure"),
        nodePools=NODE,
        behaviors=[{"runtime": 100, "shutdown": 3}],
    )
    late = result.pods.filter(name="late").select("ended", "phase", "reason", "terminating").row(0)
    assert late == (153, "Failed", "DeadlineExceeded", None)


def outage(do):
    return [{"at": 100, "do": do, "nodes": "main-0", "for": 20}]


def test_a_failed_node_serves_nothing_and_restarts_its_containers_when_it_is_back():
    result = run(deployment("web"), nodePools=NODE, behaviors=[{"startup": 5}], events=outage("fail"))
    assert changes(result, "serving") == [(0, 0), (5, 1), (100, 0), (125, 1)]
    assert changes(result, "ready") == [(0, 0), (5, 1), (120, 0), (125, 1)]
    assert changes(result, "cpu_served") == [(0, 1), (100, 0), (120, 1)]
    assert only(result, "restarts") == (1,)


def test_pods_run_on_under_a_partition_and_are_ready_again_after_it():
    events = [{"at": 100, "do": "partition", "nodes": "main-0", "for": 200}]
    result = run(deployment("web"), nodePools=[pool(count=1), pool("spare", cpu="100m")], events=events)
    assert changes(result, "serving") == [(0, 1)]
    assert [ready for _, ready in changes(result, "ready")] == [1, 0, 1]
    assert changes(result, "ready")[-1] == (300, 1)
    assert only(result, "restarts") == (0,)


@pytest.mark.parametrize(("do", "phase"), [("fail", "Failed"), ("partition", "Succeeded")])
def test_an_end_during_an_outage_is_reported_on_recovery(do, phase):
    result = run(pod("a"), nodePools=NODE, behaviors=[{"runtime": 110}], events=outage(do))
    assert only(result, "ended", "phase") == (120, phase)


@pytest.mark.parametrize(("do", "ended"), [("fail", 120), ("partition", 127)])
def test_a_deletion_reaches_a_node_when_it_is_back(do, ended):
    events = [*outage(do), {"at": 105, "do": "delete", "target": "Pod/a"}]
    result = run(pod("a", restartPolicy="Always"), nodePools=NODE, behaviors=[{"shutdown": 7}], events=events)
    assert only(result, "ended") == (ended,)


def test_a_pod_bound_to_a_node_that_is_down_starts_on_recovery():
    events = [*outage("fail"), {"at": 105, "do": "apply", "objects": [pod("a")]}]
    assert only(run(nodePools=NODE, events=events), "scheduled", "started") == (105, 120)


def test_running_pods_of_a_dump_skip_admission_init_and_startup():
    def dumped(name, ready):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}
        fields = {"nodeName": "main-0", "initContainers": [container("init")], "restartPolicy": "Always"}
        return pod(name, cpu=3, metadata={"uid": name}, status=status, **fields)

    behaviors = [{"startup": 20}, named("init", runtime=100)]
    result = run(dumped("up", "True"), dumped("warming", "False"), nodePools=NODE, behaviors=behaviors)
    assert by_name(result, "ready") == {"up": 0, "warming": 20}
    assert set(result.pods["phase"]) == {"Running"}


@pytest.mark.parametrize(
    ("sidecars", "startup"), [([container("proxy", restartPolicy="Always")], 1), ([], 0)]
)
def test_an_ended_pod_is_freed_without_the_collector(sidecars, startup):
    pods = template(restartPolicy="Never", initContainers=sidecars)
    arrivals = [{"name": "batch", "every": 10, "count": 50, "template": {"kind": "Pod", **pods}}]
    loaded = ksim.load(
        scenario(nodePools=NODE, arrivals=arrivals, behaviors=[{"runtime": 15, "startup": startup}])
    )
    gc.collect()
    gc.disable()
    try:
        simulation = ksim.Simulation(loaded)
        simulation.run()
        simulation.result()
        left = [one for one in gc.get_objects() if isinstance(one, Pod) and one.top.label == "Arrivals/batch"]
    finally:
        gc.enable()
    assert len(left) <= 1


def test_a_job_restarts_in_place_under_on_failure():
    result = run(
        job("flaky", template(restartPolicy="OnFailure"), backoffLimit=3),
        nodePools=NODE,
        behaviors=[{"runtime": 30, "exitCode": 1}],
    )
    # The Job controller sees the third restart a second later.
    assert only(result, "restarts", "terminating") == (3, 3 * 30 + 0 + 10 + 20 + 1)
