import pytest

import ksim
from tests.studies.queues import NODES, queue, random_queue

RUNTIME = "behaviors.all.runtime"


def waiting_at_most(limit):
    return ksim.load(queue(expect=[{"metric": "pending_seconds.max", "max": limit}]))


@pytest.mark.parametrize(
    ("limit", "bounds", "value", "beyond"),
    [
        pytest.param("40s", (1, 9), 2, 1, id="two nodes wait 40s"),
        pytest.param("39s", (1, 3), 3, 2, id="the high end"),
        pytest.param("100s", (1, 2), 1, None, id="the low end"),
        pytest.param("0s", (1, 2), None, None, id="none"),
    ],
)
def test_the_least_value(limit, bounds, value, beyond):
    sizing = ksim.size(waiting_at_most(limit), vary={NODES: bounds}, jobs=1)

    assert (sizing.value, sizing.beyond) == (value, beyond)
    passed = dict(sizing.evidence.table.select(NODES, "passed").rows())
    assert (passed.get(value), passed.get(beyond)) == (value and True, beyond and False)


def test_the_greatest_value_in_the_unit_and_step_of_the_bounds():
    # The third pod waits two runtimes, less 20s.
    sizing = ksim.size(waiting_at_most("41s"), vary={RUNTIME: ("30.0s", "31.0s")}, greatest=True, jobs=1)

    assert (sizing.value, sizing.beyond) == ("30.5s", "30.6s")


def test_a_question_asked_the_wrong_way_round_gets_a_hint():
    sizing = ksim.size(waiting_at_most("0s"), vary={RUNTIME: ("10s", "13s")}, jobs=1)

    assert sizing.value is None
    assert "ask for the greatest" in str(sizing)


def test_every_seed_must_hold():
    on_two = ksim.sweep(random_queue(2), seeds=3, jobs=1).table["pending_seconds.max"]
    scenario = random_queue(expect=[{"metric": "pending_seconds.max", "max": on_two.median()}])

    assert ksim.size(scenario, vary={NODES: (2, 3)}, seeds=3, jobs=1).value == 3


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({NODES: (5, 1)}, "Swap them"),
        ({NODES: (-1, 5)}, "count=-1"),
        ({RUNTIME: ("30s", "2m")}, "same unit"),
        ({"nodePools.mian.count": (1, 5)}, "main"),
        ({NODES: (1, 2), RUNTIME: (1, 2)}, "one path"),
    ],
)
def test_bad_ranges_are_refused(vary, message):
    with pytest.raises(ksim.InputError, match=message):
        ksim.size(waiting_at_most("1s"), vary=vary, jobs=1)


def test_it_needs_an_expectation():
    with pytest.raises(ksim.InputError, match="no `expect`"):
        ksim.size(ksim.load(queue()), vary={NODES: (1, 5)}, jobs=1)
