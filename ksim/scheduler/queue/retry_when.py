"""A failed attempt, and what must change before another could end otherwise."""

import math
from collections.abc import Container
from dataclasses import dataclass, field

from ksim.cluster.records import Node, Pod
from ksim.scheduler.fit.checker import FitChecker
from ksim.scheduler.fit.room import any_below
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Preemption


@dataclass(slots=True, eq=False)
class RetryWhen:
    """The queue wakes a pod when `is_woken_by` says so. At its turn it is tried only if it `is_due`."""

    plugins: tuple[BuiltIn, ...]
    """Those that rejected the pod. Only their queueing hints are asked."""
    layout: int = -1
    version: int = -1
    """The snapshot in which the pod is last known to fail."""
    for_template: bool = False
    """Whether this holds for every pod of the template, so that they can wait together."""
    needs_room: bool = False
    """Whether only another layout, or room on a node that has changed, can help. If so, the rest applies."""
    only_node: Node | None = None
    """The one node that the pod may have."""
    nominated: Node | None = None
    """The node on which it awaits its victims. Meanwhile it evicts no others."""
    spared: Container[Pod] = ()
    until: float = math.inf
    """The pods that its policy will not evict, and until when."""
    wakes_on: int = field(init=False)
    hints_on: int = field(init=False)

    def __post_init__(self) -> None:
        self.plugins = tuple(dict.fromkeys(self.plugins))
        self.wakes_on, self.hints_on = 0 if self.plugins else On.ANY, 0
        for plugin in self.plugins:
            self.wakes_on |= plugin.wakes_on
            self.hints_on |= plugin.hints_on

    def is_woken_by(self, pod: Pod, event: ClusterEvent) -> bool:
        """Upstream's isPodWorthRequeuing."""
        for plugin in () if self.wakes_on & event.kind else self.plugins:
            if plugin.hints_on & event.kind and plugin.hint(pod, event):
                return True
        return bool(self.wakes_on & event.kind)

    def is_due(self, pod: Pod, fit: FitChecker, now: float) -> bool:
        """False only if the pod is sure to fail as it did."""
        snapshot = fit.snapshot
        if not self.needs_room or self.layout != snapshot.layout or now >= self.until:
            return True
        if self.only_node is not None:
            return bool(snapshot.load_versions[self.only_node.row] > self.version)
        if pod.nominated is not self.nominated:
            return True
        evicts = self.nominated is None and any_below(snapshot, pod.template.rules.priority)
        for row in snapshot.rows_changed_since(self.version):
            node = snapshot.nodes[row]
            if node is self.nominated or fit.has_room(pod, node, self._victims(pod, node) if evicts else ()):
                return True
        self.version = snapshot.version
        return False

    def _victims(self, pod: Pod, node: Node) -> list[Pod]:
        priority = pod.template.rules.priority
        lower = [other for other in node.held if other.template.rules.priority < priority]
        return [other for other in lower if other not in self.spared or not other.active]


@dataclass(slots=True, eq=False)
class FitError:
    """A failed attempt: its FailedScheduling message, and what is to follow."""

    message: str
    retry_when: RetryWhen
    notes: list[str] | None = None
    """What PostFilter said."""
    preemption: Preemption | None = None
    drops_nomination: bool = False
    retry_at: float | None = None
    """When a policy asked to be called again."""
    is_repeat: bool = False
    """It failed as before, so there is nothing new to report."""
