import pytest

from tests.build import applied, container, pod, pool, priority_class, run, template


def train(*objects, behavior=None, pods=None, **fields):
    """Three members of two cores each, one to a node, with 100 s of work."""
    spec = {"parallelism": 3, "template": pods or template(2, restartPolicy="Never")}
    arrivals = [
        {"name": "train", "every": 1000, "count": 1, "gang": True, "template": {"kind": "Job", "spec": spec}}
    ]
    behaviors = [
        {"runtime": 10},
        {"match": {"owner": "Arrivals/train"}, "runtime": 100, "shutdown": 5, **(behavior or {})},
        *fields.pop("behaviors", []),
    ]
    fields = {"nodePools": [pool(count=3, cpu=2)], "arrivals": arrivals, "behaviors": behaviors, **fields}
    result = run(*objects, **fields)
    return result.pods.filter(owner="Arrivals/train").sort("uid"), result.jobs.filter(owner="Arrivals/train")


def test_members_share_one_runtime():
    pods, jobs = train(behavior={"runtime": {"uniform": {"min": 50, "max": 150}}})
    assert pods["ended"].to_list() == pytest.approx([jobs["work_seconds"].item()] * 3)
    assert jobs.select("attempts", "lost_cpu_seconds", "outcome").rows() == [(1, 0, "succeeded")]


def test_work_waits_for_the_last_member():
    # One node first pulls another pod's image, so its member starts at 40 s and the others at 20 s.
    other = pod("other", nodeName="main-0", containers=[container(image="other:1")])
    pods, jobs = train(other, images={"pullRate": "1Mi/s", "defaultSize": "20Mi"})
    assert sorted(pods["started"]) == [20, 20, 40]
    assert pods["ended"].to_list() == [140] * 3
    assert jobs["lost_cpu_seconds"].item() == 2 * 2 * 20


def test_a_gang_goes_at_the_pace_of_its_slowest_member():
    # For its 10 s of work the neighbour takes 1/80 of the node, 25m, and so needs 800 s.
    neighbour = {"match": {"owner": "Pod/other"}, "cpu": 2}
    pods, _ = train(pod("other", cpu=None, nodeName="main-0"), behaviors=[neighbour])
    assert pods["ended"].to_list() == pytest.approx([100 * 80 / 79] * 3)


@pytest.mark.parametrize(("checkpoint", "left", "lost"), [(None, 100, 55), ({"every": 20}, 60, 15)])
def test_the_loss_of_one_member_stops_them_all(checkpoint, left, lost):
    urgent = applied(50, pod("other", 2, priorityClassName="high"))
    pods, jobs = train(priority_class("high", 1000), behavior={"checkpoint": checkpoint}, events=[urgent])
    first, second = pods[:3], pods[3:]
    assert first.select("terminating", "ended").rows() == [(50, 55)] * 3
    assert (second["ended"] - second["started"].max()).to_list() == [left] * 3
    idle = (second["started"].max() - second["started"]).sum()
    assert jobs.select("attempts", "lost_cpu_seconds").rows() == [(2, 2 * (3 * lost + idle))]


def test_a_node_failure_stops_the_members_elsewhere():
    failure = {"at": 50, "do": "fail", "nodes": "main-0", "for": 200}
    pods, jobs = train(events=[failure])
    assert sorted(pods[:3]["ended"]) == [55, 55, 250]
    assert jobs["outcome"].item() == "succeeded"
