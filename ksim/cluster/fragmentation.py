"""How much free GPU a typical pod could not use (Weng et al., "Beware of Fragmentation", USENIX ATC 2023)."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ksim.api.values.quantity import CPU
from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.gpus import WHOLE, Need
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import NodeRules, node_rules
from ksim.engine.draws import Floats

COVERAGE = 0.95


class PodKind(NamedTuple):
    """What pods of one kind request, for judging which GPUs they could use."""

    cpu: int
    milli: int
    gpus: int
    nodes: NodeRules


class Census:
    """Counts pods by kind. A job's later attempts are left out, as their number depends on the policy."""

    def __init__(self) -> None:
        self.counts = Counter[PodKind]()
        self.total = 0

    def add(self, pod: Pod) -> None:
        if pod.work is None or not pod.work.attempts:
            rules, need = pod.template.rules.nodes, Need.of(pod.template.size)
            where = node_rules(rules.selector, rules.affinity, ())
            self.counts[PodKind(pod.requests[CPU], need.milli, need.gpus, where)] += 1
            self.total += 1


class TypicalPods:
    """The commonest kinds, until they make up `coverage` of all the pods."""

    def __init__(self, counts: Mapping[PodKind, int], coverage: float = COVERAGE) -> None:
        self._kinds: list[PodKind] = []
        covered, wanted = 0, coverage * sum(counts.values())
        for kind in sorted(counts, key=lambda kind: (counts[kind], kind[:3]), reverse=True):
            if covered < wanted:
                self._kinds.append(kind)
                covered += counts[kind]
        self.weight = max(covered, 1)
        self._counts = np.array([counts[kind] for kind in self._kinds], np.int64)
        self._cpu, milli, self._gpus = np.array([kind[:3] for kind in self._kinds], np.int64).reshape(-1, 3).T
        self._millis, self._milli_of = np.unique(milli, return_inverse=True)

    def __len__(self) -> int:
        return len(self._kinds)

    def accepting(self, node: Node) -> list[bool]:
        """Return which kinds want a GPU and accept this node, by its labels."""
        accepts = {
            rules: rules.selects(node.name, node.labels) for rules in {k.nodes: 0 for k in self._kinds}
        }
        return [kind.gpus > 0 and accepts[kind.nodes] for kind in self._kinds]

    def unusable(self, devices: Ints, cpu: Ints, accepting: Mask) -> Ints:
        """Return, for each node, the free thousandths that a kind cannot use, summed over the pods counted.

        The lines give each node's free thousandths by device, its free millicores, and `accepting(node)`.
        """
        devices = np.maximum(devices, 0)
        roomy = devices.T[:, :, None] >= self._millis
        usable = (roomy * devices.T[:, :, None]).sum(axis=0)[:, self._milli_of]
        runs = accepting & (roomy.sum(axis=0)[:, self._milli_of] >= self._gpus) & (cpu[:, None] >= self._cpu)
        total: Ints = devices.sum(axis=1) * self._counts.sum() - (usable * runs) @ self._counts
        return total

    def in_gpus(self, unusable: Ints) -> Floats:
        return unusable / (self.weight * WHOLE)
