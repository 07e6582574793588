"""The unit that Kueue admits and evicts."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from ksim.api.kueue import ResourceFlavor
from ksim.api.placement import Toleration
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
    shape: Hashable = None
    """Of two with one shape in one queue, the later cannot be admitted unless the earlier can."""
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
