"""Filtering for the commonest pods: those for which room is all that changes between layouts."""

from collections.abc import Collection

import numpy as np

from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.cluster.snapshot import Snapshot
from ksim.scheduler.fit.filters import Nominated, Reasons, counted, node_statuses, run_filter_plugins
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.plugins.node_resources_fit import NodeResourcesFit
from ksim.scheduler.search_kernels import NO_LINES, shortages


def kept_room(snapshot: Snapshot, ahead: Nominated | None) -> Ints:
    """Return the room that nominated pods keep, as lines of row, resource and amount."""
    if not ahead:
        return NO_LINES
    lines: list[int] = []
    for row, pods in ahead.items():
        for pod in pods:
            for column in snapshot.columns_of(pod.template.size):
                lines += row, *column
    return np.array(lines, np.int64).reshape(-1, 3)


class Verdicts:
    """Which nodes fail a pod. The next update overwrites them, and judges only the nodes that changed."""

    __slots__ = (
        "_ahead",
        "_barred",
        "_lacks",
        "_needs",
        "_passing",
        "_version",
        "counts",
        "failed",
        "passes",
    )

    def __init__(self, barred: Mask, needs: Ints) -> None:
        self._barred, self._needs = barred, needs
        self._lacks: Mask = np.zeros((len(needs), len(barred)), np.bool_)
        self.failed: Mask = np.ones(len(barred), np.bool_)
        self.counts: Ints = np.zeros(len(needs), np.int64)
        """For each need, how many of the nodes that are not barred lack it."""
        self.passes = 0
        """How many nodes pass."""
        self._version = -1
        self._ahead: Nominated | None = None
        self._passing: Ints | None = None

    def update(self, snapshot: Snapshot, free: Ints, needs: Ints, ahead: Nominated | None) -> None:
        changed: Collection[int] | None = (
            snapshot.changed_since(self._version) if needs is self._needs else None
        )
        if changed is not None and ahead != self._ahead:
            changed = {*changed, *(ahead or ()), *(self._ahead or ())}
        if changed is None or changed:
            starts, length = ([0], len(self.failed)) if changed is None else ([*changed], 1)
            gained, lost = shortages.run(
                free,
                needs,
                kept_room(snapshot, ahead),
                self._barred,
                np.array(starts),
                length,
                self._lacks,
                self.failed,
                self.counts,
            )
            if gained or lost:
                self.passes, self._passing = self.passes + gained - lost, None
        self._version, self._needs, self._ahead = snapshot.version, needs, ahead

    def passing(self) -> Ints:
        """Do not write to it."""
        if self._passing is None:
            self._passing = (~self.failed).nonzero()[0]
        return self._passing


class FilterCache:
    """Gives what the filters give for all the nodes, and asks the static filters only once."""

    __slots__ = ("_fit", "_reasons", "_snapshot", "_static", "_verdicts", "barred")

    def __init__(self, snapshot: Snapshot, static: list[BuiltIn], fit: NodeResourcesFit, pod: Pod) -> None:
        self._snapshot, self._static, self._fit = snapshot, static, fit
        self.barred = run_filter_plugins(static, pod, Nodes(snapshot))
        """The rows that the static filters reject."""
        self._reasons: tuple[Reasons, tuple[BuiltIn, ...]] | None = None
        self._verdicts: list[Verdicts | None] = [None, None]

    def needs(self, pod: Pod) -> Ints:
        return self._fit.tables(pod.template)[0]

    def verdicts(self, pod: Pod, ahead: Nominated | None, emptied: Ints | None = None) -> Verdicts:
        """Judge the nodes as they are, or by the room that they have without the pods of lower priority."""
        needs, which = self._fit.tables(pod.template)[0], emptied is not None
        verdicts = self._verdicts[which]
        if verdicts is None or len(verdicts.counts) != len(needs):
            verdicts = self._verdicts[which] = Verdicts(self.barred, needs)
        verdicts.update(self._snapshot, self._snapshot.free if emptied is None else emptied, needs, ahead)
        return verdicts

    def passes(self, pod: Pod, ahead: Nominated | None, row: int) -> bool:
        others = ahead.get(row, ()) if ahead else ()
        return not self.barred[row] and self._snapshot.has_room(
            self._snapshot.free[:, row].tolist(), pod, others
        )

    def reasons(self, pod: Pod, ahead: Nominated | None) -> tuple[Reasons, tuple[BuiltIn, ...]]:
        """Return how many nodes give each reason, and the plugins that reject any."""
        if self._reasons is None:
            found = node_statuses(self._static, pod, Nodes(self._snapshot))
            self._reasons = list(counted(found).items()), tuple(status.plugin for status in found)
        reasons, plugins = self._reasons
        counts = self.verdicts(pod, ahead).counts.tolist()
        lacks = zip(self._fit.tables(pod.template)[1], counts, strict=True)
        return [*reasons, *lacks], (*plugins, self._fit) if any(counts) else plugins
