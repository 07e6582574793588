"""Kubernetes' own policy."""

import numpy as np
from pydantic import Field

from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.engine.kernel import Kernel
from ksim.scheduler.fit.room import PRIORITY, START
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.interface import PluginArgs, Preemption, Reads
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.preemption.view import ClusterView


class DefaultPreemption(PreemptionPolicy, BuiltIn):
    """Of a sample of nodes, the one whose victims break the fewest budgets and matter least."""

    reads = Reads.OTHER_PODS

    class Args(PluginArgs):
        min_candidate_nodes_percentage: int = Field(default=10, ge=0, le=100)
        min_candidate_nodes_absolute: int = Field(default=100, ge=0)

    args: Args

    def sample(self, cluster: ClusterView) -> tuple[Ints, int]:
        """Return the rows to try, from a random one on, and how many candidates are enough."""
        resolvable, possible = cluster.resolvable, cluster.possible
        wanted = len(resolvable) * self.args.min_candidate_nodes_percentage // 100
        wanted = max(wanted, self.args.min_candidate_nodes_absolute, 1)
        offset = possible.searchsorted(resolvable[int(self.random.random() * len(resolvable))])
        return np.concatenate((possible[offset:], possible[:offset])), wanted

    def preempt(self, pod: Pod, cluster: ClusterView) -> Preemption | None:
        in_order, wanted = self.sample(cluster)
        for rows in (in_order[:wanted], in_order):
            victims = cluster.dry_run_preemption(rows)
            best, enough = _pick_one_node_for_preemption.run(
                victims.table, rows, victims.chosen, victims.helps, victims.violations, wanted
            )
            if enough or len(in_order) <= wanted:
                break
        return None if best < 0 else Preemption(victims.nodes[best], victims.on(best))


@Kernel
def _pick_one_node_for_preemption(
    table: Ints, rows: Ints, chosen: Mask, helps: Mask, violations: Ints, wanted: int
) -> tuple[int, bool]:
    """Return the best position, and whether the search stops in time.

    It stops at `wanted` candidates, once one breaks no budget. If none does, only the first `wanted` count.
    """
    best, lowest, best_of_wanted, found = -1, (0, 0, 0, 0, 0), -1, 0
    for position in range(len(rows)):
        if not helps[position]:
            continue
        row, first, total, count = rows[position], -1, 0, 0
        for slot in range(table.shape[1]):
            if chosen[position, slot]:
                # Slots go by priority and then by start, so the first victim is the earliest of the highest.
                first = slot if first < 0 else first
                total += table[row, slot, PRIORITY] + 2**31
                count += 1
        cost = (violations[position], table[row, first, PRIORITY], total, count, -table[row, first, START])
        if best < 0 or cost < lowest:
            best, lowest = position, cost
        found += 1
        if found <= wanted:
            best_of_wanted = best
        if found >= wanted and lowest[0] == 0:
            return best, True
    return best_of_wanted, False
