"""Kubernetes' own policy."""

import numpy as np
from pydantic import Field

from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.framework import PluginArgs, Preemption
from ksim.scheduler.kernel import Kernel
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.residents import PRIORITY, START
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
        best = _pick.run(victims.table, victims.chosen, victims.violations, candidates)
        return Preemption(victims.nodes[best], victims.on(best))


def _candidates(victims: Victims, wanted: int) -> Ints | None:
    """Return the candidates up to where the search stops, or None if it does not stop among these nodes."""
    found = victims.helps.nonzero()[0]
    clean = (victims.violations[found] == 0).nonzero()[0]
    if len(found) < wanted or not len(clean):
        return None
    return found[: max(wanted, clean[0] + 1)]


@Kernel
def _pick(table: Ints, chosen: Mask, violations: Ints, candidates: Ints) -> int:
    """Upstream's pickOneNodeForPreemption."""
    best, lowest = -1, (0, 0, 0, 0, 0)
    for position in candidates:
        first, total, count = -1, 0, 0
        for slot in range(table.shape[1]):
            if chosen[position, slot]:
                # Slots go by priority and then by start, so the first victim is the earliest of the highest.
                first = slot if first < 0 else first
                total += table[position, slot, PRIORITY] + 2**31
                count += 1
        cost = (
            violations[position],
            table[position, first, PRIORITY],
            total,
            count,
            -table[position, first, START],
        )
        if best < 0 or cost < lowest:
            best, lowest = position, cost
    return best
