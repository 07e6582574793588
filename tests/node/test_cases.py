import pytest

import ksim


@pytest.mark.parametrize(
    "name", ["oom-kill-on-empty-node", "throttled-at-low-mean-cpu", "node-name-out-of-cpu"]
)
def test_reported_surprises_hold(shared, name):
    verdicts = ksim.run(ksim.load(shared / "cases" / f"{name}.yaml")).summary["expectations"]
    assert verdicts
    assert [one for one in verdicts if not one["passed"]] == []
