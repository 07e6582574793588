"""Filtering for the commonest pods: those for which room is all that changes between layouts."""

import numpy as np

from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.cluster.snapshot import Snapshot
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.filtering import Ahead, Reasons, counted, findings, rejected
from ksim.scheduler.nodes import Nodes
from ksim.scheduler.plugins.node_resources_fit import NodeResourcesFit
from ksim.scheduler.search_kernels import NO_LINES, shortages


class RoomCheck:
    """Gives what `rejected` and `findings` give for all the nodes, and asks the static filters only once."""

    __slots__ = ("_counted", "_counts", "_failed", "_fit", "_reasons", "_snapshot", "_static", "barred")

    def __init__(self, snapshot: Snapshot, static: list[BuiltIn], fit: NodeResourcesFit, pod: Pod) -> None:
        self._snapshot, self._static, self._fit = snapshot, static, fit
        self._reasons: tuple[Reasons, tuple[BuiltIn, ...]] | None = None
        self.barred = rejected(static, pod, Nodes(snapshot))
        """The rows that the static filters reject."""
        self._failed, self._counts = np.empty_like(self.barred), np.empty(0, np.int64)
        self._counted: tuple[int, Ints, Ahead | None] | None = None
        """What the counts, of the nodes that lack each need, are for."""

    def needs(self, pod: Pod) -> Ints:
        return self._fit.tables(pod.template)[0]

    def kept(self, ahead: Ahead | None) -> Ints:
        """Return the room that nominated pods keep, as lines of row, resource and amount."""
        if not ahead:
            return NO_LINES
        lines: list[int] = []
        for row, pods in ahead.items():
            for pod in pods:
                for column in self._snapshot.columns_of(pod.template.size):
                    lines += row, *column
        return np.array(lines, np.int64).reshape(-1, 3)

    def failed(self, pod: Pod, ahead: Ahead | None, free: Ints | None = None) -> Mask:
        """Return the rows that fail, as they are or with this much `free`. The next call overwrites it."""
        snapshot = self._snapshot
        needs = self._fit.tables(pod.template)[0]
        if len(self._counts) != len(needs):
            self._counts, self._counted = np.empty(len(needs), np.int64), None
        if free is None:
            free, counts, self._counted = snapshot.free, self._counts, (snapshot.version, needs, ahead)
        else:
            counts = self._counts.copy()
        shortages.run(free, needs, self.kept(ahead), self.barred, self._failed, counts)
        return self._failed

    def passes(self, pod: Pod, ahead: Ahead | None, row: int) -> bool:
        others = ahead.get(row, ()) if ahead else ()
        return not self.barred[row] and self._snapshot.has_room(row, pod, others)

    def reasons(self, pod: Pod, ahead: Ahead | None) -> tuple[Reasons, tuple[BuiltIn, ...]]:
        """Return how many nodes give each reason, and the plugins that reject any."""
        needs, lacks = self._fit.tables(pod.template)
        last = self._counted
        if last is None or last[0] != self._snapshot.version or last[1] is not needs or last[2] != ahead:
            self.failed(pod, ahead)
        if self._reasons is None:
            found = findings(self._static, pod, Nodes(self._snapshot))
            self._reasons = list(counted(found).items()), tuple(finding.plugin for finding in found)
        counts, (reasons, plugins) = self._counts.tolist(), self._reasons
        return [*reasons, *zip(lacks, counts, strict=True)], (*plugins, self._fit) if any(counts) else plugins
