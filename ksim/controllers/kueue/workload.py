"""The unit that Kueue admits and evicts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ksim.api.kubernetes.kueue import ResourceFlavor
from ksim.api.kubernetes.placement import Toleration
from ksim.cluster.records import Pod, Subject, TopOwner
from ksim.cluster.rules import NodeRules
from ksim.cluster.template import Template

FlavorResource = tuple[str, str]
Usage = Mapping[FlavorResource, int]


class Role(NamedTuple):
    """What alike pods ask for, each."""

    requests: tuple[tuple[str, int], ...]
    nodes: NodeRules

    @classmethod
    def of(cls, template: Template) -> "Role":
        role = template.cache.get(cls)
        if not isinstance(role, Role):
            asked = sorted(pair for pair in template.size.requests.items() if pair[1])
            role = template.cache[cls] = cls(tuple(asked), template.rules.nodes)
        return role


PodSets = tuple[tuple[Role, int], ...]
"""How many pods of each role."""
Flavors = tuple[tuple[Role, ResourceFlavor], ...]
"""For each role, a flavor of each resource group that it draws on."""


class Option(NamedTuple):
    """One flavor for what a pod set asks of one resource group."""

    role: Role
    flavor: ResourceFlavor
    usage: Usage


class Demand:
    """What some pod sets ask of one ClusterQueue, worked out once for all workloads that have them."""

    def __init__(self) -> None:
        self.options: list[list[Option]] = []
        """For each pod set and resource group, the flavors that its pods suit."""
        self.mismatches: list[str] = []
        """Why the other flavors will not do."""

    def is_within(self, available: Usage) -> bool:
        """Whether each choice, taken alone, has a flavor with enough."""
        for options in self.options:
            for option in options:
                for key, amount in option.usage.items():
                    if amount > available[key]:
                        break
                else:
                    break
            else:
                return False
        return True


Shape = tuple[Demand, int]
"""With the priority. Of two workloads with one shape, the later cannot be admitted unless the earlier can."""


class Workload(ABC):
    """A Job, a pod or a group of pods, as Kueue sees it."""

    local_queue = ""
    priority_class = ""
    """Its WorkloadPriorityClass, if it names one."""
    priority = 0
    pod_sets: PodSets = ()
    """The pods that it still needs quota for."""
    number = 0
    """Settles the order of those that were created in one instant."""
    rank = (True, 0, 0.0, 0)
    """Its place in its queue: whether it is not the sticky one, its priority negated, and its age."""
    shape: Shape = (Demand(), 0)
    """Set while it waits in a queue."""
    flavors: Flavors | None = None
    """Set while it holds quota."""
    admission = (0.0, 0)
    """The time of its last admission, and a number that grows with each one in the cluster."""
    evicted = False
    """It was told to stop, and still holds its quota."""

    def __init__(self, subject: Subject, top: TopOwner, created: float) -> None:
        self.subject, self.top, self.created = subject, top, created
        self.usage: Usage = {}

    @property
    @abstractmethod
    def pods(self) -> Iterable[Pod]: ...

    @abstractmethod
    def sync(self) -> None:
        """Bring its Job or its pods into line with its admission."""

    def additions(self, role: Role) -> tuple[dict[str, str], tuple[Toleration, ...]]:
        """Return the node labels and tolerations that its flavors give to these pods."""
        labels: dict[str, str] = {}
        tolerations: tuple[Toleration, ...] = ()
        for its_role, flavor in self.flavors or ():
            if its_role == role:
                labels |= flavor.spec.node_labels
                tolerations += flavor.spec.tolerations
        return labels, tolerations
