"""The unit that Kueue admits and evicts: a Job, a pod or a group of pods."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ksim.api.kueue import ResourceFlavor
from ksim.api.placement import Toleration
from ksim.cluster.records import Pod, Subject, TopOwner
from ksim.cluster.rules import NodeRules
from ksim.cluster.template import Template

Slot = tuple[str, str]
"""A flavor and a resource."""
Usage = Counter[Slot]


class Role(NamedTuple):
    """What alike pods ask for, each."""

    requests: tuple[tuple[str, int], ...]
    nodes: NodeRules

    @classmethod
    def of(cls, template: Template) -> "Role":
        asked = sorted(pair for pair in template.size.requests.items() if pair[1])
        return cls(tuple(asked), template.rules.nodes)


Flavors = dict[Role, dict[str, ResourceFlavor]]
"""The flavor of each resource, for each role."""


class Workload(ABC):
    def __init__(self, subject: Subject, label: str, top: TopOwner, created: float) -> None:
        self.subject, self.label, self.top, self.created = subject, label, top, created
        self.namespace = subject.namespace
        self.local_queue = ""
        self.priority_class = ""
        """Its WorkloadPriorityClass, if it names one."""
        self.priority = 0
        self.counts: dict[Role, int] = {}
        """The pods that it still needs quota for."""
        self.number = 0
        """Settles the order of those that were created in one instant."""
        self.flavors: Flavors | None = None
        """Set while it holds quota."""
        self.usage = Usage()
        self.admission = (0.0, 0)
        """The time of its last admission, and a number that grows with each one in the cluster."""
        self.has_preempted = False
        """Others were evicted for it, and it has not been admitted since."""
        self.evicted = False
        """It was told to stop, and still holds its quota."""

    @property
    def age(self) -> tuple[float, int]:
        return self.created, self.number

    @property
    def shape(self) -> Hashable:
        """Of two with one shape, the newer cannot be admitted unless the older can."""
        return self.priority, tuple(self.counts.items())

    @property
    @abstractmethod
    def pods(self) -> Iterable[Pod]: ...

    @abstractmethod
    def sync(self) -> None:
        """Bring its Job or its pods into line with its admission."""

    def flavors_of(self, role: Role) -> list[ResourceFlavor]:
        chosen = self.flavors.get(role, {}) if self.flavors else {}
        return list({flavor.name: flavor for flavor in chosen.values()}.values())

    def additions(self, role: Role) -> tuple[dict[str, str], tuple[Toleration, ...]]:
        """Return the node labels and tolerations that its flavors give to these pods."""
        specs = [flavor.spec for flavor in self.flavors_of(role)]
        labels = {key: value for spec in specs for key, value in spec.node_labels.items()}
        return labels, tuple(one for spec in specs for one in spec.tolerations)

    def __str__(self) -> str:
        return self.label
