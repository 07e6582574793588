import numpy as np
import polars as pl
import pytest

import ksim
from tests import build as b
from tests.results.test_tables import queue, stream


@pytest.fixture(scope="module")
def queued():
    """1 waits from 10 s, 2 from 20 s, 1 from 60 s and none from 120 s. It ends at 180 s."""
    return ksim.run(ksim.load(queue(measure={"step": "1h"})))


@pytest.mark.parametrize(
    ("metric", "scope", "value"),
    [
        ("pending_seconds.mean", {}, 50),
        ("pending_seconds.p95", {}, 95),
        ("pending_seconds.sum", {"from_": "10s", "until": "20s"}, 50),
        ("pods.count", {"from_": "5s"}, 2),
        ("terminating.count", {}, 0),
        ("terminating.max", {}, None),
        ("pods.ready.max", {}, 120),
        ("jobs.finished.count", {"match": {"zone": "a"}}, 3),
        ("jobs.count", {"match": {"zone": "b"}}, 0),
        ("pending_pods.max", {}, 2),
        ("pending_pods.mean", {}, 150 / 180),
        ("pending_pods.sum", {}, 150),
        ("pending_pods.p50", {}, 1),
        ("pending_pods.p95", {}, 2),
        ("pending_pods.min", {"from_": "15s", "until": "120s"}, 1),
        ("pending_pods.mean", {"from_": "20s", "until": "20s"}, 2),
        ("pending_pods.max", {"match": {"owner": "Arrivals/batch"}, "from_": "1m"}, 1),
        pytest.param("running_pods.min", {"until": "180s"}, 1, id="no dip within an instant"),
        pytest.param("running_pods.min", {}, 0, id="the final state counts"),
        pytest.param("ready_nodes.min", {"from_": "1d"}, 1, id="a quiet cluster stays as it is"),
        ("events.count", {"match": {"reason": "Scheduled", "owner": "Arrivals/batch"}}, 3),
        ("actions.count", {}, 0),
        ("ready.min", {}, None),
        ("example.com/dongle_used.max", {}, None),
    ],
)
def test_a_metric_is_exact_however_metrics_is_sampled(queued, metric, scope, value):
    assert len(queued.metrics) == 2
    assert queued.metric(metric, **scope) == pytest.approx(value)


def test_the_summary_agrees_with_the_same_metric_asked_for():
    pools = [b.pool(cpu=3, hourlyCost=1)]
    behaviors = [{"match": {"owner": "Arrivals/batch"}, "runtime": "1m"}]
    result = b.run(
        b.deployment("web"), nodePools=pools, arrivals=[stream()], behaviors=behaviors, measure={"from": "5s"}
    )

    assert result.summary["metrics"] == {name: result.metric(name) for name in result.summary["metrics"]}
    assert result.summary["metrics"]["pods.count"] == 2
    assert result.summary["cost"]["cost"] == pytest.approx(175 / 3600)
    assert result.metric("cost.sum") == pytest.approx(175 / 3600)


@pytest.mark.parametrize("column", ["cpu_served", "cpu_used"])
def test_a_ramp_is_integrated_exactly(column):
    ramp = {"load": {"ramp": {"0s": 0, "100s": 2}}}
    result = b.run(
        b.deployment("a"), b.deployment("b"), nodePools=[b.pool(cpu=8)], behaviors=[ramp], duration=100
    )

    values = {
        name: result.metric(f"{column}.{name}", from_=50) for name in ("min", "mean", "p95", "max", "sum")
    }

    assert values == pytest.approx({"min": 2, "mean": 3, "p95": 3.9, "max": 4, "sum": 150})


@pytest.mark.parametrize("seed", range(3))
def test_the_tables_agree_with_each_other(seed):
    template = stream(cpu={"choice": ["300m", 1, 2]})["template"]
    result = b.run(
        nodePools=[b.pool(count=2, cpu=3)],
        arrivals=[{"name": "batch", "rate": "5/min", "template": template}],
        behaviors=[{"runtime": {"exponential": {"mean": "1m"}}, "cpu": "50%"}],
        duration="30m",
        seed=seed,
    )
    pods = result.pods.with_columns(pl.col("scheduled", "ended").fill_null(np.inf))
    held = (pods["ended"].clip(upper_bound=1800) - pods["scheduled"].clip(upper_bound=1800)) * pods[
        "cpu_request"
    ]
    waiting = [
        ((pods["created"] <= time) & (time < pods["scheduled"])).sum() for time in result.metrics["time"]
    ]

    assert result.metrics["pending_pods"].to_list() == waiting
    assert result.metric("pending_pods.mean") * 1800 == pytest.approx(pods["pending_seconds"].sum())
    assert result.metric("cpu_requested.sum") == pytest.approx(held.sum())
    assert result.nodes["cpu_requested"].sum() * 3 * 1800 == pytest.approx(held.sum())
    assert result.nodes["cpu_used"].sum() * 3 * 1800 == pytest.approx(held.sum() / 2)


def verdicts(*expect):
    """`api` has 1 replica. `web` has 3, and 2 from 1m."""
    api = b.deployment("api", 1, b.template(labels={"tier": "back"}))
    scale = {"at": "1m", "do": "scale", "target": "Deployment/web", "replicas": 2}
    result = b.run(
        b.deployment("web", 3), api, nodePools=[b.pool()], events=[scale], duration="2m", expect=list(expect)
    )
    return result.summary["expectations"]


def test_owners_are_summed_unless_each_is_given():
    summed, each, labelled, early = verdicts(
        {"metric": "ready.min", "min": 2},
        {"metric": "ready.min", "each": "owner", "min": 2},
        {"metric": "ready.mean", "match": {"labels": {"tier": "back"}}, "max": 1},
        {"metric": "ready.min", "match": {"owner": "Deployment/web"}, "until": "1m", "min": 3},
    )

    assert (summed["value"], summed["passed"]) == (3, True)
    assert (each["value"], each["passed"], each["failing"]) == (1, False, {"Deployment/default/api": 1})
    assert (labelled["value"], early["value"]) == (1, 3)


def test_no_rows_break_every_expectation_but_a_count():
    found = verdicts(
        {"metric": "pods.count", "match": {"reason": "Evicted"}, "max": 0},
        {"metric": "restarts.sum", "match": {"reason": "Evicted"}, "max": 0},
        {"metric": "slowdown.max", "each": "owner", "max": 9},
    )

    assert [(one["value"], one["passed"]) for one in found] == [(0, True), (None, False), (None, False)]


@pytest.mark.parametrize(
    ("expectation", "words"),
    [
        ({"metric": "pending_second.p99"}, "Did you mean 'pending_seconds'"),
        ({"metric": "ready.min", "match": {"node": "main-0"}}, "cannot be narrowed by `node`"),
        ({"metric": "pods.count", "match": {"container": "main"}}, "cannot be narrowed by `container`"),
        ({"metric": "cpu_used.max", "each": "owner"}, "whole cluster"),
    ],
)
def test_a_condition_that_cannot_apply_is_refused(expectation, words):
    with pytest.raises(ksim.InputError, match=words):
        verdicts(expectation | {"max": 1})


def test_an_unknown_metric_is_refused_from_python(queued):
    with pytest.raises(ksim.InputError, match="not a statistic"):
        queued.metric("slowdown.p90")
