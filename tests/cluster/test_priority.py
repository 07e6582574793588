"""The Priority admission plugin."""

import pytest

from tests.build import deployment, pool, priority_class, run, template

CLASSES = [priority_class("bold", 5), priority_class("meek", 5, preemptionPolicy="Never")]


@pytest.mark.parametrize(
    ("name", "policy", "computed"),
    [
        ("bold", "PreemptLowerPriority", None),
        ("meek", "Never", None),
        ("bold", "Never", "PreemptLowerPriority"),
        ("meek", "PreemptLowerPriority", "Never"),
        ("system-node-critical", "Never", "PreemptLowerPriority"),
        ("", "Never", "PreemptLowerPriority"),
    ],
)
def test_a_preemption_policy_must_be_that_of_the_class(name, policy, computed):
    app = deployment("web", 1, template(priorityClassName=name, preemptionPolicy=policy))
    result = run(*CLASSES, app, nodePools=[pool()], duration=1)
    refusals = result.events.filter(reason="FailedCreate")["message"]
    assert len(result.pods) == (computed is None)
    if computed:
        assert f"PreemptionPolicy ({policy}) must not be provided in pod spec" in refusals[0]
        assert f"computed {computed} from" in refusals[0]
