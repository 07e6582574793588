"""The scheduler and the autoscaler are plain data, and lose nothing by leaving their caches behind."""

import pickle

import pytest

import ksim
from tests.build import pool, scenario
from tests.recordings import cases
from tests.storms.play import TABLES


class Picky(ksim.Plugin):
    reads = ksim.Reads.NODE_LOAD

    def filter(self, pod, node):
        return node.free["memory"] > 2**30


def crowd(seed):
    """Pods with many rules wait on a few nodes, and an autoscaled pool can take some."""
    objects = cases.generate(seed)
    for number in range(12):
        pod = cases.generate(seed + 1 + number % 6)[-1]
        objects.append(pod | {"metadata": pod["metadata"] | {"name": f"more-{number}"}})
    fields = {
        "duration": "30m",
        "nodePools": [pool("auto", autoscale={"min": 0, "max": 4, "provisionTime": 40})],
        "behaviors": [{"runtime": {"uniform": {"min": 20, "max": 300}}}],
        "scheduler": {"cycleTime": seed % 2},
    }
    return ksim.Simulation(ksim.load([*objects, scenario(**fields)]), plugins=[Picky] * (seed % 3 == 0))


@pytest.mark.parametrize("seed", range(6))
def test_a_copy_goes_on_as_the_original_does(seed):
    original = crowd(seed)
    original.run(until=35)
    copied = pickle.loads(pickle.dumps(original))
    original.run()
    copied.run()

    for name in TABLES:
        assert getattr(copied.result(), name).equals(getattr(original.result(), name)), name
