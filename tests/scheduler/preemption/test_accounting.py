from pathlib import Path

import polars as pl
import pytest

import ksim
from tests import build
from tests.scheduler.preemption.test_policies import POLICIES

GPU = "nvidia.com/gpu"
CLASSES = [build.priority_class("low", 1), build.priority_class("high", 9)]


def once(name, at, rank, gpus=2, **spec):
    template = build.pod(name, cpu=3, limits={GPU: gpus}, priorityClassName=rank, **spec)
    return {"name": name, "every": "1h", "from": at, "count": 1, "resubmit": True, "template": template}


def does(name, **behavior):
    return {"match": {"owner": f"Arrivals/{name}"}, **behavior}


def job(result, name):
    return result.jobs.filter(job=f"{name}-0").row(0, named=True)


@pytest.mark.parametrize(
    ("behavior", "lost", "finished"),
    [
        pytest.param({}, 280, 380 + 1000, id="starts over, and idles through its grace period"),
        pytest.param({"shutdown": 5}, 255, 355 + 1000, id="stops early"),
        pytest.param({"checkpoint": {"every": 100}}, 50 + 30, 380 + 800, id="resumes at 200"),
        pytest.param({"checkpoint": {"every": 100, "restore": 20}}, 80 + 20, 380 + 820, id="restores"),
        pytest.param({"checkpoint": {"onTermination": True}}, 30, 380 + 750, id="saves on SIGTERM"),
    ],
)
def test_what_a_preemption_costs(behavior, lost, finished):
    """The job is preempted at 250 s with 30 s of grace, for one that runs for 100 s."""
    result = build.run(
        *CLASSES,
        build.node("a", extra={GPU: 2}),
        arrivals=[once("batch", 0, "low"), once("urgent", 250, "high")],
        behaviors=[does("batch", runtime=1000, **behavior), does("urgent", runtime=100)],
    )

    batch = job(result, "batch")
    assert (batch["lost_cpu_seconds"], batch["lost_gpu_seconds"]) == (3 * lost, 2 * lost)
    assert (batch["finished"], batch["slowdown"]) == (finished, pytest.approx(finished / 1000))
    assert (batch["attempts"], batch["preemptions"], batch["needless_preemptions"]) == (2, 1, 0)


@pytest.mark.parametrize(("other_ends", "needless"), [(110, 1), (200, 0)])
def test_a_preemption_is_needless_if_the_preemptor_lands_elsewhere(other_ends, needless):
    result = build.run(
        *CLASSES,
        *(build.node(name, extra={GPU: 2}) for name in "ab"),
        arrivals=[once("batch", 0, "low"), once("other", 0, "high"), once("urgent", 100, "high")],
        behaviors=[{"runtime": 1000}, does("other", runtime=other_ends)],
    )

    assert job(result, "batch")["needless_preemptions"] == needless


def test_a_starved_job_stays_in_the_slowdown_of_its_class():
    result = build.run(
        *CLASSES,
        build.node("a", extra={GPU: 2}),
        arrivals=[once("early", 0, "low"), once("starved", 20, "low"), once("urgent", 50, "high")],
        behaviors=[does("early", runtime=10), does("starved", runtime=100), does("urgent", runtime="1d")],
        duration=920,
    )

    assert job(result, "starved")["outcome"] == "unfinished"
    assert result.metric("slowdown.mean", match={"priorityClass": "low"}) == (1 + 900 / 100) / 2


def test_a_change_of_policy_leaves_every_job_as_it_was():
    workload = Path(__file__).parents[3] / "workloads/preemption.yaml"
    policies = ["DefaultPreemption", "NoPreemption", *POLICIES]
    settings = [{"preemption": policy} for policy in policies] + [{"queueSort": "ShortestFirst"}]
    small = {"duration": "3h", "nodePools": [{"name": "gpu", "count": 5}]}

    runs = [ksim.run(ksim.load(workload, build.scenario(scheduler=one, **small))).jobs for one in settings]

    first, *others = (jobs.select("job", "submitted", "work_seconds").sort("job") for jobs in runs)
    assert len(first) > 100
    assert all(jobs.equals(first) for jobs in others)
    assert len({jobs.select(pl.col("completion_seconds").sum()).item() for jobs in runs}) == len(settings)
