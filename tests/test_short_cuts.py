"""Each short cut for speed must give the tables of the long way round."""

import gc
import math

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ksim
from ksim.autoscalers.cluster_autoscaler.eligibility import Eligibility
from ksim.cluster.cache.snapshot import Column, Snapshot
from ksim.engine import kernel
from ksim.engine.transient import Cache
from ksim.scheduler.diagnosis import Diagnoser
from ksim.scheduler.framework.builtin import Profile
from ksim.scheduler.gangs.backlog import GangBacklog
from ksim.scheduler.plugins.image_locality import ImageLocality
from ksim.scheduler.plugins.inter_pod_affinity import InterPodAffinity
from ksim.scheduler.plugins.node_affinity import NodeAffinity
from ksim.scheduler.plugins.node_volume_limits import NodeVolumeLimits
from ksim.scheduler.plugins.pod_topology_spread import PodTopologySpread
from ksim.scheduler.plugins.taint_toleration import TaintToleration
from ksim.scheduler.queue.retry_when import RetryWhen
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue
from tests.build import deployment, job, pool, priority_class, scenario, template
from tests.storms.generator import generate
from tests.storms.play import TABLES


def assert_same(one, other):
    """A pod that is sure to fail is not tried, and so its FailedScheduling events are fewer."""
    for name in TABLES:
        tables = [getattr(result, name) for result in (one, other)]
        if name == "events":
            tables = [table.filter(pl.col("reason") != "FailedScheduling") for table in tables]
        assert_frame_equal(*tables, check_exact=True)


def take_the_long_way(patch):
    """Switch off each short cut of the scheduler and the periodic loops."""
    is_due, filter_out_unremovable = RetryWhen.is_due, Eligibility.filter_out_unremovable

    def plain_queue(*arguments):
        queue = SchedulingQueue(*arguments)
        queue._skips_heap = queue._batches = False
        return queue

    def always_due(retry_when, *arguments):
        # That a policy which chose to wait is left alone is a rule, and no short cut.
        return retry_when.until == math.inf or is_due(retry_when, *arguments)

    def measure_all(eligibility, *arguments):
        eligibility.stale |= dict.fromkeys(eligibility.utilization)
        return filter_out_unremovable(eligibility, *arguments)

    def new_column(snapshot, key, compute, dtype, reads_pods=False):
        return Column(snapshot, compute, dtype, reads_pods=reads_pods)

    patch.setattr(ksim.Simulation, "_always_tick", True)
    patch.setattr("ksim.scheduler.scheduler.queue_for", plain_queue)
    patch.setattr(RetryWhen, "is_due", always_due)
    patch.setattr(Diagnoser, "known_failure", lambda *_: None)
    patch.setattr(GangBacklog, "join", lambda *_: None)
    # With no plugin for them to stand in for, the score cache and the filter cache are idle.
    patch.setattr(Profile, "find", lambda *_: None)
    for plugin in (ImageLocality, InterPodAffinity, NodeAffinity, PodTopologySpread, TaintToleration):
        patch.setattr(plugin, "scores", lambda *_: True)
    patch.setattr(NodeVolumeLimits, "_slack", lambda *_: 0)
    patch.setattr(Eligibility, "filter_out_unremovable", measure_all)
    patch.setattr(Cache, "get", lambda _, key, default=None: default)
    patch.setattr(Snapshot, "memo", lambda _, key, compute: compute())
    patch.setattr(Snapshot, "column", new_column)


def crowded(policy="DefaultPreemption"):
    """Jobs that spread, and urgent pods of many sizes, on nodes that a Deployment keeps full."""
    spread = {
        "maxSkew": 2,
        "topologyKey": "topology.kubernetes.io/zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "batch"}},
    }
    batch = template(
        1, "1Gi", labels={"app": "batch"}, restartPolicy="Never", topologySpreadConstraints=[spread]
    )
    size = {"uniform": {"min": "500m", "max": 3}}
    urgent = template(size, "2Gi", restartPolicy="Never", priorityClassName="high")
    fields = {
        "nodePools": [pool(count=9, zones=["a", "b", "c"]), pool("big", 3, cpu=8, zones=["a"])],
        "arrivals": [
            {"name": "urgent", "rate": "0.2/s", "template": {"kind": "Pod", **urgent}},
            {"name": "batch", "every": 45, "template": job("batch", batch, parallelism=4, completions=4)},
        ],
        "behaviors": [
            {"match": {"owner": owner}, "runtime": {"exponential": {"mean": 60}}, "checkpoint": {"every": 10}}
            for owner in ("Arrivals/urgent", "Arrivals/batch")
        ],
        "events": [{"at": 200, "do": "fail", "nodes": "main-1", "for": 100}],
        "scheduler": {"preemption": policy},
    }
    filler = deployment("filler", 22, template(2, "1Gi", terminationGracePeriodSeconds=5))
    return ksim.load([priority_class("high", 9), filler, scenario(duration=400, **fields)])


def test_storms_come_out_the_same_the_long_way(monkeypatch):
    for seed in range(100, 130):
        # Without a duration, a run would end with the last retry, of which the long way has more.
        given = ksim.load(generate(seed), set={"duration": "30m"})
        short = ksim.run(given)
        with monkeypatch.context() as patch:
            take_the_long_way(patch)
            assert_same(short, ksim.run(given))


@pytest.mark.parametrize("policy", ["DefaultPreemption", "LeastLostWork", "LongestRemaining"])
def test_preemption_comes_out_the_same_the_long_way(policy, monkeypatch):
    # As with many sizes of pod.
    monkeypatch.setattr("ksim.scheduler.fit.score_cache._MOST_SIZES", 3)
    short = ksim.run(crowded(policy))
    monkeypatch.undo()
    take_the_long_way(monkeypatch)

    assert (short.pods["reason"] == "Preempted").sum() > 10
    assert_same(short, ksim.run(crowded(policy)))


def test_kernels_answer_alike_interpreted_and_compiled(monkeypatch):
    kernels, results = [one for one in gc.get_objects() if type(one) is kernel.Kernel], []
    for spent in (-math.inf, math.inf):
        monkeypatch.setattr(kernel.Kernel, "_spent", spent)
        for one in kernels:
            monkeypatch.setattr(one, "run", one._interpret)
        results.append(ksim.run(crowded()))

    assert sum(one.run != one._interpret for one in kernels) > 5
    assert_same(*results)
