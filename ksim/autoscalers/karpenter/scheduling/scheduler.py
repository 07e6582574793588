"""One pass: each pod takes the first that fits of the nodes, the claims of this pass, and a new claim."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from math import inf

from ksim.api.kubernetes.karpenter import NODE_POOL
from ksim.autoscalers.karpenter.catalog import bits_of, lowest
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.node_pool import NodePool
from ksim.autoscalers.karpenter.pod_data import PodData
from ksim.autoscalers.karpenter.requirements import Requirement, Requirements
from ksim.autoscalers.karpenter.scheduling.existing_nodes import ExistingNodes
from ksim.autoscalers.karpenter.scheduling.new_claim import Attempt, NewClaim, ports_clash
from ksim.autoscalers.karpenter.scheduling.topology import Placement, Topology
from ksim.autoscalers.karpenter.scheduling.volume_topology import ANYWHERE, volume_requirements, why_invalid
from ksim.autoscalers.karpenter.state import ClusterState
from ksim.cluster import volumes
from ksim.cluster.cache.peers import Ints
from ksim.cluster.records import Node, Pod

_FEW = 32
_MIXER = 2_654_435_761


def queue_order(pod: Pod) -> tuple[int, int, float, int]:
    size = pod.template.size
    return -size.cpu, -size.memory, pod.born, pod.uid


def why_ignored(state: ClusterState, pod: Pod) -> str | None:
    """Say why Karpenter passes over a pod that waits, if it does."""
    rules = pod.template.rules
    if state.reader.read(pod).requirements.by_key.get(NODE_POOL) == Requirement(NODE_POOL):
        return "it is configured to not run on a Karpenter provisioned node"
    required = rules.nodes.affinity and rules.nodes.affinity.required
    if required and any(term.match_fields for term in required.node_selector_terms):
        return "a node selector term with matchFields is not supported"
    return why_invalid(state.cluster.store, pod) if rules.claims else None


class Simulator:
    """Runs passes on the cluster as it is now, with the pods that wait and those of nodes that are going."""

    def __init__(self, state: ClusterState) -> None:
        self.state = state
        self.existing: ExistingNodes | None = None
        self.pools: Mapping[str, NodePool] = {}
        self.pods: list[Pod] = []
        self.leaving: dict[int, list[Pod]] = {}
        self._version: object = None

    def refresh(self, extra: Iterable[Pod] = ()) -> None:
        """Catch up with the cluster. If `existing` stays the same object, a pass would end as before."""
        state = self.state
        self.pools = state.pools()
        leaving = {node: state.pods_on(node).currently_reschedulable() for node in state.marked}
        pods = [pod for pod in dict.fromkeys((*state.provisionable(), *extra)) if not why_ignored(state, pod)]
        pods += [pod for group in leaving.values() for pod in group]
        pods.sort(key=queue_order)
        version = (state.cluster.snapshot.version, state.version)
        if self.existing is not None and version == self._version and pods == self.pods:
            return
        self.existing, self.pods, self._version = ExistingNodes(state, self.existing), pods, version
        self.leaving = {self.existing.layout.position(node): group for node, group in leaving.items()}

    def run(self, candidates: Sequence[NodeClaim] = (), price: float | None = None) -> "Scheduler":
        """Simulate without the candidates. With their `price`, stop once no one cheaper node will do."""
        assert self.existing is not None
        pods, leaving, among = self.pods, self.leaving, self.existing.layout.active
        if candidates:
            pods, leaving = pods.copy(), leaving.copy()
            for claim in candidates:
                position = self.existing.layout.position(claim.node)
                leaving[position] = self.state.pods_on(claim.node).currently_reschedulable()
                pods += leaving[position]
                among ^= 1 << position
            pods.sort(key=queue_order)
        scheduler = Scheduler(Topology(self.existing, among, leaving), candidates)
        scheduler.solve(pods, price)
        return scheduler


class Scheduler:
    """After `solve`, it holds the results."""

    def __init__(self, topology: Topology, candidates: Sequence[NodeClaim]) -> None:
        self._topology, self._existing, self._candidates = topology, topology.existing, candidates
        self._state = topology.existing.state
        self.claims: list[NewClaim] = []
        self.placed: dict[Node, list[Pod]] = {}
        self.errors: dict[Pod, str] = {}
        self.gave_up = False
        self._free: dict[str, Ints] = {}
        """What is left on each node, of the resources that any pod has taken."""
        self._open: dict[PodData, int] = {}
        """The nodes that are not yet known to be too full for each kind of pod."""
        self._remaining: dict[NodePool, dict[str, int]] = {}

    def blocked(self) -> tuple[Pod, str] | None:
        """Return a pod that has a node now and would get none."""
        return next(((pod, why) for pod, why in self.errors.items() if pod.node is not None), None)

    def solve(self, pods: Iterable[Pod], price: float | None) -> None:
        queue, read, store = deque(pods), self._state.reader.read, self._state.cluster.store
        length_at_failure: dict[Pod, int] = {}
        failures: dict[tuple[PodData, tuple[Requirements, ...]], str] = {}
        while queue and length_at_failure.get(queue[0]) != len(queue):
            pod = queue.popleft()
            kind = read(pod), volume_requirements(store, pod) if pod.template.rules.claims else ANYWHERE
            if why := failures.get(kind) or self._try_schedule(pod, *kind):
                self.errors[pod] = failures[kind] = why
                queue.append(pod)
                length_at_failure[pod] = len(queue)
                continue
            failures.clear()
            if price is not None and (self.gave_up or self._costs_at_least(price)):
                self.gave_up = True
                return

    def _costs_at_least(self, price: float) -> bool:
        claims = self.claims
        return len(claims) > 1 or (bool(claims) and claims[0].pool.types.price(claims[0].options) >= price)

    def _try_schedule(self, pod: Pod, first: PodData, volumes: tuple[Requirements, ...]) -> str | None:
        data: PodData | None = first
        lot, why = (pod.uid + self._state.cluster.seed) * _MIXER >> 16, None
        self.errors.pop(pod, None)
        while data is not None:
            attempt = Attempt(pod, data, volumes, self._topology.groups_for(data), lot)
            placement = self._add_to_existing_node(attempt) or self._add_to_claim(attempt)
            if not isinstance(placement, str):
                self._topology.record(first, placement)
                return None
            why, data = (
                placement,
                data.relaxed or (data.tolerating_soft_taints if self._has_soft_taints() else None),
            )
        return why

    def _has_soft_taints(self) -> bool:
        pools = self._existing.pools.values()
        return any(taint.effect == "PreferNoSchedule" for pool in pools for taint in pool.taints)

    def _add_to_existing_node(self, attempt: Attempt) -> Placement | None:
        data, layout = attempt.data, self._existing.layout
        nodes = self._open.get(data)
        if nodes is None:
            nodes = self._existing.room(data) & self._topology.among
            for resource, amount in data.requests if len(self.placed) > _FEW else ():
                nodes &= bits_of(self._free[resource] >= amount) if resource in self._free else -1
            self._open[data] = nodes
        if attempt.volumes is not ANYWHERE:
            reached = 0
            for volume in attempt.volumes:
                reached |= layout.meeting(volume)
            nodes &= reached
        for group in attempt.groups:
            nodes = nodes and nodes & group.allowed_nodes(data)
        while nodes:
            position = lowest(nodes)
            nodes &= nodes - 1
            node = layout.node_at(position)
            if not self._has_room(position, node, data):
                self._open[data] ^= 1 << position
            elif not (data.rules.claims and self._exceeds_volume_limits(node, attempt.pod)):
                self._place(attempt, position, node)
                return Placement(position)
        return None

    def _has_room(self, position: int, node: Node, data: PodData) -> bool:
        for resource, amount in data.requests:
            if resource in self._free and self._free[resource].item(position) < amount:
                return False
        if not (wanted := data.rules.host_ports):
            return True
        others = (*node.pods, *self.placed.get(node, ()))
        return not any(ports_clash(wanted, other.template.rules.host_ports) for other in others)

    def _exceeds_volume_limits(self, node: Node, pod: Pod) -> bool:
        store = self._state.cluster.store
        if not (limits := volumes.attach_limits(store, node.name)):
            return False
        pods = (*node.pods, *self.placed.get(node, ()), pod)
        in_use = Counter(driver for driver, _ in volumes.attachable(store, pods))
        return any(in_use[driver] > limit for driver, limit in limits.items())

    def _place(self, attempt: Attempt, position: int, node: Node) -> None:
        pod = attempt.pod
        for resource, amount in attempt.data.requests:
            if resource not in self._free:
                self._free[resource] = self._existing.free(resource).copy()
            self._free[resource][position] -= amount
        self.placed.setdefault(node, []).append(pod)
        if position >= self._existing.layout.initialized and pod.node and pod.node not in self._state.marked:
            self.errors[pod], self.gave_up = f"would schedule against uninitialized {node}", True

    def _add_to_claim(self, attempt: Attempt) -> Placement | str:
        if len(self.claims) > 1:
            self.claims.sort(key=lambda claim: len(claim.pods))
        hosts = -1
        for group in attempt.groups:
            hosts &= group.allowed_nodes(attempt.data) if group.by_host else -1
        for claim in self.claims:
            if hosts >> claim.position & 1 and claim.add(attempt) is None:
                return Placement(claim.position, claim.requirements, claim.pool.taints)
        errors = []
        for pool in self._existing.pools.values():
            remaining = self._remaining_in(pool)
            options = pool.types.within(pool.options, remaining) if remaining.get("nodes", inf) else 0
            claim = NewClaim(pool, options, len(self._existing.layout.rows) + len(self.claims))
            if why := claim.add(attempt, self._state.settings.min_values_policy == "BestEffort"):
                errors.append(f"NodePool {pool.name}: {why}")
                continue
            self.claims.append(claim)
            for resource in remaining:
                remaining[resource] -= pool.types.largest(claim.options, resource)
            return Placement(claim.position, claim.requirements, pool.taints)
        return "; ".join(errors) or "No NodePool buys nodes for pods"

    def _remaining_in(self, pool: NodePool) -> dict[str, int]:
        if pool not in self._remaining:
            usage = self._state.usage[pool.name]
            freed = [claim.node.capacity for claim in self._candidates if claim.pool == pool.name]
            self._remaining[pool] = {
                name: limit - usage[name] + sum(capacity.get(name, name == "nodes") for capacity in freed)
                for name, limit in pool.spec.limits.items()
            }
        return self._remaining[pool]
