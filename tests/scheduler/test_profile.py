"""KubeSchedulerConfiguration: what it changes, what is refused, and what gets a warning."""

import pytest

import ksim
from tests.build import by_name, node, pod, run
from tests.scheduler.parts import config, explain, named, with_args

HALF_FULL = [node("busy"), node("idle"), pod("resident", 2, "8Gi", nodeName="busy")]
PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
STEPS = {
    "preEnqueue": "SchedulingGates DynamicResources DefaultPreemption",
    "queueSort": "PrioritySort",
    "preFilter": "NodeAffinity NodePorts NodeResourcesFit VolumeRestrictions NodeVolumeLimits VolumeBinding "
    "VolumeZone PodTopologySpread InterPodAffinity DynamicResources",
    "filter": "NodeUnschedulable NodeName TaintToleration NodeAffinity NodePorts NodeResourcesFit "
    "VolumeRestrictions NodeVolumeLimits VolumeBinding VolumeZone PodTopologySpread InterPodAffinity "
    "DynamicResources",
    "postFilter": "DynamicResources DefaultPreemption",
    "preScore": "TaintToleration NodeAffinity NodeResourcesFit VolumeBinding PodTopologySpread "
    "InterPodAffinity NodeResourcesBalancedAllocation",
    "score": "TaintToleration NodeAffinity NodeResourcesFit VolumeBinding PodTopologySpread InterPodAffinity "
    "NodeResourcesBalancedAllocation ImageLocality",
    "reserve": "VolumeBinding DynamicResources",
    "preBind": "VolumeBinding DynamicResources",
    "bind": "DefaultBinder",
}
WEIGHTS = {"TaintToleration": 3, "NodeAffinity": 2, "PodTopologySpread": 2, "InterPodAffinity": 2}
BOTH = [{"name": "cpu", "weight": 1}, {"name": "memory", "weight": 1}]
DEFAULT_ARGS = {
    "DefaultPreemption": {"minCandidateNodesAbsolute": 100, "minCandidateNodesPercentage": 10},
    "DynamicResources": {"filterTimeout": "10s"},
    "InterPodAffinity": {"hardPodAffinityWeight": 1, "ignorePreferredTermsOfExistingPods": False},
    "NodeAffinity": {},
    "NodeResourcesBalancedAllocation": {"resources": BOTH},
    "NodeResourcesFit": {"scoringStrategy": {"resources": BOTH, "type": "LeastAllocated"}},
    "PodTopologySpread": {"defaultingType": "System"},
    "VolumeBinding": {"bindTimeoutSeconds": 600},
}


def weighted(names):
    return {
        "enabled": [{"name": name, "weight": WEIGHTS.get(name, 0)} for name in dict.fromkeys(names.split())]
    }


def scores(*objects):
    return explain("p", *HALF_FULL, pod("p", 1, "4Gi"), *objects).scores


@pytest.mark.parametrize(
    "plugins",
    [
        {"multiPoint": weighted(" ".join(STEPS.values()))} | {point: {} for point in STEPS},
        {"multiPoint": {"disabled": named("*")}} | {point: weighted(names) for point, names in STEPS.items()},
        {"multiPoint": {"disabled": named("EBSLimits", "SelectorSpread")}, "permit": None},
    ],
    ids=["as kube-scheduler writes it", "point by point", "from an older release"],
)
def test_the_defaults_spelt_out_change_nothing(plugins):
    args = [
        {
            "name": name,
            "args": {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": f"{name}Args", **given},
        }
        for name, given in DEFAULT_ARGS.items()
    ]
    given = config(
        {"schedulerName": "default-scheduler", "plugins": plugins, "pluginConfig": args},
        leaderElection={"leaderElect": True, "leaseDuration": "15s", "resourceName": "kube-scheduler"},
        clientConnection={"kubeconfig": "/etc/kubernetes/scheduler.conf", "qps": 50, "burst": 100},
        enableProfiling=True,
        enableContentionProfiling=True,
        parallelism=16,
        percentageOfNodesToScore=0,
    )

    assert scores(given) == scores()
    assert run(given, node("a"), pod("p")).summary["warnings"] == []


@pytest.mark.parametrize(
    ("plugins", "fit"),
    [
        ({}, 75),
        ({"multiPoint": {"enabled": [{"name": "NodeResourcesFit", "weight": 4}]}}, 300),
        ({"score": {"enabled": [{"name": "NodeResourcesFit", "weight": 2}]}}, 150),
        ({"score": {"disabled": named("*"), "enabled": named("NodeResourcesFit")}}, 75),
        ({"score": {"disabled": named("NodeResourcesFit")}}, None),
    ],
)
def test_a_score_is_weighted_or_switched_off(plugins, fit):
    assert scores(config({"plugins": plugins}))["idle"].get("NodeResourcesFit") == fit


def test_each_pod_gets_the_profile_that_it_names():
    given = config({}, {"schedulerName": "packer", "pluginConfig": [PACKING]})

    result = run(given, *HALF_FULL, pod("packed", 1, "4Gi", schedulerName="packer"), pod("spread", 1, "4Gi"))

    assert by_name(result, "node") == {"resident": "busy", "packed": "busy", "spread": "idle"}


@pytest.mark.parametrize(
    ("given", "name"), [([], "packer"), ([config({"schedulerName": "packer"})], "default-scheduler")]
)
def test_a_pod_whose_scheduler_is_not_running_waits_and_is_told_why(given, name):
    objects = [*given, node("a"), pod("p", **({} if given else {"schedulerName": name}))]

    result = run(*objects)

    assert by_name(result, "node") == {"p": None}
    assert f"{name!r}, which is not running" in result.summary["warnings"][0]
    assert f"{name!r}, which is not running" in explain("p", *objects).status


def plugins(**points):
    return config({"plugins": points})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (plugins(score={"enabled": named("NodeResourceFit")}), "Did you mean 'NodeResourcesFit'"),
        (plugins(multiPoint={"disabled": named("ImageLocalty")}), "Did you mean 'ImageLocality'"),
        (plugins(scores={}), "Did you mean 'score'"),
        (plugins(score={"enabled": named("NodePorts")}), "NodePorts has no score step"),
        (plugins(filter={"enabled": named("ImageLocality")}), "ImageLocality has no filter step"),
        (plugins(queueSort={"enabled": named("FIFO")}), "PrioritySort and FIFO are. Disable"),
        (plugins(multiPoint={"disabled": named("*")}), "none is. Enable PrioritySort"),
        (with_args("NodeResourcesFitt"), "Did you mean 'NodeResourcesFit'"),
        (with_args("NodeResourcesFit", scoringStratgy={}), "Did you mean 'scoringStrategy'"),
        (with_args("NodeResourcesFit", scoringStrategy={"type": "MostAlocated"}), "mean 'MostAllocated'"),
        (with_args("NodeResourcesFit", scoringStrategy={"type": "RequestedToCapacityRatio"}), "`shape`"),
        (with_args("InterPodAffinity", hardPodAffinityWeight=101), "hardPodAffinityWeight"),
        (
            with_args(
                "NodeAffinity",
                addedAffinity={
                    "requiredDuringSchedulingIgnoredDuringExecution": {
                        "nodeSelectorTerms": [{"matchExpressions": [{"key": "k", "operator": "Exist"}]}]
                    }
                },
            ),
            "Did you mean 'Exists'",
        ),
        (with_args("NodeAffinity", addedAffinity={"requiredDuringScheduling": {}}), "Did you mean 'required"),
        (config({"pluginConfig": [PACKING, PACKING]}), "configured twice"),
        (config({}, {}), "same schedulerName"),
        (config(percentageOfNodesToScore=101), "percentageOfNodesToScore"),
        (config(podInitialBackoffSeconds=20), "podMaxBackoffSeconds"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_the_nearest_name(given, words):
    with pytest.raises(ksim.InputError) as error:
        run(given, node("a"))

    assert "KubeSchedulerConfiguration" in str(error.value)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"preemption": "DefaultPremption"}, "Did you mean 'DefaultPreemption'"),
        ({"queueSort": "NodePorts"}, "NodePorts is no queue order"),
        ({"tieBreak": "fix"}, "fixed"),
    ],
)
def test_a_mistake_in_the_scenario_is_refused(settings, words):
    with pytest.raises(ksim.InputError, match=words):
        run(node("a"), scheduler=settings)


def named_object(version, kind, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, **fields}


FIFO_ONLY = {"enabled": named("FIFO"), "disabled": named("*")}
DISK = {"awsElasticBlockStore": {"volumeID": "vol-1"}}


@pytest.mark.parametrize(
    ("given", "word"),
    [
        (config(extenders=[{"urlPrefix": "http://127.0.0.1", "filterVerb": "filter"}]), "extenders"),
        (config(percentageOfNodeToScore=10), "percentageOfNodeToScore"),
        (config({}, {"schedulerName": "b", "plugins": {"queueSort": FIFO_ONLY}}), "queue order"),
        (with_args("VolumeBinding", shape=[{"utilization": 0, "score": 0}]), "shape"),
        (pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "x"}]), "resourceClaims"),
        (pod("p", volumes=[{"name": "data", **DISK}]), "awsElasticBlockStore"),
        (named_object("storage.k8s.io/v1", "CSIStorageCapacity"), "CSIStorageCapacity"),
        (named_object("resource.k8s.io/v1", "ResourceSlice"), "ResourceSlice"),
    ],
)
def test_what_is_not_modelled_gets_one_warning(given, word):
    [warning] = run(given, node("a")).summary["warnings"]

    assert word in warning
