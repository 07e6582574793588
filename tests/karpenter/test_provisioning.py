"""Which nodes Karpenter buys, and when."""

import pytest

import ksim
from tests.autoscaler.parts import app
from tests.build import applied, pod, pool, template, workload
from tests.karpenter.parts import (
    CAPACITY,
    HOST,
    READY,
    TYPE,
    ZONE,
    apart,
    cloud,
    inputs,
    machine,
    need,
    node_pool,
    nodes,
    run,
    scale,
    spread,
    stuck,
)

NEVER = {"consolidateAfter": "Never"}
ZONES = cloud(zones="abc")


@pytest.mark.parametrize(
    ("replicas", "cpu", "types"),
    [
        pytest.param(1, 1, ["m2"], id="the cheapest that fits"),
        pytest.param(3, 1, ["m4"], id="one node for all"),
        pytest.param(10, 1, ["m2", "m8"], id="the largest is filled first"),
        pytest.param(1, 9, [], id="none is large enough"),
    ],
)
def test_pods_are_packed_and_then_the_cheapest_type_is_bought(replicas, cpu, types):
    result = run(node_pool(disruption=NEVER), app("web", replicas, cpu))

    assert sorted(nodes(result, "instance_type")) == types
    assert set(nodes(result, "added")) <= {READY}


def test_a_node_costs_its_offering_and_spot_is_allowed_unless_ruled_out():
    result = run(node_pool(spot=True), app(), duration=READY + 3600)

    assert nodes(result, "pool", "capacity_type", "cost") == [("main", "spot", pytest.approx(0.11 / 3))]


def test_a_batch_stays_open_while_pods_keep_coming_but_for_ten_seconds_at_most():
    arrivals = [{"name": "work", "every": "800ms", "count": 15, "template": pod("work", "100m")}]

    result = run(node_pool(), arrivals=arrivals)

    assert nodes(result, "added") == [pytest.approx(result.pods["created"].min() + 10 + 30)]


def test_the_heaviest_pool_goes_first_whatever_it_costs_until_its_limit():
    dear = node_pool(need(TYPE, "m4"), name="dear", weight=10, limits={"cpu": 4})

    result = run(dear, node_pool(spot=True), app("web", 2, 3), duration=READY)

    assert sorted(nodes(result, "pool", "capacity_type")) == [("dear", "on-demand"), ("main", "spot")]


def test_a_claim_is_charged_its_largest_type_until_the_next_pass():
    result = run(node_pool(limits={"cpu": 8}, disruption=NEVER), app("web", 2, affinity=apart("web")))

    assert nodes(result, "instance_type", "added") == [("m2", READY), ("m2", READY + 10)]


def test_room_is_left_for_daemons():
    result = run(node_pool(), app("web", 2), workload("DaemonSet", "agent", template("100m")))

    assert nodes(result, "instance_type") == ["m4"]


@pytest.mark.parametrize(("policy", "types"), [("Strict", ["m4", "m4"]), ("BestEffort", ["m8"])])
def test_min_values_keeps_a_claim_from_growing_to_the_last_type(policy, types):
    flexible = node_pool(need(TYPE, operator="Exists", minValues=2), disruption=NEVER)
    apps = [app("web", 2, 3)] if policy == "Strict" else [app("web", 1, 6)]

    assert nodes(run(flexible, *apps, karpenter={"minValuesPolicy": policy}), "instance_type") == types


@pytest.mark.parametrize(
    ("operator", "value", "kind"),
    [("Gt", "4", "m8"), ("Gte", "4", "m4"), ("Lte", "2", "m2"), ("NotIn", "2", "m4")],
)
def test_requirements_compare_labels_as_numbers(operator, value, kind):
    types = cloud(*(machine(cores, labels={"cores": cores}) for cores in (2, 4, 8)))

    result = run(node_pool(need("cores", value, operator=operator)), app(), cloud=types)

    assert nodes(result, "instance_type") == [kind]


def test_a_label_of_a_pools_own_is_set_to_what_the_pod_asks():
    result = run(node_pool(need("team", "red", "blue")), app(nodeSelector={"team": "red"}))

    assert result.pods["scheduled"].to_list() == [READY]


@pytest.mark.parametrize(
    "rules",
    [
        {"topologySpreadConstraints": spread("web")},
        {"topologySpreadConstraints": spread("web", when="ScheduleAnyway")},
    ],
)
def test_spreading_buys_a_node_in_each_zone_even_if_it_is_only_preferred(rules):
    assert sorted(nodes(run(node_pool(), app("web", 3, **rules), cloud=ZONES), "zone")) == ["a", "b", "c"]


def test_spreading_over_hosts_allows_the_skew_on_each():
    rules = spread("web", HOST)
    rules[0]["maxSkew"] = 2

    result = run(node_pool(disruption=NEVER), app("web", 5, "100m", topologySpreadConstraints=rules))

    assert len(nodes(result, "name")) == 3


def test_anti_affinity_by_zone_gets_one_node_a_pass():
    result = run(node_pool(), app("web", 4, affinity=apart("web", ZONE)), cloud=ZONES)

    assert nodes(result, "added") == [READY, READY + 10, READY + 20]
    assert "unsatisfiable topology constraint for pod anti-affinity" in stuck(result)


def test_the_anti_affinity_of_a_running_pod_keeps_a_new_node_out_of_its_zone():
    loner = app("loner", affinity=apart("web", ZONE), nodeSelector={ZONE: "a"})

    result = run(node_pool(), loner, app("web", 0), events=[scale(60, 1)], cloud=cloud(zones="ab"))

    assert nodes(result, "zone") == ["a", "b"]


@pytest.mark.parametrize(("policy", "count"), [("Respect", 2), ("Ignore", 1)])
def test_preferred_anti_affinity_buys_nodes_unless_it_is_ignored(policy, count):
    web = app("web", 2, affinity=apart("web", soft=True))

    assert len(nodes(run(node_pool(), web, karpenter={"preferencePolicy": policy}), "name")) == count


def test_a_preference_that_cannot_be_met_is_dropped():
    wishes = [
        {"weight": weight, "preference": {"matchExpressions": [need(ZONE, zone)]}}
        for weight, zone in ((1, "a"), (9, "moon"), (5, "c"))
    ]
    web = app(affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}})

    assert nodes(run(node_pool(), web, cloud=ZONES), "zone") == ["c"]


@pytest.mark.parametrize("key", [ZONE, "topology.ebs.csi.aws.com/zone"])
def test_a_node_is_bought_in_the_zone_of_a_volume(key):
    place = {"required": {"nodeSelectorTerms": [{"matchExpressions": [need(key, "b")]}]}}
    disk = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "nodeAffinity": place}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": "disk",
    }
    objects = [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": disk},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
        app(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    ]

    result = run(node_pool(), *objects, cloud=ZONES)

    assert nodes(result, "zone") == ["b"]
    assert result.pods["scheduled"].to_list() == [READY]


def test_a_startup_taint_stays_until_its_daemon_is_ready_and_buys_no_second_node():
    tainted = node_pool(node={"startupTaints": [{"key": "network", "effect": "NoSchedule"}]})
    agent = workload(
        "DaemonSet", "agent", template("100m", tolerations=[{"key": "network", "operator": "Exists"}])
    )

    result = run(tainted, agent, app(), behaviors=[{"match": {"owner": "DaemonSet/agent"}, "startup": 45}])

    assert nodes(result, "added") == [READY]
    assert result.pods.filter(owner="Deployment/web")["scheduled"].to_list() == [READY + 45]


def test_a_launch_passes_over_a_zone_that_is_out_of_stock():
    events = [{"at": 0, "do": "stockout", "nodes": {"zone": zone}} for zone in "ac"]

    assert nodes(run(node_pool(), app(), cloud=ZONES, events=events), "zone", "added") == [("b", READY)]


def test_on_demand_is_bought_a_pass_later_when_there_is_no_spot():
    events = [{"at": 0, "do": "stockout", "nodes": {"labels": {CAPACITY: "spot"}}}]

    result = run(node_pool(spot=True), app(), events=events, duration="2m")

    assert nodes(result, "capacity_type", "added") == [("on-demand", READY + 10)]


@pytest.mark.parametrize("duration", ["20m", None])
def test_offerings_that_failed_are_avoided_for_three_minutes(duration):
    events = [{"at": 0, "do": "stockout", "nodes": {"pool": "main"}, "for": 20}]

    result = run(node_pool(), app(), events=events, duration=duration)

    assert nodes(result, "added") == [180 + READY]
    assert len(result.events.filter(reason="InsufficientCapacityError")) == 1


def test_a_static_pool_keeps_its_replicas_and_replaces_a_drifted_node_first():
    events = [applied(100, node_pool(replicas=1)), applied(200, node_pool(replicas=1, labels={"new": "yes"}))]

    result = run(node_pool(replicas=2), app("web", 3), events=events)

    assert sorted(nodes(result, "added", "removal_reason")) == [(30, "Deleted"), (30, "Drifted"), (230, None)]
    assert result.pods.filter(phase="Pending").height == 1


def test_it_shares_a_cluster_with_the_cluster_autoscaler():
    scaled = pool("old", 0, labels={"tier": "old"}, autoscale={"max": 3})
    apps = (
        app("old", nodeSelector={"tier": "old"}),
        app("new", nodeSelector={"karpenter.sh/nodepool": "main"}),
    )

    result = run(node_pool(), *apps, nodePools=[scaled])

    assert sorted(nodes(result, "pool")) == ["main", "old"]


def test_it_starts_with_the_first_node_pool_even_in_mid_run():
    simulation = ksim.Simulation(ksim.load(inputs(app())))
    simulation.run(until=100)
    event = applied(100, node_pool())
    simulation.do({key: value for key, value in event.items() if key != "at"})
    simulation.run()

    assert nodes(simulation.result(), "added") == [100 + READY]


@pytest.mark.parametrize(
    ("given", "web", "why"),
    [
        (node_pool(), app(cpu=9), "has enough resources (cpu 9"),
        (node_pool(), app(nodeSelector={"team": "red"}), 'label "team" does not have known values'),
        (node_pool(limits={"cpu": 2}), app(cpu=3), "exceed limits"),
        (
            node_pool(node={"taints": [{"key": "gpu", "effect": "NoSchedule"}]}),
            app(),
            "did not tolerate taint gpu",
        ),
        (node_pool(need(TYPE, "m2")), app(nodeSelector={TYPE: "m4"}), "In [m4] not in"),
        (node_pool(), app(cpu=3), "would buy a node of the type m4 (on-demand) from main"),
    ],
)
def test_explain_says_what_a_pod_gets_or_why_it_gets_nothing(given, web, why):
    answer = ksim.explain(ksim.load(inputs(given, web)), "Deployment/web")

    assert why in " ".join(answer.notes)


@pytest.mark.parametrize(
    ("objects", "fields", "message"),
    [
        ([node_pool(name="system")], {}, "a NodePool has this name too"),
        (
            [node_pool()],
            {"events": [{"at": 1, "do": "add", "nodes": {"pool": "main"}}]},
            "Karpenter alone adds",
        ),
        (
            [node_pool()],
            {"events": [{"at": 1, "do": "fail", "nodes": {"pool": "mian"}}]},
            "Did you mean 'main'",
        ),
        ([node_pool(need("cores", "many", operator="Gt"))], {}, "takes one whole number"),
        ([node_pool(disruption={"budgets": [{"nodes": "1", "schedule": "@daily"}]})], {}, "or neither"),
    ],
)
def test_a_mistake_is_refused(objects, fields, message):
    with pytest.raises(ksim.InputError, match=message):
        ksim.load(inputs(*objects, **fields))
