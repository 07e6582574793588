"""The HPA and the autoscaler skip only the ticks at which nothing would have happened."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ksim
from tests.autoscaler.parts import app, hpa, named_metric, resource_metric, scaled_pool
from tests.build import budget, pod, priority_class, scenario, template, workload

TABLES = ("pods", "jobs", "workloads", "nodes", "actions", "events", "metrics")


def eventful(seed):
    draw = random.Random(seed)

    def moment():
        return draw.choice([draw.randrange(0, 7200, 30), draw.randrange(7200)])

    def load():
        return {draw.choice(["ramp", "steps"]): {0: 2} | {moment(): draw.randint(0, 14) for _ in range(5)}}

    rule = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {
        "labelSelector": {"matchLabels": {"app": "api"}},
        "nodeTaintsPolicy": draw.choice(["Honor", "Ignore"]),
    }
    slow = {"scaleDown": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 100}]}}
    slow["scaleUp"] = {"stabilizationWindowSeconds": draw.choice([0, 50])}
    metrics = [resource_metric("cpu", averageValue="700m"), resource_metric("memory", averageUtilization=90)]
    objects = [
        app("web", 3, limits=draw.choice([None, {"cpu": 1}])),
        hpa("web", most=30),
        budget("web", maxUnavailable=1),
        app("api", 2, memory="1Gi", topologySpreadConstraints=[rule]),
        hpa("api", metrics=metrics, behavior=slow),
        app("worker", 2, "100m"),
        hpa("worker", most=6, metrics=[named_metric(draw.choice(["External", "Pods"]), averageValue=3)]),
        app("relay", 2, "100m"),
        hpa("relay", most=6, metrics=[named_metric("Object", value=7)]),
        workload("DaemonSet", "agent", template(cpu="100m")),
        priority_class("low", draw.choice([-10, -11])),
        app("spare", 2, priorityClassName="low"),
        pod("bare", "100m"),
    ]
    behaviors = [
        {"startup": draw.choice([0, 20, 70]), "shutdown": draw.choice([0, 7])},
        {"match": {"owner": "Deployment/web"}, "load": load()},
        {
            "match": {"owner": "Deployment/api"},
            "load": load(),
            "memory": {"ramp": {0: "300Mi", "1h": "1100Mi"}},
        },
        {"match": {"owner": "Arrivals/batch"}, "runtime": {"exponential": {"mean": "5m"}}},
    ]
    events = [
        {"at": moment(), "do": draw.choice(["fail", "partition"]), "nodes": {"zone": "a"}, "for": "25m"},
        {"at": moment(), "do": "stockout", "nodes": {"pool": "main"}, "for": "40m"},
        {"at": moment(), "do": "restart", "target": "Deployment/web"},
        {"at": moment() + 7200, "do": "delete", "target": "Pod/bare"},
    ]
    pools = [
        scaled_pool(count=3, least=2, most=12, zones=["a", "b"], provision={"choice": [60, 95]}),
        scaled_pool("big", cpu=8, most=3, zones=["b"]),
    ]
    batch = {"name": "batch", "rate": "6/h", "until": "1h", "template": pod("work", cpu=2)}
    fields = {"nodePools": pools, "behaviors": behaviors, "events": events, "arrivals": [batch], "seed": seed}
    fields["externalMetrics"] = [{"name": "queue", "value": load()}]
    return ksim.load([*objects, scenario(**fields, **draw.choice([{}, {"duration": "5h"}]))])


def table(result, name):
    """After one of the autoscaler's trials, the scheduler reports anew a failure that it would pass over."""
    if name != "events":
        return getattr(result, name)
    counted = pl.col("reason") != "FailedScheduling"
    return result.events.with_columns(pl.when(counted).then(pl.col("count", "last_time")).name.keep())


@pytest.mark.parametrize("seed", range(5))
def test_sleeping_and_always_ticking_give_the_same_tables(seed, monkeypatch):
    given = eventful(seed)
    sleeping = ksim.run(given)
    monkeypatch.setattr(ksim.Simulation, "_always_tick", True)
    ticking = ksim.run(given)

    assert {"SuccessfulRescale", "NoScaleDown"} <= set(sleeping.events["reason"])
    for name in TABLES:
        assert_frame_equal(table(sleeping, name), table(ticking, name))


@pytest.mark.parametrize("always_tick", [False, True])
def test_a_quiet_month_has_nothing_scheduled(always_tick, monkeypatch):
    monkeypatch.setattr(ksim.Simulation, "_always_tick", always_tick)
    blocked = app("cache", cpu=1, volumes=[{"name": "data", "emptyDir": {}}])
    given = scenario(
        duration="30d",
        nodePools=[scaled_pool(count=3)],
        behaviors=[{"match": {"owner": "Deployment/web"}, "load": 1}],
    )
    simulation = ksim.Simulation(ksim.load([app(), hpa(), blocked, given]))
    simulation.run(until="2h")

    assert (simulation.env.peek() < 30 * 86400) is always_tick
