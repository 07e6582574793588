"""What many pods share. A running pod is a small record that points to one of these."""

from collections.abc import Mapping
from dataclasses import replace

from ksim.api.base import ObjectMeta
from ksim.api.kubernetes.pod import PodSpec
from ksim.api.kubernetes.selectors import Selector
from ksim.cluster.rules import NodeRules, Rules, node_rules
from ksim.cluster.size import Size


class Template:
    """Never changed once made, and compared by identity: make one for many pods, and keep it."""

    __slots__ = ("admitted", "cache", "rules", "size")

    def __init__(self, rules: Rules, size: Size) -> None:
        self.rules = rules
        self.size = size
        self.admitted: tuple[int, Template] | None = None
        """What admission made of it, and under which generation of its settings."""
        self.cache: dict[object, object] = {}
        """For a component to keep what it works out from this template, under a key of its own."""

    @classmethod
    def of(cls, namespace: str, metadata: ObjectMeta, spec: PodSpec, size: Size | None = None) -> "Template":
        """Return it as written. `Cluster.create_pod` applies admission."""
        affinity = spec.affinity.node_affinity if spec.affinity else None
        rules = Rules(
            namespace,
            metadata.labels,
            metadata.annotations,
            spec,
            node_rules(Selector.of(spec.node_selector), affinity, spec.tolerations),
            tuple(gate.name for gate in spec.scheduling_gates),
            tuple(source.claim_name for volume in spec.volumes if (source := volume.persistent_volume_claim)),
        )
        return cls(rules, size or Size.of(spec))

    def with_labels(self, labels: Mapping[str, str]) -> "Template":
        return Template(replace(self.rules, labels={**self.rules.labels, **labels}), self.size)

    def with_annotations(self, annotations: Mapping[str, str]) -> "Template":
        return Template(replace(self.rules, annotations={**self.rules.annotations, **annotations}), self.size)

    def with_claims(self, claims: tuple[str, ...]) -> "Template":
        return Template(replace(self.rules, claims=(*self.rules.claims, *claims)), self.size)

    def with_node_rules(self, nodes: NodeRules) -> "Template":
        return Template(replace(self.rules, nodes=nodes), self.size)

    def with_gates(self, gates: tuple[str, ...]) -> "Template":
        return Template(replace(self.rules, gates=gates), self.size)
