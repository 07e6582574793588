"""What the scheduler knows of a plugin beyond the public surface: when it matters, what wakes its pods."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Final

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import Rules
from ksim.cluster.snapshot import Snapshot
from ksim.cluster.watches import NodeBefore
from ksim.scheduler.framework.interface import Plugin, Reads
from ksim.scheduler.framework.nodes import NodeInfo

if TYPE_CHECKING:
    from ksim.scheduler.scheduler import Scheduler


class On:
    """Kinds of change, as bits."""

    POD_GONE: Final = 1
    """A pod stopped holding room, bound, assumed or nominated."""
    POD_BOUND: Final = 2
    POD_RELABELLED: Final = 4
    NODE_ADDED: Final = 8
    NODE_CHANGED: Final = 16
    NODE_REMOVED: Final = 32
    STORAGE: Final = 64
    NODE: Final = NODE_ADDED | NODE_CHANGED
    ANY: Final = 127


@dataclass(slots=True)
class ClusterEvent:
    kind: int
    pod: Pod | None = None
    node: Node | None = None
    before: NodeBefore | None = None
    rules_before: Rules | None = None
    since: int = -1
    """It bears only on pods that failed after this sequence of the queue."""


class BuiltIn(Plugin):
    reads: ClassVar[Reads] = Reads.NODE_LABELS
    wakes_on: int = 0
    """The changes after which a pod that it rejected is always tried again."""
    hints_on: int = 0
    """The changes of which `hint` decides."""

    asks_for_room = False
    """It judges each node by that node's pods alone, and passes none that lacks room for the requests."""

    name: str
    cluster: Cluster
    snapshot: Snapshot

    def attach(self, scheduler: "Scheduler") -> None:
        """Called once the scheduler is built, for a plugin that places or evicts pods itself."""

    def applies(self, rules: Rules) -> bool:
        """Whether any of its steps but scoring could matter. The answer is kept until the layout changes."""
        return True

    def scores(self, rules: Rules) -> bool:
        """Whether its score could differ between nodes. The answer is kept until the layout changes."""
        return True

    def hint(self, pod: Pod, change: ClusterEvent) -> bool:
        """Upstream's queueing hint: whether the change may let a pod fit that this plugin rejected."""
        return True

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        """Say in plain words why it rejects the node."""

    @property
    def declared(self) -> bool:
        """Whether pods with one template get one answer, for as long as the snapshot stays as it is."""
        return self.reads is not Reads.ANYTHING
