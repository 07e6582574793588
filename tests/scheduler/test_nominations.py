"""Preemption over time: terminating victims, the room kept for preemptors, and budgets."""

import pytest

from tests.build import applied, budget, by_name, deployment, node, run, template
from tests.scheduler.parts import CLASSES, HOST, behaving, explain, near, placed, ranked

LEAVING = {"uid": "1", "deletionTimestamp": "2024-01-01T00:00:00Z"}
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
TAINT = {"key": "closed", "effect": "NoSchedule"}


def nominee(name, rank, to="a", **fields):
    return ranked(name, rank, metadata={"uid": name}, status={"nominatedNodeName": to}, **fields)


def preempted(result):
    return {name: by for name, by in by_name(result, "preempted_by").items() if by}


@pytest.mark.parametrize(
    ("conditions", "taints", "preemption"),
    [
        pytest.param([PREEMPTED], [], None, id="its victim is still leaving"),
        pytest.param([], [], {"node": "a", "victims": ["default/going"]}, id="deleted for another reason"),
        pytest.param([PREEMPTED], [TAINT], {"node": "b", "victims": ["default/other"]}, id="node is lost"),
    ],
)
def test_a_pod_does_not_preempt_again_while_its_victims_leave(conditions, taints, preemption):
    going = ranked("going", "low", nodeName="a", metadata=LEAVING, status={"conditions": conditions})
    nodes = [node("a", taints=taints), node("b")]

    answer = explain("p", *CLASSES, *nodes, going, ranked("other", "mid", nodeName="b"), nominee("p", "high"))

    assert answer.preemption == preemption
    assert ("not eligible due to a terminating pod on the nominated node" in answer.message) == (
        not preemption
    )


def test_a_preemptor_waits_out_the_grace_period_and_takes_no_second_victim():
    pods = [ranked("first", "low", nodeName="a"), ranked("second", "mid", nodeName="b")]
    events = [applied(10, ranked("p", "high"))]
    waker = ranked("waker", "high", 0, nodeName="b")

    result = run(
        *CLASSES, node("a"), node("b"), *pods, waker, events=events, behaviors=[behaving("waker", runtime=15)]
    )

    assert placed(result, "p") == ("a", 10 + 30)
    assert preempted(result) == {"first": "default/p"}


@pytest.mark.parametrize(("rank", "feasible"), [("high", ["b"]), ("mid", ["b"]), ("low", ["a", "b"])])
def test_room_is_kept_for_nominated_pods_of_no_lower_priority(rank, feasible):
    answer = explain("p", *CLASSES, node("a"), node("b"), nominee("other", rank), ranked("p", "mid", 1))

    assert answer.feasible == feasible


def test_scores_ignore_nominated_pods():
    answer = explain(
        "p", *CLASSES, node("a"), node("b"), nominee("other", "high", cpu=2), ranked("p", "mid", 1)
    )

    assert answer.scores["a"] == answer.scores["b"]


@pytest.mark.parametrize(("kind", "feasible"), [("podAffinity", []), ("podAntiAffinity", ["b"])])
def test_a_node_must_pass_both_with_and_without_nominated_pods(kind, feasible):
    other = nominee("other", "high", cpu=1, labels={"app": "db"})

    answer = explain(
        "p", *CLASSES, node("a"), node("b"), other, ranked("p", "mid", 1, affinity=near(kind, "db"))
    )

    assert answer.feasible == feasible


def test_the_nominated_node_is_taken_unscored():
    result = run(*CLASSES, node("a", cpu=4), node("roomy", cpu=64), nominee("p", "high"))

    assert placed(result, "p") == ("a", 0)


@pytest.mark.parametrize(("rank", "scheduled"), [("low", None), ("mid", None), ("meek", 20)])
def test_only_a_higher_pod_takes_the_room_that_the_first_victim_left(rank, scheduled):
    victims = [ranked(name, "low", 2, nodeName="a") for name in ("quick", "slow")]
    events = [applied(10, ranked("p", "mid")), applied(20, ranked("small", rank, 1))]

    result = run(*CLASSES, node("a"), *victims, events=events, behaviors=[behaving("quick", shutdown=5)])

    assert by_name(result, "scheduled")["small"] == scheduled
    assert by_name(result, "scheduled")["p"] == (None if scheduled else 40)


def test_a_pod_that_loses_its_nomination_preempts_elsewhere_at_once():
    pods = [ranked("first", "low", nodeName="a"), ranked("second", "fair", nodeName="b")]
    events = [applied(10, ranked("p", "mid")), applied(15, ranked("boss", "high", nodeSelector={HOST: "a"}))]

    result = run(*CLASSES, node("a"), node("b"), *pods, events=events)

    assert placed(result, "boss") == ("a", 10 + 30)
    assert placed(result, "p") == ("b", 15 + 30)
    assert preempted(result) == {"first": "default/p", "second": "default/p"}


def test_a_preemptor_lands_where_room_comes_first_and_frees_its_nomination():
    pods = [ranked("victim", "low", 3, nodeName="a"), ranked("brief", "high", nodeName="b")]
    events = [applied(10, ranked("p", "mid")), applied(12, ranked("small", "low", 1))]

    result = run(
        *CLASSES, node("a"), node("b"), *pods, events=events, behaviors=[behaving("brief", runtime=20)]
    )

    assert placed(result, "p") == ("b", 20)
    assert placed(result, "small") == ("a", 20)
    assert by_name(result, "ended")["victim"] == 40


def test_deleting_a_preemptor_frees_the_room_kept_for_it():
    events = [
        applied(10, ranked("p", "mid")),
        applied(12, ranked("small", "low", 1)),
        {"at": 20, "do": "delete", "target": "Pod/p"},
    ]

    result = run(*CLASSES, node("a"), ranked("victim", "low", 3, nodeName="a"), events=events)

    assert placed(result, "small") == ("a", 20)


@pytest.mark.parametrize(
    ("budgets", "victim"),
    [
        pytest.param([], "cheap", id="lowest priority"),
        pytest.param([budget("cheap", maxUnavailable=1)], "cheap", id="the budget allows it"),
        pytest.param([budget("cheap", minAvailable=1)], "dear", id="the budget steers"),
        pytest.param([budget(app, minAvailable=1) for app in ("cheap", "dear")], "cheap", id="never forbids"),
    ],
)
def test_budgets_steer_preemption_by_the_pods_that_are_ready_then(budgets, victim):
    owners = [
        deployment(name, 1, template(4, priorityClassName=rank))
        for name, rank in [("cheap", "low"), ("dear", "mid")]
    ]
    events = [applied(10, ranked("p", "high"))]

    result = run(*CLASSES, node("a"), node("b"), *owners, *budgets, events=events, duration=12)

    assert [name.split("-")[0] for name, by in preempted(result).items() if by == "default/p"] == [victim]


def test_a_pod_that_has_been_waiting_for_its_victims_preempts_again_once_its_nomination_is_lost():
    pods = [ranked("on-a", "low", nodeName="a"), ranked("on-b", "low", nodeName="b")]
    brief = ranked("brief", "high", 0, nodeName="b")
    # The younger victim goes first, so `waiting` is nominated to b. The end of `brief` has it tried in vain.
    events = [
        applied(1, pods[1], brief),
        applied(10, ranked("waiting", "mid")),
        applied(20, ranked("usurper", "high", nodeSelector={HOST: "b"})),
    ]
    behaviors = [{"match": {"owner": "Pod/brief"}, "runtime": 14}]

    result = run(*CLASSES, node("a"), node("b"), pods[0], events=events, behaviors=behaviors, duration=60)

    assert by_name(result, "terminating")["on-a"] == 20
    assert by_name(result, "scheduled")["waiting"] == 20 + 30
