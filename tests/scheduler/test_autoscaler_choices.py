"""Which pool the autoscaler grows, and which nodes it finds unneeded."""

from tests.autoscaler.parts import app, bought, events, scaled_pool
from tests.build import applied, budget, node, run
from tests.scheduler.parts import near


def test_least_waste_adds_idle_memory_to_idle_cpu():
    # Idle: 1/4 + 58/64 of a roomy node, and 2/5 + 2/8 of a lean one.
    pools = [scaled_pool("roomy", cpu=4, memory="64Gi"), scaled_pool("lean", cpu=5, memory="8Gi")]
    result = run(app(cpu=3, memory="6Gi"), nodePools=pools, autoscaler={"expander": "least-waste"})

    assert bought(result) == [("lean", 100)]


def test_one_allowed_disruption_makes_only_one_node_unneeded():
    result = run(
        app(replicas=2, affinity=near("podAntiAffinity", "web")),
        budget("web", maxUnavailable=1),
        nodePools=[scaled_pool(count=2)],
        events=[applied(5, node("a"), node("b"))],
        duration="10m",
    )

    assert sum("NotEnoughPdb" in message for _, message in events(result, "NoScaleDown")) == 1
