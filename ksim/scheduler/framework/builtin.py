"""What the scheduler knows of a plugin beyond the public surface: when it matters, what wakes its pods."""

from dataclasses import dataclass
from typing import Final, TypeVar

from ksim.cluster.cache.peers import Mask
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import Rules
from ksim.cluster.watches import NodeBefore
from ksim.scheduler.framework.interface import Plugin, Reads
from ksim.scheduler.framework.nodes import NodeInfo, Nodes

P = TypeVar("P")
_FEWEST_FEASIBLE = 100


class On:
    """Kinds of event, as bits."""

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
    """A change that may let a waiting pod fit."""

    kind: int
    pod: Pod | None = None
    node: Node | None = None
    before: NodeBefore | None = None
    rules_before: Rules | None = None
    since: int = -1
    """It bears only on pods that failed after this sequence number of the queue."""


class BuiltIn(Plugin):
    """A plugin that also says when it matters, and which events wake the pods that it rejected."""

    reads = Reads.NODE_LABELS
    wakes_on: int = 0
    """The events after which a pod that it rejected is always tried again."""
    hints_on: int = 0
    """The events of which `hint` decides."""

    in_tree = True
    """Whether kube-scheduler itself has it."""
    asks_for_room = False
    """It judges each node by that node's pods alone, and passes none that lacks room for the requests."""

    name: str
    cluster: Cluster
    snapshot: Snapshot

    def applies(self, rules: Rules) -> bool:
        """Whether any of its steps but scoring could matter. Asked again in each `features_version`."""
        return True

    def scores(self, rules: Rules) -> bool:
        """Whether its score could differ between nodes. It is asked again in each `features_version`."""
        return True

    def rejects(self, pod: Pod, nodes: Nodes) -> Mask | None:
        """Return what `filter_nodes` rules out, for whatever reason."""
        failed = None
        for rejection in self.filter_nodes(pod, nodes):
            failed = rejection.mask if failed is None else failed | rejection.mask
        return failed

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        """Upstream's queueing hint: whether the change may let a pod fit that this plugin rejected."""
        return True

    def describe(self, pod: Pod, node: NodeInfo) -> str | None:
        """Say in plain words why it rejects the node."""

    @property
    def declared(self) -> bool:
        """Whether pods with one template get one answer, for as long as the snapshot stays as it is."""
        return self.reads is not Reads.ANYTHING

    @property
    def is_static(self) -> bool:
        """Whether its answers stay the same when pods come and go."""
        return self.reads is Reads.NODE_LABELS


@dataclass(eq=False)
class Profile:
    """One scheduler name, with its plugins by name and by extension point."""

    name: str
    percentage_of_nodes_to_score: int | None
    plugins: dict[str, BuiltIn]
    at: dict[str, list[BuiltIn]]
    weights: dict[str, int]

    def find(self, point: str, kind: type[P]) -> P | None:
        return next((plugin for plugin in self.at[point] if isinstance(plugin, kind)), None)

    def num_feasible_nodes_to_find(self, nodes: int) -> int:
        if not self.at["score"]:
            return 1
        percentage = self.percentage_of_nodes_to_score or max(5, 50 - nodes // 125)
        return min(nodes, max(_FEWEST_FEASIBLE, nodes * percentage // 100))
