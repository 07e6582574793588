"""Claims and volumes over time: the four volume plugins with the PersistentVolume controller."""

import pytest

from tests.build import applied, by_name, node, pod, run, template, workload
from tests.scheduler.parts import (
    HOST,
    ONCE,
    ZONE,
    behaving,
    claim,
    explain,
    failures,
    placed,
    storage_class,
    user,
    with_args,
)

# An unhindered pod goes to `a`, which has the most room.
NODES = [node("a", cpu=64, labels={ZONE: "east"}), node("b", labels={ZONE: "west"})]
SLOW = {"volumeProvisionTime": 20}
LOCAL = "kubernetes.io/no-provisioner"


def only_in(zone):
    return [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}]


def volume(name, host, size="5Gi", phase=None, **spec):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [host]}]}
    spec = {"accessModes": ONCE, "storageClassName": "disk", "capacity": {"storage": size}} | spec
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
    return {**head, "spec": spec, "status": {"phase": phase}}


def test_a_pod_holds_its_room_while_its_volume_is_made():
    events = [applied(5, pod("rival", 4))]

    result = run(NODES[1], storage_class(), claim(), user(), events=events, controllers=SLOW)

    assert by_name(result, "scheduled") == {"p": 20, "rival": None}
    assert failures(result, "p") == []


@pytest.mark.parametrize(
    ("kind", "modes", "feasible"),
    [
        pytest.param(storage_class(), ONCE, ["b", "c"], id="a disk is zonal"),
        pytest.param(storage_class(provisioner="rancher.io/local-path"), ONCE, ["b"], id="local"),
        pytest.param(storage_class(), ["ReadWriteMany"], ["a", "b", "c"], id="a file share"),
    ],
)
def test_a_new_volume_ties_later_pods_to_where_the_first_one_ran(kind, modes, feasible):
    objects = [*NODES, node("c", labels={ZONE: "west"}), kind, claim(accessModes=modes)]

    answer = explain(
        "later", *objects, user(nodeSelector={HOST: "b"}), at=9, events=[applied(9, user("later"))]
    )

    assert sorted(answer.feasible) == feasible


def test_a_class_makes_volumes_only_where_it_is_allowed_to():
    result = run(*NODES, storage_class(allowedTopologies=only_in("west")), claim(), user())

    assert placed(result, "p") == ("b", 0)


@pytest.mark.parametrize("given", [[storage_class()], [storage_class(provisioner=LOCAL), volume("v", "a")]])
def test_a_second_pod_joins_the_wait_for_a_shared_claim(given):
    result = run(*NODES, *given, claim(), user(), events=[applied(5, user("second"))], controllers=SLOW)

    assert [placed(result, name) for name in ("p", "second")] == [("a", 20)] * 2
    assert failures(result, "second") == []


@pytest.mark.parametrize("late", [True, False])
@pytest.mark.parametrize(
    "unfit",
    [
        {"size": "4Gi"},
        {"storageClassName": "other"},
        {"accessModes": ["ReadOnlyMany"]},
        {"volumeMode": "Block"},
        {"claimRef": {"namespace": "default", "name": "other"}},
        {"claimRef": {"namespace": "default", "name": "data"}, "phase": "Released"},
    ],
    ids=str,
)
def test_a_claim_takes_only_a_volume_that_suits_it(late, unfit):
    volumes = [volume("unfit", "a", **unfit), volume("fit", "b", "9Gi")]

    result = run(*NODES, storage_class(late=late, provisioner=LOCAL), *volumes, claim(), user())

    assert placed(result, "p") == ("b", 0)


def test_each_claim_takes_the_smallest_volume_and_no_two_take_the_same():
    volumes = [volume("large", "a", "50Gi"), volume("small", "a")]
    claims = [claim("one"), claim("two", "50Gi"), claim("three")]
    pods = [user(name, name) for name in ("one", "two", "three")]

    result = run(*NODES, storage_class(provisioner=LOCAL), *volumes, *claims, *pods, controllers=SLOW)

    assert by_name(result, "scheduled") == {"one": 20, "two": 20, "three": None}
    assert "2 node(s) didn't find available persistent volumes to bind" in failures(result, "three")[0]


def test_a_new_volume_wakes_the_pod_that_lacks_one():
    result = run(
        *NODES, storage_class(provisioner=LOCAL), claim(), user(), events=[applied(7, volume("v", "b"))]
    )

    assert placed(result, "p") == ("b", 7)


@pytest.mark.parametrize(
    "objects",
    [
        [claim(volumeName="v"), volume("v", "b")],
        [claim(), volume("v", "b", claimRef={"namespace": "default", "name": "data"})],
    ],
    ids=["the claim names the volume", "the volume names the claim"],
)
def test_a_pre_bound_claim_waits_for_nothing(objects):
    assert placed(run(*NODES, storage_class(), *objects, user(), controllers=SLOW), "p") == ("b", 0)


def test_a_claim_does_not_bind_to_a_named_volume_that_is_too_small():
    result = run(*NODES, storage_class(), claim(volumeName="v"), volume("v", "b", "1Gi"), user())

    assert placed(result, "p") == (None, None)


def test_an_immediate_claim_gets_its_volume_first_and_the_pod_follows():
    kind = storage_class(late=False, allowedTopologies=only_in("west"))

    result = run(*NODES, kind, claim(), events=[applied(5, user())], controllers=SLOW)

    assert placed(result, "p") == ("b", 20)
    assert failures(result, "p")[0].startswith(
        "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."
    )


@pytest.mark.parametrize(
    ("default", "name", "where", "why"),
    [
        (True, None, "b", None),
        (False, None, None, "has no StorageClass"),
        (True, "", None, "has no StorageClass"),
        (True, "fast", None, "names the StorageClass fast, which does not exist"),
    ],
)
def test_only_a_claim_that_names_no_class_gets_the_default(default, name, where, why):
    kind = storage_class(default=default, allowedTopologies=only_in("west"))

    answer = explain("p", *NODES, kind, claim(storageClassName=name), user(), at=0)

    assert answer.node == where
    assert why is None or why in answer.excluded[0].cause


@pytest.mark.parametrize("classes", [[storage_class()], []], ids=["a class", "no storage at all"])
def test_a_stateful_pod_waits_for_a_node_in_its_zone(classes):
    data = {"metadata": {"name": "data"}, "spec": claim()["spec"]}
    database = workload(
        "StatefulSet", "db", template(terminationGracePeriodSeconds=0), volumeClaimTemplates=[data]
    )
    events = [{"at": 10, "do": "drain", "nodes": "a"}, applied(100, node("c", labels={ZONE: "east"}))]

    result = run(*NODES, *classes, database, events=events)

    assert result.pods.sort("created").select("node", "scheduled").rows() == [("a", 0), ("c", 100)]
    assert "1 node(s) didn't match PersistentVolume's node affinity" in failures(result, "db-0")[0]
    assert len(result.summary["warnings"]) == (0 if classes else 1)


def test_a_pod_whose_node_goes_in_pre_bind_starts_over_once_the_provisioner_gives_up():
    events = [{"at": 5, "do": "remove", "nodes": "a"}]

    result = run(*NODES, storage_class(), claim(), user(), events=events, controllers=SLOW)

    assert placed(result, "p") == ("b", 20 + 20)


def test_a_pod_deleted_in_pre_bind_frees_its_room():
    events = [applied(2, pod("rival", 4)), {"at": 5, "do": "delete", "target": "Pod/p"}]

    result = run(NODES[1], storage_class(), claim(), user(), events=events, controllers=SLOW)

    assert by_name(result, "scheduled") == {"p": None, "rival": 5}


def test_a_pod_that_times_out_in_pre_bind_takes_its_room_again_after_a_back_off():
    given = with_args("VolumeBinding", bindTimeoutSeconds=15)
    events = [applied(18, pod("rival", 4))]

    result = run(given, NODES[1], storage_class(), claim(), user(), events=events, controllers=SLOW)

    assert by_name(result, "scheduled") == {"p": 20, "rival": None}
    assert failures(result, "p") == [
        'running PreBind plugin "VolumeBinding": binding volumes: context deadline exceeded'
    ]


def test_an_ephemeral_claim_comes_and_goes_with_its_pod():
    def scratch(name):
        return pod(
            name, volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim()["spec"]}}}]
        )

    only = volume("v", "b", persistentVolumeReclaimPolicy="Recycle")
    events = [{"at": 10, "do": "delete", "target": "Pod/one"}]

    result = run(
        *NODES, storage_class(provisioner=LOCAL), only, scratch("one"), scratch("two"), events=events
    )

    assert [placed(result, name) for name in ("one", "two")] == [("b", 0), ("b", 10 + 30)]


@pytest.mark.parametrize(("policy", "where"), [("Retain", None), ("Delete", None), ("Recycle", "b")])
def test_only_a_recycled_volume_serves_a_second_claim(policy, where):
    only = volume("v", "b", persistentVolumeReclaimPolicy=policy)
    events = [{"at": 5, "do": "delete", "target": "PersistentVolumeClaim/old"}, applied(9, claim(), user())]

    result = run(*NODES, storage_class(late=False, provisioner=LOCAL), only, claim("old"), events=events)

    assert by_name(result, "node") == {"p": where}


def test_applying_a_volume_and_its_claim_again_keeps_them_bound():
    pair = [volume("v", "b"), claim()]
    objects = [storage_class(late=False, provisioner=LOCAL), *pair, claim("other"), user("thief", "other")]

    result = run(*NODES, *objects, events=[applied(5, pair[0]), applied(7, *pair), applied(9, user())])

    assert by_name(result, "node") == {"thief": None, "p": "b"}


def test_a_pod_waits_for_a_missing_claim():
    result = run(*NODES, storage_class(), user(), events=[applied(7, claim())])

    assert placed(result, "p") == ("a", 7)
    assert 'persistentvolumeclaim "data" not found' in failures(result, "p")[0]


def test_a_read_write_once_pod_claim_serves_one_pod_at_a_time():
    objects = [storage_class(), claim(accessModes=["ReadWriteOncePod"]), user("one"), user("two")]

    result = run(*NODES, *objects, behaviors=[behaving("one", runtime=50)])

    assert by_name(result, "scheduled") == {"one": 0, "two": 50}


@pytest.mark.parametrize("provisioner", ["ebs.csi.aws.com", "kubernetes.io/aws-ebs"])
def test_a_node_attaches_no_more_volumes_than_its_driver_allows(provisioner):
    driver = {"name": "ebs.csi.aws.com", "nodeID": "a", "allocatable": {"count": 2}}
    limit = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {"name": "a"},
        "spec": {"drivers": [driver]},
    }
    users = [one for name in "xyz" for one in (claim(name), user(name, name))]

    result = run(
        NODES[0], limit, storage_class(provisioner=provisioner), *users, behaviors=[behaving("x", runtime=50)]
    )

    assert by_name(result, "scheduled") == {"x": 0, "y": 0, "z": 50}
    assert "1 node(s) exceed max volume count" in failures(result, "z")[0]
