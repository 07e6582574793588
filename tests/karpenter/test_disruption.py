"""Which nodes Karpenter gives up, and when. The loop looks every 10 s, and waits 15 s before it acts."""

import pytest

import ksim
from tests.autoscaler.parts import app
from tests.build import applied, budget, node, pod, pool, template, workload
from tests.karpenter.parts import (
    CAPACITY,
    PROTECTED,
    READY,
    TYPE,
    ZONE,
    apart,
    cloud,
    inputs,
    machine,
    need,
    node_class,
    node_pool,
    nodes,
    run,
    scale,
    spread,
    stuck,
)

WAIT, POLL, DRAIN = 15, 1, 5
FATE = "instance_type", "removed", "removal_reason"


def budgets(*given, **fields):
    return {"budgets": list(given), **fields}


def test_an_empty_node_goes_after_the_wait_and_the_shortest_drain():
    result = run(node_pool(), app(), events=[scale(95, 0)], duration=None)

    assert nodes(result, *FATE) == [("m2", 100 + WAIT + DRAIN, "Empty")]


def test_consolidate_after_counts_from_the_last_pod_event():
    result = run(
        node_pool(disruption={"consolidateAfter": "2m"}), app(), events=[scale(95, 0)], duration=None
    )

    assert nodes(result, "removed") == [220 + WAIT + DRAIN]


def test_a_node_is_replaced_by_a_cheaper_one_before_it_is_drained():
    result = run(node_pool(), app("web", 6), events=[scale(95, 2)])

    assert nodes(result, *FATE) == [
        ("m8", 100 + WAIT + 30 + POLL + DRAIN, "Underutilized"),
        ("m2", None, None),
    ]


@pytest.mark.parametrize(("allowed", "types"), [("10%", ["m2", "m2"]), ("100%", ["m4"])])
def test_two_nodes_are_merged_only_if_the_budget_allows_two(allowed, types):
    result = run(node_pool(disruption=budgets({"nodes": allowed})), app("web", 1, 2), events=[scale(95, 2)])

    assert [kind for kind, removed, _ in nodes(result, *FATE) if removed is None] == types


@pytest.mark.parametrize(("cheaper", "gate", "count"), [(15, False, 1), (14, True, 1), (15, True, 2)])
def test_spot_replaces_spot_only_behind_its_gate_and_with_fifteen_cheaper_types(cheaper, gate, count):
    types = cloud(machine(8), *(machine(2, name=f"small-{index}") for index in range(cheaper)))
    gates = {"featureGates": {"SpotToSpotConsolidation": gate}}

    result = run(node_pool(spot=True), app("web", 6), events=[scale(95, 1)], cloud=types, karpenter=gates)

    assert len(nodes(result, "name")) == count


def test_a_scheduled_budget_holds_until_its_window_ends():
    night = budgets({"nodes": "0", "schedule": "0 0 * * *", "duration": "10m", "reasons": ["Empty"]})

    result = run(node_pool(disruption=night), app(), events=[scale(95, 0)], startTime="2026-03-02T00:00:00Z")

    assert nodes(result, "removed") == [600 + WAIT + DRAIN]


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        (
            [node_pool(), app("web", 6, annotations=PROTECTED)],
            "has the annotation karpenter.sh/do-not-disrupt",
        ),
        ([node_pool(), app("web", 6), budget("web", maxUnavailable=0)], "prevents the eviction"),
        ([node_pool(disruption={"consolidationPolicy": "WhenEmpty"}), app("web", 6)], "WhenEmpty"),
        ([node_pool(disruption={"consolidateAfter": "1h"}), app("web", 6)], "runs until 1h1m35s"),
        ([node_pool(disruption=budgets({"nodes": "0"})), app("web", 6)], "leave no node for Underutilized"),
        ([node_pool(need(TYPE, "m8")), app("web", 6)], "can't be replaced with a cheaper node"),
        ([node_pool(spot=True), app("web", 6)], "SpotToSpotConsolidation is disabled"),
    ],
)
def test_a_node_stays_and_explain_says_why(objects, why):
    scenario = ksim.load(inputs(*objects, events=[scale(95, 2)]))
    [(name, removed)] = nodes(ksim.run(scenario), "name", "removed")

    notes = " ".join(ksim.explain(scenario, f"Node/{name}", at="10m").notes)

    assert removed is None
    assert why in notes
    assert "they request cpu 6, pods 6" in notes
    assert "The cheapest on offer was m8" in notes


def test_do_not_disrupt_with_a_duration_ends():
    web = app("web", 6, annotations={"karpenter.sh/do-not-disrupt": "5m"})

    result = run(node_pool(), web, events=[scale(95, 2)])

    assert nodes(result, "added") == [READY, 340 + WAIT + 30]


@pytest.mark.parametrize(
    ("change", "drifts"),
    [
        pytest.param(node_pool(labels={"image": "new"}), True, id="template"),
        pytest.param(node_pool(need(TYPE, "m4")), True, id="requirements that it fails"),
        pytest.param(node_class(userData="new"), True, id="node class"),
        pytest.param(node_pool(need(TYPE, "m2", "m4")), False, id="requirements that it meets"),
        pytest.param(node_pool(weight=5), False, id="weight"),
    ],
)
def test_a_drifted_node_is_replaced_without_a_wait_also_when_a_saved_run_is_replayed(
    change, drifts, tmp_path
):
    result = run(node_pool(), node_class(userData="old"), app(), events=[applied(95, change)])
    result.save(tmp_path)

    assert nodes(result, "removed", "removal_reason")[0] == (
        (100 + 30 + POLL + DRAIN, "Drifted") if drifts else (None, None)
    )
    assert ksim.run(ksim.load(tmp_path / "input")).nodes.equals(result.nodes)
    assert "userData" not in (tmp_path / "input" / "scenario.yaml").read_text()


@pytest.mark.parametrize("raised", [False, True])
def test_a_drifted_node_waits_while_its_pool_is_over_its_limit(raised):
    """The loop at 100 fails, and so do the next, 5 ms, 10 ms and so on later. The 15th retry succeeds."""
    never = {"disruption": {"consolidateAfter": "Never"}}
    events = [scale(50, 1), applied(95, node_pool(labels={"new": "yes"}, limits={"cpu": 4}, **never))]
    events += [applied(200, node_pool(labels={"new": "yes"}, limits={"cpu": 16}, **never))] * raised

    result = run(node_pool(**never), app("web", 6), events=events, duration=None)

    replaced = [pytest.approx(100 + 0.005 * (2**15 - 1) + 30)] * raised
    assert nodes(result, "added") == [READY, *replaced]
    assert "over its limit of cpu" in result.events.filter(reason="DisruptionBlocked")["message"][0]
    assert not result.summary["warnings"]


def test_a_command_is_undone_if_its_replacement_cannot_be_launched():
    events = [{"at": 60, "do": "stockout", "nodes": {"pool": "main"}}, scale(95, 2)]

    result = run(node_pool(), app("web", 6), events=events)

    assert nodes(result, *FATE) == [("m8", None, None)]
    assert len(result.pods) == 6
    assert len(result.events.filter(reason="InsufficientCapacityError"))


def test_an_expired_node_is_drained_at_once_whatever_the_budget():
    short = node_pool(node={"expireAfter": "5m"}, disruption=budgets({"nodes": "0"}))

    result = run(short, app(), duration="8m")

    assert nodes(result, "added", "removed", "removal_reason") == [
        (READY, 1 + 300 + DRAIN, "Expired"),
        (1 + 300 + READY, None, None),
    ]


def test_without_disruption_no_node_goes():
    short = node_pool(node={"expireAfter": "5m"})

    result = run(short, app(), events=[scale(95, 0)], karpenter={"disruptionEnabled": False})

    assert nodes(result, "removed") == [None]


def test_daemons_are_evicted_after_the_other_pods_have_gone():
    objects = node_pool(node={"expireAfter": "5m"}), app(), workload("DaemonSet", "agent", template("100m"))

    pods = run(*objects, behaviors=[{"shutdown": 20}], duration="8m").pods.drop_nulls("terminating")

    assert dict(pods.select("owner", "terminating").rows()) == {"Deployment/web": 301, "DaemonSet/agent": 321}


def test_a_drain_waits_for_a_protected_pod_until_the_grace_period_less_the_pods_own():
    web = app(annotations=PROTECTED)
    patient = run(node_pool(node={"expireAfter": "5m"}), web)
    firm = run(node_pool(node={"expireAfter": "5m", "terminationGracePeriod": "2m"}), web)

    assert nodes(patient, "removed") == [None]
    assert "do-not-disrupt" in stuck(patient)
    assert firm.pods["terminating"][0] == 301 + 120 - 30 + 1


def test_a_spot_notice_buys_another_offering_at_once_and_takes_the_node_in_the_end():
    notice = {"at": 100, "do": "remove", "nodes": {"labels": {CAPACITY: "spot"}}, "notice": "2m"}

    result = run(node_pool(spot=True), app(), budget("web", minAvailable=1), events=[notice], duration="250s")

    assert nodes(result, "instance_type", "added", "removed", "removal_reason") == [
        ("m2", READY, 220, "Interrupted"),
        ("m4", 100 + READY, None, None),
    ]


@pytest.mark.parametrize("target", ["NodePool/main", "Node/main-w2sxv"])
def test_deleting_a_pool_or_a_node_drains_it(target):
    result = run(node_pool(), app(), events=[{"at": 100, "do": "delete", "target": target}])

    assert nodes(result, *FATE)[0] == ("m2", 100 + DRAIN, "Deleted")
    assert result.pods["reason"][0] == "EvictionByEvictionAPI"


@pytest.mark.parametrize(("gate", "reason"), [(False, None), (True, "Unhealthy")])
def test_a_dead_node_uses_up_the_default_budget_and_only_repair_removes_it(gate, reason):
    events = [{"at": 100, "do": "fail", "nodes": {"pool": "main"}}]

    result = run(
        node_pool(), app(), events=events, karpenter={"featureGates": {"NodeRepair": gate}}, duration="1h"
    )

    assert nodes(result, "removal_reason") == [reason, None]


def dumped(name, cores, born="2026-03-01T00:00:00Z", conditions=(), **spec):
    """A node and its claim, as a dump has them."""
    labels = {"karpenter.sh/nodepool": "main", TYPE: f"x{cores}", CAPACITY: "on-demand", ZONE: "a"}
    metadata = {"name": f"claim-{name}", "labels": labels, "creationTimestamp": born}
    spec = {"nodeClassRef": {"name": "default"}, **spec}
    status = {"nodeName": name, "conditions": list(conditions)}
    claim = {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }
    return [node(name, cores, labels=labels), claim]


DUMP = {"cloud": {"provisionTime": 30}, "startTime": "2026-03-02T00:00:00Z"}


def test_a_dumps_nodes_are_taken_over_and_give_the_types_but_no_cost():
    objects = (
        *dumped("large", 8),
        *dumped("small", 2),
        pod("one", 2, nodeName="small"),
        pod("two", 2, nodeName="large"),
    )

    result = run(node_pool(), *objects, **DUMP | {"duration": "2m"})

    assert ("large", "main", "x8", "Underutilized", None) in nodes(
        result, "name", "pool", "instance_type", "removal_reason", "cost"
    )
    assert result.summary["cost"]["cost"] is None
    assert any(
        "only the instance types that the dump's nodes have" in one["what"]
        for one in result.summary["assumed"]
    )


@pytest.mark.parametrize(
    ("claim", "life", "fate"),
    [
        pytest.param({}, "720h", (None, None), id="as it is"),
        pytest.param({"expireAfter": "24h5m"}, "24h5m", (300 + DRAIN, "Expired"), id="by its own age"),
        pytest.param(
            {"conditions": [{"type": "Drifted", "status": "True"}]},
            "720h",
            (30 + POLL + DRAIN, "Drifted"),
            id="drifted",
        ),
        pytest.param({}, "100h", (30 + POLL + DRAIN, "Drifted"), id="its pool was edited"),
    ],
)
def test_a_dumps_claim_goes_on_where_it_was(claim, life, fate):
    objects = node_pool(node={"expireAfter": life}), *dumped("old", 2, **claim), pod("one", nodeName="old")

    assert nodes(run(*objects, **DUMP), "removed", "removal_reason")[0] == fate


def test_nodes_without_their_pool_get_a_warning():
    assert "not their NodePool" in ksim.load(inputs(*dumped("old", 2))).warnings[0]


def test_preferred_anti_affinity_keeps_nodes_from_being_merged():
    web = app("web", 2, "100m", affinity=apart("web", soft=True))

    assert nodes(run(node_pool(disruption=budgets({"nodes": "2"})), web), "removed") == [None, None]


@pytest.mark.parametrize(
    ("limits", "zones", "types"),
    [
        pytest.param({}, ["a"], ["m2", "m2"], id="a second claim can be had"),
        pytest.param({"cpu": 4}, ["a"], ["m2", "m2", "m4"], id="the first claim uses up the limit"),
        pytest.param({}, ["b"], ["m2", "m2", "m4"], id="the emptiest zone is not on sale"),
    ],
)
def test_nodes_are_merged_if_a_preference_to_be_apart_cannot_be_met(limits, zones, types):
    wishes = {
        "affinity": apart("web", soft=True),
        "topologySpreadConstraints": spread("web", when="ScheduleAnyway"),
    }
    main = node_pool(limits=limits, disruption={"budgets": [{"nodes": "2"}]})
    system = pool("system", zones=zones, taints=[{"key": "system", "effect": "NoSchedule"}])

    result = run(main, app("web", 1, "1500m", **wishes), nodePools=[system], events=[scale(100, 2)])

    assert nodes(result, "instance_type") == types


def test_a_gang_that_is_never_placed_does_not_keep_the_run_going():
    """The pool's limit leaves room for one of its two pods, and that one's node is nominated for ever."""
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g"}}
    members = [pod(f"g{n}", 1.5, labels={"scheduling.x-k8s.io/pod-group": "g"}) for n in range(2)]
    result = run(node_pool(limits={"cpu": 2}), group | {"spec": {"minMember": 2}}, *members, duration=None)

    assert result.summary["duration"] < 3600


def test_a_node_that_lacks_a_daemon_may_go_as_the_daemons_change():
    events = [
        {"at": 100, "do": "remove", "nodes": "old"},
        applied(100, workload("DaemonSet", "agent", template(0.1))),
        scale(100, 3),
    ]
    too_large = workload("DaemonSet", "agent", template(0.5))
    result = run(node_pool(), node("old", "300m"), too_large, app(), events=events)

    assert result.workloads.filter(owner="Deployment/web")["ready"][-1] == 3
