"""Files as people save them, and damage, that were once misread or gave a traceback."""

import pytest

import ksim
from tests import build
from tests.fuzz.mutations import load
from tests.fuzz.samples import SAMPLES


@pytest.mark.parametrize(
    "text",
    [
        "cpu;memory\n7,5;64Gi\n",
        "Nodes, as of March\n\ncpu,memory\n7.5,64Gi\n",
        "sep=,\ncpu,memory\n7.5,64Gi\n",
        "name,cpu,memory\na,7.5,64Gi\nTotal,7.5,64Gi\n",
    ],
    ids=["decimal comma", "title", "sep line", "total of one row"],
)
def test_a_list_of_nodes_is_found_by_its_own_headers(text, tmp_path):
    [node] = load(SAMPLES["node-list"], text, tmp_path).node_lists["listed"]
    assert node.allocatable == {"cpu": 7500, "memory": 64 * 2**30}


def test_a_list_whose_kind_has_a_slip_keeps_its_items():
    scenario = ksim.load({"apiVersion": "v1", "kind": "Lsit", "items": [build.node("a")]})
    assert [obj.name for obj in scenario.objects] == ["a"]


def test_a_job_policy_keeps_its_name_under_new_arguments_and_another_drops_them():
    first = build.scenario(scheduler={"jobPolicy": "Tiresias"})
    tuned = build.scenario(scheduler={"jobPolicy": {"args": {"thresholds": [60]}}})
    other = build.scenario(scheduler={"jobPolicy": {"name": "FCFS"}})
    policies = [ksim.load(first, tuned, *more).spec.scheduler.job_policy for more in ([], [other])]
    assert [(policy.name, policy.args) for policy in policies] == [
        ("Tiresias", {"thresholds": [60]}),
        ("FCFS", {}),
    ]


@pytest.mark.parametrize(
    ("name", "good", "bad", "message"),
    [
        ("sacct", "mem=4G", "mem=" + "9" * 400, "not an amount of memory"),
        ("sacct", "cpu=2", "cpu=" + "9" * 400, "not a count"),
        ("swf", " 1024 ", " 1e308 ", "no job of the Standard Workload Format"),
        ("top", "\ndefault", "\nNAMESPACE POD CPU(cores) MEMORY(bytes)\ndefault", "not have the columns"),
        ("prometheus", "1740787500", "1e308", "Unix seconds"),
    ],
    ids=["memory", "cores", "swf", "top", "prometheus"],
)
def test_damage_is_refused(name, good, bad, message, tmp_path):
    with pytest.raises(ksim.InputError, match=message):
        load(SAMPLES[name], SAMPLES[name].text.replace(good, bad), tmp_path)
