import pytest

from tests.build import applied, pool, run, template, workload
from tests.controllers.histories import evict, left, lives, restart, scale, stuck

DB = "StatefulSet/db"
PARALLEL = {"podManagementPolicy": "Parallel"}
CLAIM = {
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def db(replicas=3, pods=None, **spec):
    return workload("StatefulSet", "db", pods, replicas=replicas, **spec)


def play(*objects, events=(), **fields):
    fields = {"nodePools": [pool(cpu=16)], "behaviors": [{"startup": 10, "shutdown": 3}], **fields}
    return run(*objects, events=list(events), **fields)


@pytest.mark.parametrize(
    ("spec", "created", "deleted"),
    [
        pytest.param({}, [0, 10, 20], [("db-2", 100), ("db-1", 103)], id="ordered"),
        pytest.param({"minReadySeconds": 5}, [0, 16, 32], [("db-2", 100), ("db-1", 103)], id="min ready"),
        pytest.param(PARALLEL, [0, 0, 0], [("db-1", 100), ("db-2", 100)], id="parallel"),
    ],
)
def test_the_order_of_starting_and_shrinking(spec, created, deleted):
    result = play(db(**spec), events=[scale(100, DB, 1)])

    assert lives(result, "created") == list(zip(["db-0", "db-1", "db-2"], created, strict=True))
    assert lives(result, "terminating") == deleted


@pytest.mark.parametrize(
    ("spec", "deleted"),
    [
        pytest.param({}, [("db-2", 100), ("db-1", 113), ("db-0", 126)], id="ordered"),
        pytest.param(PARALLEL, [("db-2", 100), ("db-1", 113), ("db-0", 126)], id="parallel"),
        pytest.param(
            {"updateStrategy": {"rollingUpdate": {"partition": 2}}}, [("db-2", 100)], id="partition"
        ),
        pytest.param({"updateStrategy": {"type": "OnDelete"}}, [], id="on delete"),
        pytest.param(
            {"ordinals": {"start": 5}, "updateStrategy": {"rollingUpdate": {"partition": 1}}},
            [("db-7", 100), ("db-6", 113)],
            id="the partition counts from the first ordinal",
        ),
    ],
)
def test_an_update_goes_from_the_top_down(spec, deleted):
    assert lives(play(db(**spec), events=[restart(100, DB)]), "terminating") == deleted


def test_pods_below_the_partition_come_back_as_they_were():
    update = db(pods=template(cpu=2), updateStrategy={"rollingUpdate": {"partition": 2}})

    result = play(db(), events=[applied(100, update), evict(200, "main-0")])

    assert result.pods.sort("created").tail(3).select("name", "cpu_request").rows() == [
        ("db-0", 1),
        ("db-1", 1),
        ("db-2", 2),
    ]


def test_a_pod_is_made_again_only_once_the_old_one_is_gone():
    assert lives(play(db(1), events=[evict(100, "main-0")]), "created") == [("db-0", 0), ("db-0", 103)]


def test_a_broken_update_is_not_undone_by_a_rollback():
    # As upstream documents under "Forced rollback": the pod has to be deleted by hand.
    result = play(db(), events=[applied(100, db(pods=template(cpu=99))), applied(200, db())])

    assert left(result, "cpu_request") == [1, 1, 99]
    assert stuck(result, "StatefulSet/default/db") == "it waits for db-2, which is Pending"


def test_it_waits_for_a_pod_on_a_dead_node():
    nodes = [pool(count=2)]
    pinned = template(affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [FIRST]}})

    result = play(db(1, pinned), nodePools=nodes, events=[{"at": 100, "do": "fail", "nodes": "main-0"}])

    assert result.pods.height == 1
    assert "db-0, which is Terminating on main-0, a node that does not answer" in stuck(
        result, "StatefulSet/default/db"
    )


FIRST = {
    "weight": 100,
    "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["main-0"]}]},
}


@pytest.mark.parametrize(
    ("policy", "leave", "moves"),
    [
        pytest.param({}, scale(100, DB, 0), False, id="retained"),
        pytest.param({"whenScaled": "Delete"}, scale(100, DB, 0), True, id="scaled"),
        pytest.param(
            {"whenScaled": "Delete"}, {"at": 100, "do": "delete", "target": DB}, False, id="not scaled"
        ),
        pytest.param(
            {"whenDeleted": "Delete"}, {"at": 100, "do": "delete", "target": DB}, True, id="deleted"
        ),
    ],
)
def test_a_claim_ties_its_ordinal_to_a_zone_for_as_long_as_it_is_kept(policy, leave, moves):
    one = db(1, volumeClaimTemplates=[CLAIM], persistentVolumeClaimRetentionPolicy=policy)
    nodes = [pool("first", zones=["a"]), pool("second", count=0, zones=["b"])]
    swap = [
        {"at": 200, "do": "cordon", "nodes": "first-0"},
        {"at": 200, "do": "add", "nodes": {"pool": "second", "count": 1}},
    ]

    result = play(one, nodePools=nodes, events=[leave, *swap, applied(300, one)])

    assert result.pods.sort("created")["node"].to_list() == ["first-0", "second-0" if moves else None]


def test_an_unready_pod_is_not_scaled_away_while_a_lower_one_is_unready_too():
    pools = [pool(count=3, cpu=1)]
    hosts = dict(play(db(), nodePools=pools).pods.select("name", "node").rows())
    cuts = [{"at": 100, "do": "partition", "nodes": hosts[name], "for": 200} for name in ("db-1", "db-2")]

    result = play(db(), nodePools=pools, events=[*cuts, scale(200, DB, 1)])

    assert lives(result, "terminating") == [("db-2", 300), ("db-1", 303)]
