"""Programs write 1Gi a minute here, and the kubelet looks every 10 s."""

import pytest

from tests.build import by_name, container, pod, pool, run, workload

WRITES = {"ephemeralStorage": {"ramp": {"0m": 0, "100m": "100Gi"}}, "shutdown": 0}
DISK = "ephemeral-storage"


def writer(name="a", limits=None, volume=None, **spec):
    mounts = [{"name": "tmp", "mountPath": "/tmp"}] if volume is not None else []
    volumes = [{"name": "tmp", "emptyDir": volume}] if volume is not None else []
    return pod(name, containers=[container(limits=limits, volumeMounts=mounts)], volumes=volumes, **spec)


def said(result, reason):
    return result.events.filter(result.events["reason"] == reason).select("time", "message").rows()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"limits": {DISK: "2Gi"}}, "exceeds the total limit of containers 2Gi"),
        ({"volume": {"sizeLimit": "2Gi"}}, 'Usage of EmptyDir volume "tmp" exceeds the limit "2Gi"'),
    ],
)
def test_a_pod_over_a_limit_is_evicted_at_the_next_look(fields, words):
    result = run(writer(**fields), nodePools=[pool()], behaviors=[WRITES], duration="10m")
    [(time, message)] = said(result, "Evicted")
    assert time == 120 + 10
    assert words in message
    assert not said(result, "NodeHasDiskPressure")


def test_a_container_has_a_limit_of_its_own():
    both = [container("small", limits={DISK: "1Gi"}), container("large", limits={DISK: "9Gi"})]
    result = run(pod("a", containers=both), nodePools=[pool()], behaviors=[WRITES], duration="10m")
    assert said(result, "Evicted") == [
        (70, 'Container small exceeded its local ephemeral storage limit "1Gi".')
    ]


@pytest.mark.parametrize(("size", "killed"), [("0", [120]), ("1Gi", [])])
def test_an_empty_dir_in_memory_counts_as_memory(size, killed):
    full = writer(limits={"memory": "3Gi"}, volume={"medium": "Memory", "sizeLimit": size})
    result = run(full, nodePools=[pool()], behaviors=[WRITES | {"memory": "1Gi"}], duration="10m")
    assert [time for time, _ in said(result, "OOMKilled")] == killed


def test_an_empty_dir_outlives_a_restart_and_a_layer_does_not():
    pods = [
        writer(name, {DISK: "2Gi"}, volume, restartPolicy="Always")
        for name, volume in (("a", {}), ("b", None))
    ]
    result = run(*pods, nodePools=[pool()], behaviors=[WRITES | {"runtime": 100}], duration="10m")
    assert by_name(result, "reason") == {"a": "Evicted", "b": None}


def test_a_full_disk_evicts_the_pod_furthest_over_its_request_and_keeps_others_out():
    # The disk is 10Gi, of which a tenth must stay free: 4Gi and 5 minutes fill it.
    tidy = pod("tidy", containers=[container() | {"resources": {"requests": {DISK: "4Gi"}}}])
    behaviors = [WRITES, {"match": {"owner": "Pod/tidy"}, "ephemeralStorage": "100%"}]
    late = {"at": 400, "do": "apply", "objects": [pod("late"), pod("pinned", nodeName="main-0")]}
    result = run(
        writer(),
        tidy,
        nodePools=[pool(extra={DISK: "9Gi"})],
        behaviors=behaviors,
        events=[late],
        duration=700,
    )
    assert by_name(result, "reason") == {"a": "Evicted", "tidy": None, "late": None, "pinned": "Evicted"}
    assert by_name(result, "ended")["a"] == 310
    assert by_name(result, "scheduled")["late"] == 310 + 300
    assert "[DiskPressure]" in said(result, "Evicted")[1][1]


def test_a_run_waits_for_a_daemon_that_a_full_disk_kept_out():
    # Pressure lasts from the look at 330 to 630. Rejected pods are replaced 1, 2, 4, 8... s after 400.
    agent = {"at": 400, "do": "apply", "objects": [workload("DaemonSet", "agent")]}
    disk = WRITES | {"match": {"owner": "Pod/a"}, "ephemeralStorage": {"steps": {"0s": 0, "325s": "6Gi"}}}
    result = run(writer(), nodePools=[pool(extra={DISK: "5.4Gi"})], behaviors=[disk], events=[agent])
    assert result.pods.filter(owner="DaemonSet/agent")["ready"].drop_nulls().to_list() == [400 + 2**8]
