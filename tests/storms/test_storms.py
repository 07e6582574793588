"""A quick share of the storms, and proof that the checkers notice a fault."""

import pytest

from ksim.cluster import eviction
from ksim.cluster.cluster import Cluster
from ksim.node.programs.attempt import Ledger
from ksim.results import Recorder
from ksim.scheduler.gangs.coscheduling import GangScheduling
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue
from tests.storms.books import Violation
from tests.storms.generator import generate
from tests.storms.play import play

LOST_WAKE_UP = 13998
"""A pod is turned away by a nomination, whose pod then loses the room while it waits for its volume."""


@pytest.mark.parametrize("seed", [*range(40), LOST_WAKE_UP])
def test_a_storm_breaks_no_rule(seed):
    play(generate(seed), twice=seed % 10 == 0)


def _after(owner, name, then):
    """Return a patch that also calls `then` with the method's arguments."""
    original = getattr(owner, name)

    def patched(*arguments, **options):
        answer = original(*arguments, **options)
        then(*arguments)
        return answer

    return owner, name, patched


def _inflate(cluster, node):
    cluster.snapshot.free[:, node.row] *= 2


def _stay_listed(_, pod):
    if pod.node is not None:
        pod.node.pods[pod] = None


def _raise_the_price(_, node):
    node.hourly_cost = (node.hourly_cost or 0) + 0.01


def _use_up_a_uid(recorder, *_):
    next(recorder._cluster._uids)


def _keep_taints(cluster, node, key, effect=None, untaint=Cluster.untaint):
    if not key.endswith("unreachable"):
        untaint(cluster, node, key, effect)


BUGS = {
    "the scheduler sees twice the room": ("overcommit", _after(Cluster, "add_node", _inflate)),
    "an ended pod stays on its node": ("place", _after(Cluster, "_end", _stay_listed)),
    "evictions ignore budgets": ("budget", (eviction, "refusal_of", lambda *_: None)),
    "a gang is placed pod by pod": ("gang", (GangScheduling, "applies", lambda *_: False)),
    "lost work is not charged": ("work", (Ledger, "charge", lambda *_: None)),
    "waiting pods are never woken": (
        "idle",
        (SchedulingQueue, "_move_all_to_active_or_backoff_queue", lambda *_: None),
    ),
    "a recovered node keeps its taints": ("settling", (Cluster, "untaint", _keep_taints)),
    "a removed node costs more": ("cost", _after(Cluster, "remove_node", _raise_the_price)),
    "a result changes the run": ("pausing", _after(Recorder, "result", _use_up_a_uid)),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    rule, patch = BUGS[bug]
    monkeypatch.setattr(*patch)
    for seed in range(50):
        try:
            play(generate(seed), twice=rule == "pausing")
        except Violation as violation:
            if violation.rule == rule:
                return
    pytest.fail(f"no storm broke the rule {rule!r}")
