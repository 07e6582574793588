"""Situations and expected values from the unit tests of Cluster Autoscaler 1.34, played as scenarios."""

import pytest

from tests.autoscaler.parts import app, scaled_pool
from tests.build import container, node, pod, pool, run

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
MOVABLE = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}


def first_order(*objects, **fields):
    """Return the nodes that the first loop orders, by pool, and how many pods it orders them for."""
    result = run(*objects, duration=19, **fields)
    ordered = result.nodes.filter(result.nodes["added"] > 0)
    return dict(ordered.group_by("pool").len().rows()), len(result.events.filter(reason="TriggeredScaleUp"))


def quick(name, count, cpu, memory, **fields):
    return scaled_pool(name, count, provision="5s", cpu=f"{cpu}m", memory=f"{memory}Mi", **fields)


def pods(count, cpu, memory=0, name="web", **spec):
    return app(name, count, f"{cpu}m", f"{memory}Mi", **spec)


def spread(key, skew, domains=1):
    rule = {"topologyKey": key, "maxSkew": skew, "minDomains": domains, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": "web"}}}]}


PORT = {"containers": [container(cpu="200m", ports=[{"containerPort": 80, "hostPort": 5555}])]}


@pytest.mark.parametrize(
    ("size", "waiting", "most", "nodes", "placed"),
    [
        pytest.param((1000, 2000), [pods(10, 350, 1000)], 1000, 5, 10, id="by resources"),
        pytest.param((10000, 20000), [pods(20, 10, 100)], 1000, 2, 20, id="by pod slots"),
        pytest.param((1000, 5000), [pods(8, 200, **PORT)], 1000, 8, 8, id="by host port"),
        pytest.param((1000, 5000), [pods(20, 500, 1000)], 5, 5, 10, id="cut off at the limit"),
        pytest.param(
            (1000, 5000), [pods(10, 50, 1000), pods(10, 500, 1000, "big")], 5, 5, 10, id="big first"
        ),
        pytest.param((1000, 5000), [pods(8, 200, 200, **spread(HOST, 2))], 1000, 4, 8, id="host skew"),
        pytest.param((1000, 5000), [pods(8, 20, 100, **spread(ZONE, 2))], 1000, 1, 2, id="zone skew"),
    ],
)
def test_binpacking_estimate(size, waiting, most, nodes, placed):
    old = pool("old", cpu="1m", zones=["jupiter"])
    pools = [old, quick("new", 0, *size, extra={"pods": 10}, zones=["mars"])]
    given = {"nodePools": pools, "autoscaler": {"maxNodesPerScaleup": most}}
    assert first_order(*waiting, **given) == ({"new": nodes}, placed)


def test_binpacking_goes_back_to_earlier_nodes_once_there_are_enough_domains():
    waiting = pods(12, 20, 100, **spread(HOST, 1, domains=3))
    assert first_order(waiting, nodePools=[quick("new", 0, 1000, 5000)]) == ({"new": 3}, 12)


def on(name, cpu, suffix=""):
    return pod(f"on-{name}{suffix}", f"{cpu}m", nodeName=name, metadata=MOVABLE)


def test_scale_up_ok():
    pools = [quick("ng1", 1, 100, 100), quick("ng2", 1, 1000, 1000)]
    assert first_order(on("ng1-0", 80), on("ng2-0", 800), pods(1, 500), nodePools=pools) == ({"ng2": 1}, 1)


@pytest.mark.parametrize(
    ("settings", "waiting", "expected"),
    [
        pytest.param({"coresTotal": {"max": 9}}, pods(2, 2000), ({"ng1": 1}, 2), id="cores"),
        # Each node's capacity is 100Mi above its allocatable, so four nodes add 400Mi to upstream's 1300Mi.
        pytest.param({"memoryTotal": {"max": "1700Mi"}}, pods(3, 2000, 100), ({"ng1": 2}, 3), id="memory"),
    ],
)
def test_scale_up_max_limit_hit(settings, waiting, expected):
    pools = [quick("ng1", 1, 2000, 100), quick("ng2", 1, 4000, 1000, most=1)]
    busy = [on("ng1-0", 1000), on("ng2-0", 3000)]
    assert first_order(*busy, waiting, nodePools=pools, autoscaler=settings) == expected


@pytest.mark.parametrize(
    "first", [quick("ng1", 1, 2000, 100), pool("ng1", cpu=2)], ids=["autoscaled", "fixed"]
)
def test_scale_up_cap_to_max_total_nodes_limit(first):
    given = {"nodePools": [first, quick("ng2", 1, 4000, 1000)], "autoscaler": {"maxNodesTotal": 3}}
    assert first_order(on("ng1-0", 1000), on("ng2-0", 3000), pods(3, 4000, 100), **given)[0] == {"ng2": 1}


def test_scale_up_balance_groups():
    sizes = {"ng1": (1, 1), "ng2": (1, 2), "ng3": (1, 5), "ng4": (3, 5)}
    pools = [quick(name, count, 100, 1000, most=most) for name, (count, most) in sizes.items()]
    settings = {"balanceSimilarNodeGroups": True}
    assert first_order(pods(6 + 2, 80), nodePools=pools, autoscaler=settings)[0] == {"ng2": 1, "ng3": 1}


def removed_first(cores, placed, eligible, threshold=1):
    """Return the nodes that go in the first round. Upstream's test has a stand-in say which are eligible.

    Here a full node never is, so pods that would fill one are a millicore smaller than upstream's.
    """
    nodes = [node(name, cpu, labels={"auto": "yes"}) for name, cpu in cores.items()]
    for one in nodes:
        disabled = str(one["metadata"]["name"] not in eligible).lower()
        one["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": disabled}
    result = run(
        *nodes,
        *(on(name, cpu, index) for index, (name, cpu) in enumerate(placed)),
        nodePools=[{"name": "all", "adopt": {"auto": "yes"}, "autoscale": {"max": 9}}],
        autoscaler={"scaleDownUtilizationThreshold": threshold, "maxDrainParallelism": 9},
        behaviors=[{"shutdown": 0}],
        duration=700,
    )
    return result.nodes.drop_nulls("removed")["name"].sort().to_list()


TWO, THREE = {"n1": 1, "n2": 1}, {"n1": 1, "n2": 1, "n3": 1}


@pytest.mark.parametrize(
    ("cores", "placed", "eligible", "unneeded"),
    [
        pytest.param(THREE, [], ["n1", "n2", "n3"], ["n1", "n2", "n3"], id="all empty"),
        pytest.param(THREE, [], ["n1", "n2"], ["n1", "n2"], id="some eligible"),
        pytest.param(THREE, [], [], [], id="none eligible"),
        pytest.param({"n1": 1}, [("n1", 500)], ["n1"], [], id="the only node"),
        pytest.param(TWO, [("n1", 500), ("n1", 499)], ["n1"], ["n1"], id="moves to a node that stays"),
        pytest.param(
            {"n1": 2, "n2": 1, "n3": "500m"},
            [("n1", 999), ("n1", 999), ("n2", 999)],
            ["n1", "n2"],
            [],
            id="no room anywhere",
        ),
    ],
)
def test_planner_update_cluster_state(cores, placed, eligible, unneeded):
    assert removed_first(cores, placed, eligible) == unneeded


@pytest.mark.parametrize(("cpu", "unneeded"), [(600, []), (100, ["n1"])])
def test_filter_out_unremovable(cpu, unneeded):
    assert removed_first(TWO, [("n1", cpu)], ["n1"], threshold=0.5) == unneeded
