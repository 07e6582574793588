"""One pod runs on `old`. Its replacement can go only to `new`, and needs the same disk."""

import pytest

import ksim
from tests.build import deployment, node, pod, run, scenario, template

DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"


def storage(modes=("ReadWriteOnce",), **source):
    spec = {"accessModes": list(modes), "storageClassName": ""}
    source = source or {"csi": {"driver": "disk.example.com", "volumeHandle": "1"}}
    volume = {"capacity": {"storage": "1Gi"}, **spec, **source}
    claim = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "disk", **spec}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
    ]


def driver(name, **spec):
    return {"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": name}, "spec": spec}


def inputs(*events, volume=None, strategy="RollingUpdate", **fields):
    app = deployment("db", 1, template(volumes=DATA), strategy={"type": strategy})
    swap = [{"at": 10, "do": "uncordon", "nodes": "new"}, {"at": 10, "do": "cordon", "nodes": "old"}]
    fields = {"duration": "1h", "behaviors": [{"shutdown": "5s"}], "events": [*swap, *events], **fields}
    nodes = [node("old"), node("new", unschedulable=True)]
    return ksim.load([*nodes, *(volume or storage()), app, scenario(**fields)])


def replacement_starts(*events, **options):
    [started] = ksim.run(inputs(*events, **options)).pods.filter(node="new")["started"]
    return started


def dumped(name, phase):
    given = {"metadata": {"uid": name}, "status": {"phase": phase}}
    return pod(name, nodeName=name, volumes=DATA, restartPolicy="Always", **given)


def on_old(at, verb, **fields):
    return {"at": at, "do": verb, "nodes": "old", **fields}


RESTART = {"at": 100, "do": "restart", "target": "Deployment/db"}


def test_a_rolling_update_across_nodes_never_ends_and_says_why():
    result = ksim.run(inputs(RESTART))
    old, new = result.pods.sort("created")["name"]
    error = f'Multi-Attach error for volume "disk" Volume is already used by pod(s) {old}'
    told = result.events.filter(reason="FailedAttachVolume")
    assert told.select("time", "message").rows() == [(100, error)]
    assert result.pods.sort("created")["phase"].to_list() == ["Running", "Pending"]
    assert any(new in stuck["why"] and error in stuck["why"] for stuck in result.summary["stuck"])


def test_explain_names_the_error_and_what_would_end_it():
    error = 'FailedAttachVolume: Multi-Attach error for volume "disk"'
    assert error in str(ksim.explain(inputs(RESTART), "Deployment/db", at="5m"))
    lost = ksim.explain(inputs(on_old(100, "fail")), "Deployment/db", at="20m")
    assert "node.kubernetes.io/out-of-service would free it" in " ".join(lost.notes)
    dump = ksim.load([node("a"), node("b"), *storage(), dumped("a", "Pending"), dumped("b", "Running")])
    assert f"{error} Volume is already used by pod(s) b" in " ".join(ksim.explain(dump, "a").notes)


def test_with_recreate_the_old_pod_lets_go_first():
    assert replacement_starts(RESTART, strategy="Recreate") == 100 + 5


def test_a_drained_pod_keeps_its_disk_until_it_has_stopped():
    assert replacement_starts(on_old(100, "drain")) == 100 + 5


def test_pods_of_one_node_share_a_disk():
    result = run(node("only"), *storage(), deployment("db", 2, template(volumes=DATA)), duration=10)
    assert result.pods["started"].to_list() == [0, 0]


@pytest.mark.parametrize(
    ("volume", "starts"),
    [
        pytest.param(storage(["ReadWriteOnce", "ReadWriteMany"]), 100, id="many nodes"),
        pytest.param(storage(nfs={"server": "files", "path": "/"}), 100, id="nfs"),
        pytest.param(storage(hostPath={"path": "/data"}), 100, id="host path"),
        pytest.param(storage(csi={"driver": "efs.csi.aws.com"}), 100, id="a known file driver"),
        pytest.param([*storage(), driver("disk.example.com", attachRequired=False)], 100, id="told not to"),
        pytest.param([*storage(csi={"driver": "nfs.example"}), driver("nfs.example")], None, id="told to"),
        pytest.param(storage(awsElasticBlockStore={"volumeID": "v"}), None, id="in-tree disk"),
    ],
)
def test_only_a_volume_that_is_attached_excludes_other_nodes(volume, starts):
    assert replacement_starts(RESTART, volume=volume) == starts


# The pod collector looks every 20 s, and waits 40 s for a missing node.
@pytest.mark.parametrize(
    ("later", "after_old_pod"),
    [
        pytest.param(on_old(1000, "taint", taint=OUT_OF_SERVICE), 0, id="out of service"),
        pytest.param(on_old(1000, "remove"), 360, id="forced detach"),
        pytest.param(on_old(1000, "recover"), 0, id="the node returns"),
    ],
)
def test_a_dead_node_keeps_its_disk(later, after_old_pod):
    old, new = ksim.run(inputs(on_old(100, "fail"), later)).pods.sort("created").rows(named=True)
    assert new["scheduled"] < 1000 <= old["ended"] <= 1000 + 60
    assert new["started"] == old["ended"] + after_old_pod


def test_nothing_is_forced_while_the_old_pod_exists_or_if_that_is_disabled():
    assert replacement_starts(on_old(100, "fail")) is None
    controllers = {"disableForceDetachOnTimeout": True}
    assert replacement_starts(on_old(100, "remove"), controllers=controllers) is None


def test_a_saved_input_keeps_what_decides_on_attaching(tmp_path):
    ksim.run(inputs(RESTART, volume=storage(nfs={"server": "files", "path": "/"}))).save(tmp_path / "run")
    again = ksim.run(ksim.load(str(tmp_path / "run")))
    assert again.pods.filter(node="new")["started"].to_list() == [100]


def test_a_run_without_duration_waits_for_a_forced_detach():
    assert 100 + 360 < replacement_starts(on_old(100, "remove"), duration=None) <= 100 + 60 + 360


@pytest.mark.parametrize(("other", "phases"), [("Pending", ["Pending"] * 2), ("Running", ["Running"] * 2)])
def test_a_dump_starts_attached_and_shows_what_needs_no_attaching(other, phases):
    third = pod("c", nodeName="c", volumes=DATA, restartPolicy="Always")
    pods = [dumped("a", other), dumped("b", "Running"), third]
    result = run(*map(node, "abc"), *storage(), *pods, duration=60)
    a, b, c = result.pods.sort("name")["phase"]
    assert (b, [a, c]) == ("Running", phases)
