import pytest

from tests.build import applied, by_name, container, pod, pool, priority_class, run

NODE = [pool(memory="10Gi")]


def uses(**memory):
    return [{"match": {"owner": f"Pod/{name}"}, "memory": amount} for name, amount in memory.items()]


def from_100s(amount):
    return {"steps": {0: 0, 100: amount}}


@pytest.mark.parametrize(
    ("memory", "killed"),
    [
        pytest.param({"ramp": {0: "1Gi", 100: "3Gi"}}, 50, id="a leak"),
        pytest.param({"ramp": {0: "1Gi", 70: "2Gi"}}, None, id="a leak that ends at the limit"),
        pytest.param("2Gi", None, id="at the limit"),
        pytest.param("2049Mi", 0, id="over from the start"),
        pytest.param(from_100s("3Gi"), 100, id="a step"),
    ],
)
def test_a_container_dies_when_it_passes_its_limit(memory, killed):
    result = run(pod("a", limits={"memory": "2Gi"}), nodePools=NODE, behaviors=uses(a=memory), duration=200)
    expected = (None, None, 0) if killed is None else (killed, "OOMKilled", 1)
    assert result.pods.select("ended", "reason", "oom_kills").row(0) == expected


def test_a_limit_on_the_pod_covers_its_containers_together():
    both = pod("a", containers=[container("x"), container("y")], resources={"limits": {"memory": "2Gi"}})
    result = run(both, nodePools=NODE, behaviors=uses(a={"ramp": {0: 0, 100: "2Gi"}}), duration=200)
    assert result.events.filter(reason="OOMKilled")["time"].to_list() == [50]


def test_the_kernel_kills_by_use_above_request_and_ignores_priority():
    result = run(
        priority_class("high", 1000),
        pod("big", memory="6Gi"),
        pod("greedy", memory="1Gi", priorityClassName="high"),
        pod("safe", memory="1Gi", limits={"cpu": 1, "memory": "1Gi"}),
        nodePools=NODE,
        behaviors=uses(big="7Gi", greedy=from_100s("3Gi")),
        duration=200,
    )
    assert by_name(result, "reason") == {"big": None, "greedy": "OOMKilled", "safe": None}
    assert by_name(result, "ended")["greedy"] == 100


def test_eviction_goes_by_excess_then_priority_then_size():
    pods = {  # name: priority, request, use
        "low-small-excess": (0, "1Gi", "1100Mi"),
        "high-large-excess": (10, "100Mi", "2Gi"),
        "low-within": (0, "2Gi", "1Gi"),
        "low-large-excess": (0, "100Mi", "1Gi"),
        "high-within": (10, "1Gi", "1Gi"),
        "critical": (None, "100Mi", "1Gi"),
    }
    classes = {0: "", 10: "high", None: "system-cluster-critical"}
    result = run(
        priority_class("high", 10),
        *(pod(name, "100m", asks, priorityClassName=classes[rank]) for name, (rank, asks, _) in pods.items()),
        nodePools=NODE,
        behaviors=uses(**{name: use for name, (_, _, use) in pods.items()}),
        kubelet={
            "evictionSoft": {"memory.available": "99%"},
            "evictionSoftGracePeriod": {"memory.available": 30},
        },
        duration=200,
    )
    # Seen at 10 s and acted on 30 s later. Each takes the least grace, 2 s.
    assert result.pods.filter(reason="Evicted").sort("ended").select("name", "ended").rows() == [
        ("low-large-excess", 42),
        ("low-small-excess", 44),
        ("high-large-excess", 46),
        ("low-within", 48),
        ("high-within", 50),
    ]


def pressed(*objects, **fields):
    """Use passes allocatable at 1,024 s. The kernel's limit is 100Mi, or 10 s, further on."""
    leak = uses(leaky={"ramp": {0: 0, 2048: "20Gi"}})
    return run(pod("leaky"), nodePools=NODE, behaviors=leak, events=list(objects), duration=2000, **fields)


def test_a_hard_threshold_evicts_at_the_next_look_and_taints_the_node_for_five_minutes():
    result = pressed(applied(1100, pod("next")))
    leaky = result.pods.filter(name="leaky").select("ended", "phase", "reason", "terminating").row(0)
    assert leaky == (1032, "Failed", "Evicted", None)
    assert by_name(result, "scheduled")["next"] == 1030 + 300


def test_under_pressure_admission_refuses_only_best_effort_pods():
    result = pressed(applied(1100, pod("spare", None, nodeName="main-0"), pod("sized", nodeName="main-0")))
    assert by_name(result, "reason") == {"leaky": "Evicted", "spare": "Evicted", "sized": None}


def test_fast_growth_meets_the_kernel_before_eviction():
    result = run(pod("a"), nodePools=NODE, behaviors=uses(a={"ramp": {0: 0, 200: "20000Mi"}}), duration=300)
    assert result.pods.select("ended", "reason").row(0) == (103.4, "OOMKilled")


def test_a_soft_threshold_that_is_met_only_briefly_evicts_nothing():
    settings = {
        "evictionSoft": {"memory.available": "2Gi"},
        "evictionSoftGracePeriod": {"memory.available": 60},
    }
    burst = uses(a={"steps": {0: "1Gi", 95: "9Gi", 145: "1Gi"}})
    result = run(pod("a"), nodePools=NODE, behaviors=burst, kubelet=settings, duration=600)
    assert by_name(result, "reason") == {"a": None}
    assert result.events.filter(kind="Node", reason="NodeHasInsufficientMemory")["time"].to_list() == [100]
    assert result.events.filter(kind="Node", reason="NodeHasSufficientMemory")["time"].to_list() == [440]


@pytest.mark.parametrize(("reclaim", "evicted"), [(0, 1), ("3Gi", 2)])
def test_eviction_goes_on_until_the_minimum_is_reclaimed(reclaim, evicted):
    result = run(
        *(pod(f"p{number}", "100m") for number in range(5)),
        nodePools=NODE,
        behaviors=[{"memory": "2050Mi"}],
        kubelet={"evictionMinimumReclaim": {"memory.available": reclaim}},
    )
    assert result.pods.filter(reason="Evicted").height == evicted


@pytest.mark.parametrize(("reserved", "reason"), [("1Gi", None), ("950Mi", "Evicted"), (0, "OOMKilled")])
def test_system_use_beyond_the_reservation_is_taken_from_the_pods(reserved, reason):
    pools = [pool(memory="10Gi", systemReserved={"memory": reserved}, systemUse={"memory": "1Gi"})]
    assert by_name(run(pod("a", memory="10Gi"), nodePools=pools, duration=60), "reason") == {"a": reason}


@pytest.mark.parametrize("step", [1, -1])
def test_the_order_of_a_dump_does_not_decide_which_of_two_equals_is_killed(step):
    """What a dump shows as running was on the node first, and the first of equals is the victim."""
    phases = [("waiting", "Pending"), ("running", "Running")][::step]
    pods = [pod(name, 1, "1Gi", nodeName="main-0", status={"phase": phase}) for name, phase in phases]

    result = run(*pods, nodePools=NODE, behaviors=uses(waiting="6Gi", running="6Gi"), duration=60)

    assert by_name(result, "oom_kills") == {"running": 1, "waiting": 0}
