import pytest

import ksim
from tests.build import by_name, pod, pool, priority_class, run, scenario, template


def volcano_job(name, tasks, **spec):
    tasks = [
        {"name": task, "replicas": replicas, "template": template(restartPolicy="Never")}
        for task, replicas in tasks.items()
    ]
    head = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": name}}
    return {**head, "spec": {"tasks": tasks, **spec}}


def play(*objects, **fields):
    return run(*objects, nodePools=[pool(cpu=4)], behaviors=[{"runtime": "60s"}], **fields)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({}, [60, 60, 60], id="all by default"),
        pytest.param({"minAvailable": 2}, [0, 0, 60], id="two are enough"),
    ],
)
def test_min_available_pods_start_together(spec, expected):
    first = pod("first", 2, nodeName="main-0")
    result = play(first, volcano_job("j", {"ps": 1, "worker": 2}, **spec))
    times = by_name(result, "scheduled")
    assert [times[name] for name in ("j-ps-0", "j-worker-0", "j-worker-1")] == expected


def test_a_deleted_pod_is_replaced_under_its_name():
    result = play(volcano_job("j", {"w": 2}), events=[{"at": 10, "do": "delete", "target": "Pod/j-w-1"}])
    assert result.pods.sort("created", "name")["name"].to_list() == ["j-w-0", "j-w-1", "j-w-1"]
    assert result.jobs.sort("finished")["finished"].to_list() == [60, 10 + 30 + 60]


def test_volcano_does_not_preempt():
    urgent = volcano_job("j", {"w": 2}, priorityClassName="high")
    result = play(priority_class("high", 10), pod("first", 4, nodeName="main-0"), urgent)
    assert by_name(result, "scheduled")["j-w-0"] == 60


def test_min_available_above_the_replicas_is_refused():
    with pytest.raises(ksim.InputError, match="minAvailable: the tasks have only 2 pods"):
        ksim.load([volcano_job("j", {"w": 2}, minAvailable=3)])


@pytest.mark.parametrize(("nodes", "placed"), [(7, 7), (2, 1)])
def test_volcanos_examples(shared, nodes, placed):
    """Two nodes of one core are too few for the gang of three."""
    pools = [pool(count=nodes, cpu=1)]
    result = ksim.run(ksim.load([shared / "manifests/volcano", scenario(nodePools=pools, duration="30s")]))
    assert len(result.pods) == 7
    assert result.pods["started"].count() == placed
    assert any("`policies` is not modelled" in warning for warning in result.summary["warnings"])
    assert any("Queue" in warning for warning in result.summary["warnings"])
