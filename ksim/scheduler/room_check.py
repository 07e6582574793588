"""Filtering for the commonest pods: those for which room is all that changes between layouts."""

from collections import Counter
from functools import cached_property

import numpy as np

from ksim.cluster.peers import Ints, Mask
from ksim.cluster.records import Pod
from ksim.cluster.snapshot import Snapshot
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.filtering import Ahead, counted, findings, rejected
from ksim.scheduler.nodes import Nodes
from ksim.scheduler.plugins.node_resources_fit import NodeResourcesFit
from ksim.scheduler.search_kernels import NO_LINES, shortages


class RoomCheck:
    """Gives what `rejected` and `findings` give for all the nodes, and asks the static filters only once."""

    def __init__(self, snapshot: Snapshot, static: list[BuiltIn], fit: NodeResourcesFit, pod: Pod) -> None:
        self._snapshot, self._static, self._fit = snapshot, static, fit
        self._example = Pod(-1, pod.name, pod.template, pod.top, 0, 0, 0)
        self.barred = rejected(static, pod, Nodes(snapshot))
        """The rows that the static filters reject."""

    def needs(self, pod: Pod) -> Ints:
        return self._fit.tables(pod.template)[0]

    def kept(self, ahead: Ahead | None) -> Ints:
        """Return the room that nominated pods keep, as lines of row, resource and amount."""
        if not ahead:
            return NO_LINES
        columns_of = self._snapshot.columns_of
        lines = [
            (row, index, amount)
            for row, pods in ahead.items()
            for pod in pods
            for index, amount in columns_of(pod.template.size)
        ]
        return np.array(lines, np.int64)

    def failed(self, pod: Pod, free: Ints, kept: Ints) -> tuple[Mask, Ints]:
        """Return the rows that fail, and for each need, how many of those that are not barred lack it."""
        needs = self.needs(pod)
        failed, counts = np.empty_like(self.barred), np.empty(len(needs), np.int64)
        shortages.run(free, needs, kept, self.barred, failed, counts)
        return failed, counts

    def reasons(self, pod: Pod, kept: Ints) -> tuple[list[tuple[str, int]], tuple[BuiltIn, ...]]:
        """Return how many nodes give each reason, and the plugins that reject any."""
        counts = self.failed(pod, self._snapshot.free, kept)[1].tolist()
        reasons, plugins = self._static_reasons
        lacks = zip(self._fit.tables(pod.template)[2], counts, strict=True)
        return [*reasons.items(), *lacks], (*plugins, self._fit) if any(counts) else plugins

    @cached_property
    def _static_reasons(self) -> tuple[Counter[str], tuple[BuiltIn, ...]]:
        found = findings(self._static, self._example, Nodes(self._snapshot))
        return counted(found), tuple(finding.plugin for finding in found)
