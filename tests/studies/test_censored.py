"""Comparisons of runs in which not every job got through."""

import pytest

import ksim
from tests import build
from tests.results.test_formats import FORMAT_1
from tests.results.test_jobs import lasts, once, preempted, trace

MEAN = "completion_seconds.mean"


def study(nodes, duration=200, cpu=4, **fields):
    """Ten jobs of 100 s, which each take a node, arrive a second apart."""
    stream = once("a") | {"count": 10}
    given = build.scenario(
        nodePools=[build.pool(count=nodes, cpu=cpu)],
        arrivals=[stream],
        behaviors=lasts(a=100),
        duration=duration,
    )
    return ksim.sweep(ksim.load(given | fields), seeds=2, jobs=1)


def compared(before, after, metrics=(MEAN,)):
    comparison = ksim.compare({"before": before, "after": after}, metrics=metrics)
    return comparison.table.row(0, named=True), str(comparison)


@pytest.fixture(scope="module")
def studies():
    return {nodes: study(nodes) for nodes in (1, 2, 9, 10)}


@pytest.mark.parametrize(
    "metrics",
    [
        [MEAN],
        ["slowdown.p95"],
        ["pending_seconds.mean"],
        ["makespan"],
        {"own": lambda result: result.jobs["completion_seconds"].mean()},
        {"own": lambda result: result.summary["metrics"][MEAN]},
    ],
)
def test_two_lower_bounds_give_no_verdict(studies, metrics):
    row, text = compared(studies[2], studies[1], metrics)

    assert (row["conclusion"], row["low"], row["high"], row["censored"]) == ("no verdict", None, None, True)
    assert "16 unfinished of 20 jobs" in text
    assert "finishJobs" in text


def test_one_lower_bound_gives_a_bound(studies):
    # On one node the first two take 100 and 199 s, and the others have taken 198 to 191 s at the end.
    least = (100 + 199 + sum(range(191, 199))) / 10 - 100

    worse, text = compared(studies[10], studies[1])
    better, _ = compared(studies[1], studies[10])

    assert (worse["conclusion"], worse["low"], worse["high"]) == ("higher", pytest.approx(least), None)
    assert (better["conclusion"], better["low"], better["high"]) == ("lower", None, pytest.approx(-least))
    assert "rises by at least" in text


def test_a_median_is_known_in_spite_of_a_few_unfinished_jobs():
    row, _ = compared(study(9, 150), study(8, 150), ["completion_seconds.p50"])

    assert (row["conclusion"], row["censored"]) == ("same", False)


def test_playing_on_gives_the_true_difference():
    row, _ = compared(study(2, finishJobs=True), study(1, finishJobs=True))

    one = sum(100 * (job + 1) - job for job in range(10)) / 10
    two = sum(100 * (job // 2 + 1) + job % 2 - job for job in range(10)) / 10
    assert (row["conclusion"], row["difference"]) == ("higher", pytest.approx(one - two))


def test_the_scope_of_an_expectation_is_bounded_too():
    expect = [{"metric": MEAN, "match": {"owner": "Arrivals/a"}, "max": "1h"}]

    row, _ = compared(study(2, expect=expect), study(1, expect=expect), None)

    assert (row["metric"], row["conclusion"]) == (f"{MEAN} (Arrivals/a)", "no verdict")


def test_killing_a_job_is_never_shown_as_a_gain():
    row, _ = compared(preempted(scheduler={"preemption": "NoPreemption"}), preempted(resubmit=False))

    assert row["conclusion"] == "no verdict"


@pytest.mark.parametrize(("cpu", "conclusion"), [(8, "no verdict"), (5, "same")])
def test_jobs_that_never_fit_do_not_flatter_the_smaller_cluster(cpu, conclusion):
    fields = {
        "arrivals": [once("a"), once("b", 200, cpu=8)],
        "behaviors": lasts(a=100, b=900),
        "duration": 2000,
    }

    row, _ = compared(study(1, cpu=cpu, **fields), study(1, cpu=4, **fields))

    assert row["conclusion"] == conclusion


def test_a_stored_result_compares_with_a_new_one():
    fresh = ksim.run(ksim.load(FORMAT_1 / "scenario.yaml"))

    table = ksim.compare({"stored": FORMAT_1 / "result", "fresh": fresh}).table

    assert table.filter(metric=MEAN)["difference"].to_list() == [0]
    assert ksim.Result.open(FORMAT_1 / "result").metric("makespan") == 180


@pytest.mark.parametrize(
    ("sample", "kind", "words"),
    [
        ({}, "fixed", "Every seed plays the same jobs"),
        ({"window": 2}, "window", "Each seed draws a window"),
        ({"resample": "10s"}, "resample", "Each seed resamples"),
        (None, "none", "cover what a seed draws"),
    ],
)
def test_it_says_what_the_intervals_cover(sample, kind, words, tmp_path):
    stream = trace(tmp_path, [f"j{job},{10 * job},5,0,ann" for job in range(4)])
    stream["trace"] |= sample or {}
    fields = {} if sample is None else {"arrivals": [stream], "behaviors": []}

    row, text = compared(study(10, **fields), study(11, **fields))

    assert row["trace_sample"] == kind
    assert words in text
