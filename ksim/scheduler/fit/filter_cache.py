"""Filtering for the commonest pods: those for which room is all that changes between layouts."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from ksim.cluster.cache.peers import Ints, Mask
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Pod
from ksim.engine.transient import Transient
from ksim.scheduler.fit.filters import Reasons, count_reasons, node_statuses, run_filter_plugins
from ksim.scheduler.fit.nominator import Nominated
from ksim.scheduler.fit.room import kept_room
from ksim.scheduler.framework.builtin import BuiltIn
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.plugins.node_resources import NodeResourcesFit
from ksim.scheduler.search_kernels import shortages


class Shortages:
    """Which nodes fail a pod. The next update overwrites them, and judges only the nodes that changed."""

    def __init__(self, barred: Mask, needs: Ints) -> None:
        self._barred, self._needs = barred, needs
        self._lacks: Mask = np.zeros((len(needs), len(barred)), np.bool_)
        self.failed: Mask = np.ones(len(barred), np.bool_)
        self.counts: Ints = np.zeros(len(needs), np.int64)
        """For each need, how many of the nodes that are not barred lack it."""
        self.passes = 0
        """How many nodes pass."""
        self._version = -1
        self._nominated: Nominated | None = None
        self._passing: Ints | None = None

    def update(self, snapshot: Snapshot, free: Ints, needs: Ints, nominated: Nominated | None) -> None:
        changed: Collection[int] | None = (
            snapshot.recent_rows(self._version) if needs is self._needs else None
        )
        if changed is not None and nominated != self._nominated:
            changed = {*changed, *(nominated or ()), *(self._nominated or ())}
        if changed is None or changed:
            starts, length = ([0], len(self.failed)) if changed is None else ([*changed], 1)
            kept, first = kept_room(snapshot, nominated), np.array(starts)
            gained, lost = shortages.run(
                free, needs, kept, self._barred, first, length, self._lacks, self.failed, self.counts
            )
            if gained or lost:
                self.passes, self._passing = self.passes + gained - lost, None
        self._version, self._needs, self._nominated = snapshot.version, needs, nominated

    def passing(self) -> Ints:
        """Do not write to it."""
        if self._passing is None:
            self._passing = (~self.failed).nonzero()[0]
        return self._passing


class FilterCache(Transient):
    """Gives what the filters give for all the nodes, and asks those that read only labels once."""

    def __init__(self, snapshot: Snapshot, static: list[BuiltIn], fit: NodeResourcesFit, pod: Pod) -> None:
        self._snapshot, self._static, self._fit = snapshot, static, fit
        self.barred = run_filter_plugins(static, pod, Nodes(snapshot))
        """The rows that the static filters reject."""
        self._reasons: tuple[Reasons, tuple[BuiltIn, ...]] | None = None
        self._shortages: list[Shortages | None] = [None, None]

    @cached_property
    def unbarred(self) -> Ints:
        return (~self.barred).nonzero()[0]

    def needs(self, pod: Pod) -> Ints:
        return self._fit.tables(pod.template)[0]

    def shortages(self, pod: Pod, nominated: Nominated | None, emptied: Ints | None = None) -> Shortages:
        """Judge the nodes as they are, or by the room that they have without the pods of lower priority."""
        needs, which = self._fit.tables(pod.template)[0], emptied is not None
        known = self._shortages[which]
        if known is None or len(known.counts) != len(needs):
            known = self._shortages[which] = Shortages(self.barred, needs)
        known.update(self._snapshot, self._snapshot.free if emptied is None else emptied, needs, nominated)
        return known

    def reasons(self, pod: Pod, nominated: Nominated | None) -> tuple[Reasons, tuple[BuiltIn, ...]]:
        """Return how many nodes give each reason, and the plugins that reject any."""
        if self._reasons is None:
            statuses = node_statuses(self._static, pod, Nodes(self._snapshot))
            self._reasons = list(count_reasons(statuses).items()), tuple(status.plugin for status in statuses)
        reasons, plugins = self._reasons
        counts = self.shortages(pod, nominated).counts.tolist()
        lacks = zip(self._fit.tables(pod.template)[1], counts, strict=True)
        return [*reasons, *lacks], (*plugins, self._fit) if any(counts) else plugins
