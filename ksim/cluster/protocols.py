"""What one component may ask of another, without importing it."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from ksim.api.kubernetes.karpenter import EC2NodeClass
from ksim.api.values.distributions import Distribution
from ksim.cluster.offering import Catalog, Offering
from ksim.cluster.records import Node, Pod, TopOwner
from ksim.engine.draws import Floats
from ksim.engine.series import Series


class Use(NamedTuple):
    """What a container uses at one moment."""

    cpu: float
    """Millicores served."""
    memory: float
    """Bytes."""


class Trend(NamedTuple):
    """Use in millicores or bytes, with its change per second, and until when that holds."""

    value: float
    slope: float
    until: float


class Meter(Protocol):
    """What containers really use. Asking changes nothing."""

    def use(self, pod: Pod) -> Mapping[str, Use]:
        """Return the use of each running container, now."""

    def trend(self, pod: Pod, resource: str, only: str = "") -> tuple[float, float, float] | None:
        """Return the fields of a Trend for its running containers, or for `only` one. None if none runs.

        `on.pod_use` tells if it ends early.
        """

    def knows_use(self, pod: Pod, resource: str) -> bool:
        """Whether anything but the default says how much of it the pod uses."""

    def throttled(self, pod: Pod) -> float:
        """Return `pod.throttled_seconds`, with the stretch that is still going on."""

    def refresh(self) -> None:
        """Bring up to the present what the following methods answer from."""

    def of_cluster(self, resource: str) -> Series:
        """Return the use of cpu (cores) or memory (bytes) so far."""

    def of_owner(self, top: TopOwner) -> tuple[Series, Series]:
        """Return the cores wanted and served so far by a long-running owner."""

    def of_nodes(self, resource: str, edges: Floats) -> Floats:
        """Return the integral of use, in cores or bytes times seconds, by node id and between edges."""


class Progress(Protocol):
    """How far running work has come. Asking changes nothing."""

    def unsaved(self, pod: Pod) -> float:
        """Return the running time that would be lost if the pod were deleted now, its shutdown included."""

    def remaining(self, pod: Pod) -> float:
        """Return the seconds of work left, or infinity. No real scheduler knows this."""


class NodeOwner(Protocol):
    """What drains its own nodes before they go. Each method returns whether the node is its own."""

    def interrupt(self, node: Node) -> bool:
        """The cloud has given notice that the machine will go."""

    def finalize(self, node: Node) -> bool:
        """Somebody has deleted the Node object."""


class Cloud(Protocol):
    """Where nodes come from."""

    owner: NodeOwner | None

    @property
    def has_shortage(self) -> bool: ...

    def catalog(self, group: str, node_class: EC2NodeClass | None) -> Catalog:
        """Return what can be bought one by one. `group` is the API group of the node class."""

    def price(self, labels: Mapping[str, str]) -> float | None:
        """Return what a node with these labels costs an hour, if that is known."""

    def zones(self, pool: str) -> tuple[str | None, ...]:
        """Return the zones of a pool's nodes. None stands for no zone."""

    def offering(self, pool: str, zone: str | None) -> Offering:
        """Return what a new node of this pool would be in this zone."""

    def can_supply(self, pool: str, zone: str | None, labels: Mapping[str, str] | None = None) -> bool:
        """Whether there is no stockout, and the zone has not failed."""

    def provision_time(self, pool: str | None) -> Distribution:
        """Return how long it takes from an order until the node is Ready."""

    def assume_provision_time(self, pool: str | None) -> None:
        """Say where that time came from, unless the Scenario gave it."""

    def create(self, offering: Offering) -> Node:
        """Add a node to the cluster, now."""

    def join(self, node: Node, offering: Offering) -> None:
        """Add a node that was made from this offering earlier."""

    def terminate(self, node: Node, reason: str | None = None) -> None:
        """Stop its containers and remove its Node object, now."""
