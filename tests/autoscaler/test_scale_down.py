"""A node that is unneeded from 0 has been so for 10 minutes at 600, and goes 5 s later."""

import pytest

import ksim
from tests.autoscaler.parts import app, bought, events, removals, said, scaled_pool
from tests.build import applied, budget, job, pod, pool, priority_class, run, scenario, template, workload

PREFIX = "cluster-autoscaler.kubernetes.io/"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def with_spare_node(*objects, events=(), **fields):
    """The objects start on main-0, and from 1 s on a fixed node has room for them."""
    pools = [scaled_pool(count=1), pool("fixed", 0)]
    later = [{"at": 1, "do": "add", "nodes": {"pool": "fixed", "count": 1}}, *events]
    return run(*objects, nodePools=pools, events=later, **fields)


def causes(result):
    return [message.partition(":")[0] for message in said(result, "NoScaleDown")]


def test_an_idle_node_goes_after_10_minutes():
    result = run(nodePools=[scaled_pool(count=3, least=1)])
    assert removals(result) == [605, 605]
    assert causes(result) == ["NodeGroupMinSizeReached"]


def test_the_wait_starts_again_after_a_busy_spell():
    later = [applied(300, pod("busy", cpu=3))]
    result = run(nodePools=[scaled_pool(count=1)], events=later, behaviors=[{"runtime": "95s"}])
    assert removals(result) == [400 + 605]


def test_a_scale_up_anywhere_holds_back_all_scale_down():
    pools = [scaled_pool("idle", 1), scaled_pool("big", cpu=16)]
    result = run(nodePools=pools, events=[applied(495, app(cpu=12))])
    assert bought(result) == [("big", 590)]
    assert removals(result) == [500 + 600 + 5]


def test_a_node_that_is_not_ready_goes_after_20_minutes():
    result = run(
        nodePools=[scaled_pool(count=1), pool("fixed")], events=[{"at": 0, "do": "fail", "nodes": "main-0"}]
    )
    assert removals(result) == [1205]


def test_a_dead_node_goes_although_its_pods_are_stuck_terminating():
    result = with_spare_node(app(cpu=3), events=[{"at": 10, "do": "fail", "nodes": "main-0"}])
    evicted = result.pods["terminating"].min()
    unneeded = (evicted + 30 + 30 + 30) // 10 * 10 + 10
    assert removals(result) == [unneeded + 1205]


def test_a_drain_waits_for_the_pods_to_stop():
    result = with_spare_node(app(), behaviors=[{"shutdown": "12s"}])

    # At 0 there is no other node, so the next look is at 300.
    assert result.pods.sort("created").select("node", "terminating").rows() == [
        ("main-0", 905),
        ("fixed-0", None),
    ]
    assert removals(result) == [905 + 15]
    assert causes(result) == ["NoPlaceToMovePods"]


def test_the_grace_period_is_capped():
    result = with_spare_node(app(terminationGracePeriodSeconds=3600))
    assert removals(result) == [905 + 600]


def in_kube_system(obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": "kube-system"}}


def owned_by_operator():
    owner = {"apiVersion": "example.com/v1", "kind": "Database", "name": "db", "uid": "1", "controller": True}
    return pod(
        "db-0", metadata={"uid": "2", "ownerReferences": [owner]}, nodeName="main-0", restartPolicy="Always"
    )


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([app(cpu=2)], "NotUnderutilized"),
        ([app(memory="9Gi")], "NotUnderutilized"),
        ([pod("bare")], "NotReplicated"),
        ([owned_by_operator()], "NotReplicated"),
        ([in_kube_system(app())], "UnmovableKubeSystemPod"),
        ([app(annotations={f"{PREFIX}safe-to-evict": "false"})], "NotSafeToEvictAnnotation"),
        ([app(volumes=SCRATCH)], "LocalStorageRequested"),
        ([app(volumes=[{"name": "logs", "hostPath": {"path": "/var"}}])], "LocalStorageRequested"),
        ([app(), budget("web", minAvailable=1)], "NotEnoughPdb"),
        ([app(nodeSelector={"kubernetes.io/hostname": "main-0"})], "NoPlaceToMovePods"),
    ],
)
def test_each_blocker_keeps_its_node_and_is_named(objects, cause):
    result = with_spare_node(*objects, duration="55m")
    assert removals(result) == []
    assert causes(result) == [cause]


@pytest.mark.parametrize(
    ("objects", "settings"),
    [
        ([app(cpu="1999m")], {}),
        ([app(cpu=3)], {"scaleDownUtilizationThreshold": 0.76}),
        ([pod("bare", metadata={"annotations": {f"{PREFIX}safe-to-evict": "true"}})], {}),
        ([owned_by_operator()], {"skipNodesWithCustomControllerPods": False}),
        ([in_kube_system(app())], {"skipNodesWithSystemPods": False}),
        ([in_kube_system(app()), in_kube_system(budget("web", maxUnavailable=1))], {}),
        ([app(volumes=SCRATCH)], {"skipNodesWithLocalStorage": False}),
        ([app(volumes=SCRATCH, annotations={f"{PREFIX}safe-to-evict-local-volumes": "a,scratch"})], {}),
    ],
)
def test_each_blocker_can_be_lifted(objects, settings):
    assert removals(with_spare_node(*objects, autoscaler=settings)) == [905 + 30]


def test_a_system_pod_stops_blocking_after_an_hour():
    assert removals(with_spare_node(in_kube_system(app()))) == [3900 + 605 + 30]


def test_a_node_is_looked_at_again_only_every_five_minutes():
    gone = {"at": "10d1m", "do": "delete", "target": "Pod/bare"}
    assert removals(with_spare_node(pod("bare"), events=[gone])) == [864_000 + 300 + 605]


def test_expendable_pods_do_not_count():
    filler = pod("filler", cpu=4, priorityClassName="low")
    assert removals(run(priority_class("low", -11), filler, nodePools=[scaled_pool(count=1)])) == [605]


@pytest.mark.parametrize(("ignore", "removed"), [(False, []), (True, [605])])
def test_daemon_sets_count_unless_ignored(ignore, removed):
    agent, settings = workload("DaemonSet", "agent", template(cpu=3)), {"ignoreDaemonsetsUtilization": ignore}
    assert removals(run(agent, nodePools=[scaled_pool(count=1)], autoscaler=settings)) == removed


@pytest.mark.parametrize(("milli", "cause"), [("1000", "NotUnderutilized"), ("250", "NoPlaceToMovePods")])
def test_a_gpu_node_is_judged_on_the_gpus_held_alone(milli, cause):
    pods = app(
        replicas=2, cpu=2, limits={"nvidia.com/gpu": 1}, annotations={"alibabacloud.com/gpu-milli": milli}
    )
    pools = [scaled_pool(count=1, extra={"nvidia.com/gpu": 2})]
    assert causes(run(pods, nodePools=pools, scheduler={"gpuSharing": True})) == [cause]


def test_explain_says_why_a_node_is_kept_and_a_pod_is_not_helped():
    given = ksim.load([pod("bare"), pod("huge", cpu=9), scenario(nodePools=[scaled_pool(count=1)])])
    assert "pod default/bare has no controller" in str(ksim.explain(given, "Node/main-0", at="1m"))
    assert "adds no node for it: 1 Insufficient cpu" in str(ksim.explain(given, "huge", at="1m"))


def test_a_running_job_is_evicted_and_starts_over():
    result = with_spare_node(job("report"), behaviors=[{"runtime": "20m", "shutdown": "0s"}])
    assert result.jobs["attempts"].to_list() == [2]
    assert result.jobs["lost_cpu_seconds"].to_list() == [905]


def test_a_drain_evicts_one_pod_at_a_time_if_the_budget_says_so():
    behaviors = [{"startup": "25s", "shutdown": "0s"}]
    result = with_spare_node(
        app(replicas=2, cpu="500m"), budget("web", maxUnavailable=1), behaviors=behaviors
    )
    assert sorted(result.pods["terminating"].drop_nulls()) == [905, 935]
    assert removals(result) == [935 + 5]


def test_a_drain_that_a_budget_holds_up_for_two_minutes_is_given_up():
    objects = [app(replicas=2, cpu="500m"), budget("web", maxUnavailable=1)]
    result = with_spare_node(*objects, behaviors=[{"startup": "200s"}], duration=1100)

    assert {time for time, _ in events(result, "ScaleDownFailed")} == {905 + 120}
    assert "PodDisruptionBudget/default/web" in " ".join(said(result, "ScaleDownFailed"))
    assert removals(result) == []


def test_a_failed_drain_does_not_put_off_the_next_removal():
    objects = [app(replicas=2, cpu="500m"), budget("web", maxUnavailable=1)]
    pools = [scaled_pool(count=1), pool("fixed", 0), scaled_pool("idle", cpu="100m")]
    later = [
        {"at": 1, "do": "add", "nodes": {"pool": "fixed", "count": 1}},
        {"at": 450, "do": "add", "nodes": {"pool": "idle", "count": 1}},
    ]
    result = run(*objects, nodePools=pools, events=later, behaviors=[{"startup": "200s"}], duration=1100)
    assert {time for time, _ in events(result, "ScaleDownFailed")} == {905 + 120}
    assert removals(result) == [450 + 605]


@pytest.mark.parametrize(("wait", "loop"), [(0, 10), (25, 30), (30, 30)])
def test_a_wait_ends_at_the_first_later_loop_that_is_not_before_its_end(wait, loop):
    result = run(nodePools=[scaled_pool(count=1)], autoscaler={"scaleDownUnneededTime": wait})
    assert removals(result) == [loop + 5]


def test_ten_empty_nodes_go_at_a_time():
    result = run(nodePools=[scaled_pool(count=25, most=25)])
    assert removals(result) == [605] * 10 + [615] * 10 + [625] * 5


def test_one_node_is_drained_at_a_time():
    result = run(app(replicas=3), nodePools=[scaled_pool(count=3)])
    assert removals(result) == [605 + 30, 645 + 30]


def test_new_pods_avoid_an_unneeded_node():
    later = [applied(60, app("late", cpu="500m"))]
    result = run(app(cpu=3), nodePools=[scaled_pool(count=2)], events=later)
    assert result.pods["node"].n_unique() == 1


def test_scale_down_can_be_switched_off():
    assert (
        removals(run(nodePools=[scaled_pool(count=2)], autoscaler={"scaleDownEnabled": False}, duration="1h"))
        == []
    )


def test_the_recorded_case_holds(shared):
    result = ksim.run(ksim.load(str(shared / "cases" / "autoscaler-kept-by-empty-dir.yaml")))
    assert [one["passed"] for one in result.summary["expectations"]] == [True] * 5
