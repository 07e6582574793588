import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ksim
from tests.build import applied, budget, by_name, deployment, job, pod, pool, run, scenario, workload

SPARE = {"at": 1, "do": "add", "nodes": {"pool": "main"}}
PACE = [{"startup": 7, "shutdown": 3}]


def drained(*objects, events=(), behaviors=PACE, **fields):
    """All pods start on main-0, which is drained at 100 s."""
    drain = {"name": "drain", "at": 100, "do": "drain", "nodes": "main-0", **fields}
    return run(*objects, nodePools=[pool()], behaviors=list(behaviors), events=[SPARE, drain, *events])


def action(result):
    return result.actions.filter(name="drain").row(0, named=True)


def evictions(result):
    return sorted(result.pods.filter(reason="EvictionByEvictionAPI")["terminating"])


def test_a_budget_lets_one_pod_go_at_each_retry_after_a_replacement_is_ready():
    result = drained(deployment("web", 3), budget("web", maxUnavailable=1), workload("DaemonSet", "logs"))
    # Replacements are Ready 7 s after each eviction, and kubectl asks every 5 s.
    assert evictions(result) == [100, 110, 120]
    assert (action(result)["finished"], action(result)["outcome"], action(result)["blocker"]) == (
        123,
        "done",
        None,
    )


def test_a_drain_blocked_for_ever_ends_the_run_and_names_its_budget():
    result = drained(deployment("web", 2), budget("web", minAvailable=2))
    assert action(result)["finished"] is None
    assert "PodDisruptionBudget/default/web" in action(result)["blocker"]
    assert "PodDisruptionBudget/default/web" in str(result.summary["stuck"])
    assert not result.summary["warnings"]


@pytest.mark.parametrize(
    ("event", "first"),
    [
        ({"do": "delete", "target": "PodDisruptionBudget/web"}, 10**7 + 5),
        (applied(0, budget("web", minAvailable=1)), 10**7 + 5),
        ({"do": "scale", "target": "Deployment/web", "replicas": 3}, 10**7 + 10),
    ],
)
def test_a_blocked_drain_goes_on_at_its_next_retry_however_long_it_slept(event, first):
    result = drained(deployment("web", 2), budget("web", minAvailable=2), events=[{**event, "at": 10**7 + 1}])
    assert evictions(result)[0] == first
    assert action(result)["outcome"] == "done"


@pytest.mark.parametrize(
    ("objects", "fields", "outcome", "finished", "blocker"),
    [
        ([budget("web", minAvailable=1)], {"timeout": 22}, "timed out", 125, "allows no disruption"),
        ([], {"timeout": 2}, "timed out", 102, "still Terminating"),
        ([pod("lone")], {}, "refused", 100, "default/lone has no controller"),
        ([budget("web", name, minAvailable=0) for name in "ab"], {}, "refused", 100, "more than one budget"),
    ],
)
def test_a_failed_drain_says_why_and_skips_then(objects, fields, outcome, finished, blocker):
    result = drained(deployment("web"), *objects, then="remove", **fields)
    assert (action(result)["outcome"], action(result)["finished"]) == (outcome, finished)
    assert blocker in action(result)["blocker"]
    assert result.nodes["removed"].null_count() == 2


def test_force_evicts_a_bare_pod():
    assert by_name(drained(pod("lone"), force=True), "ended") == {"lone": 103}


def test_a_finished_pod_is_deleted_too():
    assert drained(job("once"), behaviors=[{"runtime": 5}]).pods["terminating"].to_list() == [100]


def test_a_drain_of_a_dead_node_waits_for_its_return():
    result = drained(deployment("web"), events=[{"at": 90, "do": "fail", "nodes": "main-0", "for": 1000}])
    assert action(result)["finished"] == 1090


def rolled(count=4, events=(), **fields):
    """Each node has one pod that goes nowhere else, and takes 10 s to drain. A new one takes 60 s."""
    pods = [pod(f"on-{index}", nodeName=f"main-{index}") for index in range(count)]
    drain = {"name": "drain", "at": 100, "do": "drain", "nodes": {"pool": "main"}, "force": True, **fields}
    pools = [pool(count=count, zones=["a", "b"], provisionTime=60)]
    return run(*pods, nodePools=pools, behaviors=[{"shutdown": 10}], events=[*events, drain])


@pytest.mark.parametrize(
    ("fields", "added", "removed"),
    [
        ({"then": "remove", "parallel": 3}, [], [110, 110, 110, 120]),
        ({"then": "replace"}, [170, 240, 310, 380], [110, 180, 250, 320]),
        ({"then": "replace", "surge": 1}, [160, 230, 300, 370], [170, 240, 310, 380]),
        ({"then": "replace", "surge": 2, "parallel": 2}, [160, 160, 230, 230], [170, 170, 240, 240]),
        ({"then": "replace", "surge": 9, "parallel": 9}, [160] * 4, [170] * 4),
    ],
)
def test_nodes_go_parallel_at_a_time_and_surge_comes_first(fields, added, removed):
    nodes = rolled(**fields).nodes
    assert nodes["removed"][:4].to_list() == removed
    assert nodes[4:].select("added", "zone").rows() == list(zip(added, "abab", strict=False))


def test_a_node_is_cordoned_only_when_its_turn_comes():
    probes = [pod(f"for-{n}", nodeSelector={"kubernetes.io/hostname": f"main-{n}"}) for n in range(2)]
    scheduled = by_name(rolled(2, [applied(105, *probes)], then="uncordon"), "scheduled")
    assert (scheduled["for-0"], scheduled["for-1"]) == (110, 105)


def test_replacing_waits_out_a_stockout():
    nodes = rolled(2, [{"at": 0, "do": "stockout", "for": 500}], then="replace", surge=1).nodes
    assert nodes.select("added", "removed").rows() == [(0, 570), (0, 640), (560, None), (630, None)]


def test_a_notice_drains_what_budgets_allow_and_then_takes_the_node():
    objects = [deployment("web"), budget("web", minAvailable=1), pod("lone")]
    result = drained(*objects, do="remove", notice=50)
    assert result.nodes["removed"].to_list() == [150, None]
    # The garbage collector finds the node gone at 160 s, and waits 40 s more.
    assert sorted(result.pods.drop_nulls("ended").select("reason", "ended").rows()) == [
        ("EvictionByEvictionAPI", 103),
        ("PodGC", 200),
    ]


@settings(max_examples=12)
@given(st.integers(1, 3), st.integers(0, 3), st.integers(1, 3), st.integers(0, 99))
def test_an_upgrade_replaces_every_node_and_never_breaks_the_budget(parallel, surge, away, seed):
    drain = {"at": 50, "do": "drain", "nodes": {}, "parallel": parallel, "surge": surge, "then": "replace"}
    spec = scenario(nodePools=[pool(count=5)], behaviors=PACE, events=[drain])
    result = ksim.run(ksim.load([deployment("web", 7), budget("web", maxUnavailable=away), spec]), seed=seed)
    assert result.actions["outcome"].to_list() == ["done"]
    assert result.nodes["removed"].is_null().to_list() == [False] * 5 + [True] * 5
    assert (
        min(ready for time, ready in result.workloads.select("time", "ready").rows() if time > 7) >= 7 - away
    )


def test_a_bare_pod_that_has_finished_needs_no_force():
    result = drained(pod("done"), behaviors=[{"runtime": 10}])
    assert (action(result)["outcome"], action(result)["finished"]) == ("done", 100)
