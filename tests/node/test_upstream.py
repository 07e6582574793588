"""Corners in which the kubelet's source says something that one would not guess."""

import pytest

from tests.build import applied, by_name, container, deployment, job, node, pod, pool, run, template
from tests.cluster.dumps import dumped, owned_by, running

SOFT = {"evictionSoft": {"memory.available": "1Gi"}, "evictionSoftGracePeriod": {"memory.available": 60}}


@pytest.mark.parametrize(
    ("reserved", "reason"), [({}, "Evicted"), ({"kubeReserved": {"memory": "2Gi"}}, None)]
)
def test_unused_reservations_count_as_free_for_a_soft_threshold(reserved, reason):
    pools, behaviors = [pool(memory="8Gi", **reserved)], [{"memory": "7.5Gi"}]
    result = run(pod("a"), nodePools=pools, kubelet=SOFT, behaviors=behaviors, duration=300)
    assert result.pods["reason"].to_list() == [reason]


def test_the_minimum_reclaim_does_not_keep_a_grace_period_running():
    kubelet = SOFT | {"evictionMinimumReclaim": {"memory.available": "2Gi"}}
    behaviors = [{"memory": {"steps": {0: "7.5Gi", 35: "6.5Gi"}}}]
    result = run(pod("a"), nodePools=[pool(memory="8Gi")], kubelet=kubelet, behaviors=behaviors, duration=300)
    assert result.pods["reason"].to_list() == [None]


def test_a_container_with_no_request_weighs_as_much_as_its_pods_limit():
    # Each wants the pod's 2 cores, and the weights are 39 and 79. So 79 s of work take 39 + 79.
    both = [container("asks", cpu=1), container("silent")]
    behaviors = [{"cpu": 2}, {"match": {"container": "silent"}, "runtime": 79, "exitCode": 1}]
    limited = pod("a", containers=both, resources={"limits": {"cpu": 2}}, restartPolicy="OnFailure")
    restarts = [
        run(limited, nodePools=[pool()], behaviors=behaviors, duration=end).pods["restarts"][0]
        for end in (117, 119)
    ]
    assert restarts == [0, 1]


@pytest.mark.parametrize(("policy", "started"), [("Always", 120), ("IfNotPresent", 101)])
def test_an_image_that_is_always_pulled_waits_for_its_turn(policy, started):
    large = pod("large", containers=[container(image="large:1")])
    again = pod("again", containers=[container(imagePullPolicy=policy)])
    images = {"pullRate": "10Mi/s", "sizes": {"large:1": "200Mi"}}
    result = run(
        pod("first"), nodePools=[pool()], images=images, events=[applied(100, large), applied(101, again)]
    )
    assert by_name(result, "started")["again"] == started


def test_a_failed_pull_holds_back_no_other_app_container():
    both = [container("shipper", cpu=2, image="missing:1"), container(cpu=1)]
    result = run(
        pod("a", containers=both), nodePools=[pool()], images={"failing": ["missing:1"]}, duration=60
    )
    assert (result.pods["phase"].to_list(), result.metric("cpu_used.mean")) == (["Pending"], 1)


@pytest.mark.parametrize(("fault", "reason"), [("fail", "NodeAffinity"), ("partition", None)])
def test_a_kubelet_that_starts_admits_its_pods_afresh(fault, reason):
    web = deployment("web", pods=template(nodeSelector={"role": "web"}))
    events = [
        {"at": 10, "do": "label", "nodes": {}, "labels": {"role": "old"}},
        {"at": 20, "do": fault, "nodes": {}, "for": 10},
    ]
    result = run(web, nodePools=[pool(labels={"role": "web"})], events=events)
    assert result.pods["reason"][0] == reason


def test_a_node_holds_only_so_many_pods():
    pods = [pod(name, "100m", nodeName="main-0") for name in "ab"]
    assert by_name(run(*pods, nodePools=[pool(extra={"pods": 1})]), "reason") == {"a": None, "b": "OutOfpods"}


@pytest.mark.parametrize(("age", "ended"), [(40, 100 - 40), (500, 100)])
def test_a_job_in_a_dump_does_what_is_left(age, ended):
    under_way = running("a", "one", owned_by("Job", "once"), age=age, restartPolicy="Never")
    result = run(dumped(node("one")), dumped(job("once")), under_way, behaviors=[{"runtime": 100}])
    assert result.pods["ended"].to_list() == [ended]


def test_sidecars_stop_from_last_to_first():
    sidecars = [container(name, cpu, restartPolicy="Always") for name, cpu in (("first", 1), ("last", 2))]
    behaviors = [
        {"runtime": 0},
        *({"match": {"container": name}, "shutdown": 10} for name in ("first", "last")),
    ]
    result = run(pod("a", 0, initContainers=sidecars), nodePools=[pool()], behaviors=behaviors, duration=20)
    assert result.metric("cpu_used.mean") == (1 * 20 + 2 * 10) / 20
