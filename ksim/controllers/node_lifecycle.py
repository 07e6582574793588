"""The node lifecycle controller: notices silent nodes, and taints them at a rate that depends on the zone.

Upstream checks every node each `nodeMonitorPeriod`. Here the check at which a node will be overdue is worked
out when it falls silent, and only the checks that can change something are played.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ksim.api.kubernetes import node as api
from ksim.api.kubernetes.node import MEMORY_PRESSURE, NOT_READY, UNREACHABLE, UNSCHEDULABLE, Effect, Taint
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Health, Node, Stuck
from ksim.engine.clock import Phase, Timer, Waker, rounded
from ksim.engine.grid import next_tick

_LEASE_PERIOD = 10.0
_EXCLUDE_DISRUPTION = "node.kubernetes.io/exclude-disruption"
_KEY_BY_READY = {"False": NOT_READY, "Unknown": UNREACHABLE}
_KEY_BY_CONDITION = {
    "MemoryPressure": MEMORY_PRESSURE,
    "DiskPressure": "node.kubernetes.io/disk-pressure",
    "PIDPressure": "node.kubernetes.io/pid-pressure",
    "NetworkUnavailable": "node.kubernetes.io/network-unavailable",
}

ZoneKey = tuple[str, str]


@dataclass(slots=True)
class _Zone:
    """Its nodes wait here for their NoExecute taints, behind a token bucket of size 1."""

    rate: float
    token_at: float = 0.0
    queue: dict[Node, None] = field(default_factory=dict)

    def set_rate(self, rate: float, now: float) -> None:
        if rate != self.rate:
            had_token = self.rate > 0 and self.token_at <= now
            self.rate = rate
            if not had_token:
                self.take_token(now)

    def take_token(self, now: float) -> None:
        self.token_at = rounded(now + 1 / self.rate) if self.rate else math.inf

    @property
    def next_taint_at(self) -> float:
        return self.token_at if self.queue and self.rate else math.inf


class _NodeHealth(NamedTuple):
    """What the controller last saw of a node."""

    zone: ZoneKey
    counts: bool
    """Towards its zone's state."""
    ready: bool


class NodeLifecycleController:
    """Sets the Ready condition from heartbeats, and the taints that follow from it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._settings = settings = cluster.scenario.spec.controllers
        self._zones: dict[ZoneKey, _Zone] = defaultdict(partial(_Zone, settings.node_eviction_rate))
        self._node_health: dict[Node, _NodeHealth] = {}
        self._sizes: Counter[ZoneKey] = Counter()
        self._unhealthy: dict[Node, None] = {}
        """The nodes that are not Ready, or still tainted as if they were not."""
        self._all_down = False
        self._overdue_at: dict[Node, float] = {}
        """The nodes that are silent but still Ready."""
        self._back_since: dict[Node, float] = {}
        self._heard: dict[Node, None] = {}
        self._stale: dict[Node, None] = {}
        self._check_at = math.inf
        self._timer: Timer | None = None
        self._waker = Waker(cluster.clock, Phase.CONTROLLERS, self._sync, partial(str, "the node controller"))
        self._given_conditions = {node.name: node.status for node in cluster.scenario.of(api.Node)}
        cluster.on.node_added.append(self._on_changed)
        cluster.on.node_changed.append(self._on_changed)
        cluster.on.node_removed.append(self._on_changed)
        cluster.on.node_health.append(self._on_health)
        cluster.on.stuck.append(self._report)
        if settings.node_monitor_grace_period < _LEASE_PERIOD:
            cluster.warn(
                "controllers.nodeMonitorGracePeriod is under the 10s between heartbeats, so in Kubernetes "
                "healthy nodes would keep turning NotReady. That is not modelled."
            )

    def _on_changed(self, node: Node, _: object = None) -> None:
        self._stale[node] = None
        self._waker.wake()

    def _on_health(self, node: Node) -> None:
        if node.health is Health.UP:
            self._overdue_at.pop(node, None)
            self._back_since[node] = self._clock.now
            self._heard[node] = None
        elif node not in self._overdue_at and (
            node.ready == "True" or node in self._heard or node.shutting_down
        ):
            self._overdue_at[node] = self._overdue_after(self._last_heartbeat(node))
        self._on_changed(node)

    def _last_heartbeat(self, node: Node) -> float:
        first = self._back_since.get(node)
        if first is None:
            first = node.added + _LEASE_PERIOD * self._cluster.stream("heartbeat", node.name).at(0)
        return max(self._clock.now - (self._clock.now - first) % _LEASE_PERIOD, node.added)

    def _overdue_after(self, heartbeat: float) -> float:
        """The grace period runs from the check that saw the heartbeat."""
        period = self._settings.node_monitor_period
        seen = next_tick(heartbeat, period)
        return next_tick(max(seen + self._settings.node_monitor_grace_period, self._clock.now), period)

    def _sync(self) -> None:
        now = self._clock.now
        heard, self._heard = self._heard, {}
        for node in heard:
            self._cluster.update_node(node, ready="True")
        for node in [node for node, due in self._overdue_at.items() if due <= now]:
            self._mark_unknown(node)
        stale, self._stale = self._stale, {}
        for node in stale:
            self._sync_node(node)
        if self._check_at <= now:
            self._check_at = math.inf
            self.monitor_node_health()
        for zone in self._zones.values():
            if zone.next_taint_at <= now:
                self._do_no_execute_tainting_pass(zone)
        self._sleep()

    def _sleep(self) -> None:
        taints_at = (zone.next_taint_at for zone in self._zones.values())
        due = min([self._check_at, *taints_at, *self._overdue_at.values()])
        if self._timer is not None:
            self._timer.cancel()
        if due < math.inf:
            self._timer = self._clock.at(due, Waker.wake, self._waker)

    def _mark_unknown(self, node: Node) -> None:
        cluster = self._cluster
        del self._overdue_at[node]
        if node.removed is None:
            cluster.update_node(node, ready="Unknown")
            cluster.record(node, "NodeNotReady", f"Node {node.name} status is now: NodeNotReady")

    def _mark_pods_not_ready(self, node: Node) -> None:
        for pod in [pod for pod in node.pods if pod.ready]:
            self._cluster.set_ready(pod, False)
            self._cluster.record(pod, "NodeNotReady", "Node is not ready")

    def _sync_node(self, node: Node) -> None:
        before = self._node_health.pop(node, None)
        if before is not None:
            self._sizes[before.zone] -= before.counts
        after = None
        if node.removed is None:
            after = _NodeHealth(node.zone_key, _EXCLUDE_DISRUPTION not in node.labels, node.ready == "True")
            self._node_health[node] = after
            self._sizes[after.zone] += after.counts
            self._do_no_schedule_tainting_pass(node)
            if not after.ready:
                self._mark_pods_not_ready(node)
        if before is not None and after != before:
            self._zones[before.zone].queue.pop(node, None)
        if after is None:
            self._overdue_at.pop(node, None)
        wrong = after is not None and _no_execute_key(node) != _KEY_BY_READY.get(node.ready)
        if wrong or (after is not None and not after.ready):
            self._unhealthy[node] = None
        waiting = after is not None and node in self._zones[after.zone].queue
        if self._unhealthy and (after != before or (wrong and not waiting)):
            self._check_at = next_tick(self._clock.now, self._settings.node_monitor_period)

    def _do_no_schedule_tainting_pass(self, node: Node) -> None:
        status = self._given_conditions.pop(node.name, None)
        for condition in status.conditions if status else ():
            if condition.type in _KEY_BY_CONDITION and condition.is_true:
                self._set_taint(node, _KEY_BY_CONDITION[condition.type], "NoSchedule", True)
        if node.taints or node.unschedulable or node.ready != "True":
            self._set_taint(node, UNSCHEDULABLE, "NoSchedule", node.unschedulable)
            for ready, key in _KEY_BY_READY.items():
                self._set_taint(node, key, "NoSchedule", node.ready == ready)

    def _set_taint(self, node: Node, key: str, effect: Effect, wanted: bool) -> None:
        if wanted != any(taint.key == key and taint.effect == effect for taint in node.taints):
            if wanted:
                self._cluster.taint(node, Taint(key=key, effect=effect))
            else:
                self._cluster.untaint(node, key, effect)

    def _set_no_execute(self, node: Node, wanted: str | None) -> None:
        for key in _KEY_BY_READY.values():
            self._set_taint(node, key, "NoExecute", key == wanted)

    def monitor_node_health(self) -> None:
        not_ready: Counter[ZoneKey] = Counter()
        for node in list(self._unhealthy):
            health = self._node_health.get(node)
            if health is None or health.ready:
                del self._unhealthy[node]
                self._set_no_execute(node, None)
                continue
            not_ready[health.zone] += health.counts
            if _no_execute_key(node) is None:
                self._zones[health.zone].queue[node] = None
            else:
                self._set_no_execute(node, _KEY_BY_READY.get(node.ready))
        self._handle_disruption(not_ready)

    def _handle_disruption(self, not_ready: Counter[ZoneKey]) -> None:
        was_down, now = self._all_down, self._clock.now
        self._all_down = 0 < not_ready.total() == self._sizes.total()
        if self._all_down and not was_down:
            # More likely the control plane is cut off than that every node is dead.
            for node in self._unhealthy:
                self._set_no_execute(node, None)
        elif was_down and not self._all_down:
            self._overdue_at = dict.fromkeys(self._overdue_at, self._overdue_after(now))
        for key, zone in self._zones.items():
            zone.set_rate(0.0 if self._all_down else self._rate(not_ready[key], self._sizes[key]), now)

    def _rate(self, not_ready: int, size: int) -> float:
        settings = self._settings
        if not (2 < not_ready < size and not_ready / size >= settings.unhealthy_zone_threshold):
            return settings.node_eviction_rate
        return settings.secondary_node_eviction_rate if size > settings.large_cluster_size_threshold else 0.0

    def _do_no_execute_tainting_pass(self, zone: _Zone) -> None:
        node = next(iter(zone.queue))
        del zone.queue[node]
        zone.take_token(self._clock.now)
        self._set_no_execute(node, _KEY_BY_READY.get(node.ready))

    def _report(self) -> Iterator[Stuck]:
        for node in self._unhealthy:
            if node.removed is not None or node.ready == "True":
                continue
            zone = self._zones.get(node.zone_key)
            if leaving := [pod for pod in node.pods if pod.terminating is not None]:
                why = f"it is down, so its Terminating pods stay ({len(leaving)}, such as {leaving[0]})"
                yield Stuck(f"Node/{node}", min(pod.terminating or 0.0 for pod in leaving), why)
            elif node.pods and zone is not None and node in zone.queue and not zone.rate:
                where = "every node is" if self._all_down else "most of its zone is"
                cause = f"{where} not Ready" if self._settings.node_eviction_rate else "nodeEvictionRate is 0"
                since = max(0.0, *(pod.ready_changed for pod in node.pods))
                yield Stuck(f"Node/{node}", since, f"it is down, but its pods are not evicted while {cause}")


def _no_execute_key(node: Node) -> str | None:
    for taint in node.taints:
        if taint.effect == "NoExecute" and taint.key in (NOT_READY, UNREACHABLE):
            return taint.key
    return None
