"""Deriving, fingerprinting and saving a loaded Scenario."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import ksim
from ksim.inputs import derive, fingerprint, write_resolved
from tests.build import applied, container, deployment, pod, pool, scenario, template

SECRET = "correct-horse"


def with_env(value):
    return {"containers": [container(cpu=1, env=[{"name": "PASSWORD", "value": value}])]}


@pytest.fixture
def loaded(write):
    web = deployment("web", 2, template(**with_env(SECRET)))
    web["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(web)}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": SECRET}}
    write("in/v2.yaml", json.dumps([deployment("web", 2, template(**with_env(SECRET + "2"))), secret]))
    write("in/log.csv", "arrival,runtime,cpu\n0,10,1\n5,20,2\n")
    write("in/rate.csv", "time,rate\n0,1/min\n1m,9/min\n")
    stamped = {"kind": "Pod", "spec": with_env(SECRET)}
    given = scenario(
        duration="3m",
        nodePools=[pool(count=2)],
        arrivals=[
            {"name": "log", "trace": {"format": "csv", "file": "log.csv"}},
            {"name": "work", "rate": {"ramp": "rate.csv"}, "template": stamped},
        ],
        behaviors=[{"match": {"owner": "Arrivals/work"}, "runtime": {"exponential": {"mean": 20}}}],
        patches=[
            {"set": {"containers.*.resources.requests.cpu": "50%"}, "match": {"owner": "Deployment/web"}}
        ],
        events=[
            {"at": 60, "do": "apply", "manifests": ["v2.yaml"]},
            applied(9, pod("late", **with_env(SECRET))),
        ],
    )
    dumped = pod("dumped", metadata={"uid": "1"}, nodeName="main-0", **with_env(SECRET))
    return ksim.load(write("in/all.yaml", json.dumps([web, secret, dumped, given])), set=["seed=4"])


def test_the_resolved_input_holds_no_secret_and_reruns_to_the_same_tables(loaded):
    shutil.rmtree("in")
    write_resolved(loaded, "out")
    saved = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert b"Deployment" in saved
    assert SECRET.encode() not in saved
    first, again = ksim.run(loaded), ksim.run(ksim.load("out"))
    assert first.pods.equals(again.pods)
    assert first.events.equals(again.events)


def test_a_change_of_env_alone_is_still_a_new_template_once_saved(write):
    before, after = (deployment("web", pods=template(**with_env(value))) for value in "ab")
    write_resolved(ksim.load(before, scenario(events=[applied(1, before), applied(2, after)])), "out")
    saved = ksim.load("out")
    same, changed = (event.objects[0].template_digest for event in saved.spec.events)
    assert saved.objects[0].template_digest == same != changed


def test_a_pickled_scenario_can_be_derived_from_without_its_files(loaded):
    shutil.rmtree("in")
    unpickled = pickle.loads(pickle.dumps(loaded))
    derived = derive(unpickled, scenario(seed=5, duration=9), set={"arrivals.log.trace.speed": 5})
    assert (derived.spec.seed, derived.spec.duration) == (5, 9)
    assert derived.traces["log"].arrival.tolist() == [0, 1]
    assert derived.objects[0].spec.template.spec.containers[0].resources.requests == {"cpu": 500}
    assert unpickled.spec.seed == 4


def test_the_fingerprint_follows_contents_and_not_places(loaded, write):
    shutil.copytree("in", "moved")
    assert fingerprint(ksim.load("moved/all.yaml", set=["seed=4"])) == fingerprint(loaded)
    prints = [fingerprint(loaded), fingerprint(ksim.load("in/all.yaml", set=["seed=5"]))]
    for name in ("log.csv", "rate.csv", "v2.yaml"):
        write(f"in/{name}", Path("in", name).read_text().replace("2", "3").replace("9", "8"))
        prints.append(fingerprint(ksim.load("in/all.yaml", set=["seed=4"])))
    assert len(set(prints)) == 5
