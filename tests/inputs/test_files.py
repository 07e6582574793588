"""YAML and JSON as people have them."""

import gzip
import io
import json
import pickle
import random
import re
import tarfile
from pathlib import Path

import pytest
import yaml

import ksim
from tests.build import container, deployment, node, pod, pool, scenario

CLEAN = """\
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels: {team: "café"}
spec:
  containers:
  - name: main
    resources:
      requests: {cpu: 500m, memory: 1k}
"""
AS_JSON = json.dumps(yaml.safe_load(CLEAN), indent=2, ensure_ascii=False)
VARIANTS = {
    "crlf.yaml": CLEAN.replace("\n", "\r\n").encode(),
    "bom.yaml": CLEAN.encode("utf-8-sig"),
    "powershell.yaml": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "bom.json": AS_JSON.encode("utf-8-sig"),
    "powershell.json": AS_JSON.encode("utf-16"),
    "tabs.json": AS_JSON.replace("  ", "\t"),
    "json-without-suffix": AS_JSON,
    "naïve 日本語.yml": CLEAN,
    "empty-documents.yaml": f"---\n# Source: chart/empty.yaml\n---\n{{}}\n---\n{CLEAN}...\n---\n",
    "helm-nulls.yaml": CLEAN + "      limits:\n  nodeSelector:\n  tolerations: null\n  schedulerName: ~\n",
    "numbers.yaml": CLEAN.replace("500m", "0.50").replace("1k", "1e3"),
    "same-key-twice.yaml": CLEAN + "kind: Pod\n",
    "merge-keys.yaml": "x: [&a {cpu: 500m, memory: 1}, &b {cpu: 9}]\n"
    + CLEAN.replace("{cpu: 500m, memory: 1k}", "{memory: 1k, <<: [*a, *b]}"),
    "kyaml.yaml": '---\n{apiVersion: "v1", kind: "Pod", # a comment\n'
    'metadata: {name: "web", labels: {team: "café",},},'
    'spec: {containers: [{name: "main", resources: {requests: {cpu: "0.5", memory: 1000,},},}],},}',
    "list.json": f'{{"kind": "List", "apiVersion": "v1", "items": [{AS_JSON}]}}',
    "jq-stream.json": f'{{"kind": "ConfigMap", "apiVersion": "v1"}}\n{AS_JSON}',
    "gzipped.json.gz": gzip.compress(AS_JSON.encode(), mtime=0),
    "gzipped.yaml.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "lower-case-list.json": f'{{"kind": "list", "items": [{AS_JSON}]}}',
    "flow.yaml": AS_JSON.replace('"500m"', "500m"),
    "tag-in-a-skipped-kind.yaml": f"kind: Secret\napiVersion: v1\ndata: !vault {{a: != }}\n---\n{CLEAN}",
    "redacted.yaml": f"{CLEAN}  hostAliases:\n  - ip: ***HIDDEN***\n",
    "helm-pull.yaml": f"Pulled: example.com/web:1\nDigest: sha256:01\n---\n{CLEAN}",
    "helm-dry-run.txt": "NAME: web\nLAST DEPLOYED: Mon: 9\nHOOKS:\nMANIFEST:\n---\n# Source: web/pod.yaml\n"
    f"{CLEAN}\nNOTES:\n1. Run: {{this\n",
    "cluster-info.json": f"{AS_JSON}\n==== START logs for container main of pod default/web ====\n".encode()
    + b'{"kind": "Node"}\n---\n\xff\x00==== END logs for container main of pod default/web ====\n',
    "typed-list.json": json.dumps(
        {"kind": "PodList", "apiVersion": "v1", "items": [dict(list(json.loads(AS_JSON).items())[2:])]}
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(write, name):
    (loaded,) = ksim.load(write(name, VARIANTS[name]), strict=True).objects
    assert loaded == ksim.load(write("clean.yaml", CLEAN)).objects[0]
    assert loaded.metadata.labels == {"team": "café"}
    assert loaded.spec.containers[0].resources.requests == {"cpu": 500, "memory": 1000}


@pytest.mark.parametrize(
    "text", ["on", "no", "True", "true", "1.10", "2", "007", "1e3", "12:30", "2025-01-31", ""]
)
def test_a_label_value_is_the_text_that_was_written(write, text):
    (loaded,) = ksim.load(write("pod.yaml", CLEAN.replace('{team: "café"}', f"\n    on: {text}"))).objects
    assert loaded.metadata.labels == {"on": text}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_large_json_file(write, encoding):
    padded = (AS_JSON + " " * 5 * 2**20).encode(encoding)
    assert ksim.load(write("a.json", padded)).objects == ksim.load(write("b.json", AS_JSON)).objects


def test_alike_neighbours_in_a_large_dump_keep_their_differences(write):
    dice = random.Random(0)

    def any_pod(number):
        labels = {key: dice.choice("xy") for key in dice.sample("abc", dice.randint(0, 2))}
        containers = [container(name, dice.choice([1, 2])) for name in "abc"[: dice.randint(1, 3)]]
        status = dice.choice(
            [None, {"conditions": [{"type": "Ready", "status": dice.choice(["True", "False"])}]}]
        )
        return pod(f"p{number}", labels=labels, containers=containers, status=status)

    text = json.dumps({"apiVersion": "v1", "items": [*map(any_pod, range(200))], "kind": "List"})
    small, large = write("small.json", text), write("large.json", text + " " * 2**22)
    assert ksim.load(large).objects == ksim.load(small).objects


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert [item.name for item in ksim.load("-").objects] == ["web"]


def test_an_empty_pipe_is_refused_though_there_is_other_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\n")))
    with pytest.raises(ksim.InputError, match="standard input: this is empty"):
        ksim.load(node("n"), "-")


def test_of_a_key_given_twice_a_manifest_keeps_the_last_and_warns(write):
    loaded = ksim.load(write("pod.yaml", CLEAN.replace("name: web", "name: web\n  name: api")))
    assert loaded.objects[0].name == "api"
    assert "name at pod.yaml:5" in loaded.warnings[0]


def test_a_folder_is_read_in_order_of_name_without_strays_or_saved_results(write):
    write("in/b/pod.json", json.dumps(pod("second")))
    write("in/a.yml", json.dumps(pod("first")))
    write("in/values.yaml", "replicaCount: 3")
    write("in/README.md", "# hello")
    write("in/.git/x.yaml", "{{")
    write("in/out/summary.json", "{}")
    write("in/out/input/objects.json", json.dumps(pod("saved")))
    loaded = ksim.load("in")
    assert [item.name for item in loaded.objects] == ["first", "second"]
    assert loaded.warnings == ("Files that hold no Kubernetes object are skipped: in/values.yaml.",)


def test_manifests_are_relative_to_their_scenario_lie_under_it_and_count_once(write):
    unnamed = pod("", metadata={"generateName": "job-"})
    write("in/shop.yaml", json.dumps([deployment("web", 2), unnamed]))
    write("in/what-if.yaml", json.dumps([deployment("web", 5), scenario(manifests=["shop.yaml", "."])]))
    for given in ("in/what-if.yaml", "in"):
        web, _ = ksim.load(given).objects
        assert web.spec.replicas == 5


def test_an_event_reads_its_manifests(write):
    write("in/v2.yaml", json.dumps(deployment("web", 7)))
    write("in/s.yaml", json.dumps(scenario(events=[{"at": 1, "do": "apply", "manifests": ["v2.yaml"]}])))
    assert ksim.load("in/s.yaml").spec.events[0].objects[0].spec.replicas == 7
    assert ksim.load("in").objects == ()
    assert len(ksim.load("in", "in/v2.yaml").objects) == 1


def test_nothing_in_a_folder_vanishes_in_silence(write):
    write("in/a.yaml", json.dumps(pod("twice", cpu=1)))
    write("in/b.yaml", json.dumps(pod("twice", cpu=2)))
    write("in/empty.yaml", "# to do")
    write("in/team/summary.json", "{}")
    write("in/team/pod.yaml", json.dumps(pod("own-summary")))
    write("elsewhere/pod.yaml", json.dumps(pod("linked")))
    Path("in/link").symlink_to("../elsewhere")
    Path("in/loop").symlink_to("..")
    loaded = ksim.load("in")
    assert [item.name for item in loaded.objects] == ["twice", "linked", "own-summary"]
    empty, twice = loaded.warnings
    assert "in/empty.yaml" in empty
    assert "Pod/twice in in/a.yaml and in/b.yaml" in twice


def test_a_support_bundle_is_read_as_a_folder_or_packed_and_its_paths_give_the_kinds(write):
    dumped = {"metadata": {"name": "web", "uid": "1"}, "spec": pod("web")["spec"]}
    write("bundle/cluster-resources/pods/default.json", json.dumps([dumped]))
    write("bundle/cluster-resources/crds.json", json.dumps({"items": [{"metadata": {}, "spec": {}}]}))
    with tarfile.open("bundle.tar.gz", "w:gz") as archive:
        archive.add("bundle")
    for given in ("bundle", "bundle.tar.gz"):
        loaded = ksim.load(given)
        assert [(item.kind, item.name) for item in loaded.objects] == [("Pod", "web")]
        assert "crds.json" in loaded.warnings[0]


def test_a_dump_may_have_an_older_api_version_and_a_manifest_may_not():
    old = deployment("web") | {"apiVersion": "extensions/v1beta1"}
    assert "older cluster" in ksim.load(old | {"metadata": {"name": "web", "uid": "1"}}).warnings[0]
    with pytest.raises(ksim.InputError, match="Write apps/v1"):
        ksim.load(old)


def test_the_pods_of_a_dump_without_nodes_are_scheduled_on_the_pools():
    dumped = pod("web", metadata={"uid": "1"}, status={"phase": "Running"}, nodeName="ip-10-0-0-1")
    loaded = ksim.load(dumped, scenario(nodePools=[pool()], duration="5m"))
    assert "lacks its nodes" in loaded.warnings[0]
    assert ksim.run(loaded).pods["phase"].to_list() == ["Running"]


def test_a_cluster_info_dump_says_what_it_lacks():
    controllers = {"apiVersion": "v1", "kind": "ReplicationControllerList", "items": []}
    assert "leaves out budgets" in ksim.load(node("n"), controllers).warnings[0]


def test_gzipped_files_have_one_limit_together(write, monkeypatch):
    monkeypatch.setattr("ksim.inputs.read.archives.UNPACKED_BYTES", len(CLEAN) + 10)
    files = [write(name, gzip.compress(CLEAN.encode())) for name in ("a.yaml.gz", "b.yaml.gz")]
    assert ksim.load(files[0]).objects
    with pytest.raises(ksim.InputError, match=r"b\.yaml\.gz.*unpacks to over"):
        ksim.load(files)


def test_a_kustomization_is_followed_if_it_only_lists_and_is_otherwise_refused(write):
    write("base/kustomization.yaml", "resources: [web.yaml]")
    write("base/web.yaml", json.dumps(deployment("web")))
    write("app/kustomization.yaml", "resources: [../base]")
    write("app/unlisted.yaml", json.dumps(deployment("old")))
    loaded = ksim.load("app")
    assert [item.name for item in loaded.objects] == ["web"]
    assert "app/unlisted.yaml" in loaded.warnings[0]
    write("base/kustomization.yaml", "resources: [web.yaml]\nnamePrefix: a-")
    with pytest.raises(ksim.InputError, match=r"`namePrefix`.*kubectl kustomize app "):
        ksim.load("app")


@pytest.mark.parametrize(("installed", "hook"), [(False, "pre-install"), (True, "post-upgrade")])
def test_only_the_hooks_of_an_install_or_of_an_upgrade_are_created(write, installed, hook):
    names = ("pre-install", "post-upgrade", "test", "pre-delete")
    hooks = [pod(name, metadata={"annotations": {"helm.sh/hook": name}}) for name in names]
    chart = write("chart.json", json.dumps([deployment("web"), *hooks]))
    loaded = ksim.load([deployment("web")] * installed, chart)
    assert [item.name for item in loaded.objects] == ["web", hook]
    assert "Pod/test" in loaded.warnings[0]


def test_a_chart_that_is_not_rendered_is_refused_with_the_command(write):
    write("chart/Chart.yaml", "name: web")
    write("chart/templates/pod.yaml", CLEAN.replace("web", '"{{ .Release.Name }}"'))
    with pytest.raises(ksim.InputError, match="helm template chart "):
        ksim.load("chart")


def test_a_large_number_as_helm_prints_it(write):
    text = "apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nmetadata: {name: a}\nvalue: 1.5e+06"
    assert ksim.load(write("a.yaml", text)).objects[0].value == 1_500_000


def test_a_label_that_is_set_keeps_its_text():
    (loaded,) = ksim.load(pod("web"), set="Pod/web.metadata.labels.version=1.30").objects
    assert loaded.metadata.labels == {"version": "1.30"}


@pytest.mark.parametrize(("memory", "meant"), [("512m", ["512Mi"]), ("1288490188800m", [])])
def test_a_few_thousandths_of_a_byte_get_a_warning(memory, meant):
    assert re.findall(r"\d+Mi", "".join(ksim.load(pod("web", memory=memory)).warnings)) == meant


CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [[[[*a{n}]]]]\n" for n in range(600))
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "a: 1\n\tb: 2", "a.yaml:2: this is not valid YAML"),
        ("a.json", '{"a": 1,\n}', "a.json:2: this is not valid JSON"),
        ("a.yaml", CLEAN.encode("cp1252"), "a.yaml:5: this is not UTF-8 or UTF-16"),
        ("a.yaml", "kind: Pod\nname: {{ .Values.name }}", "a.yaml:2: .*helm template"),
        ("a.yaml", CLEAN + "a: !!python/object/apply:os.getcwd []", "a.yaml:1: Pod/web: the tag"),
        ("a.json", '{"selfLink": "/api/v1/nodes", "Items": []}', "old kubectl"),
        ("top.txt", "NAME CPU(cores) MEMORY(bytes)\nweb 1m 1Mi", "--set usage="),
        ("a.json", "", "a.json: this is empty"),
        ("a.json.gz", gzip.compress(AS_JSON.encode(), mtime=0)[:-20], "cut short"),
        ("a.txt", "{}\n==== START logs for container a of pod b/c ====\n", "a.txt:2: .*cut short"),
        ("a.yaml", "kind: List\nItems: [{kind: Pod}]", "has no `items`"),
        ("a.yaml", CLEAN.replace("v1", "core/v1"), "Write v1"),
        ("a.yaml", "a: &a [*a]", "a.yaml:1: no anchor"),
        ("a.yaml", "# nothing\n", "a.yaml: this holds no object"),
        ("a.yaml", "just words", "a.yaml:1: this is not a Kubernetes object"),
        ("a.yaml", "kind: Scenario\nseed: 1\nseed: 2", "a.yaml:3: Scenario: the key 'seed' is given twice"),
        ("a.json", '{"kind": "Scenario", "seed": 1, "seed": 2}', "the key 'seed' is given twice"),
        (
            "a.yaml",
            "kind: Scenario\nmanifests: [b.yaml]",
            "a.yaml:2: Scenario, manifests.0: there is no file",
        ),
        pytest.param("a.yaml", CHAIN + "a600: *a599", "nested more than", id="deep aliases"),
        pytest.param("a.yaml", BOMB, "aliases expand", id="alias bomb"),
        pytest.param("a.yaml", "a: " + "[" * 10**5, "nest", id="deep YAML"),
        pytest.param("a.json", "[" * 10**5, "nested more than", id="deep JSON"),
        pytest.param(
            "a.json", '{"kind": "Scenario", "a": ' + "[" * 500 + "]" * 500 + "}", "nested more", id="500"
        ),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(write, name, content, message):
    with pytest.raises(ksim.InputError, match=message):
        ksim.load(write(name, content))


def test_a_file_over_the_limit_is_refused_unread(write):
    with Path(write("huge.json", "")).open("wb") as file:
        file.truncate(5 * 2**30)
    with pytest.raises(ksim.InputError, match="over 4 GiB"):
        ksim.load("huge.json")


@pytest.mark.parametrize(("name", "text", "line"), [("a.yaml", CLEAN, 10), ("a.json", AS_JSON, 15)])
def test_an_error_names_file_line_object_and_field(write, name, text, line):
    with pytest.raises(ksim.InputError) as caught:
        ksim.load(write(name, text.replace("500m", "lots")))
    assert str(caught.value).startswith(f"{name}:{line}: Pod/web, spec.containers.main.resources.requests")
    assert "'lots' is not a quantity" in str(caught.value)


def test_a_component_can_place_a_late_error_without_the_files(write):
    write("a.yaml", f"{json.dumps(node('n'))}\n---\n{CLEAN}---\nkind: Scenario\nduration: 1h\n")
    write(
        "b.yaml",
        "kind: Scenario\nevents:\n- {at: 1, do: fail, nodes: n}\n- at: 2\n  name: x\n  do: fail\n  nodes: m",
    )
    loaded = pickle.loads(pickle.dumps(ksim.load("a.yaml", "b.yaml")))
    Path("a.yaml").unlink()
    assert (
        str(loaded.error(loaded.objects[1], "no.", "metadata.labels"))
        == "a.yaml:7: Pod/web, metadata.labels: no."
    )
    assert str(loaded.error(("events", 1, "nodes"), "no.")) == "b.yaml:7: Scenario, events.x.nodes: no."
    assert str(loaded.error("duration", "no.")) == "a.yaml:15: Scenario, duration: no."
