from collections.abc import Iterable, Mapping

import numpy as np

from ksim.api.kubernetes import placement
from ksim.cluster.records import Node, Pod
from ksim.cluster.rules import Rules
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Only, PluginArgs, Rejection, Scores, scaled_to_best
from ksim.scheduler.framework.nodes import NodeInfo, Nodes


class NodeAffinity(BuiltIn):
    """The node selector, and required and preferred node affinity."""

    hints_on = On.NODE

    class Args(PluginArgs):
        added_affinity: placement.NodeAffinity = placement.NodeAffinity()

    args: Args

    def applies(self, rules: Rules) -> bool:
        own = rules.nodes
        return bool(
            own.selector or (own.affinity and own.affinity.required) or self.args.added_affinity.required
        )

    def pre_filter(self, pod: Pod, nodes: Nodes) -> str | Only | None:
        """Narrow the search if every term names its node, as in a DaemonSet's pod."""
        affinity = pod.template.rules.nodes.affinity
        if affinity is None or affinity.required is None:
            return None
        names: list[str] = []
        for term in affinity.required.node_selector_terms:
            named = [field.values[0] for field in term.match_fields if field.operator == "In"]
            if not named:
                return None
            if len(set(named)) == 1:
                names.append(named[0])
        return Only(names) if names else "pod affinity terms conflict"

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        rules = pod.template.rules.nodes
        unselected = nodes.column(
            ("unselected", rules), lambda node: not rules.selects(node.name, node.labels), np.bool_
        )
        if self.args.added_affinity.required:
            barred = nodes.column(self, lambda node: not self._enforced(node.name, node.labels), np.bool_)
            yield Rejection(barred, "node(s) didn't match scheduler-enforced node affinity", False)
            unselected = unselected & ~barred
        yield Rejection(unselected, "node(s) didn't match Pod's node affinity/selector", False)

    def scores(self, rules: Rules) -> bool:
        return bool(self._preferred(rules))

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        terms = self._preferred(pod.template.rules)

        def liking(node: Node) -> int:
            return sum(term.weight for term in terms if term.preference.matches(node.name, node.labels))

        return scaled_to_best(nodes.column((self, pod.template.rules.nodes), liking, np.int64))

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        node, rules = event.node, pod.template.rules.nodes
        if node is None or not (
            self._enforced(node.name, node.labels) and rules.selects(node.name, node.labels)
        ):
            return False
        before = event.before
        return before is None or not (
            self._enforced(node.name, before.labels) and rules.selects(node.name, before.labels)
        )

    def describe(self, pod: Pod, node: NodeInfo) -> str:
        rules = pod.template.rules.nodes
        if not self._enforced(node.name, node.labels):
            return f"the scheduler's addedAffinity needs {self.args.added_affinity.required}"
        for requirement in rules.selector:
            if not requirement.matches(node.labels):
                value = node.labels.get(requirement.key, "missing")
                return f"nodeSelector needs {requirement}, but the label is {value}"
        return f"the required node affinity needs {rules.affinity and rules.affinity.required}"

    def _enforced(self, name: str, labels: Mapping[str, str]) -> bool:
        required = self.args.added_affinity.required
        return required is None or required.matches(name, labels)

    def _preferred(self, rules: Rules) -> tuple[placement.PreferredSchedulingTerm, ...]:
        own = rules.nodes.affinity
        return (*self.args.added_affinity.preferred, *(own.preferred if own else ()))
