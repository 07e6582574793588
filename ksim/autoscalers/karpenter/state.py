"""What Karpenter knows of the cluster: its pools, its claims, and the pods that wait."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from ksim.api.kubernetes import karpenter as api
from ksim.api.kubernetes.node import ZONE, Taint
from ksim.api.kubernetes.policy import PodDisruptionBudget
from ksim.api.kubernetes.scheduling import Namespace
from ksim.api.kubernetes.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from ksim.api.kubernetes.workloads import DaemonSet
from ksim.autoscalers.daemons import Daemons
from ksim.autoscalers.karpenter import pods
from ksim.autoscalers.karpenter.catalog import InstanceTypes
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.node_pods import NodePods
from ksim.autoscalers.karpenter.node_pool import NodePool, requests_of
from ksim.autoscalers.karpenter.pod_data import PodReader, required_alternatives, untolerated
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import is_daemon
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node, Pod
from ksim.cluster.size import Amounts
from ksim.cluster.template import Template
from ksim.engine.transient import Cache

OFFERING_KEYS = (api.INSTANCE_TYPE, api.CAPACITY_TYPE, ZONE)
_POD_EVENT_DEDUPE = 10.0
_UNPRICED = (
    "Where no price is known, Karpenter takes a smaller type and spot to be cheaper, and cost is left empty",
    "ksim's default",
    "cloud: {prices: prices.csv, spotPrices: history.json}",
)
_VOLUME_KINDS = (PersistentVolume, PersistentVolumeClaim, StorageClass, CSINode)


class ClusterState:
    """Upstream's `state.Cluster`. Its watchers only take note."""

    def __init__(self, cluster: Cluster, cloud: Cloud) -> None:
        self.cluster, self.cloud, self.clock = cluster, cloud, cluster.clock
        self.settings = cluster.scenario.spec.karpenter
        self.claims: dict[Node, NodeClaim] = {}
        self.marked: dict[Node, NodeClaim] = {}
        self.uninitialized: dict[Node, NodeClaim] = {}
        self.changed: dict[NodeClaim, None] = {}
        """Those that the ranking has yet to read again."""
        self.unschedulable: dict[Pod, None] = dict.fromkeys(
            pod for pod in cluster.pending if pod.unschedulable
        )
        self.usage: dict[str, Amounts] = defaultdict(Amounts)
        """The capacity of each pool's claims that are not marked for deletion."""
        self.unavailable: dict[tuple[str, ...], float] = {}
        """Until when each offering is avoided."""
        self.version = 0
        """Grows when claims or stored objects change."""
        self.unconsolidated = (0.0, 0)
        """When something last happened that may let nodes be consolidated, and how often it has."""
        self.on_change: list[Callable[[], object]] = []
        self.reader = self._new_reader()
        self._daemon_sets = Daemons(cluster.store)
        self._daemons: list[Template] = []
        self._pools = Cache[str, NodePool]()
        self._types: dict[object, InstanceTypes] = {}
        self._pods_on = Cache[Node, NodePods]()
        self._daemons_missing: dict[Node, Amounts] = {}
        self._daemons_unchecked: dict[Node, None] = {}
        self._watch()

    def _new_reader(self) -> PodReader:
        return PodReader(self.cluster.snapshot.peers, self.settings.preference_policy == "Respect")

    # Watching

    def _watch(self) -> None:
        on, store = self.cluster.on, self.cluster.store
        on.pod_unschedulable.append(self._on_unschedulable)
        on.pod_bound.append(self._on_bound)
        on.pod_terminating.append(self._on_pod_event)
        on.pod_ended.append(self._on_ended)
        on.pod_updated.append(self._on_updated)
        on.pod_removed.append(self._on_removed)
        on.node_added.append(self._on_node_came_or_went)
        on.node_removed.append(self._on_node_came_or_went)
        on.node_changed.append(self._on_node)
        store.watch(api.NodePool, self.mark_unconsolidated)
        store.watch(PodDisruptionBudget, self._on_budget)
        store.watch(Namespace, self._on_namespace)
        for kind in (api.NodePool, api.EC2NodeClass, DaemonSet):
            store.watch(kind, self.forget_pools)
        for volume_kind in _VOLUME_KINDS:
            store.watch(volume_kind, self.touch)

    def _on_unschedulable(self, pod: Pod) -> None:
        if not is_daemon(pod):
            self.unschedulable[pod] = None
            self._tell()

    def _on_bound(self, pod: Pod) -> None:
        self._on_ended(pod)
        self.mark_unconsolidated()

    def _on_ended(self, pod: Pod) -> None:
        self.unschedulable.pop(pod, None)
        self._on_pod_event(pod)

    def _on_pod_event(self, pod: Pod) -> None:
        self._tell()
        if (node := pod.node) is None:
            return
        self._forget_pods(node)
        now = self.clock.now
        if is_daemon(pod):
            self._daemons_unchecked[node] = None
        elif (claim := self.claims.get(node)) and (now or pod.born >= 0):  # A dump's pods came earlier.
            last = claim.last_pod_event
            claim.last_pod_event = now if last is None or now - last >= _POD_EVENT_DEDUPE else last

    def _on_updated(self, pod: Pod, _: Template) -> None:
        self._forget_pods(pod.node)
        self.touch()

    def _on_removed(self, pod: Pod) -> None:
        self._forget_pods(pod.node)
        self.mark_unconsolidated()

    def _on_node_came_or_went(self, node: Node) -> None:
        self._on_node(node)
        self.mark_unconsolidated()

    def _forget_pods(self, node: Node | None) -> None:
        if node is not None:
            self._pods_on.pop(node, None)
            if claim := self.claims.get(node):
                self.changed[claim] = None

    def _on_node(self, node: Node, *_: object) -> None:
        self._forget_pods(node)
        self._daemons_unchecked[node] = None
        self._tell()

    def _on_budget(self, _: object) -> None:
        self._pods_on.clear()
        self.touch()

    def _on_namespace(self, _: object) -> None:
        self.reader = self._new_reader()
        self.touch()

    def forget_pools(self, *_: object) -> None:
        self._pools.clear()
        self.touch()

    def touch(self, *_: object) -> None:
        self.version += 1
        self._tell()

    def mark_unconsolidated(self, *_: object) -> None:
        self.unconsolidated = (self.clock.now, self.unconsolidated[1] + 1)
        self._tell()

    def _tell(self) -> None:
        for watch in self.on_change:
            watch()

    # Claims

    def add(self, claim: NodeClaim) -> None:
        self.claims[claim.node] = claim
        if claim.initialized is None:
            self.uninitialized[claim.node] = claim
        self._charge(claim, 1)

    def remove(self, claim: NodeClaim) -> None:
        self._charge(claim, 0 if claim.marked else -1)
        for index in (self.claims, self.marked, self.uninitialized):
            index.pop(claim.node, None)

    def initialize(self, claim: NodeClaim) -> None:
        claim.initialized = self.clock.now
        del self.uninitialized[claim.node]
        self._charge(claim, 0)

    def mark(self, claim: NodeClaim, reason: str | None) -> None:
        """Mark it for deletion, or with None take that back."""
        self._charge(claim, bool(claim.marked) - bool(reason))
        claim.marked = reason
        self.marked[claim.node] = claim
        if reason is None:
            del self.marked[claim.node]

    def _charge(self, claim: NodeClaim, sign: int) -> None:
        usage = self.usage[claim.pool]
        for resource, amount in (*claim.node.capacity.items(), ("nodes", 1)):
            usage[resource] += sign * amount
        self._daemons_unchecked[claim.node] = self.changed[claim] = None
        self.version += 1
        self.mark_unconsolidated()

    def nominate(self, node: Node) -> None:
        if claim := self.claims.get(node):
            if claim.nominated_until <= self.clock.now:
                self._tell()
            claim.nominated_until = self.clock.now + max(2 * self.settings.batch_max_duration, 10)

    # Reading

    def pools(self) -> Mapping[str, NodePool]:
        """Return them by name, the heaviest first."""
        daemons = list(self._daemon_sets.templates().values())
        if daemons != self._daemons:
            self._daemons = daemons
            self._daemons_unchecked |= dict.fromkeys((*self.cluster.nodes.values(), *self.claims))
            self._pools.clear()
            self.version += 1
        if not self._pools:
            given = [record.obj for record in self.cluster.store.all(api.NodePool)]
            for obj in sorted(given, key=lambda obj: (obj.spec.weight, obj.name), reverse=True):
                types = self.instance_types(obj.spec.template.spec.node_class_ref)
                avoided = (dict(zip(OFFERING_KEYS, key, strict=True)) for key in self.unavailable)
                available = types.all - sum(types.like(labels, *OFFERING_KEYS) for labels in avoided)
                self._pools[obj.name] = NodePool(obj, types, available, daemons)
        return self._pools

    def node_class(self, reference: api.NodeClassReference) -> api.EC2NodeClass | None:
        record = self.cluster.store.get(api.EC2NodeClass, "", reference.name)
        return record.obj if record and reference.kind in ("", "EC2NodeClass") else None

    def instance_types(self, reference: api.NodeClassReference) -> InstanceTypes:
        given = self.node_class(reference)
        key = (reference.group, given and (given.spec.digest, given.status))
        if key not in self._types:
            catalog = self.cloud.catalog(reference.group, given)
            self._types[key] = InstanceTypes(catalog)
            if catalog.assumed:
                self.cluster.assume(*catalog.assumed)
            if any(offering.hourly_cost is None for offering in catalog.offerings):
                self.cluster.assume(*_UNPRICED)
        return self._types[key]

    def pods_on(self, node: Node) -> NodePods:
        known = self._pods_on.get(node)
        if known is None:
            known = self._pods_on[node] = NodePods(self.cluster, node)
        return known

    def provisionable(self) -> Iterator[Pod]:
        return filter(pods.is_provisionable, self.unschedulable)

    def taints_of(self, node: Node) -> tuple[Taint, ...]:
        return self.uninitialized[node].lasting_taints if node in self.uninitialized else node.taints

    def daemons_missing(self) -> Mapping[Node, Amounts]:
        """Return the room that is held on each node for the daemons that have yet to come."""
        for node in self._daemons_unchecked:
            self._daemons_missing.pop(node, None)
            taints = self.taints_of(node)
            expected = requests_of(
                daemon
                for daemon in self._daemons
                if not untolerated(daemon.rules.nodes, taints)
                and required_alternatives(daemon.rules.nodes)[0].admits(node.labels)
            )
            bound = requests_of(pod.template for pod in node.pods if is_daemon(pod))
            missing = Amounts((name, left) for name in expected if (left := expected[name] - bound[name]) > 0)
            if missing and (node.row >= 0 or node in self.claims):
                self._daemons_missing[node] = missing
        self._daemons_unchecked = {}
        return self._daemons_missing
