"""Nothing passes that did not happen."""

import re

import pytest

import ksim
from ksim.api.kubernetes.reasons import REASONS
from tests import build as b
from tests.storms.generator import generate

WEB = b.deployment("web", 1, b.template(1, "1Gi", limits={"memory": "1Gi"}))
FAIL = {"do": "fail", "nodes": "main-0"}


def play(*objects, **fields):
    return b.run(WEB, *objects, nodePools=[b.pool(zones=["east"])], **fields)


@pytest.mark.parametrize(
    ("expectation", "passed"),
    [
        ({"metric": "serving.min", "from": "30m", "min": 1}, True),
        ({"metric": "serving.min", "from": "31m", "min": 1}, False),
        ({"metric": "pods.count", "from": "29m", "max": 0}, True),
        ({"metric": "pods.count", "from": "30m", "max": 0}, False),
        ({"metric": "events.count", "each": "namespace", "from": "1h", "max": 0}, False),
    ],
)
def test_an_expectation_after_the_end_breaks(expectation, passed):
    assert play(duration="30m", expect=[expectation]).summary["passed"] == passed


def test_without_duration_a_run_reaches_its_expectations():
    summary = play(expect=[{"metric": "serving.min", "from": "1h", "until": "2h", "min": 1}]).summary
    assert (summary["duration"], summary["passed"]) == (7200, True)


@pytest.mark.parametrize(
    ("metric", "match", "advice"),
    [
        ("pods.count", {"labels": {"app": "wbe"}}, "Did you mean 'web'"),
        ("pods.count", {"labels": {"ap": "web"}}, "Did you mean 'app'"),
        ("pods.count", {"labels": {"job-name": "nightly"}}, "job-name=nightly"),
        ("pods.count", {"zone": "est"}, "Did you mean 'east'"),
        ("nodes.count", {"node": "mian-0"}, "Did you mean 'main-0'"),
        ("pods.count", {"reason": "Evictd"}, "Did you mean 'Evicted'"),
        ("pods.count", {"reason": "FailedScheduling"}, "events.count"),
        ("events.count", {"reason": "FailedSchedule"}, "Did you mean 'FailedScheduling'"),
        ("events.count", {"owner": "Deployment/web", "namespace": "defualt"}, "Did you mean 'default'"),
        ("events.count", {"owner": "Node/mian-0"}, "Did you mean 'main-0'"),
        ("events.count", {"owner": "Pod/wbe-0"}, "there is no Pod/wbe-0"),
    ],
)
def test_a_misspelt_match_of_an_expectation_is_refused(metric, match, advice):
    with pytest.raises(ksim.InputError, match=re.escape(advice)):
        play(expect=[{"metric": metric, "match": match, "max": 0}])


def test_a_misspelt_label_of_a_behaviour_is_refused():
    with pytest.raises(ksim.InputError, match="app=wbe"):
        play(behaviors=[{"match": {"labels": {"app": "wbe"}}, "startup": "1m"}])


def test_a_match_may_name_what_comes_later():
    late = b.job("late", b.template(labels={"team": "a"}, restartPolicy="Never"))
    matches = [{"labels": {"team": "a"}}, {"labels": {"job-name": "late"}}]
    expect = [{"metric": "pods.count", "match": match, "min": 1} for match in matches]
    assert play(events=[b.applied("1m", late)], expect=expect).summary["passed"]


@pytest.mark.parametrize("seed", range(4))
def test_every_reason_that_a_run_gives_can_be_matched(seed):
    result = ksim.run(ksim.load(generate(seed)))
    for table, known in REASONS.items():
        given = getattr(result, table)["reason"].drop_nulls().unique()
        assert {reason for reason in given if "/" not in reason} <= set(known)


def test_without_duration_a_run_reaches_a_leak():
    # From 0 to 2Gi in 4h, it crosses its limit of 1Gi two hours after it starts.
    leak = {"memory": {"ramp": {"0h": 0, "4h": "2Gi"}}}
    events = play(behaviors=[leak]).events
    assert events.filter(reason="OOMKilled")["time"].min() == pytest.approx(7200, abs=1)


@pytest.mark.parametrize("repeat", [{}, {"repeat": "1d"}])
def test_without_duration_a_run_reaches_a_step_of_load(repeat):
    assert play(behaviors=[{"load": {"steps": {"0h": 1, "9h": 3}, **repeat}}]).metric("cpu_wanted.max") == 3


def test_without_duration_a_run_reaches_a_multiple_of_demand():
    behaviors = [{"cpu": 1}, {"load": {"steps": {"0h": "1x", "9h": "3x"}}}]
    assert play(behaviors=behaviors).metric("cpu_wanted.max") == 3


def cron_job(schedule):
    spec = {"schedule": schedule, "jobTemplate": {"spec": b.job("x")["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec}


@pytest.mark.parametrize(
    ("objects", "events", "said"),
    [
        ([], [FAIL | {"at": "1h"}], ["an event played"]),
        ([], [FAIL | {"every": "1h"}], ["an event played"]),
        ([], [FAIL | {"at": "1m", "for": "1h", "name": "a"}, FAIL | {"after": "a"}], ["had not finished"]),
        ([], [FAIL | {"every": "10m", "for": "1m"}], []),
        ([cron_job("0 3 * * *")], [], ["CronJob/default/report"]),
        ([cron_job("*/5 * * * *")], [], []),
    ],
)
def test_what_never_played_gets_a_warning(objects, events, said):
    warnings = play(*objects, events=events, duration="30m").summary["warnings"]
    unplayed = [warning for warning in warnings if warning.startswith("The run ended before")]
    assert all(words in warning for words, warning in zip(said, unplayed, strict=True))


def test_under_strict_an_event_that_never_played_is_an_error():
    given = b.scenario(nodePools=[b.pool()], events=[FAIL | {"at": "1h"}], duration="1m")
    with pytest.raises(ksim.InputError, match="before an event played"):
        ksim.run(ksim.load(given, strict=True))
