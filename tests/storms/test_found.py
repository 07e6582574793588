"""The smallest case of each kind of fault that the storms have found, with values worked by hand."""

import pytest

import ksim
from tests.build import (
    applied,
    budget,
    container,
    deployment,
    job,
    pod,
    pool,
    priority_class,
    run,
    scenario,
    template,
)


def gang(size):
    spec = {"parallelism": size, "completions": size, "template": template(4, restartPolicy="Never")}
    return {"name": "gang", "every": 1, "count": 1, "gang": True, "template": {"kind": "Job", "spec": spec}}


def test_a_terminating_pod_is_not_a_ready_replica():
    result = run(
        deployment("web", 2),
        budget("web", maxUnavailable=1),
        nodePools=[pool(count=2)],
        behaviors=[{"startup": 10, "shutdown": 30}],
        events=[{"at": 100, "do": "drain", "nodes": "main-0"}],
    )
    assert result.metric("ready.min", from_=50) == 1


def test_an_attempt_that_ends_after_its_job_is_charged():
    result = run(
        job("work"),
        nodePools=[pool(count=2)],
        behaviors=[{"runtime": 100}],
        events=[
            {"at": 0, "do": "cordon", "nodes": "main-1", "for": 1},
            {"at": 50, "do": "fail", "nodes": "main-0", "for": 950},
        ],
    )
    assert result.jobs["finished"][0] < 1000
    assert result.jobs["lost_cpu_seconds"].to_list() == [1000]


def test_a_deleted_pod_whose_success_counts_has_lost_nothing():
    result = run(
        job("work", podReplacementPolicy="Failed"),
        nodePools=[pool()],
        behaviors=[{"runtime": 100}],
        events=[
            {"at": 90, "do": "partition", "nodes": "main-0", "for": 30},
            {"at": 95, "do": "drain", "nodes": "main-0"},
        ],
    )
    assert result.jobs.select("finished", "attempts", "lost_cpu_seconds").rows() == [(120, 1, 0)]


@pytest.mark.parametrize("cut", [100, 105])
def test_a_replacement_resumes_from_the_checkpoints_of_a_pod_behind_a_partition(cut):
    """It is deleted at 105 s, and the Job waits 10 s. So 100 s are kept, and it is held until 630 s."""
    result = run(
        job("work"),
        nodePools=[pool(count=2)],
        behaviors=[{"runtime": 1000, "checkpoint": {"every": 50}}],
        events=[
            {"at": 0, "do": "cordon", "nodes": "main-1", "for": 1},
            {"at": 105, "do": "drain", "nodes": "main-0"},
            {"at": cut, "do": "partition", "nodes": "main-0", "for": 600 - cut},
        ],
    )
    assert result.jobs.select("finished", "lost_cpu_seconds").rows() == [(115 + 900, 630 - 100)]


@pytest.mark.parametrize("limit", ["300m", "700m", "900m"])
def test_a_change_of_pace_at_a_checkpoint_loses_nothing(limit):
    """The moment of a checkpoint is rounded, so it can come just before its work is done."""
    moment = 10 / (int(limit[:-1]) / 1000) // 1e-6 * 1e-6
    result = run(
        pod("work", "100m", limits={"cpu": limit}),
        nodePools=[pool(cpu=1)],
        behaviors=[{"cpu": 1, "runtime": 100, "checkpoint": {"every": 10}}],
        events=[applied(moment, pod("neighbour", "900m"))],
    )
    assert result.jobs["lost_cpu_seconds"].to_list() == [0, 0]


def test_a_gang_that_has_finished_is_not_run_again_for_a_member_that_is_cut_off():
    result = run(
        nodePools=[pool(count=3)],
        arrivals=[gang(2)],
        behaviors=[{"runtime": 100}],
        events=[
            {"at": 0, "do": "cordon", "nodes": "main-2", "for": 1},
            {"at": 90, "do": "partition", "nodes": "main-0", "for": 900},
        ],
    )
    assert len(result.pods) == 2
    assert result.jobs.select("finished", "attempts", "lost_cpu_seconds").rows() == [(100, 1, 0)]


def test_a_gang_that_is_given_up_before_its_success_is_heard_has_lost_that_round():
    """Both pods finish at 100 s, cut off. One is evicted at 110 s, just as the other is heard from."""
    result = run(
        nodePools=[pool(count=2)],
        arrivals=[gang(2)],
        behaviors=[{"runtime": 100}],
        events=[
            {"at": 90, "do": "partition", "nodes": "main-0", "for": 25},
            {"name": "cut", "at": 90, "do": "partition", "nodes": "main-1", "for": 20},
            {"at": 110, "do": "delete", "target": "Pod/gang-0-w2sxv"},
        ],
    )
    assert result.jobs["finished"].to_list() == [result.pods["ended"].max()]
    assert result.jobs["attempts"].to_list() == [2]


def test_a_gang_is_bound_whole_before_the_next_pod_can_preempt_it():
    urgent = {"kind": "Pod", **template(4, priorityClassName="high")}
    result = run(
        priority_class("high", 10),
        nodePools=[pool(count=2)],
        arrivals=[gang(2), {"name": "urgent", "every": 1, "from": 10, "count": 1, "template": urgent}],
        behaviors=[{"runtime": 100, "shutdown": 0}],
        scheduler={"queueSort": "FIFO"},
        events=[{"at": 0, "do": "cordon", "nodes": {}, "for": 20}],
    )
    assert result.pods["scheduled"].to_list()[:3] == [20, 20, 20]


@pytest.mark.parametrize(
    "spec",
    [
        {"tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]},
        {"nodeName": "main-0"},
    ],
)
def test_time_passes_for_pods_that_are_evicted_as_they_come(spec):
    result = run(
        deployment("web", 1, template(**spec)),
        nodePools=[pool()],
        behaviors=[{"shutdown": 0}],
        events=[{"at": 10, "do": "taint", "nodes": {}, "taint": "repair:NoExecute", "for": 2.5}],
    )
    assert result.pods["created"].to_list()[:4] == [0, 10, 11, 12]


def test_a_pause_in_the_last_round_of_retries_does_not_move_the_end():
    given = ksim.load([pod("large", 8), scenario(nodePools=[pool()])])
    simulation = ksim.Simulation(given)
    end = ksim.run(given).summary["duration"]
    simulation.run(until=end)
    simulation.run()
    assert simulation.result().summary["duration"] == end


def probed(**probes):
    return deployment("web", pods=template(containers=[container(cpu=1, **probes)]))


def test_a_probe_that_times_out_between_two_microseconds_is_heard():
    """It is bound after 0.01 s. Its probes at 15.01 s and 20.01 s time out a second later."""
    result = run(
        probed(readinessProbe={"httpGet": {"port": 80}, "periodSeconds": 5, "failureThreshold": 2}),
        nodePools=[pool()],
        scheduler={"cycleTime": 0.01},
        events=[
            {"at": 11 + 60 * n, "do": "unresponsive", "target": "Deployment/web", "for": 30} for n in range(9)
        ],
    )
    assert result.events.filter(reason="Unhealthy")["time"][0] == 21.01


def test_a_run_waits_for_the_restart_after_a_resize():
    """The second restart backs off for 10 s."""
    resize = {"do": "resize", "target": "Deployment/web"}
    result = run(
        probed(resizePolicy=[{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]),
        nodePools=[pool()],
        behaviors=[{"startup": 5, "shutdown": 0}],
        events=[{"at": 60 * cpu, **resize, "resources": {"requests": {"cpu": cpu}}} for cpu in (2, 3)],
    )
    assert (result.summary["duration"], result.summary["stuck"]) == (180 + 10 + 5, [])


@pytest.mark.parametrize("seconds", [200, 230, 260, 400])
def test_a_run_waits_for_a_program_that_answers_again(seconds):
    result = run(
        probed(livenessProbe={"httpGet": {"port": 80}}),
        nodePools=[pool()],
        behaviors=[{"startup": 5}],
        events=[{"at": 60, "do": "unresponsive", "target": "Deployment/web", "for": seconds}],
    )
    assert (result.workloads["serving"][-1], result.summary["stuck"]) == (1, [])


def test_a_draw_past_64_bits_is_too_large():
    stream = {
        "name": "a",
        "every": 1,
        "count": 1,
        "template": {"kind": "Pod", **template({"choice": [1e17]})},
    }
    with pytest.raises(ksim.InputError, match="too large"):
        ksim.load(scenario(arrivals=[stream]))
