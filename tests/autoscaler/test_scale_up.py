"""The loop runs at 0, 10, 20, ... and leaves a pod alone for its first 2 s."""

from collections import Counter

import pytest

import ksim
from tests.autoscaler.parts import app, bought, events, said, scaled_pool
from tests.build import applied, node, pod, pool, priority_class, run, scenario, template, workload

ZONE = "topology.kubernetes.io/zone"


@pytest.mark.parametrize(("created", "scan"), [(0, 10), (28, 30), (29, 40), (30, 40)])
def test_a_pod_runs_after_the_scan_and_the_provision_time_and_no_second_node_is_bought(created, scan):
    pools = [scaled_pool(), pool("small", cpu="100m")]
    result = run(nodePools=pools, events=[applied(created, app())])

    assert bought(result) == [("main", scan + 90)]
    assert result.pods["started"].to_list() == [scan + 90]
    assert events(result, "TriggeredScaleUp") == [(scan, "pod triggered scale-up: [{main 0->1 (max: 10)}]")]


def test_a_pod_that_wants_a_gpu_is_left_for_30_seconds():
    pools = [scaled_pool(extra={"nvidia.com/gpu": 1})]
    assert bought(run(app(limits={"nvidia.com/gpu": 1}), nodePools=pools)) == [("main", 30 + 90)]


def test_a_later_pod_shares_the_node_that_is_on_its_way():
    later = [applied(40, app("fits", cpu=3)), applied(60, app("spills", cpu=1))]
    assert bought(run(app(), nodePools=[scaled_pool()], events=later)) == [("main", 100), ("main", 160)]


def test_a_delay_comes_from_the_settings_or_the_pod():
    settings = {"newPodScaleUpDelay": "30s"}
    own = {"cluster-autoscaler.kubernetes.io/pod-scale-up-delay": "2m"}
    assert bought(run(app(), nodePools=[scaled_pool()], autoscaler=settings)) == [("main", 40 + 90)]
    assert bought(run(app(annotations=own), nodePools=[scaled_pool()])) == [("main", 130 + 90)]


def test_each_node_draws_its_own_provision_time():
    pools = [scaled_pool(provision={"uniform": {"min": "1m", "max": "2m"}})]
    times = [time for _, time in bought(run(app(replicas=10, cpu=4), nodePools=pools))]
    assert len(set(times)) == 10
    assert 70 < min(times) < max(times) < 130


def test_daemon_sets_take_their_share_of_a_new_node():
    agent = workload("DaemonSet", "agent", template(cpu=1))
    result = run(agent, app(replicas=6), app("whole", cpu=4), nodePools=[scaled_pool()])

    assert bought(result) == [("main", 100)] * 2
    assert said(result, "NotTriggerScaleUp") == ["pod didn't trigger scale-up: 1 Insufficient cpu"]


def test_a_pod_that_triggers_nothing_is_told_why_for_each_group():
    tainted = scaled_pool("tainted", taints=[{"key": "team", "effect": "NoSchedule"}], cpu=16)
    pools = [scaled_pool("small", zones=["a", "b"]), scaled_pool("full", most=0), tainted]
    result = run(app(cpu=8), nodePools=pools)

    why = "1 max node group size reached, 1 node(s) had untolerated taint(s), 2 Insufficient cpu"
    assert events(result, "NotTriggerScaleUp") == [(10, f"pod didn't trigger scale-up: {why}")]
    assert why in str(result.summary["stuck"])


def test_the_zones_of_a_pool_are_kept_level_and_share_its_maximum():
    pools = [scaled_pool(count=1, most=6, zones=["a", "b", "c"])]
    result = run(app(replicas=9, cpu=4), nodePools=pools)
    assert Counter(result.nodes["zone"]) == {"a": 2, "b": 2, "c": 2}


def test_a_pod_gets_its_node_in_the_zone_that_it_needs():
    result = run(
        app(replicas=2, cpu=4, nodeSelector={ZONE: "b"}), nodePools=[scaled_pool(zones=["a", "b", "c"])]
    )
    assert result.nodes["zone"].to_list() == ["b", "b"]


@pytest.mark.parametrize(("priority", "nodes"), [(-10, 1), (-11, 0)])
def test_only_pods_below_the_cutoff_are_expendable(priority, nodes):
    result = run(priority_class("low", priority), app(priorityClassName="low"), nodePools=[scaled_pool()])
    assert len(result.nodes) == nodes
    assert len(said(result, "NoScaleUp")) == 1 - nodes


def test_a_placeholder_gives_way_at_once_and_buys_the_next_node():
    spare = app("spare", cpu=4, priorityClassName="spare", terminationGracePeriodSeconds=0)
    pools, later = [scaled_pool(count=1)], [applied(300, app(cpu=2))]
    result = run(priority_class("spare", -10), spare, nodePools=pools, events=later)

    assert result.pods.filter(owner="Deployment/web")["pending_seconds"][0] <= 1  # The scheduler's back-off.
    assert bought(result) == [("main", 310 + 90)]


def test_a_pod_that_waits_for_its_victim_buys_nothing():
    victim = pod("victim", cpu=4, terminationGracePeriodSeconds=120)
    later = [applied(60, app(cpu=4, priorityClassName="high"))]
    assert (
        bought(run(priority_class("high", 9), victim, nodePools=[scaled_pool(count=1)], events=later)) == []
    )


def priorities(text):
    metadata = {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"priorities": text}}


def with_fallback(events, first=None, **fields):
    settings = {"expander": "priority", **fields.pop("autoscaler", {})}
    pools = [first or scaled_pool("spot"), scaled_pool("regular")]
    order = priorities("20: [^spot$]\n10: ['.*']")
    return run(app(), order, nodePools=pools, events=events, autoscaler=settings, **fields)


STOCKOUT = {"at": 0, "do": "stockout", "nodes": {"pool": "spot"}}


def test_a_silent_stockout_holds_the_pod_for_15_minutes_and_then_another_pool_is_tried():
    result = with_fallback([STOCKOUT])
    assert [time for time, _ in events(result, "ScaleUpTimedOut")] == [10 + 900]
    assert bought(result) == [("regular", 920 + 90)]


def test_a_reported_stockout_falls_back_in_the_next_loop():
    result = with_fallback([STOCKOUT], autoscaler={"cloudReportsStockouts": True})
    assert bought(result) == [("regular", 20 + 90)]


def test_an_order_is_filled_when_the_stockout_ends():
    assert bought(with_fallback([STOCKOUT | {"for": "5m"}])) == [("spot", 300 + 90)]


def test_a_node_that_is_too_slow_is_given_up():
    assert bought(with_fallback([], scaled_pool("spot", provision="20m"))) == [("regular", 920 + 90)]


def test_the_back_off_doubles_up_to_30_minutes():
    settings = {"cloudReportsStockouts": True}
    result = run(
        app(), nodePools=[scaled_pool("spot")], events=[STOCKOUT], autoscaler=settings, duration=6000
    )

    # Each failure is seen one loop after the order, and the next order comes as the back-off ends.
    failures = result.events.filter(reason="FailedToScaleUpGroup").row(0, named=True)
    assert failures["count"] == 6
    assert failures["last_time"] == 20 + sum(wait + 10 for wait in (300, 600, 1200, 1800, 1800))
    assert "1 in backoff after failed scale-up" in said(result, "NotTriggerScaleUp")[0]


def test_a_run_without_duration_ends_in_an_endless_stockout():
    result = run(app(), nodePools=[scaled_pool("spot")], events=[STOCKOUT])
    assert result.summary["warnings"] == []
    assert result.nodes.is_empty()


@pytest.mark.parametrize(("zones", "new"), [("ab", 0), ("abc", 1)])
def test_losing_one_zone_of_two_stops_the_autoscaler_and_one_of_three_does_not(zones, new):
    pools = [scaled_pool(count=12, least=12, most=20, zones=list(zones))]
    later = [{"at": 60, "do": "fail", "nodes": {"zone": "a"}}, applied(200, app(replicas=9, cpu=4))]
    result = run(nodePools=pools, events=later, duration=400)

    assert len(bought(result)) == new
    assert len(said(result, "ClusterUnhealthy")) == 1 - new


def test_new_nodes_of_an_adopted_pool_copy_the_old():
    pools = [{"name": "old", "adopt": {"group": "x"}, "autoscale": {"max": 5}}]
    result = run(node("n", cpu=2, labels={"group": "x"}), app(replicas=5), nodePools=pools)
    assert bought(result) == [("old", 100)] * 2


def test_a_pool_is_grown_to_its_minimum_only_on_request():
    pools = [scaled_pool(count=1, least=3)]
    assert bought(run(nodePools=pools)) == []
    assert bought(run(nodePools=pools, autoscaler={"enforceNodeGroupMinSize": True})) == [("main", 90)] * 2


@pytest.mark.parametrize(
    ("expander", "chosen"),
    [
        ("least-waste", "snug"),  # 3 nodes of 2 cores are full
        ("least-nodes", "huge"),
        ("most-pods,least-nodes", "roomy"),  # huge takes only the pods that tolerate it
        ("priority", "roomy"),
        ("price", "cheap"),
    ],
)
def test_expanders(expander, chosen):
    pools = [
        scaled_pool("snug", cpu=2, memory="2Gi", hourlyCost=1),
        scaled_pool("cheap", cpu=2, hourlyCost=0.1),
        scaled_pool("roomy", cpu=4, hourlyCost=1),
        scaled_pool("huge", cpu=64, hourlyCost=9, taints=[{"key": "huge", "effect": "NoSchedule"}]),
    ]
    apps = [app("a", 4, 1, "1Gi", tolerations=[{"operator": "Exists"}]), app("b", 2, 1, "1Gi")]
    result = run(*apps, priorities("5: [oom]\n1: [s]"), nodePools=pools, autoscaler={"expander": expander})
    assert bought(result)[0][0] == chosen


def test_the_random_expander_follows_the_seed():
    given = {"nodePools": [scaled_pool("a"), scaled_pool("b", cpu=64)], "autoscaler": {"expander": "random"}}
    assert {bought(run(app(), seed=seed, **given))[0][0] for seed in range(8)} == {"a", "b"}


@pytest.mark.parametrize(
    ("objects", "fields", "words"),
    [
        ([], {"nodePools": [scaled_pool(least=5, most=2)]}, r"autoscale.min.*above `max`"),
        ([], {"autoscaler": {"expander": "least-wasted"}}, r"expander.*least-waste"),
        ([], {"autoscaler": {"coresTotal": {"min": 9, "max": 8}}}, r"coresTotal.min.*above `max`"),
        ([], {"autoscaler": {"expander": "price"}}, r"nodePools.main.*hourlyCost"),
        ([priorities("10: ['(']")], {"autoscaler": {"expander": "priority"}}, r"data.priorities"),
        ([priorities("high: [a")], {"autoscaler": {"expander": "priority"}}, r"data.priorities"),
    ],
)
def test_bad_input_is_named(objects, fields, words):
    with pytest.raises(ksim.InputError, match=words):
        run(*objects, **{"nodePools": [scaled_pool()], **fields})


def test_the_priority_expander_warns_without_its_config_map():
    given = scenario(nodePools=[scaled_pool(), pool("fixed")], autoscaler={"expander": "priority"})
    assert "ConfigMap" in ksim.run(ksim.load(given)).summary["warnings"][0]
