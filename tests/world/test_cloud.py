import pytest

import ksim
from tests.build import applied, by_name, node, pod, pool, run
from tests.scheduler.test_volumes import claim, storage_class, user

ZONE = "topology.kubernetes.io/zone"
NODE_LIST = "sn,cpu_milli,memory_mib,gpu,model\n" + "".join(
    f"n{index},{index + 1}000,4096,{index % 2},{'T4' if index % 2 else ''}\n" for index in range(10)
)


def dumped(name, zone, group="workers", **spec):
    return node(name, labels={ZONE: zone, "group": group, "topology.ebs.csi.aws.com/zone": zone}, **spec)


def existing(**fields):
    return {"name": "existing", "adopt": {"group": "workers"}, **fields}


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "nodes.csv").write_text(NODE_LIST)
    return {"name": "listed", "trace": {"format": "alibaba-openb", "file": str(tmp_path / "nodes.csv")}}


def test_nodes_are_dealt_round_the_zones_and_priced():
    pools = [pool(count=4, zones=["a", "b", "c"], hourlyCost=0.5), pool("free")]
    nodes = run(nodePools=pools, duration="2h").nodes
    assert nodes.select("name", "zone", "cost").rows() == [
        ("main-0", "a", 1.0),
        ("main-1", "b", 1.0),
        ("main-2", "c", 1.0),
        ("main-3", "a", 1.0),
        ("free-0", None, None),
    ]


def test_a_node_has_the_labels_that_a_kubelet_sets():
    wanted = {"kubernetes.io/hostname": "main-1", "beta.kubernetes.io/os": "linux", ZONE: "b"}
    wanted |= {"kubernetes.io/arch": "arm64", "beta.kubernetes.io/arch": "arm64"}
    arm = pool(count=2, zones=["a", "b"], labels={"kubernetes.io/arch": "arm64"})
    assert by_name(run(pod("picky", nodeSelector=wanted), nodePools=[arm]), "node") == {"picky": "main-1"}


def test_a_pool_skips_the_names_of_given_nodes():
    assert run(node("main-0"), nodePools=[pool(count=2)]).nodes["name"].to_list() == [
        "main-0",
        "main-1",
        "main-2",
    ]


def test_a_copy_of_an_adopted_node_has_its_lasting_traits_only():
    taints = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
    wanted = {
        "group": "workers",
        "topology.ebs.csi.aws.com/zone": "b",
        "kubernetes.io/hostname": "existing-0",
    }
    result = run(
        dumped("old", "a", taints=taints, unschedulable=True),
        dumped("other", "a", group="system"),
        pod("new", cpu=4, nodeSelector=wanted),
        nodePools=[existing(count=2, zones=["a", "b"])],
    )
    assert result.nodes["pool"].to_list() == ["existing", None, "existing"]
    assert by_name(result, "node") == {"new": "existing-0"}


def test_a_lower_count_removes_adopted_nodes_from_the_fullest_zone():
    nodes = run(dumped("a1", "a"), dumped("a2", "a"), dumped("b1", "b"), nodePools=[existing(count=2)]).nodes
    assert nodes["removed"].to_list() == [None, 0, None]


def test_a_pool_that_adopts_nothing_is_bad_input():
    with pytest.raises(ksim.InputError, match="no Node in the input has these labels"):
        run(dumped("old", "a", group="system"), nodePools=[existing()])


def test_a_node_list_is_sampled_by_the_seed(listed):
    def cores(count, seed):
        return run(nodePools=[{**listed, "count": count}], seed=seed).metrics["cpu_allocatable"][-1]

    assert cores("100%", 1) == sum(range(1, 11))
    assert cores("30%", 1) == cores(3, 1)
    assert len({cores(3, seed) for seed in range(4)}) > 1


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"events": [{"at": 1, "do": "remove", "nodes": "old", "for": 1}]}, id="replacement"),
        pytest.param(
            {
                "nodePools": [existing()],
                "events": [
                    {"at": 1, "do": "cordon", "nodes": "old"},
                    {"at": 2, "do": "add", "nodes": {"pool": "existing"}},
                ],
            },
            id="of an adopted pool",
        ),
    ],
)
def test_a_copy_of_a_node_has_its_attach_limit(fields):
    driver = {"name": "ebs.csi.aws.com", "nodeID": "old", "allocatable": {"count": 2}}
    limit = {"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "old"}}
    limit["spec"] = {"drivers": [driver]}
    claims = [storage_class(provisioner=driver["name"]), *map(claim, "xyz")]
    events = [*fields["events"], applied(10, *(user(name, name) for name in "xyz"))]

    result = run(dumped("old", "a"), limit, *claims, **fields | {"events": events}, duration=100)

    assert result.pods["scheduled"].drop_nulls().to_list() == [10, 10]
