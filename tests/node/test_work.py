"""Runtimes, checkpoints, and the account of what is lost."""

import pytest

from tests.build import applied, by_name, container, job, pod, pool, priority_class, run, template

GPU = "nvidia.com/gpu"
HIGH = priority_class("high", 1000)


def stream(pods, **fields):
    return [{"name": "batch", "every": 1000, "count": 1, "template": {"kind": "Pod", **pods}, **fields}]


def interrupted(behavior, pods=None, **fields):
    """100 s of work on two cores. At 50 s it is preempted, takes 5 s to stop, and then waits for 10 s."""
    result = run(
        HIGH,
        nodePools=[pool(cpu=2, extra={GPU: 1})],
        arrivals=stream(pods or template(2, limits={GPU: 1}, restartPolicy="Never"), resubmit=True),
        events=[applied(50, pod("urgent", 2, priorityClassName="high"))],
        behaviors=[
            {"match": {"owner": "Arrivals/batch"}, "runtime": 100, "shutdown": 5, **behavior},
            {"match": {"owner": "Pod/urgent"}, "runtime": 10},
        ],
        **fields,
    )
    return result.jobs.filter(owner="Arrivals/batch").row(0, named=True)


@pytest.mark.parametrize(
    ("checkpoint", "finished", "lost"),
    [
        (None, 65 + 100, 55),
        ({"every": 20}, 65 + 60, 15),
        ({"every": 25}, 65 + 50, 5),
        ({"onTermination": True}, 65 + 50, 5),
        ({"every": 20, "restore": 7}, 65 + 7 + 60, 15 + 7),
        ({"every": 60, "restore": 7}, 65 + 100, 55),
    ],
)
def test_a_new_attempt_starts_from_the_last_checkpoint(checkpoint, finished, lost):
    row = interrupted({"checkpoint": checkpoint})
    assert (row["finished"], row["attempts"], row["outcome"]) == (finished, 2, "succeeded")
    assert (row["lost_cpu_seconds"], row["lost_gpu_seconds"]) == (2 * lost, lost)


def test_checkpoints_come_by_work_done_and_losses_by_time_held():
    # At half speed it saves 20 s of work at 40 s. The other 80 s take 160 s.
    row = interrupted({"checkpoint": {"every": 20}, "cpu": 4})
    assert (row["finished"], row["lost_cpu_seconds"]) == (65 + 160, 2 * 15)


def test_a_shared_gpu_counts_by_its_share():
    pods = template(2, limits={GPU: 1}, restartPolicy="Never")
    pods["metadata"]["annotations"] = {"alibabacloud.com/gpu-milli": "250"}
    assert interrupted({}, pods, scheduler={"gpuSharing": True})["lost_gpu_seconds"] == 55 / 4


def test_a_node_failure_gives_no_time_to_save():
    result = run(
        pod("a", restartPolicy="OnFailure"),
        nodePools=[pool()],
        behaviors=[{"runtime": 100, "checkpoint": {"every": 20, "onTermination": True}}],
        events=[{"at": 50, "do": "fail", "nodes": "main-0", "for": 30}],
    )
    assert result.jobs.select("finished", "attempts", "lost_cpu_seconds").row(0) == (80 + 60, 2, 80 - 40)


def test_a_jobs_pod_with_no_runtime_takes_a_minute_with_a_warning():
    result = run(job("a"), pod("b"), nodePools=[pool()])
    assert result.jobs.select("owner", "finished").rows() == [("Job/a", 60)]
    assert any("has no `runtime`" in warning and "Job/a" in warning for warning in result.summary["warnings"])


def test_a_later_behaviour_overrides_field_by_field():
    behaviors = [{"runtime": 10, "startup": 2}, {"match": {"labels": {"size": "large"}}, "runtime": 50}]
    result = run(pod("a"), pod("b", labels={"size": "large"}), nodePools=[pool()], behaviors=behaviors)
    assert by_name(result, "ended") == {"a": 10, "b": 50}
    assert by_name(result, "ready") == {"a": 2, "b": 2}


def test_a_jobs_draws_do_not_depend_on_how_often_it_is_preempted():
    def outcomes(urgent):
        pods = template(restartPolicy="Never")
        arrivals = [
            *stream(pods, every=20, count=40, resubmit=True),
            *stream(
                template(4, restartPolicy="Never", priorityClassName="high"),
                name="urgent",
                every=90,
                count=urgent,
            ),
        ]
        behaviors = [
            {"runtime": {"uniform": {"min": 20, "max": 100}}, "exitCode": {"choice": [0, 1]}, "shutdown": 1},
            {"match": {"owner": "Arrivals/urgent"}, "runtime": 5},
        ]
        jobs = run(HIGH, nodePools=[pool()], arrivals=arrivals, behaviors=behaviors).jobs
        return jobs.filter(owner="Arrivals/batch").sort("job")

    calm, stormy = outcomes(1), outcomes(10)
    assert stormy["preemptions"].sum() > calm["preemptions"].sum() + 10
    assert set(calm["outcome"]) == {"succeeded", "failed"}
    assert stormy.select("job", "work_seconds", "outcome").equals(
        calm.select("job", "work_seconds", "outcome")
    )


def test_each_retry_draws_its_own_exit_code():
    behaviors = [{"runtime": 1, "exitCode": {"choice": [0, 1], "weights": [3, 1]}}]
    pods = template("10m", restartPolicy="OnFailure")
    jobs = run(nodePools=[pool()], arrivals=stream(pods, every=5, count=600), behaviors=behaviors).jobs
    assert set(jobs["outcome"]) == {"succeeded"}
    assert jobs["attempts"].mean() == pytest.approx(4 / 3, abs=0.09)  # geometric; 3.3 standard errors


def test_work_is_lost_if_another_container_fails_the_pod():
    containers = [container("work", 1), container("upload", 1)]
    behaviors = [{"runtime": 100}, {"match": {"container": "upload"}, "runtime": 10, "exitCode": 1}]
    jobs = run(pod("a", containers=containers), nodePools=[pool()], behaviors=behaviors).jobs
    assert jobs.select("outcome", "lost_cpu_seconds").row(0) == ("failed", 2 * 100)
