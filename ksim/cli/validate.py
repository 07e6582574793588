"""`ksim validate`."""

from collections import Counter

import ksim
from ksim.cli.options import Inputs, Plugins, Seed, Set, Strict
from ksim.cli.terminal import say, warn


def validate(
    inputs: Inputs, seed: Seed = None, settings: Set = None, plugins: Plugins = None, strict: Strict = False
) -> None:
    """Check the input without playing it."""
    scenario = ksim.load(*inputs, set=settings or (), seed=seed, strict=strict)
    for warning in ksim.Simulation(scenario, plugins=plugins or ()).result().summary["warnings"]:
        warn(warning)
    spec = scenario.spec
    counts = Counter(item.kind for item in scenario.objects)
    counts.update(nodePools=len(spec.node_pools), arrivals=len(spec.arrivals), behaviors=len(spec.behaviors))
    counts.update(events=len(spec.events), expect=len(spec.expect))
    say("The input is valid.")
    for name, count in counts.items():
        if count:
            say(f"{count:>8,}  {name}")
