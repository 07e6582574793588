"""Nothing that a run does not read is saved or sent, nor anything that would confirm a guess of it."""

import ast
import json
import pickle
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import yaml

import ksim
from tests.build import applied, container, deployment, job, node, pod, pool, scenario, template, workload

PASSWORD = "hunter2"
RESULT_1 = Path(__file__).parent / "results/format_1/result"
SWEEP_1 = Path(__file__).parent / "studies/format_1/sweep.json"


def pods_with(password, **spec):
    header = {"httpGet": {"port": 80, "httpHeaders": [{"name": "Authorization", "value": password}]}}
    main = container(
        cpu="100m",
        args=[f"--password={password}"],
        env=[{"name": "PASSWORD", "value": password}],
        readinessProbe=header,
        lifecycle={"preStop": {"exec": {"command": ["sh", "-c", f"logout {password}; sleep 7"]}}},
    )
    volumes = [{"name": "share", "flexVolume": {"driver": "cifs", "options": {"password": password}}}]
    pods = template(containers=[main], volumes=volumes, **spec)
    pods["metadata"]["annotations"] = {"example.com/dsn": password, "example.com/avoid": "main-0"}
    return pods


def cluster_with(password):
    """Each workload is applied again unchanged at 20s, and with another password at 40s."""

    def workloads(password):
        pods = pods_with(password)
        return [
            deployment("web", 1, pods),
            workload("StatefulSet", "db", pods),
            workload("DaemonSet", "log", pods),
        ]

    def named(kind, name, api_version="v1", **fields):
        metadata = {"name": name, "annotations": {"example.com/token": password}}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    batch = pods_with(password, restartPolicy="Never")
    return [
        *workloads(password),
        job("once", batch),
        pod("bare") | {"spec": batch["spec"]},
        named("Secret", "key", stringData={"key": password}),
        named(
            "ConfigMap", "cluster-autoscaler-priority-expander", data={"priorities": "1: [a]", "a": password}
        ),
        named("StorageClass", "nas", "storage.k8s.io/v1", provisioner="nas", parameters={"key": password}),
        named(
            "KubeSchedulerConfiguration",
            "default",
            "kubescheduler.config.k8s.io/v1",
            extenders=[{"tlsConfig": {"keyData": password}}],
        ),
        scenario(
            metadata={"annotations": {"a": password}},
            duration="2m",
            nodePools=[pool(count=2)],
            arrivals=[{"name": "batch", "every": 10, "count": 2, "template": {"kind": "Pod", **batch}}],
            behaviors=[{"match": {"owner": "Arrivals/batch"}, "runtime": 5}],
            events=[applied(20, *workloads(password)), applied(40, *workloads(f"{password}-new"))],
        ),
    ]


def contents(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


def assert_clean(folder):
    assert [
        name for name, data in contents(folder).items() if PASSWORD.encode() in data + name.encode()
    ] == []


class Avoid(ksim.Plugin):
    def filter(self, pod, node):
        return pod.annotations.get("/".join(["example.com", "avoid"])) != node.name


def test_all_that_is_saved_is_the_same_whatever_the_password(tmp_path):
    """So no digest in it, in a pod's name or a folder's, can confirm a guess."""
    for name, password in {"a": PASSWORD, "b": "other"}.items():
        ksim.sweep(ksim.load(cluster_with(password)), jobs=1, out=tmp_path / name)
    ksim.report(tmp_path / "a", out=tmp_path / "page/report.html")

    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert_clean(tmp_path)


def test_a_replay_rolls_out_what_changed_and_nothing_else(tmp_path):
    first = ksim.run(ksim.load(cluster_with(PASSWORD)))
    first.save(tmp_path)
    again = ksim.run(ksim.load(tmp_path / "input"))

    for owner in ("Deployment/web", "StatefulSet/db", "DaemonSet/log"):
        created = first.pods.filter(owner=owner)["created"]
        assert created.filter(created > 0).min() >= 40
    assert again.pods.equals(first.pods)
    assert again.events.equals(first.events)
    assert again.summary == first.summary


@pytest.mark.parametrize(
    ("spec", "selector"),
    [
        pytest.param({"selector": {"app": "web"}}, {"app": "web"}, id="plain selector"),
        pytest.param({}, {"app": "web", "tier": "front"}, id="no selector"),
    ],
)
def test_what_a_model_converts_is_saved_as_converted(tmp_path, spec, selector):
    pods = template(labels={"app": "web", "tier": "front"})
    controller = {"apiVersion": "v1", "kind": "ReplicationController", "spec": {**spec, "template": pods}}
    target = {"kind": "ReplicationController", "name": "web"}
    scaler = {"scaleTargetRef": target, "maxReplicas": 2, "targetCPUUtilizationPercentage": 33}
    scaler = {"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "spec": scaler}
    named = [one | {"metadata": {"name": "web"}} for one in (controller, scaler)]
    ksim.run(ksim.load(named, node("a"), scenario(duration=1))).save(tmp_path)

    controller, scaler, _ = ksim.load(tmp_path / "input").objects

    assert controller.spec.selector.match_labels == selector
    assert scaler.spec.metrics[0].resource.target.average_utilization == 33


def test_an_annotation_is_saved_only_if_a_plugin_read_it(tmp_path):
    given = ksim.load(deployment("web", 2, pods_with(PASSWORD)), scenario(nodePools=[pool(count=2)]))
    ksim.run(given, plugins=[Avoid]).save(tmp_path / "with")
    ksim.run(given).save(tmp_path / "without")

    assert (
        ksim.run(ksim.load(tmp_path / "with/input"), plugins=[Avoid]).pods["node"].to_list() == ["main-1"] * 2
    )
    assert_clean(tmp_path)
    with pytest.raises(ksim.PluginError, match=r"lacks the annotation 'example\.com/avoid'"):
        ksim.run(ksim.load(tmp_path / "without/input"), plugins=[Avoid])


def test_a_sweep_runs_again_when_an_annotation_that_a_plugin_reads_changes(tmp_path):
    def node_when_avoiding(name):
        given = pod("a", metadata={"annotations": {"example.com/avoid": name}})
        given = ksim.load(given, scenario(nodePools=[pool(count=2)]))
        return ksim.sweep(given, plugins=[Avoid], jobs=1, out=tmp_path).runs[0].result.pods["node"][0]

    assert [node_when_avoiding(name) for name in ("main-0", "main-1")] == ["main-1", "main-0"]


def test_dask_gets_only_what_the_runs_read(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    sent, submit = [], distributed.Client.submit

    def watched(client, function, *arguments, **options):
        sent.extend(one for one in arguments if isinstance(one, bytes))
        return submit(client, function, *arguments, **options)

    monkeypatch.setattr(distributed.Client, "submit", watched)
    given = ksim.load(cluster_with(PASSWORD))
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        [run] = ksim.sweep(given, plugins=[Avoid], cluster=cluster.scheduler_address).runs

    assert PASSWORD.encode() in pickle.dumps(given)
    assert sent
    assert not any(PASSWORD.encode() in packed for packed in sent)
    assert run.result.pods.equals(ksim.run(given, plugins=[Avoid]).pods)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("Deployment/web.spec.template.spec.containers.main.args", lambda text: [text]),
        ("Deployment/web.spec.template.spec.containers.0.env.PASSWORD.value", str),
        ("Deployment/web.spec.template.metadata.annotations[example.com/dsn]", str),
        ("Deployment/web.spec.template.spec.containers", lambda text: [container(command=[text])]),
        ("arrivals.batch.template.spec.containers.0.args.0", str),
        ("events.1.objects.0.spec.template.spec.containers.0.args", lambda text: [text]),
        ("events", lambda text: [applied(1, deployment("web", 1, pods_with(text)))]),
        ("patches", lambda text: [{"set": {"containers": [container(args=[text])]}}]),
    ],
)
def test_a_varied_value_that_no_run_reads_goes_by_its_place(tmp_path, path, value):
    values = [value(PASSWORD), value("other")]

    study = ksim.sweep(ksim.load(cluster_with("a")), vary={path: values}, jobs=1, out=tmp_path)

    assert study.table[path].to_list() == ["#1", "#2"]
    assert_clean(tmp_path)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("Deployment/default/web.spec.replicas", 3),
        ("Deployment/web.spec.template.spec.containers.*.resources.requests", {"cpu": 2}),
        ("arrivals.batch.template.spec.containers.0.resources.requests.cpu", {"choice": [1, 2]}),
        ("patches", [{"set": {"containers.*.resources.requests.cpu": "50%"}}]),
        ("scheduler.preemption", "Random"),
        ("nodePools.main.labels[example.com/a]", "b"),
    ],
)
def test_a_varied_value_that_runs_read_is_shown(path, value):
    study = ksim.sweep(ksim.load(cluster_with("a"), set={"duration": 45}), vary={path: [value]}, jobs=1)

    assert study.table[path][0] in (value, json.dumps(value))


def test_what_an_earlier_ksim_saved_reaches_no_report_and_no_copy(tmp_path):
    result = shutil.copytree(RESULT_1, tmp_path / "old/runs/1_seed0_0123456789abcdef")
    *objects, given = cluster_with(PASSWORD)
    (result / "input/objects.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )
    (result / "input/scenario.yaml").write_text(yaml.dump(given))
    manifest = json.loads(SWEEP_1.read_text())
    for run in manifest["runs"]:
        run["values"]["Deployment/web.spec.template.spec.containers.0.args"] = json.dumps([PASSWORD])
    (tmp_path / "old/sweep.json").write_text(json.dumps(manifest))

    pages = [ksim.report(one, out=tmp_path / "page.html").read_text() for one in (result, tmp_path / "old")]

    assert all("StatefulSet" in page and PASSWORD not in page for page in pages)
    ksim.Result.open(result).save(tmp_path / "copy")
    assert_clean(tmp_path / "copy")


def test_columns_that_no_run_reads_are_not_saved(tmp_path):
    (tmp_path / "log.csv").write_text(f"arrival,runtime,cpu,SubmitLine\n0,10,1,train --key {PASSWORD}\n")
    stream = {"name": "log", "trace": {"format": "csv", "file": str(tmp_path / "log.csv")}}

    ksim.run(ksim.load(scenario(nodePools=[pool()], arrivals=[stream]))).save(tmp_path / "out")

    assert_clean(tmp_path / "out")
    assert ksim.run(ksim.load(tmp_path / "out/input")).pods["ended"].to_list() == [10]


def test_each_annotation_whose_value_a_component_reads_is_saved():
    from ksim.api.kubernetes.annotations import is_read

    package, keys = Path(ksim.__file__).parent, set()
    # The keys that a module means, if it goes through them all.
    searched = {"siblings": ["sidecar.istio.io/inject", "linkerd.io/inject"]}
    for file in package.rglob("*.py"):
        parts = file.relative_to(package.parent).with_suffix("").parts
        # What only the loader reads has had its effect before anything is saved.
        found = re.findall(r"annotations(?:\.get\(|\[)(\w+|\"[^\"]+\")[],)]", file.read_text())
        if parts[1] != "inputs" and ".annotations.items()" in file.read_text():
            keys.update(searched.get(file.stem, [] if parts[1] == "api" else [f"some key in {file.name}"]))
        for name in found if parts[1] != "inputs" else ():
            module = import_module(".".join(parts).removesuffix(".__init__"))
            keys.add(ast.literal_eval(name) if name[0] == '"' else getattr(module, name, None))

    assert "cluster-autoscaler.kubernetes.io/safe-to-evict" in keys
    assert [key for key in keys if key and not is_read(key)] == []


@pytest.mark.parametrize(("image", "rolls_out"), [("app:1", False), ("app:2", True)])
def test_a_manifest_over_a_saved_dump_rolls_out_only_what_it_changes(tmp_path, image, rolls_out):
    manifest = deployment("web", 1, pods_with(PASSWORD))
    live = manifest | {"metadata": {"name": "web", "uid": "1"}}
    owner = {"kind": "Deployment", "name": "web", "controller": True}
    replica_set = live | {
        "kind": "ReplicaSet",
        "metadata": {"name": "web-a", "uid": "2", "ownerReferences": [owner]},
    }
    ksim.run(ksim.load(live, replica_set, node("a"), scenario(duration=60))).save(tmp_path)
    manifest["spec"]["template"]["spec"]["containers"][0]["image"] = image

    names = ksim.run(ksim.load(tmp_path / "input", manifest)).pods["name"]

    assert (not names.str.starts_with("web-a-").all()) == rolls_out
