import pytest

import ksim
from tests.build import container, deployment, job, node, pool, run, scenario, template, workload
from tests.cluster.dumps import ago, dumped, owned_by, running
from tests.controllers.histories import evict, left, lives, times

ZONE = "topology.kubernetes.io/zone"
NODES = [dumped(node(name, labels={ZONE: name})) for name in ("a", "b")]
QUICK = [{"shutdown": 2}]
DRAIN_A = {"at": 10, "do": "drain", "nodes": "a"}


def of_revision(name, revision, node="a", **fields):
    labels = {"app": "web", "pod-template-hash": revision}
    return running(name, node, owned_by("ReplicaSet", f"web-{revision}"), labels=labels, **fields)


def replica_set(revision, replicas, pods=None, age=5000):
    body = workload(
        "ReplicaSet", "web", pods or template(labels={"pod-template-hash": revision}), replicas=replicas
    )
    return dumped(body | {"metadata": {"name": f"web-{revision}"}}, owned_by("Deployment", "web"), age)


@pytest.mark.parametrize("sets", [[], [replica_set("x1", 2)]], ids=["no ReplicaSet", "ReplicaSet"])
def test_a_deployment_takes_over_its_pods(sets):
    pods = [of_revision("one", "x1"), of_revision("two", "x1", "b", age=900)]
    pods[1]["metadata"]["annotations"] = {"of": "its own"}
    pods[1]["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = True

    result = run(*pods, *sets, dumped(deployment("web", 2)), *NODES, events=[DRAIN_A])

    assert result.pods.sort("created", "name").select("owner", "node", "created").rows() == [
        ("Deployment/web", "a", 0),
        ("Deployment/web", "b", 0),
        ("Deployment/web", "b", 10),
    ]


@pytest.mark.parametrize("with_sets", [False, True])
def test_a_rollout_goes_on_from_where_the_dump_caught_it(with_sets):
    pods = [of_revision(f"old-{n}", "x1", cpu="500m") for n in (1, 2)] + [
        of_revision("new", "x2", age=9, ready=None)
    ]
    sets = [replica_set("x2", 1, age=9), replica_set("x1", 2, template(cpu="500m"))] if with_sets else []

    result = run(*NODES, dumped(deployment("web", 2)), *sets, *pods, behaviors=[{"startup": 20}])

    first, second = times(result, "terminating")
    assert second - first == 20
    assert left(result, "cpu_request") == [1, 1]
    assert result.pods.height == 4


@pytest.mark.parametrize("sets", [[], [replica_set("x1", 1)]], ids=["no ReplicaSet", "ReplicaSet"])
@pytest.mark.parametrize(
    ("change", "cpu", "pods"),
    [
        pytest.param(deployment("web", 1), 1, 1, id="the same manifest"),
        pytest.param(deployment("web", 1, template(cpu=2)), 2, 2, id="another manifest rolls"),
        pytest.param(
            scenario(patches=[{"set": {"containers.*.resources.requests.cpu": "50%"}}]),
            0.5,
            1,
            id="a patch does not",
        ),
    ],
)
def test_a_change_laid_over_a_dump(sets, change, cpu, pods):
    result = ksim.run(ksim.load([*NODES, dumped(deployment("web")), *sets, of_revision("one", "x1"), change]))

    assert left(result, "cpu_request") == [cpu]
    assert result.pods.height == pods


@pytest.mark.parametrize(
    ("owner", "name", "spec", "replaced"),
    [
        pytest.param(owned_by("ReplicaSet", "web"), "web-x", {}, 10, id="ReplicaSet"),
        pytest.param(owned_by("ReplicationController", "web"), "web-x", {}, 10, id="ReplicationController"),
        pytest.param(owned_by("StatefulSet", "web"), "web-4", {}, 12, id="StatefulSet"),
        pytest.param(owned_by("Job", "web"), "web-x", {"restartPolicy": "Never"}, 20, id="Job"),
        pytest.param(owned_by("Cache", "web", "example.com/v1"), "web-x", {}, 10, id="custom"),
        pytest.param(
            owned_by("ReplicaSet", "web"),
            "web-x",
            {"priority": 7, "priorityClassName": "gone"},
            10,
            id="class",
        ),
        pytest.param(owned_by("ReplicaSet", "web"), "web-x", {"priority": 7}, 10, id="bare priority"),
    ],
)
def test_a_stand_in_replaces_the_pod_of_a_missing_owner(owner, name, spec, replaced):
    result = run(
        *NODES, running(name, "a", owner, cpu=3, **spec), behaviors=QUICK, events=[DRAIN_A], duration=30
    )

    top, priority = f"{owner[0]['kind']}/web", spec.get("priority", 0)
    assert result.pods.sort("created").select(
        "owner", "node", "created", "cpu_request", "priority"
    ).rows() == [
        (top, "a", 0, 3, priority),
        (top, "b", replaced, 3, priority),
    ]


def test_a_drain_leaves_static_and_daemon_pods():
    static = running("etcd-a", "a", owned_by("Node", "a"))
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "1"}
    daemons = [running(f"logs-{on}", on, owned_by("DaemonSet", "logs")) for on in "ab"]

    result = run(*NODES, static, *daemons, events=[DRAIN_A])

    assert left(result) == ["etcd-a", "logs-a", "logs-b"]
    assert result.pods.height == 3


def test_a_static_pod_comes_back_on_its_node():
    static = running("etcd-a", "a", owned_by("Node", "a"))

    result = run(*NODES, static, behaviors=QUICK, events=[evict(10, "a")])

    assert result.pods.select("name", "node", "created").rows() == [("etcd-a", "a", 0), ("etcd-a", "a", 12)]


@pytest.mark.parametrize(
    ("served", "expected"),
    [(["gpu", "plain"], ["cpus-0", "gpu", "gpus-0", "plain"]), (["gpu"], ["gpu", "gpus-0"])],
)
def test_a_stand_in_daemon_set_reaches_the_new_nodes_that_are_like_its_own(served, expected):
    nodes = [dumped(node("gpu", labels={"gpu": "yes"})), dumped(node("plain"))]
    daemons = [running(f"driver-{on}", on, owned_by("DaemonSet", "driver")) for on in served]

    result = run(*nodes, *daemons, nodePools=[pool("gpus", labels={"gpu": "yes"}), pool("cpus")])

    assert left(result, "node") == expected
    assert any("DaemonSet/driver" in warning for warning in result.summary["warnings"]) == (len(served) == 1)


def test_a_stateful_set_goes_on_with_its_update():
    def member(ordinal, revision):
        return running(
            f"db-{ordinal}",
            "a",
            owned_by("StatefulSet", "db"),
            labels={"app": "db", "controller-revision-hash": revision},
        )

    db = dumped(
        workload("StatefulSet", "db", replicas=3), status={"currentRevision": "r1", "updateRevision": "r2"}
    )

    result = run(*NODES, db, member(0, "r1"), member(1, "r1"), member(2, "r2"), behaviors=QUICK)

    assert lives(result, "terminating") == [("db-1", 0), ("db-0", 2)]


@pytest.mark.parametrize(("revisions", "replaced"), [(["r2", "r2"], []), (["r1", "r2"], [("logs-a", 0)])])
def test_a_daemon_sets_newest_pod_shows_its_revision(revisions, replaced):
    pods = [
        running(
            f"logs-{on}",
            on,
            owned_by("DaemonSet", "logs"),
            age,
            labels={"app": "logs", "controller-revision-hash": revision},
        )
        for on, age, revision in zip("ab", (900, 90), revisions, strict=True)
    ]

    assert lives(run(*NODES, dumped(workload("DaemonSet", "logs")), *pods), "terminating") == replaced


def of_job(name, **fields):
    return running(name, "a", owned_by("Job", "work"), restartPolicy="Never", **fields)


def test_a_finished_job_does_not_run_again_and_its_pod_holds_nothing():
    done = dumped(
        job("work"), status={"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}
    )

    result = run(NODES[0], done, of_job("work-x", cpu=4, phase="Succeeded"), deployment("web", 4))

    assert result.pods.filter(owner="Job/work").height == 1
    assert left(result, "node") == ["a"] * 4


def test_a_running_job_does_only_what_is_left():
    work = dumped(job("work", completions=4), status={"succeeded": 2, "startTime": ago(100)})

    result = run(*NODES, work, of_job("work-x"), behaviors=[{"runtime": 30}])

    assert times(result, "created") == [0, 31]
    assert result.jobs["outcome"].to_list() == ["succeeded"] * 2


def test_a_running_indexed_job_skips_the_indexes_that_are_done_or_running():
    work = job("work", completions=5, parallelism=5, completionMode="Indexed")
    busy = of_job("work-2-x", labels={"batch.kubernetes.io/job-completion-index": "2"})

    result = run(*NODES, dumped(work, status={"succeeded": 2, "completedIndexes": "0,3"}), busy)

    assert sorted(name[:6] for name in result.pods["name"]) == ["work-1", "work-2", "work-4"]


def test_a_deadline_counts_from_before_the_dump():
    work = dumped(job("work", activeDeadlineSeconds=130), status={"startTime": ago(100)})

    assert times(run(*NODES, work, of_job("work-x"), behaviors=[{"runtime": "1h"}]), "terminating") == [30]


def test_unbound_places_all_but_static_and_daemon_pods_afresh():
    packed = [of_revision(f"web-{number}", "x1") for number in range(2)]
    fixed = [
        running("etcd", "a", owned_by("Node", "a"), cpu=3),
        running("logs", "a", owned_by("DaemonSet", "logs")),
    ]

    result = run(*NODES, dumped(deployment("web", 2)), *fixed, *packed, start="unbound")

    assert result.pods.sort("name")["node"].to_list() == ["a", "a", "b", "b"]


def test_a_pod_whose_claim_is_missing_stays_in_its_zone():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]
    later = {"at": 100, "do": "uncordon", "nodes": "a"}

    result = run(
        *NODES, running("db-0", "a", owned_by("StatefulSet", "db"), volumes=volumes), events=[DRAIN_A, later]
    )

    assert result.pods.sort("created").select("node", "scheduled").rows() == [("a", 0), ("a", 100)]
    assert any("default/data-db-0" in warning for warning in result.summary["warnings"])


def test_requests_that_a_webhook_changed_get_a_warning():
    resized = of_revision("one", "x1", containers=[container(cpu=2)])

    result = run(*NODES, dumped(deployment("web")), resized)

    assert result.pods.height == 1
    assert "other requests than their template" in result.summary["warnings"][0]


def test_an_operators_workloads_add_up_under_one_owner():
    shards = [dumped(deployment(name, 2), owned_by("Cache", "main", "example.com/v1")) for name in ("x", "y")]

    result = run(*NODES, *shards)

    assert result.workloads.select("owner", "desired", "ready").row(-1) == ("Cache/main", 4, 4)


def test_objects_that_own_each_other_still_run():
    pair = [dumped(deployment(name), owned_by("Deployment", other)) for name, other in ("xy", "yx")]

    assert run(*NODES, *pair).pods.height == 2


def test_results_count_only_the_restarts_of_the_run():
    pods = [running("calm", "a", restarts=7), running("hit", "b", restarts=7)]
    outage = {"at": 10, "do": "fail", "nodes": "b", "for": 20}

    result = run(*NODES, *pods, events=[outage], duration=100)

    assert dict(result.pods.select("name", "restarts").rows()) == {"calm": 0, "hit": 1}
