"""Karpenter skips only loops, passes and ends of simulations that would have changed nothing."""

import pickle
import random

import pytest
from polars.testing import assert_frame_equal

import ksim
from tests.autoscaler.parts import app
from tests.build import applied, budget, pod, template, workload
from tests.karpenter.parts import CAPACITY, apart, cloud, inputs, machine, node_pool, scale, spread

TABLES = ("pods", "jobs", "workloads", "nodes", "actions", "events", "metrics")


class Sleepless(ksim.Simulation):
    _always_tick = True


def eventful(seed):
    draw = random.Random(seed)

    def moment():
        return draw.choice([draw.randrange(100, 3000, 10), draw.randrange(100, 3000)])

    def main(**fields):
        window = {"nodes": "0", "schedule": "*/20 * * * *", "duration": "7m"}
        disruption = {"consolidateAfter": wait, "budgets": [{"nodes": allowed}, window]}
        node = {"expireAfter": "40m", "terminationGracePeriod": "3m"}
        return node_pool(spot=spot, disruption=disruption, node=node, limits={"cpu": 60}, weight=1, **fields)

    wait, allowed, spot = draw.choice([0, 45, 400]), draw.choice(["10%", "50%", "3"]), draw.random() < 0.4
    objects = [
        main(),
        node_pool(name="spare", limits={"cpu": 8}),
        workload("DaemonSet", "agent", template("100m")),
        app("web", 5, "700m", topologySpreadConstraints=spread("web", when="ScheduleAnyway")),
        budget("web", maxUnavailable=1),
        app("api", 2, "1500m", affinity=apart("api", soft=draw.random() < 0.5)),
        app("slow", 2, "300m", annotations={"karpenter.sh/do-not-disrupt": "13m"}),
        app("bulk", 4, 2),
        app("huge", 1, 100),
    ]
    events = [
        *(scale(moment(), draw.randrange(9), draw.choice(["web", "api", "bulk"])) for _ in range(10)),
        applied(moment(), main(labels={"image": "new"})),
        {"at": moment(), "do": draw.choice(["fail", "partition"]), "nodes": {"count": 1}, "for": "9m"},
        {"at": moment(), "do": "stockout", "nodes": {"zone": "a"}, "for": "6m"},
        {"at": moment(), "do": "remove", "nodes": {"pool": "main", "count": 1}, "notice": "2m"},
        {"at": moment(), "do": "stockout", "nodes": {"labels": {CAPACITY: "spot"}}, "for": "5m"},
    ]
    fields = {
        "cloud": cloud(*(machine(cores, zones="abc") for cores in (1, 2, 3, 4, 8, 16))),
        "arrivals": [{"name": "batch", "rate": "8/h", "template": pod("work", 1)}],
        "behaviors": [
            {"startup": 12, "shutdown": 7},
            {"match": {"owner": "Arrivals/batch"}, "runtime": "4m"},
        ],
    }
    return ksim.load(inputs(*objects, events=events, duration="1h", seed=seed, **fields))


def finished(simulation):
    simulation.run()
    return simulation.result()


def assert_same(result, other):
    for table in TABLES:
        assert_frame_equal(getattr(result, table), getattr(other, table))


@pytest.mark.parametrize("seed", [*range(5), 13, 18])
def test_sleeping_changes_no_table(seed):
    scenario = eventful(seed)

    result = finished(ksim.Simulation(scenario))

    assert_same(result, finished(Sleepless(scenario)))
    assert result.nodes["removal_reason"].drop_nulls().n_unique() >= 3


@pytest.mark.parametrize("seed", range(2))
def test_copying_and_looking_change_no_table(seed):
    simulation = ksim.Simulation(scenario := eventful(seed))
    for until in range(5, 3600, 337):
        simulation.run(until=until)
        simulation.result()
        simulation = simulation.fork() if until % 2 else pickle.loads(pickle.dumps(simulation))

    assert_same(finished(simulation), ksim.run(scenario))


def test_a_quiet_day_takes_a_loop_every_five_minutes(monkeypatch):
    from ksim.autoscalers.karpenter.disruption.candidates import Candidates

    loops, original = [], Candidates.empty
    monkeypatch.setattr(Candidates, "empty", lambda self: loops.append(self) or original(self))

    ksim.run(ksim.load(inputs(node_pool(), app(), duration="24h")))

    assert 24 * 12 <= len(loops) <= 24 * 12 + 10
