"""Which nodes are searched, and how ties are settled."""

from collections import Counter

import pytest

from tests.build import applied, by_name, node, pod, pool, run
from tests.scheduler.parts import ZONE, config, explain


@pytest.mark.parametrize(
    ("nodes", "everywhere", "own", "found"),
    [
        (99, 1, None, 99),
        (150, 0, None, 100),
        (250, 0, None, 250 * (50 - 2) // 100),
        (1000, 0, None, 420),
        (250, 10, None, 100),
        (250, 100, None, 250),
        (250, 100, 60, 150),
        (250, 100, 0, 120),
    ],
)
def test_the_search_stops_when_it_has_enough_nodes(nodes, everywhere, own, found):
    given = config({"percentageOfNodesToScore": own}, percentageOfNodesToScore=everywhere)

    assert len(explain("p", pod("p"), given, nodePools=[pool(count=nodes)]).feasible) == found


def test_only_feasible_nodes_fill_the_window():
    pools = [pool("small", 80, cpu=1), pool("large", 120)]

    assert explain("p", pod("p", 2), nodePools=pools).feasible == [f"large-{number}" for number in range(100)]


def test_the_search_takes_one_node_from_each_zone_in_turn():
    pools = [pool("a", 170, zones=["a"]), pool("b", 30, zones=["b"])]

    found = explain("p", pod("p"), nodePools=pools).feasible

    assert found[:4] == ["a-0", "b-0", "a-1", "b-1"]
    assert Counter(name[0] for name in found) == {"a": 70, "b": 30}


def test_each_search_starts_where_the_last_one_stopped():
    """So the one roomy node is seen by every other pod."""
    pools = [pool("front", 100), pool("back", 99), pool("roomy", 1, cpu=400, memory="1600Gi")]

    result = run(*(pod(f"p{number}") for number in range(4)), nodePools=pools)

    assert [name.split("-")[0] for name in result.pods.sort("name")["node"]] == ["front", "roomy"] * 2


def nodes_taken(tie_break, seed):
    """Each pod is gone before the next one comes, so all nodes tie."""
    stream = {"name": "tick", "every": "10s", "count": 40, "template": pod("tick")}
    settings = {"scheduler": {"tieBreak": tie_break}, "behaviors": [{"runtime": 1}]}
    return set(run(nodePools=[pool(count=4)], arrivals=[stream], seed=seed, **settings).pods["node"])


def test_ties_are_drawn_anew_each_time():
    assert len(nodes_taken("random", 1)) == 4


def test_a_fixed_tie_break_is_one_order_for_each_seed():
    favourites = [nodes_taken("fixed", seed) for seed in range(6)]

    assert all(len(one) == 1 for one in favourites)
    assert len(set.union(*favourites)) > 1


def test_a_tie_break_never_beats_a_score():
    nodes = [node(name, cpu=cpu, labels={ZONE: "z"}) for name, cpu in [("a", 4), ("b", 64), ("c", 4)]]

    assert by_name(run(*nodes, pod("p"), scheduler={"tieBreak": "fixed"}), "node") == {"p": "b"}


@pytest.mark.parametrize(("at", "holders"), [(5, 1), (15, 2)])
def test_an_image_counts_for_more_as_more_nodes_pull_it(at, holders):
    a_or_c = {"nodeSelector": {"open": "yes"}}
    nodes = [node("a", 64, labels={"open": "yes"}), node("b"), node("c", labels={"open": "yes"})]
    events = [
        applied(5, pod("probe-5", **a_or_c)),
        applied(10, pod("second", nodeName="b")),
        applied(15, pod("probe-15", **a_or_c)),
    ]
    fields = {"events": events, "images": {"defaultSize": "900Mi"}}
    answer = explain(f"probe-{at}", *nodes, pod("first", nodeName="a"), at=at, **fields)

    assert answer.scores["a"]["ImageLocality"] == 100 * (900 * holders // 3 - 23) // (1000 - 23)
