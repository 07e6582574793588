"""What the API server and the controllers make of an object that is changed or deleted again."""

import pytest

from tests import build as b
from tests.cluster.dumps import dumped, owned_by, running

TOLERATION = {"key": "spot", "operator": "Exists"}


def relabelled(workload):
    labels = {"app": workload["metadata"]["name"], "tier": "front"}
    return b.deployment(labels["app"], 1, b.template(labels=labels), selector={"matchLabels": labels})


@pytest.mark.parametrize(
    ("first", "second", "refused"),
    [
        (b.pod("a"), b.pod("a", labels={"new": "label"}), None),
        (b.pod("a"), b.pod("a", tolerations=[TOLERATION]), None),
        (b.pod("a", tolerations=[TOLERATION]), b.pod("a"), "spec.tolerations"),
        (b.pod("a"), b.pod("a", cpu=3), "spec.containers"),
        (b.pod("a", memory="1Gi"), b.pod("a"), "spec.containers"),
        (b.pod("a"), b.pod("a", nodeSelector={"disk": "ssd"}), "spec.nodeSelector"),
        (running("a", "main-0", memory="1Gi"), b.pod("a", restartPolicy="Always"), None),
        (b.job("a"), b.job("a", parallelism=1, backoffLimit=2), None),
        (b.job("a"), b.job("a", b.template(3, restartPolicy="Never")), "spec.template"),
        (b.deployment("a"), relabelled(b.deployment("a")), "spec.selector"),
        (b.priority_class("a", 1), b.priority_class("a", 2), "value"),
    ],
)
def test_an_apply_cannot_change_an_immutable_field(first, second, refused):
    result = b.run(first, nodePools=[b.pool()], events=[b.applied("10s", second)], duration="20s")
    (action,) = result.summary["actions"]
    assert action["outcome"] == ("refused" if refused else "done")
    assert not refused or refused in action["blocker"]
    assert (result.metric("cpu_requested.max") or 0) <= 1


def test_an_eviction_leaves_a_deletion_its_grace_period():
    pod = running("a", "n", owned_by("ReplicaSet", "web"))
    pod["metadata"] |= {"deletionTimestamp": "2024-06-01T00:10:00Z", "deletionGracePeriodSeconds": 600}
    events = [{"at": "10s", "do": "drain", "nodes": "n"}]
    result = b.run(b.node("n"), pod, events=events, behaviors=[{"shutdown": "1h"}])
    assert b.by_name(result, "ended")["a"] == 600


IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
ON_KILL = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}
DELETE = {"at": "10s", "do": "delete", "target": "Pod/a"}


@pytest.mark.parametrize(
    ("rules", "events", "outcome"),
    [
        pytest.param([IGNORE], [DELETE], "failed", id="deleted"),
        pytest.param(
            [IGNORE], [DELETE, {"at": "20s", "do": "drain", "nodes": "n"}], "succeeded", id="evicted too"
        ),
        pytest.param([ON_KILL, IGNORE], [{"at": "10s", "do": "drain", "nodes": "n"}], "failed", id="killed"),
        pytest.param(
            [ON_KILL, IGNORE], [{"at": "10s", "do": "remove", "nodes": "n"}], "succeeded", id="lost"
        ),
    ],
)
def test_a_failure_policy_sees_what_the_api_server_was_told(rules, events, outcome):
    job = dumped(b.job("work", backoffLimit=0, podFailurePolicy={"rules": rules}))
    pod = running("a", "n", owned_by("Job", "work"), restartPolicy="Never")
    behaviors = [{"runtime": "10m", "shutdown": "1h"}]
    result = b.run(b.node("n"), b.node("m"), job, pod, events=events, behaviors=behaviors)
    assert result.jobs["outcome"].to_list() == [outcome]


@pytest.mark.parametrize(("expected_pods", "outcome"), [(2, "done"), (0, "running")])
def test_a_budget_shows_whether_a_custom_owner_has_a_scale(expected_pods, outcome):
    owner = owned_by("BrokerSet", "broker", "example.com/v1")
    pods = [running(f"broker-{number}", "n", owner, labels={"app": "broker"}) for number in range(2)]
    budget = dumped(b.budget("broker", maxUnavailable=1), status={"expectedPods": expected_pods})
    events = [{"at": "10s", "do": "drain", "nodes": "n"}]
    result = b.run(b.node("n"), b.node("m"), *pods, budget, events=events, duration="10m")
    assert result.actions["outcome"].to_list() == [outcome]


@pytest.mark.parametrize(
    ("strategy", "ready"),
    [({"updateStrategy": {"type": "RollingUpdate"}}, 2), ({}, 1)],
    ids=["bare", "default"],
)
def test_without_a_partition_a_low_ordinal_keeps_the_old_revision(strategy, ready):
    old, too_large = (
        b.workload("StatefulSet", "db", b.template(cpu), replicas=3, **strategy) for cpu in (1, 9)
    )
    events = [b.applied("1m", too_large), {"at": "5m", "do": "delete", "target": "Pod/db-0"}]
    result = b.run(old, nodePools=[b.pool()], events=events, duration="10m")
    assert result.summary["workloads"][0]["ready"] == ready


def test_a_quota_counts_a_claim_against_the_default_class():
    default = {"name": "fast", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    fast = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": default,
        "provisioner": "x",
    }
    hard = {"fast.storageclass.storage.k8s.io/requests.storage": "25Gi"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    db = b.workload(
        "StatefulSet", "db", replicas=4, volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": spec}]
    )
    assert len(b.run(fast, quota, db, nodePools=[b.pool()], duration="5m").pods) == 25 // 10


@pytest.mark.parametrize(("app", "warned"), [("web", False), ("debug", True)])
def test_a_pod_that_is_labelled_out_of_its_owner_gets_a_warning(app, warned):
    events = [b.applied(10, b.pod("a", labels={"app": app, "tier": "front"}))]
    objects = b.workload("ReplicaSet", "web", replicas=1), b.pod("a", labels={"app": "web"})
    result = b.run(*objects, nodePools=[b.pool()], events=events)
    assert any("loses its owner's labels" in warning for warning in result.summary["warnings"]) == warned
