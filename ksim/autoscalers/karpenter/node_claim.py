"""Karpenter's record of one node, from its order to its deletion."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import ClassVar

from ksim.api.kubernetes import karpenter as api
from ksim.api.kubernetes.node import NOT_READY, UNREACHABLE, Taint
from ksim.cluster.records import Node

_EPHEMERAL_TAINTS = (
    NOT_READY,
    UNREACHABLE,
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
)


@dataclass(slots=True, eq=False)
class NodeClaim:
    """An order for one node. Until that has registered, `node` is what it will be."""

    kind: ClassVar[str] = "NodeClaim"
    namespace: ClassVar[str] = ""

    name: str
    pool: str
    spec: api.NodeClaimSpec
    node: Node
    labels: Mapping[str, str]
    created: float
    hashes: tuple[str, str] | None = None
    """Of its pool's template and of its node class, as they were when it was launched."""
    purchase: str = ""
    """Why this type was bought."""
    initialized: float | None = None
    last_pod_event: float | None = None
    nominated_until: float = -inf
    drifted: float | None = None
    drift_reason: str = ""
    marked: str | None = None
    """Why it is marked for deletion, if it is."""
    deleted: float | None = None

    @property
    def registered(self) -> bool:
        return self.node.id >= 0

    def is_startup_taint(self, taint: Taint) -> bool:
        given = self.spec.startup_taints
        return any((taint.key, taint.effect) == (startup.key, startup.effect) for startup in given)

    @property
    def lasting_taints(self) -> tuple[Taint, ...]:
        passing = (taint for taint in self.node.taints if not taint.key.startswith(_EPHEMERAL_TAINTS))
        return tuple(taint for taint in passing if not self.is_startup_taint(taint))
