"""Kubernetes' own policy."""

import numpy as np
from pydantic import Field

from ksim.cluster.peers import Ints
from ksim.cluster.records import Pod
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.framework import PluginArgs, Preemption
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.victims import Victims
from ksim.scheduler.preemption.view import ClusterView


class DefaultPreemption(PreemptionPolicy, BuiltIn):
    class Args(PluginArgs):
        min_candidate_nodes_percentage: int = Field(default=10, ge=0, le=100)
        min_candidate_nodes_absolute: int = Field(default=100, ge=0)

    args: Args

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        resolvable, possible = cluster.resolvable, cluster.possible
        wanted = len(resolvable) * self.args.min_candidate_nodes_percentage // 100
        wanted = max(wanted, self.args.min_candidate_nodes_absolute, 1)
        offset = np.searchsorted(possible, resolvable[int(self.random.random() * len(resolvable))])
        rows = np.concatenate((possible[offset:], possible[:offset]))
        victims = cluster.victims(rows[:wanted])
        candidates = _candidates(victims, wanted)
        if candidates is None and len(rows) > wanted:
            victims = cluster.victims(rows)
            candidates = _candidates(victims, wanted)
        if candidates is None:
            candidates = victims.helps.nonzero()[0][:wanted]
        if not len(candidates):
            return None
        best = _pick(victims, candidates)
        return Preemption(victims.nodes[best], victims.on(best))


def _candidates(victims: Victims, wanted: int) -> Ints | None:
    """Return the candidates up to where the search stops, or None if it does not stop among these nodes."""
    found = victims.helps.nonzero()[0]
    clean = (victims.violations[found] == 0).nonzero()[0]
    if len(found) < wanted or not len(clean):
        return None
    return found[: max(wanted, clean[0] + 1)]


def _pick(victims: Victims, candidates: Ints) -> int:
    """Upstream's pickOneNodeForPreemption."""
    chosen, priority = victims.chosen[candidates], victims.priority[candidates]
    # Slots go by priority and then by start, so the first victim is the earliest started of the highest.
    first = (np.arange(len(candidates)), chosen.argmax(axis=1))
    criteria = (
        victims.violations[candidates],
        priority[first],
        ((priority + 2**31) * chosen).sum(axis=1),
        chosen.sum(axis=1),
        -victims.start[candidates][first],
    )
    left = np.ones(len(candidates), np.bool_)
    for values in criteria:
        left &= values == values[left].min()
    return int(candidates[left.argmax()])
