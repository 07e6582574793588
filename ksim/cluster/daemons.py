"""What a DaemonSet's pods look like, and which nodes get one."""

from ksim.api.kubernetes.node import MEMORY_PRESSURE, NOT_READY, UNREACHABLE, UNSCHEDULABLE
from ksim.api.kubernetes.placement import NodeAffinity, Toleration
from ksim.api.kubernetes.selectors import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from ksim.api.kubernetes.workloads import MIRROR, DaemonSet
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import NodeRules, Rules, node_rules
from ksim.cluster.template import Template

_NO_EXECUTE = (NOT_READY, UNREACHABLE)
_NO_SCHEDULE = (
    "node.kubernetes.io/disk-pressure",
    MEMORY_PRESSURE,
    "node.kubernetes.io/pid-pressure",
    UNSCHEDULABLE,
)
_NO_NETWORK = "node.kubernetes.io/network-unavailable"


def daemon_template(obj: DaemonSet) -> Template:
    """Return its template with the tolerations that the controller adds, not yet pinned to a node."""
    given = obj.spec.template
    template = Template.of(obj.namespace, given.metadata, given.spec)
    no_schedule = (*_NO_SCHEDULE, _NO_NETWORK) if given.spec.host_network else _NO_SCHEDULE
    added = [Toleration(key=key, operator="Exists", effect="NoExecute") for key in _NO_EXECUTE]
    added += [Toleration(key=key, operator="Exists", effect="NoSchedule") for key in no_schedule]
    replaced = [(toleration.key, toleration.operator, toleration.effect) for toleration in added]
    nodes = template.rules.nodes
    kept = [
        toleration
        for toleration in nodes.tolerations
        if (toleration.key, toleration.operator, toleration.effect) not in replaced
    ]
    return template.with_node_rules(node_rules(nodes.selector, nodes.affinity, (*kept, *added)))


def daemon_fit(rules: Rules, node: Node) -> tuple[bool, bool]:
    """Return whether the node should get a daemon pod, and whether one that it has may stay."""
    if rules.spec.node_name not in ("", node.name) or not rules.nodes.selects(node.name, node.labels):
        return False, False
    if not node.taints or not rules.nodes.untolerated(node.taints, "NoExecute", "NoSchedule"):
        return True, True
    return False, not rules.nodes.untolerated(node.taints, "NoExecute")


def pinned(template: Template, node_name: str) -> Template:
    """Replace its required node affinity with one that names the node."""
    nodes = template.rules.nodes
    field = NodeSelectorRequirement(key="metadata.name", operator="In", values=(node_name,))
    required = NodeSelector(node_selector_terms=(NodeSelectorTerm(match_fields=(field,)),))
    affinity = NodeAffinity(required=required, preferred=nodes.affinity.preferred if nodes.affinity else ())
    return template.with_node_rules(NodeRules(nodes.selector, affinity, nodes.tolerations))


def pinned_node(affinity: NodeAffinity | None) -> str:
    """Return the name that `pinned` put in, or the empty string."""
    terms = affinity.required.node_selector_terms if affinity and affinity.required else ()
    return next(
        (field.values[0] for term in terms for field in term.match_fields if field.operator == "In"), ""
    )


def comes_with_node(pod: Pod) -> bool:
    """Whether it is a DaemonSet's pod or a static one, and so is never moved."""
    owned = pod.owner is not None and pod.owner.kind in ("DaemonSet", "Node")
    return owned or is_mirror(pod)


def is_daemon(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "DaemonSet"


def is_mirror(pod: Pod) -> bool:
    return MIRROR in pod.template.rules.annotations
