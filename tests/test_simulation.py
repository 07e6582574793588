import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ksim
from tests.build import by_name, deployment, pod, pool, run, scenario
from tests.controllers.test_kueue import COMMON, QUEUE, queue
from tests.controllers.test_volcano_job import volcano_job


def simulation(**fields):
    return ksim.Simulation(ksim.load([deployment("web", 2), scenario(nodePools=[pool()], **fields)]))


def test_a_pause_sees_its_instant_settled_and_is_partial():
    paused = simulation(duration="1h")
    paused.run(until=0)
    result = paused.result()

    assert result.pods["scheduled"].to_list() == [0, 0]
    assert result.summary["partial"]


def test_an_event_can_be_played_at_a_pause_and_is_saved_with_the_input(tmp_path):
    paused = simulation(duration="1h")
    paused.run(until="30m")
    paused.do({"do": "scale", "target": "Deployment/web", "replicas": 3})
    paused.run()
    paused.result().save(tmp_path / "out")

    assert sorted(paused.result().pods["created"]) == [0, 0, 1800]
    assert sorted(ksim.run(ksim.load(tmp_path / "out" / "input")).pods["created"]) == [0, 0, 1800]


def test_a_process_of_ones_own_can_act():
    played = simulation(duration="1h")

    def operator():
        yield played.env.timeout(90)
        played.do({"do": "scale", "target": "Deployment/web", "replicas": 3})

    played.env.process(operator())
    played.run()

    assert sorted(played.result().pods["created"]) == [0, 0, 90]


@pytest.mark.parametrize(
    ("event", "words"),
    [
        ({"do": "fail", "nodes": "mian-0"}, "main-0"),
        ({"do": "fail", "nodes": "main-0", "at": "1m"}, "takes no `at`"),
    ],
)
def test_a_bad_event_is_refused_and_leaves_no_trace(event, words):
    played = simulation(duration="1m")
    with pytest.raises(ksim.InputError, match=words):
        played.do(event)
    played.run()

    assert played.result().actions.is_empty()


def test_time_does_not_run_backwards():
    played = simulation()
    played.run(until="5m")
    with pytest.raises(ksim.InputError, match="has passed"):
        played.run(until="1m")


def test_without_a_duration_a_run_ends_with_its_last_work():
    result = run(pod("a"), nodePools=[pool()], behaviors=[{"runtime": "3d"}])

    assert by_name(result, "ended") == {"a": 3 * 86400}
    assert result.summary["duration"] == 3 * 86400


def test_many_distant_timers_fire_in_order_and_on_time():
    body = {"kind": "Pod", "spec": pod("a", cpu="1m")["spec"]}
    result = run(
        nodePools=[pool(count=10)],
        arrivals=[{"name": "work", "every": "1s", "count": 900, "template": body}],
        behaviors=[{"runtime": {"uniform": {"min": "1s", "max": "3h"}}}],
    )

    assert (result.jobs["completion_seconds"] - result.jobs["work_seconds"]).abs().max() < 1e-5


def test_many_distant_timers_of_one_instant_fire_in_the_order_in_which_they_were_set():
    simulation, fired = ksim.Simulation(ksim.load(scenario(duration="2h"))), []
    for number in range(600):
        simulation.env.at(3600 + number % 2, fired.append, number)

    simulation.run()

    assert fired == [*range(0, 600, 2), *range(1, 600, 2)]


def test_a_pinned_pod_waits_for_room_on_its_own_node_only():
    only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["main-0"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [only]}}
    }
    result = run(
        pod("here", cpu=4, nodeName="main-0"),
        pod("there", cpu=4, nodeName="main-1"),
        pod("pinned", affinity=affinity),
        nodePools=[pool(count=2)],
        behaviors=[{"runtime": "20s"}, {"match": {"owner": "Pod/here"}, "runtime": "50s"}],
    )

    assert by_name(result, "scheduled")["pinned"] == 50


def test_the_same_seed_gives_the_same_tables_under_any_hash_seed():
    program = (
        "import sys, ksim; result = ksim.run(ksim.load(sys.argv[1]))\n"
        "for name in ('pods', 'jobs', 'nodes', 'events', 'metrics', 'workloads', 'actions'):\n"
        "    print(getattr(result, name).write_csv())"
    )
    path = Path(__file__).parents[1] / "workloads" / "spot-reclaims.yaml"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program, path], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    )

    assert first == second
    assert first.count(b"\n") > 100


def test_numpy_numbers_give_what_pythons_do(tmp_path):
    def play(number):
        stream = {"name": "batch", "rate": "1/s", "count": number(5), "template": pod("x")}
        played = ksim.Simulation(ksim.load(scenario(nodePools=[pool()], arrivals=[stream])), seed=number(7))
        played.run(until=number(60))
        return played.result()

    play(np.int64).save(tmp_path)
    saved, plain = ksim.Result.open(tmp_path), play(int)
    assert saved.summary == plain.summary
    assert saved.pods.equals(plain.pods)
    assert saved.metric("pods.count", from_=np.int64(0)) == 5


@pytest.mark.parametrize("seed", [-1, 1.5, True, 2**63])
def test_a_seed_that_could_not_be_saved_is_refused(seed):
    with pytest.raises(ksim.InputError, match="seed"):
        run(seed=seed)


@pytest.mark.parametrize(
    ("objects", "scheduled"),
    [
        pytest.param([volcano_job("j", {"worker": 2})], [10, 10], id="Volcano"),
        pytest.param(
            [*COMMON, *queue("team", 1), *(pod(name, labels={QUEUE: "team"}) for name in "ab")],
            [10, 10 + 60 + 1],
            id="Kueue's pods",
        ),
    ],
)
def test_do_starts_what_the_input_had_no_need_of(objects, scheduled):
    played = ksim.Simulation(ksim.load(scenario(nodePools=[pool()], behaviors=[{"runtime": "60s"}])))
    played.run(until=10)
    played.do({"do": "apply", "objects": objects})
    played.run()
    assert sorted(played.result().pods["scheduled"]) == scheduled
