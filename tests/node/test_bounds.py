"""A node is looked at only where a bound does not prove that all is well. That must change no table."""

import pytest
from polars.testing import assert_frame_equal

import ksim
from ksim.node.kernel.node_cgroup import NodeCgroup
from tests.storms.generator import generate


@pytest.mark.parametrize("seed", range(200, 215))
def test_watching_every_pod_of_every_node_gives_the_same(seed, monkeypatch):
    given = ksim.load(generate(seed), set={"duration": "20m"})
    short, start = ksim.run(given), NodeCgroup.__init__

    def crowded(cgroup, *arguments):
        start(cgroup, *arguments)
        cgroup._spare_cpu = cgroup._spare_memory = -(2**62)

    monkeypatch.setattr(NodeCgroup, "__init__", crowded)
    long = ksim.run(given)

    for name in ("pods", "jobs", "nodes"):
        assert_frame_equal(getattr(short, name), getattr(long, name), abs_tol=1e-4)
