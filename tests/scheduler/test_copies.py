"""The scheduler and the autoscaler are plain data, and lose nothing by leaving their caches behind."""

import copy
import pickle
import sys

import pytest

import ksim
from ksim import bootstrap
from ksim.autoscaler import ClusterAutoscaler
from ksim.cluster.cluster import Cluster
from ksim.scheduler import Scheduler
from ksim.world import PoolCloud
from tests.recordings import cases
from tests.storms.generator import Dice


class Picky(ksim.Plugin):
    reads = ksim.Reads.NODE_LOAD

    def filter(self, pod, node):
        return node.free["memory"] > 2**30


def crowd(seed):
    """Pods with many rules wait on a few nodes, and an autoscaled pool can take some. No kubelet runs."""
    objects = cases.generate(seed)
    for number in range(12):
        pod = cases.generate(seed + 1 + number % 6)[-1]
        objects.append(pod | {"metadata": pod["metadata"] | {"name": f"more-{number}"}})
    pool = {"name": "auto", "count": 1, "allocatable": {"cpu": 4, "memory": "16Gi"}}
    pool["autoscale"] = {"min": 0, "max": 4, "provisionTime": 40}
    head = {"apiVersion": "ksim/v1", "kind": "Scenario", "scheduler": {"cycleTime": seed % 2}}
    cluster = Cluster(ksim.load([*objects, head | {"nodePools": [pool]}]), seed, 0)
    scheduler, cloud = Scheduler(cluster, [Picky] * (seed % 3 == 0), None), PoolCloud(cluster)
    ClusterAutoscaler(cluster, scheduler, cloud)
    bootstrap.add_nodes(cluster, cloud.adopt)
    cloud.populate()
    bootstrap.add_objects(cluster, as_given=True)
    return cluster


def play(cluster, start, end):
    """Every 20 s a bound pod goes. Return where and when each pod was placed."""
    for time in range(start, end, 20):
        cluster.clock.play(time + 19, sys.maxsize, stop_when_quiet=False)
        cluster.clock.skip_to(time + 19)
        bound = [pod for pod in cluster.pods.values() if pod.node]
        leaving = [pod for pod in bound if pod.terminating is not None]
        for pod in leaving or (bound and [Dice(time).choice(bound)]):
            cluster.delete_pod(pod, 0)
        yield [(pod.name, pod.node_name, pod.scheduled) for pod in cluster.pods.values()], list(cluster.nodes)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("how", [copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))])
def test_a_copy_goes_on_as_the_original_does(seed, how):
    original = crowd(seed)
    list(play(original, 0, 40))
    copied = how(original)

    assert list(play(copied, 40, 1600)) == list(play(original, 40, 1600))
