"""What has been ordered, what has arrived, and what is in good health: upstream's ClusterStateRegistry."""

from ksim.api.values.quantity import CPU, MEMORY
from ksim.api.values.units import format_duration
from ksim.autoscalers.cluster_autoscaler.groups import STATUS, NodeGroup, Pool
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import Node
from ksim.engine.clock import Hold

_STARTUP_TIME = 900.0


class ClusterStateRegistry:
    """Keeps the node groups, with their orders and back-offs."""

    def __init__(self, cluster: Cluster, cloud: Cloud, trigger: LoopTrigger) -> None:
        self._cluster, self._cloud, self._trigger, self._clock = cluster, cloud, trigger, cluster.clock
        self._settings = settings = cluster.scenario.spec.autoscaler
        self.pools = {
            spec.name: Pool(
                spec.name,
                spec.autoscale,
                cluster.stream("provision", spec.name, quantile=cloud.provision_time(spec.name).quantile),
            )
            for spec in cluster.scenario.spec.node_pools
            if spec.autoscale is not None
        }
        totals = {CPU: settings.cores_total, MEMORY: settings.memory_total}
        self.limits = {name: limit for name, limit in totals.items() if limit.min or limit.max is not None}
        self.groups: list[NodeGroup] = []
        self.group_of: dict[Node, NodeGroup] = {}
        self.not_ready: dict[Node, None] = {}
        self.starting: dict[Node, None] = {}
        """The young among `not_ready`, which count as upcoming."""
        self._orders = 0

    def discover(self) -> None:
        """Make the groups, once the pools have their first nodes."""
        for pool in self.pools.values():
            for zone in self._cloud.zones(pool.name):
                self._group(pool, zone)

    def _group(self, pool: Pool, zone: str | None) -> NodeGroup:
        if zone not in pool.groups:
            plain = zone is None or self._cloud.zones(pool.name) == (zone,)
            pool.groups[zone] = NodeGroup(pool, zone, pool.name if plain else f"{pool.name}-{zone}")
            if zone in self._cloud.zones(pool.name):
                self.groups.append(pool.groups[zone])
        return pool.groups[zone]

    def note(self, node: Node) -> None:
        """It was added, changed or removed."""
        self.not_ready.pop(node, None)
        if node.removed is not None:
            if node in self.group_of:
                del self.group_of.pop(node).nodes[node]
            return
        if node.ready != "True":
            self.not_ready[node] = None
        if node.pool in self.pools and node not in self.group_of:
            self.group_of[node] = group = self._group(self.pools[node.pool], node.zone)
            group.nodes[node] = None

    # Health

    def update_readiness(self) -> None:
        self.starting = {
            node: None
            for node in self.not_ready
            if node.added and not self._trigger.reached(node.added + _STARTUP_TIME)
        }

    def is_cluster_healthy(self) -> bool:
        return not self._too_many(len(self.not_ready) - len(self.starting), len(self._cluster.nodes))

    def _too_many(self, unready: int, total: int) -> bool:
        share = self._settings.max_total_unready_percentage / 100
        return unready > self._settings.ok_total_unready_count and unready > share * total

    def unsafe(self, group: NodeGroup) -> str | None:
        """Return why the group must not be scaled up now, if so."""
        if self._too_many(sum(node in group.nodes for node in self.not_ready), len(group.nodes)):
            return "not ready for scale-up"
        if group.backoff and not self._trigger.waited(group.failed, group.backoff, self._hold(group)):
            return "in backoff after failed scale-up"
        return None

    def upcoming(self, group: NodeGroup) -> int:
        return group.ordered + sum(node in group.nodes for node in self.starting)

    def capacity(self, resource: str) -> int:
        """Return the total of all nodes, with those that are ordered."""
        ordered = (
            group.ordered * self._cloud.offering(group.pool.name, group.zone).capacity[resource]
            for group in self.groups
        )
        return sum(node.capacity[resource] for node in self._cluster.nodes.values()) + sum(ordered)

    # Orders

    def increase(self, group: NodeGroup, nodes: int) -> None:
        group.unfilled += nodes
        group.increased = self._clock.now
        self._cloud.assume_provision_time(group.pool.name)
        self._cluster.record(
            STATUS, "ScaledUpGroup", f"Scale-up: group {group.name} size set to {group.size}"
        )
        self._fill(group)
        self._trigger.expect(self._clock.now, self._hold(group))

    def _fill(self, group: NodeGroup) -> None:
        if group.unfilled and self._cloud.can_supply(group.pool.name, group.zone):
            for _ in range(group.unfilled):
                self._orders += 1
                order, due = self._orders, self._clock.now + group.pool.provision_times.next()
                group.booting[order] = self._clock.at(
                    due, self._deliver, (group, order), hold=self._hold(group)
                )
            group.unfilled = 0

    def _deliver(self, which: tuple[NodeGroup, int]) -> None:
        group, order = which
        del group.booting[order]
        if self._cloud.can_supply(group.pool.name, group.zone):
            self._cloud.create(self._cloud.offering(group.pool.name, group.zone))
        else:
            group.unfilled += 1
            self._trigger.nudge()

    def update_scale_requests(self) -> bool:
        """Give up those that have failed. Return whether one timed out, which ends this loop."""
        timed_out, limit = False, self._settings.max_node_provision_time
        for group in self.groups:
            self._fill(group)
            if group.unfilled and self._settings.cloud_reports_stockouts:
                message = (
                    f"Failed adding {group.unfilled} nodes to group {group.name}: the cloud is out of stock"
                )
                self._cluster.record(STATUS, "FailedToScaleUpGroup", message)
                self._back_off(group)
            elif group.ordered and self._trigger.waited(group.increased, limit, self._hold(group)):
                self._time_out(group)
                timed_out = True
            elif group.unfilled:
                self._trigger.expect(self._clock.now, self._hold(group))
        return timed_out

    def _time_out(self, group: NodeGroup) -> None:
        waited = format_duration(self._clock.now - group.increased)
        record = self._cluster.record
        record(
            STATUS, "ScaleUpTimedOut", f"Nodes added to group {group.name} failed to register within {waited}"
        )
        record(
            STATUS, "DeleteUnregistered", f"Removed {group.ordered} unregistered nodes of group {group.name}"
        )
        while group.booting:
            group.booting.popitem()[1].cancel()
        self._back_off(group)

    def _back_off(self, group: NodeGroup) -> None:
        settings, now = self._settings, self._clock.now
        since_failure = round(now - group.failed, 6)
        if since_failure >= settings.node_group_backoff_reset_timeout:
            group.backoff = settings.initial_node_group_backoff_duration
        elif since_failure >= group.backoff:
            group.backoff = min(2 * group.backoff, settings.max_node_group_backoff_duration)
        group.failed, group.unfilled = now, 0
        self._trigger.expect(now, self._hold(group))

    def _hold(self, group: NodeGroup) -> Hold:
        """A group that fails again and again must not keep a run without `duration` going for ever."""
        settings = self._settings
        if group.backoff < settings.max_node_group_backoff_duration:
            return Hold.FOREGROUND
        too_slow = self._cloud.provision_time(group.pool.name).bounds[0] > settings.max_node_provision_time
        hopeless = too_slow or not self._cloud.can_supply(group.pool.name, group.zone)
        return Hold.RETRY if hopeless else Hold.FOREGROUND
