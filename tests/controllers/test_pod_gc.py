import pytest

from tests.build import applied, by_name, pod, pool, run

OUT_OF_SERVICE = {"do": "taint", "nodes": "main-0", "taint": "node.kubernetes.io/out-of-service:NoExecute"}


@pytest.mark.parametrize(("removed", "collected"), [(20, 60), (21, 80), (39, 80)])
def test_the_pods_of_a_removed_node_go_40_s_after_the_next_pass(removed, collected):
    pods = run(pod("p"), nodePools=[pool()], events=[{"at": removed, "do": "remove", "nodes": "main-0"}]).pods
    assert pods.select("ended", "phase", "reason").rows() == [(collected, "Failed", "PodGC")]


def test_a_pod_bound_to_no_known_node_is_collected_unless_the_node_comes():
    events = [applied(1, pod("lost", nodeName="nowhere"), pod("early", nodeName="main-1"))]
    events.append({"at": 30, "do": "add", "nodes": {"pool": "main"}})
    assert by_name(run(nodePools=[pool()], events=events), "ended") == {"lost": 60, "early": None}


@pytest.mark.parametrize(("tainted", "ended"), [(101, 120), (15, 60), (1001, 1020)])
def test_out_of_service_frees_the_pods_of_a_dead_node(tainted, ended):
    events = [{"at": 10, "do": "fail", "nodes": "main-0"}, {"at": tainted, **OUT_OF_SERVICE}]
    assert by_name(run(pod("p", nodeName="main-0"), nodePools=[pool(count=2)], events=events), "ended") == {
        "p": ended
    }


def test_the_oldest_finished_pods_go_beyond_the_threshold():
    events = [applied(index, pod(f"p{index}")) for index in range(4)]
    fields = {"behaviors": [{"runtime": 5}], "controllers": {"terminatedPodGcThreshold": 2}, "duration": 60}
    result = run(nodePools=[pool()], events=events, **fields)
    assert by_name(result, "terminating") == {"p0": 20, "p1": 20, "p2": None, "p3": None}
