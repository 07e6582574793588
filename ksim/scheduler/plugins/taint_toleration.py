from collections.abc import Iterable

import numpy as np

from ksim.cluster.records import Pod
from ksim.cluster.rules import Rules
from ksim.scheduler.framework.builtin import BuiltIn, ClusterEvent, On
from ksim.scheduler.framework.interface import Rejection, Scores, scaled_to_best
from ksim.scheduler.framework.nodes import NodeInfo, Nodes

HARD = ("NoSchedule", "NoExecute")
_SOFT = "PreferNoSchedule"


class TaintToleration(BuiltIn):
    """Keeps pods off nodes with taints that they do not tolerate."""

    hints_on = On.NODE

    def applies(self, rules: Rules) -> bool:
        return not self._untolerated_effects(rules).isdisjoint(HARD)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        rules = pod.template.rules.nodes
        tainted = nodes.column(
            ("tainted", rules), lambda node: bool(rules.untolerated(node.taints, *HARD)), np.bool_
        )
        return (Rejection(tainted, "node(s) had untolerated taint(s)", False),)

    def scores(self, rules: Rules) -> bool:
        return _SOFT in self._untolerated_effects(rules)

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Scores:
        rules = pod.template.rules.nodes
        counts = nodes.column(
            ("shunned", rules), lambda node: len(rules.untolerated(node.taints, _SOFT)), np.int64
        )
        return scaled_to_best(counts, reverse=True)

    def hint(self, pod: Pod, event: ClusterEvent) -> bool:
        rules = pod.template.rules.nodes
        was_barred = event.before is None or bool(rules.untolerated(event.before.taints, *HARD))
        return was_barred and event.node is not None and not rules.untolerated(event.node.taints, *HARD)

    def describe(self, pod: Pod, node: NodeInfo) -> str:
        taints = pod.template.rules.nodes.untolerated(node.taints, *HARD)
        return f"the pod does not tolerate the taint {' nor '.join(map(str, taints))}"

    def _untolerated_effects(self, rules: Rules) -> set[str]:
        taints, own = self.snapshot.taints, rules.nodes
        return self.snapshot.memo(
            (self, own), lambda: {taint.effect for taint in taints if not own.tolerates(taint)}
        )
