"""Cohort trees and fair sharing. Each Job asks for one core unless it says otherwise."""

import random
from collections import Counter

import pytest

from ksim.controllers.kueue import scheduler
from tests.controllers.test_kueue import FLAVORS, kueue, nodes_of, play, preempted, queue, queued, starts, why

FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
RECLAIMS = {"preemption": {"reclaimWithinCohort": "Any"}}


def cohort(name, cpu=0, limits=None, **spec):
    groups = queue(name, cpu, limits)[0]["spec"]["resourceGroups"]
    return kueue("Cohort", name, spec={"resourceGroups": groups, **spec})


def fair(*strategies, version="v1beta2", **fields):
    settings = {"preemptionStrategies": list(strategies or (FINAL, INITIAL)), **fields}
    return {
        "apiVersion": f"config.kueue.x-k8s.io/{version}",
        "kind": "Configuration",
        "fairSharing": settings,
    }


def jobs(to, count, cpu=1):
    return [queued(f"{to}-{number}", to, cpu) for number in range(count)]


def started_at(time, result):
    return Counter(name.partition("-")[0] for name, times in starts(result).items() if time in times)


@pytest.mark.parametrize(
    ("mine", "theirs", "at_once"),
    [
        pytest.param({}, {}, 1 + 2 + 4 + 8, id="no limit"),
        pytest.param({"borrowingLimit": 1}, {}, 1 + 2 + 1, id="my cohort's borrowing limit"),
        pytest.param({}, {"lendingLimit": 3}, 1 + 2 + 4 + 3, id="their cohort's lending limit"),
    ],
)
def test_a_queue_borrows_through_the_tree(mine, theirs, at_once):
    tree = [
        cohort("root", 4),
        cohort("mine", 2, mine, parentName="root"),
        cohort("theirs", 0, theirs, parentName="root"),
    ]
    queues = [*queue("a", 1, cohortName="mine"), *queue("b", 8, cohortName="theirs")]
    assert started_at(0, play(*tree, *queues, *jobs("a", 16))) == {"a": at_once}


def test_a_held_queue_still_lends():
    queues = [*queue("a", 0, cohortName="c"), *queue("b", 1, cohortName="c", stopPolicy="Hold")]
    assert started_at(0, play(*queues, *jobs("a", 2))) == {"a": 1}


TWO_BRANCHES = [cohort("near", 1, parentName="root"), cohort("far", parentName="root")]


def test_who_borrows_from_nearer_goes_first():
    queues = [*queue("a", 0, cohortName="near"), *queue("b", 0, cohortName="far")]
    result = play(*TWO_BRANCHES, *queues, queued("b", "b", priority=3), queued("a", "a"))
    assert started_at(0, result) == {"a": 1}


@pytest.mark.parametrize(("holder", "victims"), [("far", ["b"]), ("near", [])])
def test_a_queue_reclaims_its_cohorts_quota_only_from_outside_the_cohort(holder, victims):
    queues = [*queue("a", 0, cohortName="near", **RECLAIMS), *queue("b", 0, cohortName=holder)]
    result = play(*TWO_BRANCHES, *queues, queued("b", "b", priority=3), later=[(10, queued("a", "a"))])
    assert preempted(result) == victims


def test_cohorts_in_a_circle_admit_nothing():
    circle = [cohort("x", parentName="y"), cohort("y", parentName="x")]
    result = play(*circle, *queue("a", 1, cohortName="x"), *jobs("a", 1))
    assert result.pods.is_empty()
    assert "its cohorts form a circle" in why(result)


def test_a_cohort_that_grows_admits_more():
    result = play(cohort("c", 1), *queue("a", 0, cohortName="c"), *jobs("a", 3), later=[(10, cohort("c", 2))])
    assert started_at(10, result) == {"a": 1}


@pytest.mark.parametrize(
    ("preference", "node"), [("PreemptionOverBorrowing", "spot"), ("BorrowingOverPreemption", "fixed")]
)
def test_the_flavor_preference_works_as_in_0_15(preference, node):
    """It could preempt on `fixed`, or borrow on `spot`."""
    rules = {"whenCanBorrow": "TryNextFlavor", "preference": preference}
    preemption = {"withinClusterQueue": "LowerPriority"}
    mine = queue("a", {"fixed": 1, "spot": 0}, cohortName="c", flavorFungibility=rules, preemption=preemption)
    later = [(10, queued("high", "a", priority=1))]
    result = play(*FLAVORS, *mine, cohort("c", {"spot": 1}), queued("low", "a"), later=later)
    assert nodes_of(result)["Job/high"] == node


@pytest.mark.parametrize(
    ("settings", "weight", "shares"),
    [
        pytest.param([fair()], 3, {"a": 2, "b": 6}, id="by weight"),
        pytest.param([fair()], "500m", {"a": 5, "b": 3}, id="6 against 3 / 0.5 goes to the older"),
        pytest.param([fair()], 0, {"a": 8}, id="no weight"),
        pytest.param([fair(version="v1beta1", enable=True)], 3, {"a": 2, "b": 6}, id="v1beta1"),
        pytest.param([fair(version="v1beta1")], 3, {"a": 4, "b": 4}, id="not enabled"),
    ],
)
def test_fair_sharing_admits_by_share(settings, weight, shares):
    """A cycle admits every head that fits, so the cores are freed one at a time."""
    queues = [*queue("a", 0, cohortName="c"), *queue("b", 0, cohortName="c", fairSharing={"weight": weight})]
    turns = [job for pair in zip(jobs("a", 8), jobs("b", 8), strict=True) for job in pair]
    result = play(
        *settings,
        cohort("c"),
        *queues,
        *turns,
        later=[(n, cohort("c", n)) for n in range(1, 9)],
        duration="9s",
    )
    assert Counter(name[0] for name in starts(result)) == shares
    assert any("fair sharing is off" in warning for warning in result.summary["warnings"]) == (
        shares["a"] == 4
    )


def test_shares_are_compared_between_siblings_of_the_tree():
    """The team of two queues gets as much as the single queue beside it."""
    queues = [
        *queue("a", 0, cohortName="team"),
        *queue("b", 0, cohortName="team"),
        *queue("c", 0, cohortName="root"),
    ]
    tree = [cohort("root"), cohort("team", parentName="root")]
    later = [(n, cohort("root", n)) for n in range(1, 9)]
    result = play(
        fair(), *tree, *queues, *jobs("a", 8), *jobs("b", 8), *jobs("c", 8), later=later, duration="9s"
    )
    assert Counter(name[0] for name in starts(result)) == {"a": 2, "b": 2, "c": 4}


def three_equal_queues():
    return [item for name in "abc" for item in queue(name, 3, cohortName="all", **RECLAIMS)]


@pytest.mark.parametrize(
    ("running", "to", "cpu", "losers"),
    [
        pytest.param((3, 5, 1), "c", 1, "b", id="its own quota, from the borrower"),
        pytest.param((4, 4, 1), "c", 2, "ab", id="from each borrower"),
        pytest.param((3, 5, 1), "a", 1, "b", id="to borrow as much as the other then does"),
        pytest.param((4, 5, 0), "a", 1, "", id="not to borrow more than the other"),
    ],
)
def test_fair_preemption_takes_from_the_highest_share(running, to, cpu, losers):
    held = [job for name, count in zip("abc", running, strict=True) for job in jobs(name, count)]
    result = play(fair(), *three_equal_queues(), *held, later=[(10, queued("new", to, cpu))], duration="20s")
    assert "".join(name[0] for name in preempted(result)) == losers


@pytest.mark.parametrize(
    ("strategies", "cpu", "victims"),
    [((FINAL,), 1, []), ((INITIAL,), 1, ["b-0"]), ((FINAL, INITIAL), 1, ["b-0"]), ((FINAL, INITIAL), 4, [])],
)
def test_only_the_initial_share_lets_a_small_borrower_evict_a_large_one(strategies, cpu, victims):
    queues = [cohort("c", 4), *queue("a", 0, cohortName="c", **RECLAIMS), *queue("b", 0, cohortName="c")]
    result = play(fair(*strategies), *queues, *jobs("b", 1, 4), later=[(10, *jobs("a", 1, cpu))])
    assert preempted(result) == victims


def random_input(seed):
    draw = random.Random(seed)
    objects = [cohort("root", 1), cohort("left", 1, parentName="root"), *([fair()] * draw.randrange(2))]
    for name in "abc":
        preemption = {
            "withinClusterQueue": draw.choice(["Never", "LowerPriority"]),
            "reclaimWithinCohort": draw.choice(["Never", "Never", "LowerPriority", "Any"]),
        }
        strategy = draw.choice(["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"])
        parent = draw.choice(["root", "left"])
        objects += queue(
            name, draw.randint(1, 2), cohortName=parent, preemption=preemption, queueingStrategy=strategy
        )
    later = [
        (draw.randrange(120), queued(f"j{n}", draw.choice("abc"), draw.randint(1, 3), draw.randrange(2)))
        for n in range(25)
    ]
    return objects, later


@pytest.mark.parametrize("seed", range(3))
def test_leaving_out_cycles_that_would_be_in_vain_changes_nothing(seed, monkeypatch):
    objects, later = random_input(seed)
    quick = starts(play(*objects, later=later, duration="1h"))
    monkeypatch.setattr(scheduler, "_cycles_in_vain", lambda *_, **__: 1)
    assert starts(play(*objects, later=later, duration="1h")) == quick
    assert len(quick) == len(later)
