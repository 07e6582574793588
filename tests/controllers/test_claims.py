"""Claims that are deleted while in use, and disks of the kinds that were once built in."""

import pytest

from tests.build import by_name, node, pod, run, template, workload

SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def named(kind, name, api_version="v1", **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def user(name, claim):
    return pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])


def test_a_deleted_claim_stays_until_its_pod_is_gone():
    database = workload("StatefulSet", "db", template(), volumeClaimTemplates=[named("", "data", **SPEC)])
    events = [
        {"at": 10, "do": "delete", "target": "PersistentVolumeClaim/data-db-0"},
        {"at": 20, "do": "apply", "objects": [user("late", "data-db-0")]},
        {"at": 100, "do": "delete", "target": "Pod/db-0"},
    ]

    result = run(node("a"), database, events=events, duration=200)

    assert "is being deleted" in result.events.filter(reason="FailedScheduling")["message"][0]
    assert result.pods.filter(name="db-0")["node"].to_list() == ["a", "a"]
    assert by_name(result, "scheduled")["late"] >= 100


@pytest.mark.parametrize(
    ("kind", "key", "driver"),
    [
        ("awsElasticBlockStore", "volumeID", "ebs.csi.aws.com"),
        ("gcePersistentDisk", "pdName", "pd.csi.storage.gke.io"),
    ],
)
def test_an_in_tree_disk_counts_against_its_drivers_limit(kind, key, driver):
    limit = named(
        "CSINode", "a", "storage.k8s.io/v1", drivers=[{"name": driver, "allocatable": {"count": 1}}]
    )
    objects = [
        one
        for name in ("first", "second")
        for one in (
            named("PersistentVolume", name, **SPEC, capacity={"storage": "1Gi"}, **{kind: {key: name}}),
            named("PersistentVolumeClaim", name, **SPEC, volumeName=name),
            user(name, name),
        )
    ]

    result = run(node("a"), limit, *objects, duration=60)

    assert by_name(result, "node") == {"first": "a", "second": None}
