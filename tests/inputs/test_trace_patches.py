import pickle

import pytest

import ksim
from tests.build import pool, priority_class, scenario

JOBS = """name,arrival,runtime,cpu,memory,gpu,class
a,0,100,4,1Gi,1,slow
b,0,100,4,2Gi,,fast
c,0,100,3,1Gi,,slow
"""
HALVE = {"set": {"containers.*.resources.requests.cpu": "50%"}}


@pytest.fixture
def load(tmp_path):
    (tmp_path / "jobs.csv").write_text(JOBS)

    def load(*patches, objects=(), **fields):
        stream = {"name": "log", "trace": {"format": "csv", "file": str(tmp_path / "jobs.csv")}}
        stream["priorityClasses"] = {"fast": "high"}
        fields = {"nodePools": [pool(cpu=6, extra={"nvidia.com/gpu": 1})], **fields}
        given = scenario(arrivals=[stream], patches=list(patches), **fields)
        return ksim.load([priority_class("high", 10), *objects, given])

    return load


def column(result, name):
    return result.pods.sort("name")[name].to_list()


def test_halved_requests_let_all_jobs_run_at_once(load):
    before, after = ksim.run(load()), ksim.run(load(HALVE))

    assert sorted(column(before, "scheduled")) == [0, 100, 200]
    assert column(after, "scheduled") == [0, 0, 0]
    assert column(after, "cpu_request") == [2, 2, 1.5]
    assert column(after, "nvidia.com/gpu_request") == column(before, "nvidia.com/gpu_request")
    assert not after.summary["warnings"]


def test_a_job_still_uses_what_it_first_requested(load):
    result = ksim.run(load(HALVE, nodePools=[pool(cpu=16, extra={"nvidia.com/gpu": 1})]))

    assert result.metrics["cpu_used"].max() == 4 + 4 + 3


@pytest.mark.parametrize(
    ("match", "requests"),
    [
        ({"labels": {"ksim/class": "slow"}}, [2, 4, 1.5]),
        ({"priorityClass": "high"}, [4, 2, 3]),
        ({"owner": "Arrivals/log", "container": "main"}, [2, 2, 1.5]),
    ],
)
def test_a_match_picks_among_the_jobs(load, match, requests):
    assert column(ksim.run(load(HALVE | {"match": match})), "cpu_request") == requests


def test_a_patch_can_change_where_jobs_go(load):
    pools = [pool(name=name, cpu=16, extra={"nvidia.com/gpu": 1}, labels={"tier": name}) for name in "xy"]

    result = ksim.run(load({"set": {"nodeSelector.tier": "y"}}, nodePools=pools))

    assert column(result, "node") == ["y-0"] * 3


def test_a_share_of_what_no_job_has_is_said_to_change_nothing(load):
    [warning] = load({"set": {"containers.*.resources.limits.cpu": "50%"}}).warnings

    assert "A patch changes no pod" in warning


def test_a_value_that_does_not_suit_a_job_is_refused(load):
    with pytest.raises(ksim.InputError, match=r"the cpu limit \(3\) is under the request \(4\)"):
        ksim.run(load({"set": {"containers.*.resources.limits.cpu": "3"}}))


def test_a_saved_result_replays_them_once_and_keeps_no_secret(load, tmp_path):
    helper = {"name": "agent", "args": ["hunter2"], "resources": {"requests": {"cpu": 5}}}
    patches = HALVE, {"set": {"initContainers": [helper]}}
    other = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}}
    other["spec"] = {"containers": [{"name": "main", "resources": {"requests": {"cpu": 12}}}]}
    result = ksim.run(load(*patches, objects=[other], nodePools=[pool(cpu=32, extra={"nvidia.com/gpu": 1})]))

    result.save(tmp_path / "out")
    replayed = ksim.run(ksim.load(tmp_path / "out" / "input"))

    assert column(result, "cpu_request") == column(replayed, "cpu_request") == [5, 5, 5, 6]
    assert not any(b"hunter2" in file.read_bytes() for file in (tmp_path / "out").rglob("*.*"))


def test_a_copy_of_a_simulation_patches_the_jobs_that_are_still_to_come(load):
    simulation = ksim.Simulation(load(HALVE))

    for copy in (simulation.fork(), pickle.loads(pickle.dumps(simulation))):
        copy.run()
        assert column(copy.result(), "cpu_request") == [2, 2, 1.5]
