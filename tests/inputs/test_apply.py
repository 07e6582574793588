"""A manifest over a dump, and an `apply` event, act as `kubectl apply`."""

import json

import pytest
import yaml

import ksim
from ksim.inputs import write_resolved
from tests.build import applied, container, deployment, node, pool, run, scenario, template, workload

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def dumped(obj, last=None):
    annotations = {LAST_APPLIED: json.dumps(last)} if last else {}
    return obj | {"metadata": obj["metadata"] | {"uid": "1", "annotations": annotations}}


def web(*containers, kind="Deployment", **spec):
    return workload(kind, "web", template(containers=list(containers or [container()])), **spec)


def running(obj):
    """A dump of a StatefulSet with its one pod."""
    owner = {"kind": "StatefulSet", "name": "web", "controller": True}
    labels = {"app": "web", "controller-revision-hash": "web-1"}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web-0", "uid": "2", "labels": labels, "ownerReferences": [owner]},
        "spec": obj["spec"]["template"]["spec"] | {"nodeName": "n"},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
    return [node("n"), dumped(obj), pod]


@pytest.mark.parametrize(
    ("last", "given", "replicas"),
    [
        pytest.param(None, {}, 4, id="no record"),
        pytest.param(web(), {}, 4, id="never given"),
        pytest.param(web(replicas=2), {}, 1, id="dropped"),
        pytest.param(web(replicas=2), {"replicas": 2}, 2, id="given"),
    ],
)
@pytest.mark.parametrize("by_event", [False, True])
def test_live_replicas_stay_unless_a_manifest_gives_or_drops_them(write, last, given, replicas, by_event):
    change = scenario(events=[applied(10, web(**given))]) if by_event else web(**given)
    loaded = ksim.load(dumped(web(replicas=4), last), change, scenario(nodePools=[pool()], duration=100))
    write_resolved(loaded, "saved")
    for each in (loaded, ksim.load("saved")):
        assert ksim.run(each).metric("ready.max", from_=90) == replicas


def test_what_the_last_manifest_had_goes_and_what_others_added_stays():
    last = web(container(cpu=1, limits={"cpu": 2}), container("old"))
    live = web(container("proxy"), container(cpu=1, memory="1k", limits={"cpu": 2}), container("old"))
    (merged,) = ksim.load(dumped(live, last), web(container(cpu=3), container("new"))).objects
    proxy, main, new = merged.spec.template.spec.containers
    assert (proxy.name, main.name, new.name) == ("proxy", "main", "new")
    assert (main.resources.requests, main.resources.limits) == ({"cpu": 3000, "memory": 1000}, {})


def test_without_a_record_only_null_removes_and_a_warning_says_so():
    live = dumped(web(container(limits={"cpu": 2})))
    kept, removed = ksim.load(live, web()), ksim.load(live, web(container(limits={"cpu": None})))
    assert kept.objects[0].spec.template.spec.containers[0].resources.limits == {"cpu": 2000}
    assert "null" in kept.warnings[0]
    assert removed.objects[0].spec.template.spec.containers[0].resources.limits == {}


def test_a_new_strategy_clears_the_old_one():
    live = dumped(web(strategy={"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}}))
    assert ksim.load(live, web(strategy={"type": "Recreate"})).objects[0].spec.strategy.type == "Recreate"


MANIFEST = """
containers:
- name: main
  image: "app:1"
  resources: {requests: {cpu: 0.5}}
  env: [{name: CORES, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}, {name: MODE, value: a}]
  volumeMounts: [{name: conf, mountPath: /conf, readOnly: false}]
volumes:
- {name: conf, configMap: {name: conf, defaultMode: "0400"}}
- {name: token, projected: {sources: [{serviceAccountToken: {path: t}}]}}
- {name: tmp, emptyDir: {sizeLimit: 1024Mi}}
"""
STORED = (
    MANIFEST.replace("0.5", "500m")
    .replace("limits.cpu", "limits.cpu, divisor: '0'")
    .replace(", readOnly: false", "")
    .replace('"0400"', "256")
    .replace("path: t", "path: t, expirationSeconds: 3600")
    .replace("1024Mi", "1Gi")
    + "dnsPolicy: ClusterFirst"
)


@pytest.mark.parametrize(("mode", "pods"), [("a", 1), ("b", 2)])
@pytest.mark.parametrize("by_event", [False, True])
def test_only_a_real_change_rolls_out(mode, pods, by_event):
    live, manifest = (
        workload("StatefulSet", "web", template(**yaml.safe_load(text)))
        for text in (STORED, MANIFEST.replace("value: a", f"value: {mode}"))
    )
    change = scenario(events=[applied(10, manifest)]) if by_event else manifest
    assert len(run(*running(live), change, duration=100).pods) == pods


def test_an_unchanged_manifest_does_not_undo_a_restart():
    events = [{"at": 10, "do": "restart", "target": "Deployment/web"}, applied(100, web())]
    assert len(run(web(), nodePools=[pool()], events=events, duration=200).pods) == 2


def test_in_a_folder_the_manifest_goes_over_the_dump_whatever_their_names(write):
    write("in/a.json", json.dumps(web(container(cpu=2))))
    write("in/b.json", json.dumps(dumped(web(replicas=4))))
    (merged,) = ksim.load("in", strict=True).objects
    assert (merged.spec.replicas, merged.spec.template.spec.containers[0].resources.requests) == (
        4,
        {"cpu": 2000},
    )


def test_patches_and_settings_reach_what_events_apply_once():
    events = [applied(10, deployment("web"), deployment("later"))]
    patches = [{"set": {"containers.*.resources.requests.cpu": "50%"}}]
    settings = ["Deployment/web.spec.replicas=7", "Deployment/later.spec.replicas=8"]
    loaded = ksim.load(dumped(deployment("web")), scenario(events=events, patches=patches), set=settings)
    assert [
        (obj.spec.replicas, obj.spec.template.spec.containers[0].resources.requests["cpu"])
        for obj in loaded.all_objects()
    ] == [(7, 500), (7, 500), (8, 500)]
    with pytest.raises(ksim.InputError, match="has no Deployment/api"):
        ksim.load(scenario(events=events), set="Deployment/api.spec.replicas=1")
