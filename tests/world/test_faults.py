"""Any mix of faults that end: the run ends too, and the cluster is whole again."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.build import budget, container, deployment, pool, run, workload

NODES = st.sampled_from([{"count": 1}, {"count": "50%"}, {"zone": "a"}, {}])
FAULTS = st.sampled_from(
    [
        {"do": "fail"},
        {"do": "partition"},
        {"do": "cordon"},
        {"do": "taint", "taint": "repair:NoExecute"},
        {"do": "drain", "force": True, "timeout": 40, "parallel": 2},
        {"do": "remove"},
        {"do": "remove", "notice": 30},
    ]
)
EVENTS = st.builds(
    lambda fault, nodes, at, span: {**fault, "nodes": nodes, "at": at, "for": span},
    FAULTS,
    NODES,
    st.integers(0, 40).map(lambda tens: tens * 10),
    st.sampled_from([0, 10, 55, 120, 500]),
)


@settings(max_examples=30)
@given(st.lists(EVENTS, min_size=2, max_size=7))
def test_the_cluster_settles_once_the_faults_are_over(events):
    template = {"kind": "Pod", "spec": {"containers": [container(cpu=1)]}}
    result = run(
        deployment("web", 4),
        budget("web", maxUnavailable=1),
        workload("StatefulSet", "db", replicas=2),
        workload("DaemonSet", "logs"),
        nodePools=[pool(count=5, cpu=16, zones=["a", "b"])],
        arrivals=[{"name": "batch", "every": 60, "count": 6, "resubmit": True, "template": template}],
        behaviors=[{"startup": 5, "shutdown": 5}, {"match": {"owner": "Arrivals/batch"}, "runtime": 150}],
        events=events,
    )
    last = result.workloads.sort("time").group_by("owner").last().sort("owner")
    assert last.select("desired", "ready", "serving").rows() == [(5, 5, 5), (4, 4, 4), (2, 2, 2)]
    assert result.jobs["outcome"].to_list() == ["succeeded"] * 6
    assert result.metrics["ready_nodes"][-1] == 5
    assert result.actions["finished"].null_count() == 0
    assert not result.summary["stuck"]
