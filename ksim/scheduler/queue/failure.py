"""A failed attempt: its message, what could wake the pod, and whether other pods would fail alike."""

from collections.abc import Iterable
from dataclasses import dataclass

from ksim.cluster.records import Pod
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Preemption
from ksim.scheduler.queue.retry_when import Vigil


class Failure:
    __slots__ = (
        "hints_on",
        "lasting",
        "layout",
        "message",
        "notes",
        "pinned",
        "plugins",
        "shared",
        "version",
        "vigil",
        "wakes_on",
    )

    def __init__(self, message: str, plugins: Iterable[BuiltIn]) -> None:
        self.message = message
        self.plugins = tuple(dict.fromkeys(plugins))
        """Those that rejected the pod. Only they are asked whether a change helps."""
        self.wakes_on = 0 if self.plugins else On.ANY
        self.hints_on = 0
        for plugin in self.plugins:
            self.wakes_on |= plugin.wakes_on
            self.hints_on |= plugin.hints_on
        self.shared = False
        """Whether every pod with this template fails alike while the snapshot is at `version`."""
        self.lasting = False
        """Whether that also holds later in this `layout`, until a node has room for the requests."""
        self.version = self.layout = -1
        self.pinned: int | None = None
        """The row of the one node that the pod may have, if it only lacks room there."""
        self.vigil: Vigil | None = None
        self.notes: list[str] | None = None
        """What PostFilter said."""

    def woken_by(self, pod: Pod, change: ClusterEvent) -> bool:
        return bool(self.wakes_on & change.kind) or any(
            plugin.hints_on & change.kind and plugin.hint(pod, change) for plugin in self.plugins
        )


@dataclass(slots=True)
class Diagnosis:
    failure: Failure
    preemption: Preemption | None = None
    drop_nomination: bool = False
    retry_at: float | None = None
    repeat: bool = False
    """It failed as before, so there is nothing new to report."""
