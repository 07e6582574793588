"""What follows from a NodePool: its template for new claims, and its disruption budgets."""

from collections.abc import Iterable
from math import inf

from ksim.api.kubernetes import karpenter as api
from ksim.api.kubernetes.node import HOSTNAME
from ksim.api.values.cron import parse_schedule
from ksim.api.values.quantity import PODS
from ksim.autoscalers.karpenter.catalog import InstanceTypes
from ksim.autoscalers.karpenter.pod_data import required_alternatives
from ksim.autoscalers.karpenter.requirements import Requirements, add, conflict
from ksim.cluster.rules import NodeRules
from ksim.cluster.size import Amounts
from ksim.cluster.template import Template

_PLACEHOLDER = {HOSTNAME: "hostname-placeholder"}


def requests_of(templates: Iterable[Template]) -> Amounts:
    total = Amounts()
    for template in templates:
        total[PODS] += 1
        for resource, amount in template.size.requests.items():
            total[resource] += amount
    return total


class NodePool:
    """Upstream's NodeClaimTemplate. It is made anew when anything that it was made from changes."""

    def __init__(
        self, obj: api.NodePool, types: InstanceTypes, available: int, daemons: Iterable[Template]
    ) -> None:
        self.name, self.spec, self.types, self.available = obj.name, obj.spec, types, available
        template = obj.spec.template
        self.taints = template.spec.taints
        self.labels = {**template.metadata.labels, api.NODE_POOL: obj.name}
        if (reference := template.spec.node_class_ref).group:
            self.labels[f"{reference.group}/{reference.kind.lower()}"] = reference.name
        self.own_requirements = Requirements.of_expressions(template.spec.requirements)
        self.requirements = add(self.own_requirements, Requirements.of_labels(self.labels | _PLACEHOLDER))
        self.options = available & types.compatible(self.requirements)
        own = [daemon for daemon in daemons if self._alternatives(daemon.rules.nodes)]
        self.daemon_overhead = requests_of(own)
        self.daemon_ports = tuple(port for daemon in own for port in daemon.rules.host_ports)
        self._options_for: dict[NodeRules, int] = {}
        self._domains: dict[str, list[str]] = {}

    def _alternatives(self, nodes: NodeRules) -> list[Requirements]:
        """Return those of a pod's that one of its nodes could meet."""
        tolerated = not nodes.untolerated(self.taints, "NoSchedule", "NoExecute")
        alternatives = required_alternatives(nodes) if tolerated else ()
        return [
            wanted
            for wanted in alternatives
            if not conflict(self.requirements, wanted, self.types.well_known)
        ]

    def options_for(self, nodes: NodeRules) -> int:
        """Return the offerings that a pod with these rules might get, however far it is relaxed."""
        options = self._options_for.get(nodes)
        if options is None:
            options = 0
            for wanted in self._alternatives(nodes):
                options |= self.options & self.types.compatible(add(self.requirements, wanted))
            self._options_for[nodes] = options
        return options

    def domains(self, key: str) -> list[str]:
        """Return the values of a topology key that it could supply."""
        if key not in self._domains:
            part = self.requirements.get(key)
            named = () if part.complement else part.values
            self._domains[key] = sorted({*filter(part.has, self.types.values(key) or ()), *named})
        return self._domains[key]

    def allowed_disruptions(self, nodes: int, reason: api.Reason, wall_clock: float) -> float:
        allowed = (
            budget.nodes.of(nodes, round_up=True)
            for budget in self.spec.disruption.budgets
            if (budget.reasons is None or reason in budget.reasons)
            and _start(budget, wall_clock) <= wall_clock
        )
        return min(allowed, default=inf)

    def next_budget_change(self, wall_clock: float) -> float:
        """Return the first moment at which a budget with a schedule may begin or cease to be active."""
        starts = ((_start(budget, wall_clock), budget.duration) for budget in self.spec.disruption.budgets)
        edges = (start if start > wall_clock else start + length for start, length in starts if length)
        return min(edges, default=inf)


def _start(budget: api.Budget, wall_clock: float) -> float:
    """Return when its present window began, or when the next begins."""
    if budget.schedule is None or budget.duration is None:
        return -inf
    return parse_schedule(budget.schedule).after(wall_clock - budget.duration, "UTC")
