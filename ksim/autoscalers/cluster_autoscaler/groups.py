"""Node groups: one for each zone of an autoscaled pool."""

from dataclasses import dataclass, field
from math import inf
from typing import ClassVar

from ksim.api.scenario.pools import Autoscale
from ksim.cluster.records import Node
from ksim.engine.clock import Timer
from ksim.engine.draws import Stream


class Status:
    """The object on which upstream records the events that concern no single pod or node."""

    kind: ClassVar[str] = "ConfigMap"
    namespace: ClassVar[str] = "kube-system"
    name: ClassVar[str] = "cluster-autoscaler-status"

    def __reduce__(self) -> str:
        return "STATUS"


STATUS = Status()


@dataclass(slots=True, eq=False)
class Pool:
    """An autoscaled pool, whose bounds its groups share."""

    name: str
    bounds: Autoscale
    provision_times: Stream
    groups: "dict[str | None, NodeGroup]" = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups.values())

    @property
    def room(self) -> int:
        return max(self.bounds.max - self.size, 0)


@dataclass(slots=True, eq=False)
class NodeGroup:
    """The nodes of one pool in one zone, and those that are ordered."""

    pool: Pool
    zone: str | None
    name: str
    nodes: dict[Node, None] = field(default_factory=dict)
    booting: dict[int, Timer] = field(default_factory=dict)
    """The nodes that are on their way."""
    unfilled: int = 0
    """How many were ordered that the cloud has not got."""
    increased: float = -inf
    failed: float = -inf
    backoff: float = 0.0
    """How long it is left alone after `failed`."""

    @property
    def ordered(self) -> int:
        return len(self.booting) + self.unfilled

    @property
    def size(self) -> int:
        """Its target size."""
        return len(self.nodes) + self.ordered
