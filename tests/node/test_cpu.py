import pytest

import ksim
from tests.build import by_name, container, deployment, pod, pool, run, scenario, template


def mean(result, column, owner):
    return result.metric(f"{column}.mean", match={"owner": f"Deployment/{owner}"})


def hungry(pods, **fields):
    objects = [deployment(name, 1, one) for name, one in pods.items()]
    fields = {"nodePools": [pool()], "behaviors": [{"cpu": 100}], "duration": 100, **fields}
    result = run(*objects, **fields)
    return [mean(result, "cpu_served", name) for name in pods]


def guaranteed(cpu):
    return template(cpu, "1Gi", {"cpu": cpu, "memory": "1Gi"})


# cpu.weight: 39 for one core, 20 for 500m, 59 for 1500m, 79 for two, and 1 for no request.
@pytest.mark.parametrize(
    ("pods", "served"),
    [
        pytest.param([template(1), template("500m")], [4 * 39 / 59, 4 * 20 / 59], id="about 2.67 and 1.33"),
        pytest.param(
            [template(1, limits={"cpu": 1}), template("500m")], [1, 3], id="surplus goes to the other"
        ),
        pytest.param([guaranteed(2), template("500m")], [2, 2], id="Guaranteed stops at its limit"),
        pytest.param(
            [template(1), template(None), template(None)], [4 * 39 / 40, 0.05, 0.05], id="BestEffort shares 1"
        ),
        pytest.param([template(None, resources={"limits": {"cpu": 1}})], [1], id="a limit on the pod"),
    ],
)
def test_contention_is_divided_by_weight(pods, served):
    assert hungry({f"p{number}": one for number, one in enumerate(pods)}) == pytest.approx(served)


def test_idle_burstable_pods_lend_their_weight_to_their_class():
    behaviors = [{"cpu": 100}, {"match": {"owner": "Deployment/idle"}, "cpu": 0}]
    pods = {"busy": template("500m"), "idle": template("1500m"), "spare": template(None)}
    assert hungry(pods, behaviors=behaviors) == pytest.approx([4 * 79 / 80, 0, 4 / 80])


def test_pods_may_use_reserved_cpu_that_the_system_leaves_idle():
    pools = [pool(kubeReserved={"cpu": 1}, systemUse={"cpu": "250m"})]
    assert hungry({"a": template(1)}, nodePools=pools) == [4.75]


@pytest.mark.parametrize(("quota", "ended", "throttled"), [(True, 400, 400), (False, 100, 0)])
def test_a_limit_stretches_work(quota, ended, throttled):
    result = run(
        pod("a", "500m", limits={"cpu": "500m"}),
        nodePools=[pool()],
        behaviors=[{"runtime": 100, "cpu": 2}],
        kubelet={"cpuCFSQuota": quota},
    )
    assert result.pods.select("ended", "throttled_seconds").row(0) == (ended, throttled)


def test_neighbours_stretch_work_without_throttling_it():
    behaviors = [{"runtime": 100, "cpu": 4}, {"match": {"owner": "Pod/short"}, "runtime": 20}]
    result = run(pod("long"), pod("short"), nodePools=[pool()], behaviors=behaviors)
    assert by_name(result, "ended") == {"short": 40, "long": 120}
    assert result.pods["throttled_seconds"].sum() == 0


def test_a_rising_want_stretches_work_by_a_logarithm():
    # It wants 1 + t/100 cores and gets 1, so it has done 100 ln(1 + t/100) at t: 50 at 100 (e^0.5 - 1).
    behaviors = [{"runtime": 50, "cpu": {"ramp": {0: 1, 100: 2}}}]
    result = run(pod("a", limits={"cpu": 1}), nodePools=[pool()], behaviors=behaviors)
    assert result.pods["ended"][0] == pytest.approx(64.872127, abs=1e-5)


def test_throttling_is_counted_up_to_a_pause():
    behaviors = [{"cpu": {"ramp": {0: 0, 100: 2}}}]
    loaded = ksim.load(
        pod("a", limits={"cpu": 1}), scenario(nodePools=[pool()], behaviors=behaviors, duration=200)
    )
    simulation = ksim.Simulation(loaded)
    for until in (80, 200):
        simulation.run(until)
        assert simulation.result().pods["throttled_seconds"][0] == pytest.approx(until - 50, abs=1e-4)


def test_a_load_is_split_among_ready_pods_and_wanted_whole():
    result = run(
        deployment("web", 2, template(1, limits={"cpu": 1})),
        nodePools=[pool(cpu=8)],
        behaviors=[{"load": 3, "startup": 10}],
        events=[{"at": 50, "do": "scale", "target": "Deployment/web", "replicas": 4}],
        duration=100,
    )
    assert mean(result, "cpu_wanted", "web") == 3
    assert mean(result, "cpu_served", "web") == pytest.approx((10 * 0 + 50 * 2 + 40 * 3) / 100)
    assert sorted(result.pods["throttled_seconds"]) == [0, 0, 50, 50]


def test_a_dead_pod_loses_its_share_of_the_load_until_the_control_plane_notices():
    result = run(
        deployment("web", 2, template(3)),
        nodePools=[pool(count=2)],
        behaviors=[{"load": 2}],
        events=[{"at": 100, "do": "fail", "nodes": "main-0"}],
        duration=200,
    )
    rows = result.workloads.sort("time").select("ready", "serving", "cpu_served").unique(maintain_order=True)
    assert rows.rows() == [(2, 2, 2), (2, 1, 1), (1, 1, 2)]


def test_amounts_are_for_app_containers_and_shares_for_all():
    pods = template(1, initContainers=[container("proxy", "200m", restartPolicy="Always")])
    for cpu, served in (("50%", 0.6), (2, 2.2)):
        assert hungry({"a": pods}, behaviors=[{"cpu": cpu}]) == pytest.approx([served])


def test_a_share_is_of_the_request_before_a_patch():
    patches = [{"set": {"containers.*.resources.requests.cpu": "50%"}}]
    assert hungry({"a": template(2)}, behaviors=[{"cpu": "40%"}], patches=patches) == pytest.approx([0.8])


def test_measured_use_goes_over_behaviours(tmp_path):
    rows = ["time,namespace,owner,container,cpu,memory", "0,default,Deployment/a,main,0.5,1Gi"]
    (tmp_path / "usage.csv").write_text("\n".join([*rows, "40,default,Deployment/a,main,1.5,1Gi"]))
    served = hungry(
        {"a": template(1), "b": template(1)}, behaviors=[{"cpu": 2}], usage=str(tmp_path / "usage.csv")
    )
    assert served == pytest.approx([0.4 * 0.5 + 0.6 * 1.5, 2])


def test_a_curve_by_age_is_metered_exactly_on_a_node_that_does_nothing():
    # From 50 s on: two and a half sawteeth that rise from 0 to 1 core in 100 s.
    behaviors = [{"cpu": {"ramp": {0: 0, 100: 1}, "repeat": 100}}]
    events = [{"at": 50, "do": "apply", "objects": [deployment("a")]}]
    result = run(nodePools=[pool()], behaviors=behaviors, events=events, duration=300)
    used = (50 + 50 + 12.5) / 300
    assert result.metric("metrics.cpu_used.mean") == pytest.approx(used)
    assert result.nodes["cpu_used"][0] == pytest.approx(used / 4)
