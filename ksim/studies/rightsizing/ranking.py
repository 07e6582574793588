"""Shares the saving that was played among the changes that brought it."""

from collections.abc import Collection, Sequence

import numpy as np

from ksim.api.values.distributions import Floats
from ksim.api.values.quantity import CPU, MEMORY
from ksim.studies.rightsizing.plays import Outcome
from ksim.studies.rightsizing.pools import Pool
from ksim.studies.rightsizing.workloads import Key


def shares_of_saving(
    changed: Collection[Key], before: Outcome, after: Outcome, pools: Sequence[Pool]
) -> dict[Key, float]:
    """Return each change's share, greatest first. One that takes more room has a negative share.

    A pool needs as many nodes as its fuller resource does. So on the way from today's requests to the new
    ones, a core or a byte is worth something only while it is the fuller one, in a pool that shrank.
    """
    old, new = _by_owner(before), _by_owner(after)
    hours = [{pool["pool"]: pool["node_hours"] for pool in outcome.pools} for outcome in (before, after)]
    # A DaemonSet's pods also go with their nodes, which is not its doing.
    fewer_nodes = sum(hours[0].values()) / (sum(hours[1].values()) or 1)
    new = {key: held * fewer_nodes if key[1].startswith("DaemonSet/") else held for key, held in new.items()}
    shrank = [pool for pool in pools if hours[1].get(pool.name, 0) < hours[0].get(pool.name, 0)]
    prices = {pool["pool"]: pool["cost"] / pool["node_hours"] for pool in before.pools if pool["cost"]}
    worth = dict.fromkeys(changed, 0.0)
    for pool in shrank or pools:
        node = np.array([pool.allocatable.get(CPU, np.inf) / 1000, pool.allocatable.get(MEMORY, np.inf)])
        held = {
            key: np.array(amounts) / node for (key, name), amounts in before.held.items() if name == pool.name
        }
        freed = {
            key: _part(held[key] * node, old[key]) * (old[key] - new.get(key, old[key])) / node
            for key in changed
            if key in held
        }
        if not freed:
            continue
        way = sum(held.values()) - np.linspace(0, 1, 101)[:, None] * sum(freed.values())
        fuller = np.bincount(way.argmax(axis=1), minlength=2) / len(way)
        for key, nodes in freed.items():
            worth[key] += float(nodes @ fuller) * prices.get(pool.name, 0.0 if prices else 1.0)
    total = abs(sum(worth.values())) or 1.0
    return {key: worth[key] / total for key in sorted(worth, key=lambda key: (-worth[key], key))}


def _by_owner(outcome: Outcome) -> dict[Key, Floats]:
    totals: dict[Key, Floats] = {}
    for (key, _), amounts in outcome.held.items():
        totals[key] = totals.get(key, 0) + np.array(amounts)
    return totals


def _part(amounts: Floats, whole: Floats) -> Floats:
    return np.divide(amounts, whole, out=np.ones(2), where=whole > 0)
