"""A quick share of the storms, and proof that the checkers notice a fault."""

import pytest

from ksim.autoscalers.karpenter.disruption.candidates import Candidates
from ksim.cluster import eviction
from ksim.cluster.cluster import Cluster
from ksim.controllers.attach_detach import AttachDetachController
from ksim.controllers.keda.scaled_job import ScaledJobManager
from ksim.controllers.kueue.resource_node import ResourceNode
from ksim.node.kubelet import allocation
from ksim.node.kubelet.container import Container
from ksim.node.kubelet.eviction import EvictionManager
from ksim.node.programs.attempt import Ledger
from ksim.results import Recorder
from ksim.scheduler.gangs.coscheduling import GangScheduling
from ksim.scheduler.queue.scheduling_queue import SchedulingQueue
from tests.storms.books import Violation
from tests.storms.features import with_features
from tests.storms.generator import generate
from tests.storms.play import play

LOST_WAKE_UP = 13998
"""A pod is turned away by a nomination, whose pod then loses the room while it waits for its volume."""
SPARE_ROW = 10580
"""A gang is judged after a node has gone, whose room a fork's fresh arrays never held."""


@pytest.mark.parametrize("seed", [*range(15), LOST_WAKE_UP])
def test_a_storm_breaks_no_rule(seed):
    play(generate(seed), twice=seed == 0)


@pytest.mark.parametrize("seed", [*range(14), SPARE_ROW])
def test_a_storm_with_features_breaks_no_rule(seed, tmp_path):
    play(with_features(seed, tmp_path), twice=seed in (1, SPARE_ROW))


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
    "a queue always has quota": ("quota", (ResourceNode, "available", lambda *_: 2**50)),
    "a volume is always attached": ("volume", (AttachDetachController, "_awaited", lambda *_: [])),
    "a full disk evicts nothing": ("disk", (EvictionManager, "_candidates", lambda *_: [])),
    "probes miss a silence": ("probes", (Container, "note_responsiveness", lambda *_: None)),
    "a resize needs no room": ("resize", (allocation, "_obstacle", lambda *_: ("", ""))),
    "KEDA has no maximum": ("keda", (ScaledJobManager, "_get_scaling_decision", lambda *_: 5)),
    "Karpenter has no budget": ("karpenter", (Candidates, "budgets", lambda *_: {"bought": 9})),
}
FEATURE_OF = {"quota": "kueue", "volume": "volumes", "disk": "disks", "resize": "resizing"}
FEATURE_OF |= {rule: rule for rule in ("probes", "keda", "karpenter")}
FIRST_SEED = {"budget": 27, "gang": 6, "pausing": 1, "probes": 5, "keda": 3}
"""Where to begin looking, if the storms before it do not show the bug."""


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch, tmp_path):
    rule, patch = BUGS[bug]
    monkeypatch.setattr(*patch)
    first, feature = FIRST_SEED.get(rule, 0), FEATURE_OF.get(rule)
    for seed in range(first, first + 50):
        objects = with_features(seed, tmp_path, [feature]) if feature else generate(seed)
        try:
            play(objects, twice=rule == "pausing")
        except Violation as violation:
            if violation.rule == rule:
                return
    pytest.fail(f"no storm broke the rule {rule!r}")
