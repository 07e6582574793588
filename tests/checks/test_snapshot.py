"""`ksim snapshot`, against a real API server on loopback. K8S_BIN names the folder of its binaries."""

import gzip
import json
import os
from pathlib import Path

import pytest

import ksim
from ksim.cli import main
from tests.build import budget, container, deployment, node, pod, template
from tests.recordings.local_cluster import eventually, local_cluster

PASSWORD = "hunter2-canary"
RBAC = "rbac.authorization.k8s.io"


def snapshot(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["snapshot", *map(str, arguments)])
    return ended.value.code


def create(cluster, path, obj):
    return cluster.request("POST", path, obj, "json")


def define(cluster, group, version, kind, plural, scope):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    metadata = {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    path = "apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    create(cluster, path, {"metadata": metadata, "spec": spec})
    eventually(lambda: "Established" in str(cluster.request("GET", f"{path}/{metadata['name']}")["status"]))


@pytest.fixture(scope="module")
def cluster():
    if "K8S_BIN" not in os.environ:
        pytest.skip("K8S_BIN does not name a folder with etcd, kube-apiserver and kubectl")
    with local_cluster(Path(os.environ["K8S_BIN"])) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{cluster.binaries}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("KUBECACHEDIR", str(cluster.folder / "cache"))
        secretive = container(cpu=1, env=[{"name": "KEY", "value": PASSWORD}], args=[PASSWORD])
        web = deployment("web", 2, template(containers=[secretive]))
        web["metadata"]["annotations"] = {"note": PASSWORD}
        bare = pod("bare", containers=[secretive], nodeName="a", status={"phase": "Running"})
        config = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "it"},
            "data": {"a": PASSWORD},
        }
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "it"}, "stringData": {"a": "b"}}
        for obj in (node("a"), web, bare, budget("web", minAvailable=1), config, secret):
            cluster.apply(obj)
        define(cluster, "kueue.x-k8s.io", "v1beta2", "ResourceFlavor", "resourceflavors", "Cluster")
        flavor = {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "ResourceFlavor",
            "metadata": {"name": "it"},
        }
        create(cluster, "apis/kueue.x-k8s.io/v1beta2/resourceflavors", flavor)
        # A custom resource stands in for metrics-server.
        define(cluster, "metrics.k8s.io", "v1beta1", "PodMetrics", "pods", "Namespaced")
        use = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"name": "bare"}}
        use["containers"] = [{"name": "main", "usage": {"cpu": "250m", "memory": "1Mi"}}]
        create(cluster, "apis/metrics.k8s.io/v1beta1/namespaces/default/pods", use)
        yield cluster


def test_it_holds_what_ksim_reads_and_nothing_secret(cluster, tmp_path):
    out = tmp_path / "prod.json.gz"

    assert snapshot("--kubeconfig", cluster.kubeconfig, "--context", "it", "--out", out) == 0

    text = gzip.decompress(out.read_bytes()).decode()
    kinds = {item["kind"] for item in json.loads(text)["items"]}
    assert kinds >= {"Node", "Pod", "Deployment", "PodDisruptionBudget", "ResourceFlavor", "PodMetrics"}
    assert not kinds & {"Secret", "ConfigMap"}
    assert PASSWORD not in text
    scenario = ksim.load(out, set={"duration": "1m"})
    assert [series.owner for series in scenario.usage] == ["Pod/bare"]
    assert ksim.run(scenario).metric("serving.max") == 2


def test_a_restricted_user_gets_what_is_allowed_and_a_note(cluster, tmp_path, capsys):
    rules = [{"apiGroups": ["", "apps"], "resources": ["pods", "deployments"], "verbs": ["list"]}]
    metadata, path = {"name": "reader"}, f"apis/{RBAC}/v1/namespaces/default"
    create(cluster, f"{path}/roles", {"metadata": metadata, "rules": rules})
    binding = {"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [{"kind": "User", "name": "dev"}]}
    create(cluster, f"{path}/rolebindings", {"metadata": metadata, **binding})
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "dev"
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    out = tmp_path / "mine.json"

    assert snapshot("--kubeconfig", kubeconfig, "--out", out) == 2
    assert "--namespace" in capsys.readouterr().err
    assert not out.exists()
    assert snapshot("--kubeconfig", kubeconfig, "--namespace", "default", "--out", out) == 0

    assert "poddisruptionbudgets.policy" in capsys.readouterr().err
    scenario = ksim.load(out)
    assert sorted(item.kind for item in scenario.objects) == ["Deployment", "Pod"]
    assert any("forbidden" in warning and "nodes" in warning for warning in scenario.warnings)


def test_a_wrong_context_is_bad_input_and_spares_the_last_snapshot(cluster, tmp_path, capsys):
    (out := tmp_path / "prod.json").write_text("earlier")

    assert snapshot("--kubeconfig", cluster.kubeconfig, "--context", "nowhere", "--out", out) == 2

    assert "nowhere" in capsys.readouterr().err
    assert out.read_text() == "earlier"


def test_without_kubectl_it_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))

    assert snapshot("--out", tmp_path / "prod.json") == 2
    assert "no kubectl" in capsys.readouterr().err
