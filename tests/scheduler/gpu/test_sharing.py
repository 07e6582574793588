import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ksim
from tests import build

GPU = "nvidia.com/gpu"
MILLI = "alibabacloud.com/gpu-milli"
CLASSES = [build.priority_class("low", 1, globalDefault=True), build.priority_class("high", 9)]
HIGH = {"priorityClassName": "high"}


def pod(name, gpus, cpu=1, metadata=None, **spec):
    annotations = {MILLI: str(round(gpus * 1000))} if 0 < gpus < 1 else {}
    metadata = {"annotations": annotations, **(metadata or {})}
    return build.pod(name, cpu, limits={GPU: 1 if annotations else gpus}, metadata=metadata, **spec)


def run(nodes, timeline, *objects, scheduler=None, duration=1000, **fields):
    return build.run(
        *CLASSES,
        *objects,
        *(build.node(name, cpu=16, extra={GPU: gpus}) for name, gpus in nodes.items()),
        events=[build.applied(at, *pods) for at, pods in timeline.items()],
        scheduler={"gpuSharing": True, **(scheduler or {})},
        duration=duration,
        **fields,
    )


def in_turn(*needs):
    return {at: [pod(f"p{at}", gpus)] for at, gpus in enumerate(needs)}


def placed(result):
    return result.pods["scheduled"].is_not_null().to_list()


def lasts(name, seconds):
    return {"match": {"owner": f"Pod/{name}"}, "runtime": seconds}


@pytest.mark.parametrize(
    ("needs", "fits"),
    [
        pytest.param([0.5, 0.5, 0.5, 0.5, 0.1], [True] * 4 + [False], id="two to a GPU"),
        pytest.param([0.6, 0.6, 0.6, 0.4], [True, True, False, True], id="room is not pooled"),
        pytest.param([0.1, 2, 1, 1], [True, False, True, False], id="whole pods need idle GPUs"),
        pytest.param([0.5, 0.7, 0.3, 0.5], [True] * 4, id="the fullest GPU is taken"),
        pytest.param([2, 0.1, 0], [True, False, True], id="a whole GPU is not shared"),
    ],
)
def test_a_pod_needs_its_room_on_one_device(needs, fits):
    assert placed(run({"a": 2}, in_turn(*needs))) == fits


def test_without_the_setting_a_part_takes_a_whole_gpu():
    assert placed(run({"a": 1}, in_turn(0.5, 0.5), scheduler={"gpuSharing": False})) == [True, False]


@pytest.mark.parametrize("point", ["multiPoint", "filter"])
def test_a_profile_that_lists_its_plugins_must_list_gpu_share(point):
    def listing(*names):
        enabled = [{"name": name} for name in names + ("PrioritySort",) * (point == "multiPoint")]
        return {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [{"plugins": {point: {"disabled": [{"name": "*"}], "enabled": enabled}}}],
        }

    with pytest.raises(ksim.InputError, match="Enable GpuShare"):
        run({"a": 1}, {}, listing("NodeResourcesFit"))
    result = run({"a": 1}, in_turn(0.4, 0.4, 0.4), listing("NodeResourcesFit", "GpuShare"))
    assert placed(result) == [True, True, False]


def test_pods_stay_on_their_devices():
    timeline = in_turn(0.5, 0.5, 0.5) | {20: [pod("whole", 1)]}

    result = run({"a": 2}, timeline, behaviors=[lasts("p0", 10), lasts("p2", 98)])

    assert build.by_name(result, "scheduled")["whole"] == 100


def test_results_count_a_shared_gpu_as_its_part():
    timeline = in_turn(0.25, 0.5) | {100: [pod("urgent", 0.4, **HIGH)]}

    result = run({"a": 1}, timeline, behaviors=[{"runtime": "1d"}])

    assert result.pods[f"{GPU}_request"].to_list() == [0.25, 0.5, 0.4]
    assert result.metric(f"{GPU}_requested.max") == 0.75
    assert result.jobs["lost_gpu_seconds"].to_list() == [0, 0.5 * (99 + 30), 0]


@pytest.mark.parametrize("policy", ["DefaultPreemption", "LeastLostWork", "Random", "FitGpp"])
def test_victims_make_room_on_one_device(policy):
    """The GPUs hold p0 with p1, and p2 with `kept`. Evicting p2 frees enough in total, but not on its GPU."""
    timeline = in_turn(0.5, 0.4, 0.3) | {3: [pod("kept", 0.4, **HIGH)], 9: [pod("urgent", 0.7, **HIGH)]}

    result = run({"a": 2}, timeline, scheduler={"preemption": policy})

    assert result.pods.filter(reason="Preempted")["name"].to_list() == ["p0", "p1"]
    assert build.by_name(result, "scheduled")["urgent"] == 39


def test_no_one_takes_the_device_that_a_nominated_pod_waits_for():
    """`urgent` needs the victim's 400 and the 300 beside them, on the fullest GPU for `small`."""
    timeline = {
        0: [pod("x", 0.3, **HIGH)],
        1: [pod("victim", 0.4)],
        2: [pod("y", 0.5, **HIGH)],
        10: [pod("urgent", 0.6, **HIGH)],
        20: [pod("small", 0.2)],
    }

    scheduled = build.by_name(run({"a": 2}, timeline), "scheduled")

    assert (scheduled["small"], scheduled["urgent"]) == (20, 40)


def test_a_kubelet_admits_a_pod_with_a_node_name_by_device():
    timeline = {at: [pod(f"p{at}", gpus, nodeName="a")] for at, gpus in enumerate([0.4, 0.4, 0.4, 1, 0.2])}

    assert run({"a": 1}, timeline).pods["phase"].to_list() == ["Running"] * 2 + ["Failed"] * 2 + ["Running"]


def test_the_autoscaler_packs_by_device():
    """Pooled, six pods of 0.6 would fit two nodes, and taken whole, twelve pods would need six."""
    pods = [pod(f"p{number}", gpus) for number, gpus in enumerate([0.6] * 6 + [0.3] * 6)]
    pools = [build.pool(count=0, cpu=16, extra={GPU: 2}, autoscale={"min": 0, "max": 9})]

    result = run({}, {}, *pods, nodePools=pools, duration=500)

    assert all(placed(result))
    assert len(result.nodes) == 3


@pytest.mark.parametrize(("gpus", "nodes_left"), [(0.3, 1), (0.45, 2)])
def test_the_autoscaler_moves_a_pod_only_to_a_device_with_room(gpus, nodes_left):
    pools = [build.pool(count=2, cpu=16, extra={GPU: 2}, autoscale={"min": 0, "max": 2})]
    movable = {
        "annotations": {
            MILLI: str(round(gpus * 1000)),
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        }
    }
    pods = [
        *(pod(name, 0.6, nodeName="main-0") for name in "xy"),
        pod("z", gpus, metadata=movable, nodeName="main-1"),
    ]

    result = run({}, {}, *pods, nodePools=pools, duration="1h")

    assert result.nodes["removed"].null_count() == nodes_left


def test_the_pods_of_a_dump_share():
    dumped = [
        pod(f"d{number}", 0.3, metadata={"uid": f"u{number}"}, nodeName="a", status={"phase": "Running"})
        for number in range(3)
    ]

    assert placed(run({"a": 2}, in_turn(1, 0.1, 0.1), *dumped)) == [True] * 5 + [False]


@pytest.mark.parametrize(("milli", "gpus"), [("0.5", 1), ("1500", 1), ("0", 1), ("500", 2), ("500", 0)])
def test_an_annotation_that_cannot_apply_is_warned_of(milli, gpus):
    result = run({"a": 2}, {}, pod("odd", gpus, metadata={"annotations": {MILLI: milli}}))

    assert [warning for warning in result.summary["warnings"] if MILLI in warning and milli in warning]


def test_a_trace_keeps_its_parts_and_its_models(tmp_path):
    log = tmp_path / "jobs.csv"
    log.write_text("arrival,gpu,gpuModels\n0,0.5,T4\n1,0.5,T4|P100\n2,0.5,T4\n3,0.5,\n")
    pools = [
        build.pool(model.lower(), extra={GPU: 1}, labels={"nvidia.com/gpu.product": model})
        for model in ("T4", "A10")
    ]
    stream = {"name": "log", "trace": {"format": "csv", "file": str(log)}}

    result = run({}, {}, nodePools=pools, arrivals=[stream])

    assert result.pods["node"].to_list() == ["t4-0", "t4-0", None, "a10-0"]


def test_fragmentation_is_the_free_gpu_that_a_typical_pod_cannot_use():
    timeline = {0: [pod("p0", 0.7)], 100: [pod("p1", 0.2)], 200: [pod("p2", 2)], 300: [pod("p3", 0)]}

    metrics = run({"a": 2}, timeline).metrics

    # With 0.3 and 1 free, the four kinds cannot use 0.3, 0, 1.3 and 1.3. With 0.1 and 1: 0.1, 0.1, 1.1, 1.1.
    at = dict(metrics.select("time", "gpu_fragmented").iter_rows())
    assert (at[50], at[500]) == pytest.approx((2.9 / 4, 2.4 / 4))


class Auditor(ksim.Plugin):
    """Fails if a GPU is overfilled, by the pods' own annotations and devices."""

    def post_bind(self, pod, node):
        held = [0] * node.allocatable[GPU]
        for one in node.pods:
            assert len(set(one.devices)) == one.requests[GPU]
            for device in one.devices:
                held[device] += int(one.annotations.get(MILLI, 1000))
        assert max(held) <= 1000


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from([0.2, 0.45, 0.7, 1, 2]), st.booleans()), min_size=12, max_size=20),
    st.sampled_from(["DefaultPreemption", "Random", "BoundedLoss"]),
)
def test_no_gpu_is_overfilled_and_every_pod_gets_its_turn(jobs, policy):
    timeline = {
        7 * at: [pod(f"p{at}", gpus, **(HIGH if urgent else {}))] for at, (gpus, urgent) in enumerate(jobs)
    }
    behaviors = [{"runtime": {"uniform": {"min": 20, "max": 200}}}]

    result = run(
        {"a": 2, "b": 3},
        timeline,
        scheduler={"preemption": policy},
        behaviors=behaviors,
        duration=None,
        plugins=[Auditor],
    )

    assert result.pods.filter(pl.col("ended").is_null()).is_empty()


def test_a_sharing_pod_is_told_which_resource_it_lacks():
    events = run({"a": 1}, {0: [pod("large", 0.5, cpu=32)]}).events

    assert events["message"][0].startswith("0/1 nodes are available: 1 Insufficient cpu. ")
