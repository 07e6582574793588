"""Bad input, warnings and limits."""

import contextlib
import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ksim
from ksim.inputs.read import trees
from tests.build import (
    applied,
    budget,
    container,
    deployment,
    job,
    node,
    pod,
    pool,
    priority_class,
    scenario,
    template,
)

WEB = deployment("web")
STREAM = {"name": "work", "rate": "1/s", "count": 3, "template": {"kind": "Pod", **template()}}


def custom(api_version, kind, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, **fields}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (scenario(nodePool=[]), "Did you mean 'nodePools'"),
        (scenario(nodePools=[pool(), pool()]), "two items of `nodePools` are named 'main'"),
        (scenario(arrivals=[STREAM | {"rate": 20}]), "Scenario, arrivals.work.rate: 20 is not a rate"),
        (scenario(arrivals=[STREAM | {"count": None}]), "never ends"),
        (scenario(events=[{"after": "x", "do": "fail", "nodes": "a"}]), "no event is named 'x'"),
        (scenario(events=[{"name": "x", "after": "x", "do": "fail", "nodes": "a"}]), "wait for each other"),
        (scenario(events=[{"at": 1, "do": "fail", "nodes": {"pool": "x"}}]), "no pool is named 'x'"),
        (scenario(events=[applied(1, deployment("a", -1))]), "Deployment/a, spec.replicas"),
        (scenario(behaviors=[{"match": {"owner": "Deployment/wep"}}]), "Did you mean 'Deployment/web'"),
        (scenario(behaviors=[{"match": {"container": "mian"}}]), "Did you mean 'main'"),
        (scenario(behaviors=[{"match": {"namespace": "shop"}}]), "no pod is in the namespace 'shop'"),
        (
            scenario(expect=[{"metric": "pods.count", "match": {"owner": "Job/x"}, "max": 0}]),
            "the owner Job/x",
        ),
        (
            scenario(expect=[{"metric": "pods.count", "match": {"priorityClass": "x"}, "max": 0}]),
            "PriorityClass",
        ),
        (pod("a", priorityClassName="high"), "Pod/a, spec.priorityClassName: the input has no PriorityClass"),
        ([priority_class(name, 1, globalDefault=True) for name in "ab"], "can be only one"),
        (WEB | {"apiVersion": "extensions/v1beta1"}, "Write apps/v1"),
        (WEB | {"apiVersion": None}, "Write `apiVersion: apps/v1`"),
        (budget("web") | {"apiVersion": "policy/v1beta1"}, "Write policy/v1"),
        (WEB | {"kind": "Deploymnet"}, "Did you mean 'Deployment'"),
        (WEB | {"metadata": {}}, "metadata.name: this field is required"),
        (scenario(nodePools=[pool(count=600_000)]), "nodes, and the limit"),
        (deployment("a", 10**9), "pods at once, and the limit"),
        (scenario(events=[{"at": 1, "do": "scale", "target": "Deployment/web", "replicas": 10**9}]), "limit"),
        (scenario(duration="30d", arrivals=[STREAM | {"count": None, "rate": "1000/s"}]), "arriving pods"),
        (scenario(duration="30d", events=[{"every": "1ms", "do": "fail", "nodes": "a"}]), "repeats"),
        (scenario(metadata={"a": object()}), "only what YAML can hold"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ksim.InputError, match=message):
        ksim.load(WEB, given)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (custom("karpenter.sh/v1alpha1", "NodeOverlay"), "Karpenter"),
        (custom("apps.kruise.io/v1alpha1", "CloneSet", spec={"template": template()}), "would make pods"),
        (custom("example.com/v1", "Database", spec={"cluster": {"replicas": 3}}), "would make pods"),
        (custom("resource.k8s.io/v1", "ResourceClaim"), "dynamic resource allocation"),
        (pod("x", resourceClaims=[{"name": "gpu"}]), "resourceClaims"),
        (pod("x", metadata={"uid": "1"}, resourceClaims=[{"name": "gpu"}]), "resourceClaims"),
        (deployment("x", pods=template(priorityClassName="high")), "no PriorityClass 'high'"),
        (deployment("x", replica=3), "should be `replicas`"),
        (deployment("x", nodeSelector={"a": "b"}), "belongs in the pod's `spec`"),
        (pod("x", containers=[container(requests={"cpu": 1})]), "belongs under `resources`"),
    ],
)
def test_what_would_change_the_outcome_gets_one_warning_which_strict_makes_an_error(given, words):
    twin = given | {"metadata": given["metadata"] | {"name": "y"}}
    (warning,) = ksim.load(given, twin).warnings
    assert words in warning
    assert f"{given['kind']}/x" in warning
    with pytest.raises(ksim.InputError, match=words):
        ksim.load(given, strict=True)


def test_an_expectation_on_events_may_name_an_object_that_owns_no_pod():
    def expecting(owner):
        return scenario(expect=[{"metric": "events.count", "match": {"owner": owner}, "max": 0}])

    assert ksim.load(budget("web"), expecting("PodDisruptionBudget/web")).spec.expect
    with pytest.raises(ksim.InputError, match="PodDisruptionBudget/wep"):
        ksim.load(budget("web"), expecting("PodDisruptionBudget/wep"))


def test_a_dumped_pod_vouches_for_its_priority_class():
    dumped = pod("a", metadata={"uid": "1"}, priorityClassName="high", priority=9)
    assert ksim.load(dumped, deployment("web", pods=template(priorityClassName="high"))).warnings == ()


def test_kinds_with_no_bearing_are_skipped_in_silence():
    kinds = ["ConfigMap", "Secret", "ServiceAccount", "Endpoints", "PodTemplate", "Event", "Binding"]
    others = [custom("apps/v1", "ControllerRevision"), custom("cert-manager.io/v1", "Certificate", spec={})]
    assert ksim.load([custom("v1", kind) for kind in kinds], others, strict=True).objects == ()


def test_the_priority_expanders_config_map_is_kept():
    given = custom("v1", "ConfigMap", data={"priorities": "10: [a]"})
    given["metadata"]["name"] = "cluster-autoscaler-priority-expander"
    assert ksim.load(given).objects[0].data == {"priorities": "10: [a]"}


def test_alike_pods_of_a_dump_share_one_spec():
    def dumped(name, node, cpu):
        volumes = [{"name": f"kube-api-access-{name}", "projected": {}}]
        return pod(name, cpu, metadata={"uid": name}, nodeName=node, volumes=volumes)

    a, b, c = ksim.load(dumped("a", "n1", 1), dumped("b", "n2", 1), dumped("c", "n2", 2)).objects
    assert a.spec is b.spec
    assert [(one.name, one.node_name) for one in (a, b, c)] == [("a", "n1"), ("b", "n2"), ("c", "n2")]
    assert c.spec.containers[0].resources.requests == {"cpu": 2000}


SELECTOR = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}
WHOLE = [
    deployment("web", strategy={"rollingUpdate": {"maxSurge": 1}}, selector=SELECTOR),
    job("once", parallelism=2),
    pod(
        "dumped", metadata={"uid": "1"}, status={"phase": "Running"}, volumes=[{"name": "a", "emptyDir": {}}]
    ),
    node("n"),
    budget("web", minAvailable="50%"),
    scenario(
        duration="1h",
        manifests=[],
        nodePools=[pool(autoscale={"max": 3})],
        arrivals=[
            STREAM | {"template": {"kind": "Pod", **template(cpu={"choice": [1, 2], "weights": [1, 2]})}}
        ],
        behaviors=[
            {"runtime": {"lognormal": {"median": "1m", "sigma": 1}}, "cpu": {"ramp": {"0s": 1}, "repeat": 9}}
        ],
        patches=[{"match": {"labels": {}}, "set": {"containers.*.resources.requests.cpu": "50%"}}],
        events=[
            applied(1, pod("late")),
            {"at": 1, "do": "taint", "nodes": {"count": 1}, "taint": "a:NoExecute"},
        ],
        expect=[{"metric": "ready.min", "match": {"owner": "Deployment/web"}, "min": 1}],
    ),
]
ODD_VALUES = [None, True, -1, 0, 1e-320, 1e308, 10**400, float("nan"), "", "x", "\0", "\ud800", "50%", "a/b"]
ODD_VALUES += [[], [None], [[]], ["x"], [{}], {}, {"": None}, {"choice": []}, {"choice": [{}]}, {"file": 1}]


def paths(tree, path=()):
    yield path
    if isinstance(tree, dict | list):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from paths(child, (*path, key))


def test_the_input_that_is_mutated_below_is_valid_and_is_left_as_it_was():
    given = copy.deepcopy(WHOLE)
    assert len(ksim.load(given, strict=True).objects) == 5
    assert given == WHOLE


@settings(max_examples=200)
@given(st.sampled_from(list(paths(WHOLE))[1:]), st.sampled_from(ODD_VALUES))
def test_any_value_anywhere_loads_or_is_an_input_error(path, value):
    with contextlib.suppress(ksim.InputError):
        assert isinstance(ksim.load(trees.put(WHOLE, path, value)), ksim.Scenario)
