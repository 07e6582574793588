"""A claim's life: launch, registration, initialization, drift and expiry, or taking it over from a dump."""

from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf
from statistics import median_low
from typing import Any

from ksim.api.kubernetes import karpenter as api
from ksim.api.kubernetes import node as node_api
from ksim.api.kubernetes.node import ZONE
from ksim.api.phrases import counted, some_of
from ksim.api.values.units import format_duration
from ksim.autoscalers.karpenter.catalog import lowest, positions
from ksim.autoscalers.karpenter.node_claim import NodeClaim
from ksim.autoscalers.karpenter.node_pool import NodePool
from ksim.autoscalers.karpenter.requirements import NORMALIZED
from ksim.autoscalers.karpenter.scheduling.new_claim import NewClaim, format_amounts
from ksim.autoscalers.karpenter.state import OFFERING_KEYS, ClusterState
from ksim.autoscalers.karpenter.termination import Terminator
from ksim.cluster.daemons import is_daemon
from ksim.cluster.offering import Offering
from ksim.cluster.records import Node, Pod, Record
from ksim.cluster.size import Amounts
from ksim.engine.clock import Hold, Phase

_FLEET_TYPES = 60
_UNAVAILABLE_FOR = 180.0
_TWO_BATCHES = 21.0
_REGISTRATION_TIMEOUT = 900.0
_REPAIR_AFTER = 1800.0
_REPAIR_RECHECK = 300.0
_INITIALIZED = "karpenter.sh/initialized"
_REGISTERED = "karpenter.sh/registered"


class Lifecycle:
    """Upstream's controllers of NodeClaims, with the cloud provider's part in a launch."""

    def __init__(self, state: ClusterState, terminator: Terminator) -> None:
        self._state, self._terminator = state, terminator
        self._cluster = cluster = state.cluster
        self._cloud, self._clock = state.cloud, state.clock
        self._zone_draws = cluster.stream("karpenter", "zone")
        self._boot_draws = cluster.stream("karpenter", "provision time")
        self._given = {
            claim.status.node_name or claim.name: claim for claim in cluster.scenario.of(api.NodeClaim)
        }
        self._nodes_given = {obj.name: obj for obj in cluster.scenario.of(node_api.Node)}
        self._unhealthy: dict[Node, float] = {}
        cluster.on.node_added.append(self._on_node_added)
        cluster.on.node_changed.append(self._on_node_changed)
        cluster.on.node_removed.append(self._on_node_removed)
        cluster.on.pod_ready.append(self._on_pod)
        cluster.on.pod_ended.append(self._on_pod)
        cluster.store.watch(api.NodePool, self._on_settings)
        cluster.store.watch(api.EC2NodeClass, self._on_settings)
        for node in cluster.nodes.values():
            self._on_node_added(node)
        self._clock.soon(self._take_over_orders, Phase.FIRST)

    # Launching

    def exceeded_limit(self, pool: NodePool) -> str | None:
        usage = self._state.usage[pool.name]
        over = (name for name, limit in pool.spec.limits.items() if name != "nodes" and usage[name] > limit)
        return next(over, None)

    def create(self, wanted: NewClaim, purpose: str) -> NodeClaim | None:
        """Return None if the pool is over its limits, or if the cloud has no capacity."""
        pool = wanted.pool
        if self.exceeded_limit(pool):
            return None
        name, spec = self._cluster.generate_name(f"{pool.name}-"), pool.spec.template.spec
        offering = self._launch(wanted)
        if offering is None:
            record = self._cluster.store.get(api.NodePool, "", pool.name)
            assert record is not None
            self._cluster.record(
                record, "InsufficientCapacityError", "all requested instance types were unavailable"
            )
            return None
        chosen = {
            key: part.any_value() for key, part in wanted.requirements.by_key.items() if not part.negative
        }
        labels = {key: value for key, value in chosen.items() if value is not None} | dict(offering.labels)
        labels |= {old: labels[new] for old, new in NORMALIZED.items() if new in labels} | {
            _REGISTERED: "true"
        }
        if not spec.startup_taints:  # It is initialized as it joins, and to relabel it costs the scheduler.
            labels[_INITIALIZED] = "true"
        taints = (*spec.taints, *spec.startup_taints)
        bought = replace(offering, labels=labels | pool.labels, taints=taints, pool=pool.name)
        node = bought.node(name)
        node.annotations = pool.spec.template.metadata.annotations
        claim = NodeClaim(name, pool.name, spec, node, node.labels, self._clock.now, self._hashes(pool))
        claim.purchase = _describe_purchase(wanted, offering, purpose, self._clock.now)
        self._cluster.record(claim, "Launched", " ".join(labels[key] for key in OFFERING_KEYS))
        self._add(claim)
        self._boot(claim, bought)
        return claim

    def _launch(self, wanted: NewClaim) -> Offering | None:
        """Take the cheapest offering in stock. Those that were tried in vain are avoided for a while."""
        types, options, pool = wanted.pool.types, wanted.launchable, wanted.pool.name
        if options and self._cloud.has_shortage:
            *_, options = islice(types.cheapest_types(options), _FLEET_TYPES)
            options &= types.having(
                api.CAPACITY_TYPE, types.offerings[lowest(options)].labels[api.CAPACITY_TYPE]
            )
        equal: list[Offering] = []
        for position in positions(options):
            offering = types.offerings[position]
            if equal and (offering.hourly_cost, *_key(offering)[:2]) != (
                equal[0].hourly_cost,
                *_key(equal[0])[:2],
            ):
                break
            if self._cloud.can_supply(pool, offering.zone, offering.labels):
                equal.append(offering)
            else:
                self._avoid(_key(offering))
        return equal[int(self._zone_draws.next() * len(equal))] if equal else None

    def _avoid(self, key: tuple[str, ...]) -> None:
        until = self._clock.now + _UNAVAILABLE_FOR
        if until not in self._state.unavailable.values():
            self._clock.at(until, Lifecycle._retry_offerings, self, hold=Hold.BACKGROUND)
            # A run without `duration` waits for the batch that tries them again.
            self._clock.at(until + _TWO_BATCHES, bool, None, hold=Hold.RETRY)
        self._state.unavailable[key] = until
        self._state.forget_pools()

    def _retry_offerings(self) -> None:
        state = self._state
        state.unavailable = {
            key: until for key, until in state.unavailable.items() if until > self._clock.now + 1e-6
        }
        state.forget_pools()

    def _boot(self, claim: NodeClaim, offering: Offering) -> None:
        seconds = self._cloud.provision_time(None).at(self._boot_draws.next())
        if self._cluster.scenario.spec.cloud.provision_time is None:
            seconds = self._assume_provision_time(seconds)
        if seconds > _REGISTRATION_TIMEOUT:
            due = claim.created + _REGISTRATION_TIMEOUT
            self._clock.at(
                due, partial(self._terminator.delete, reason="RegistrationTimeout"), claim, hold=Hold.RETRY
            )
        else:
            self._clock.at(claim.created + seconds, partial(self._register, claim), offering)

    def _assume_provision_time(self, default: float) -> float:
        given = [
            (claim.status.since("Initialized"), claim.metadata.creation_timestamp)
            for claim in self._given.values()
        ]
        spans = [
            ready - born
            for ready, born in given
            if ready and born and 0 < ready - born < _REGISTRATION_TIMEOUT
        ]
        if not spans:
            self._cloud.assume_provision_time(None)
            return default
        what = f"A node of Karpenter's is Ready after {format_duration(median_low(spans))}"
        self._cluster.assume(what, "the timestamps of the dump's NodeClaims", "cloud: {provisionTime: 1m}")
        return median_low(spans)

    def _register(self, claim: NodeClaim, offering: Offering) -> None:
        if claim.deleted is None:
            self._cloud.join(claim.node, offering)

    def _add(self, claim: NodeClaim) -> None:
        self._state.add(claim)
        if claim.spec.expire_after < inf and self._state.settings.disruption_enabled:
            expire = partial(self._terminator.delete, reason="Expired")
            self._clock.at(
                claim.created + claim.spec.expire_after, expire, claim, Phase.LOOPS, Hold.BACKGROUND
            )

    # Nodes

    def _on_node_added(self, node: Node) -> None:
        if node not in self._state.claims and api.NODE_POOL in node.labels:
            self._take_over(node)
        self._on_node_changed(node)

    def _on_pod(self, pod: Pod) -> None:
        if self._state.uninitialized and pod.node is not None and is_daemon(pod):
            self._on_node_changed(pod.node)

    def _on_node_changed(self, node: Node, *_: object) -> None:
        if node in self._state.uninitialized:
            self._clock.at(self._clock.now, self._initialize, node, Phase.LOOPS)
        if node.ready == "True":
            self._unhealthy.pop(node, None)
        elif self._state.settings.feature_gates.node_repair and node not in self._unhealthy:
            self._unhealthy[node] = self._clock.now
            self._clock.at(self._clock.now + _REPAIR_AFTER, self._repair, node)

    def _on_node_removed(self, node: Node) -> None:
        self._unhealthy.pop(node, None)
        if claim := self._state.claims.get(node):
            node.removal_reason = node.removal_reason or claim.marked
            claim.deleted = self._clock.now
            self._state.remove(claim)

    def _initialize(self, node: Node) -> None:
        claim = self._state.uninitialized.get(node)
        if claim is None or node.ready != "True":
            return
        if any(map(claim.is_startup_taint, node.taints)):
            self._cluster.assume(
                "Startup taints are removed once the daemons that tolerate them are Ready",
                "ksim's default",
                "behaviors: [{match: {owner: DaemonSet/NAME}, startup: 30s}]",
                f"NodePool/{claim.pool}",
            )
            if not all(pod.ready for pod in node.pods if is_daemon(pod)):
                return
        self._state.initialize(claim)
        self._cluster.update_node(
            node, labels={**node.labels, _INITIALIZED: "true"}, taints=claim.lasting_taints
        )

    def _repair(self, node: Node) -> None:
        claim = self._state.claims.get(node)
        if claim is None or self._unhealthy.get(node, inf) + _REPAIR_AFTER > self._clock.now + 1e-6:
            return
        nodes = [other for other in self._state.claims if other.pool == claim.pool and other.row >= 0]
        if sum(other.ready != "True" for other in nodes) > -(-len(nodes) // 5):
            self._clock.at(self._clock.now + _REPAIR_RECHECK, self._repair, node, hold=Hold.RETRY)
        else:
            self._terminator.delete(claim, "Unhealthy", grace=0.0)

    def interrupt(self, node: Node) -> bool:
        """Act on a notice that the machine will go. Return whether it is Karpenter's."""
        claim = self._state.claims.get(node)
        if claim is not None:
            if node.labels.get(api.CAPACITY_TYPE) == api.SPOT:
                self._avoid(tuple(node.labels.get(key, "") for key in OFFERING_KEYS))
            self._terminator.delete(claim, "Interrupted")
        return claim is not None

    def finalize(self, node: Node) -> bool:
        """Drain a node whose object is deleted. Return whether it is Karpenter's."""
        if claim := self._state.claims.get(node):
            self._terminator.delete(claim, "Deleted")
        return claim is not None

    # Taking over

    def _take_over(self, node: Node, given: api.NodeClaim | None = None) -> NodeClaim | None:
        """A pool of the Scenario that has adopted the node keeps it."""
        cluster, name = self._cluster, node.labels[api.NODE_POOL]
        pool = self._pool_named(name)
        if pool is None or node.pool not in (None, name):
            return None
        given = given or self._given.get(node.name)
        source = given or self._nodes_given.get(node.name)
        born = source.metadata.creation_timestamp if source else None
        created = self._clock.now if born is None else born - cluster.epoch
        spec = given.spec if given else pool.spec.template.spec
        claim = NodeClaim(given.name if given else node.name, name, spec, node, node.labels, created)
        node.pool, node.hourly_cost = name, self._cloud.price(node.labels)
        if node.id >= 0 and (
            _INITIALIZED in node.labels or not any(map(claim.is_startup_taint, node.taints))
        ):
            claim.initialized = created
        if given and given.status.last_pod_event_time:
            claim.last_pod_event = given.status.last_pod_event_time - cluster.epoch
        if given and (since := given.status.since("Drifted")) is not None:
            claim.drifted, claim.drift_reason = since - cluster.epoch, "the dump says so"
        self._add(claim)
        self._clock.at(self._clock.now, self._settle, claim, Phase.FIRST)
        if source and source.metadata.deletion_timestamp is not None:
            self._clock.at(self._clock.now, partial(self._terminator.delete, reason="Deleted"), claim)
        return claim

    def _pool_named(self, name: str) -> api.NodePool | None:
        record = self._cluster.store.get(api.NodePool, "", name)
        return (
            record.obj
            if record
            else next((obj for obj in self._cluster.scenario.of(api.NodePool) if obj.name == name), None)
        )

    def _settle(self, claim: NodeClaim) -> None:
        """Once the input's objects are stored, see how a claim that was taken over stands to its pool."""
        if api.DISRUPTED in claim.node.taints and not claim.marked:
            self._cluster.untaint(claim.node, api.DISRUPTED.key)
        if pool := self._state.pools().get(claim.pool):
            template = pool.spec.template
            same = claim.spec.static_fields == template.spec.static_fields and not claim.drift_reason
            same = same and template.metadata.labels.items() <= claim.labels.items()
            claim.hashes = self._hashes(pool) if same else ("", "")
            self._check_drift(claim, pool)

    def _take_over_orders(self) -> None:
        """A dump's claim that is launched and has no node yet is on its way."""
        for given in self._given.values():
            labels, status = given.metadata.labels, given.status
            if not status.node_name and status.allocatable and api.NODE_POOL in labels:
                taints = (*given.spec.taints, *given.spec.startup_taints)
                offering = Offering(labels, Amounts(status.allocatable), Amounts(status.capacity), taints)
                if claim := self._take_over(offering.node(given.name), given):
                    self._boot(claim, offering)

    # Drift

    def _hashes(self, pool: NodePool) -> tuple[str, str]:
        node_class = self._state.node_class(pool.spec.template.spec.node_class_ref)
        return pool.spec.template.digest, node_class.spec.digest if node_class else ""

    def _on_settings(self, record: Record[Any]) -> None:
        if self._state.claims:
            gone = record.name if record.deleted and isinstance(record.obj, api.NodePool) else None
            self._clock.at(self._clock.now, self._follow_pools, gone, Phase.CONTROLLERS)

    def _follow_pools(self, gone: str | None) -> None:
        pools = self._state.pools()
        for claim in list(self._state.claims.values()):
            if claim.pool == gone:
                self._terminator.delete(claim, "Deleted")
            elif claim.pool in pools:
                self._check_drift(claim, pools[claim.pool])

    def _check_drift(self, claim: NodeClaim, pool: NodePool) -> None:
        hashes = self._hashes(pool)
        claim.hashes = claim.hashes or hashes
        if claim.hashes != hashes:
            claim.drift_reason = "NodePoolDrifted" if claim.hashes[0] != hashes[0] else "NodeClassDrift"
        else:
            claim.drift_reason = "" if pool.own_requirements.admits(claim.labels) else "RequirementsDrifted"
        since = self._clock.now if claim.drifted is None else claim.drifted
        claim.drifted = since if claim.drift_reason else None
        self._state.changed[claim] = None
        self._state.touch()


def _key(offering: Offering) -> tuple[str, ...]:
    return tuple(offering.labels[key] for key in OFFERING_KEYS)


def _describe_purchase(wanted: NewClaim, offering: Offering, purpose: str, now: float) -> str:
    labels, types = offering.labels, wanted.pool.types
    price = "" if offering.hourly_cost is None else f" at {offering.hourly_cost:g} an hour"
    pods, count = some_of([str(pod) for pod in wanted.pods]), types.count_types(wanted.options)
    return (
        f"Karpenter bought it at {format_duration(round(now))} from the NodePool {wanted.pool.name}, for "
        f"{purpose}{pods and ': '}{pods}. With daemons they request {format_amounts(wanted.requests)}. "
        f"{counted(count, 'instance type')} could hold this and meet the requirements "
        f"({wanted.requirements}). The cheapest on offer was {labels[api.INSTANCE_TYPE]}, "
        f"{labels[api.CAPACITY_TYPE]} in zone {labels[ZONE]}{price}."
    )
