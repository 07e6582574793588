"""YAML and JSON as people have them."""

import io
import json
import pickle
from pathlib import Path

import pytest
import yaml

import ksim
from tests.build import deployment, node, pod, scenario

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
    assert "at time 0 too" in ksim.load("in").warnings[0]


CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [[[[*a{n}]]]]\n" for n in range(600))
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "a: 1\n\tb: 2", "a.yaml:2: this is not valid YAML"),
        ("a.json", '{"a": 1,\n}', "a.json:2: this is not valid JSON"),
        ("a.yaml", CLEAN.encode("cp1252"), "a.yaml:5: this is not UTF-8 or UTF-16"),
        ("a.yaml", "kind: Pod\nname: {{ .Values.name }}", "a.yaml:2: .*helm template"),
        ("a.yaml", "a: !!python/object/apply:os.getcwd []", "a.yaml:1: the tag"),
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
