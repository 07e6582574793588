"""The events that change nodes in an instant."""

import hashlib
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from ksim.api.kubernetes.node import Taint
from ksim.api.scenario.events import NodeChoice
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Health, Node
from ksim.world.cloud.pools import PoolCloud, Shortage
from ksim.world.events.occurrence import Occurrence
from ksim.world.events.overrides import Overrides, Undos

_ODD_MIXER = np.uint64(0x9E3779B97F4A7C15)


def meets(choice: NodeChoice, node: Node) -> bool:
    """Judge all but `names` and `count`."""
    return (
        choice.pool in (None, node.pool)
        and (choice.zone is None or choice.zone == node.zone)
        and (not choice.labels or choice.labels.items() <= node.labels.items())
    )


def choose(occurrence: Occurrence, would_change: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """Return the event's nodes. A `count` is drawn from those that the event would change."""
    cluster, choice = occurrence.cluster, occurrence.event.choice
    named = [cluster.nodes[name] for name in dict.fromkeys(choice.names) if name in cluster.nodes]
    nodes = [node for node in (named if choice.names else cluster.nodes.values()) if meets(choice, node)]
    if not nodes:
        occurrence.skip("no node matched")
    elif not occurrence.repeats and (gone := [name for name in choice.names if name not in cluster.nodes]):
        occurrence.warn(f"at {cluster.clock.now:g}s there was no node {gone[0]!r}.")
    if choice.count is None:
        return nodes
    return _draw(occurrence, [node for node in nodes if would_change(node)], choice.count.of(len(nodes)))


def _draw(occurrence: Occurrence, nodes: list[Node], count: int) -> list[Node]:
    """Each node's lot comes from its name, so other nodes coming and going do not change who is hit."""
    lots = np.array([_digest(node.name) for node in nodes], dtype=np.uint64)
    lots ^= np.uint64(_digest(repr((occurrence.cluster.seed, *occurrence.draw_key))))
    for _ in range(2):
        lots *= _ODD_MIXER
        lots ^= lots >> np.uint64(32)
    return [nodes[index] for index in sorted(np.argsort(lots, kind="stable")[:count].tolist())]


@lru_cache(maxsize=2**17)
def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


class NodeVerbs:
    """The verbs that act on nodes and on the cloud's stock. Each `_write` method is a `Setting`."""

    def __init__(self, cluster: Cluster, cloud: PoolCloud, overrides: Overrides) -> None:
        self._cluster, self._cloud, self._overrides = cluster, cloud, overrides
        self._faults: dict[tuple[Node, Health], None] = {}

    def fail_if_not_ready(self, node: Node) -> None:
        """A node that the input shows as not Ready is down until it is recovered."""
        if node.ready != "True":
            self._write_fault(node, Health.FAILED, True)

    def fail(self, occurrence: Occurrence) -> None:
        self._break(occurrence, Health.FAILED)

    def partition(self, occurrence: Occurrence) -> None:
        self._break(occurrence, Health.PARTITIONED)

    def shutdown(self, occurrence: Occurrence) -> None:
        graceful = self._cluster.scenario.spec.kubelet.shutdown_grace_period > 0
        if not graceful:
            what = "A node that shuts down does not stop its pods first"
            change = "kubelet: {shutdownGracePeriod: 30s, shutdownGracePeriodCriticalPods: 10s}"
            self._cluster.assume(what, "upstream's default", change)
        self._break(occurrence, Health.FAILED, graceful=graceful)

    def _break(self, occurrence: Occurrence, fault: Health, *, graceful: bool = False) -> None:
        choice = occurrence.event.choice
        if choice.whole_zone:
            self._set_outage(choice.zone, True, occurrence.undos)
            if not any(node.zone == choice.zone for node in self._cluster.nodes.values()):
                return
        for node in choose(occurrence, lambda node: node.health is Health.UP):
            if graceful and node.health is Health.UP and not node.shutting_down:
                node.shutting_down = True
                for watch in self._cluster.on.node_shutdown:
                    watch(node)
            elif not graceful and fault is Health.FAILED and node.shutting_down:
                self._cluster.set_health(node, fault)
                node.shutting_down = False
            self._set_fault(node, fault, True, occurrence.undos)

    def recover(self, occurrence: Occurrence) -> None:
        choice = occurrence.event.choice
        if choice.whole_zone:
            self._set_outage(choice.zone, False, None)
            if not any(node.zone == choice.zone for node in self._cluster.nodes.values()):
                return
        for node in choose(occurrence, lambda node: node.health is not Health.UP):
            for fault in (Health.PARTITIONED, Health.FAILED):
                self._set_fault(node, fault, False, None)
            self._set_outage(node.zone, False, None)

    def cordon(self, occurrence: Occurrence) -> None:
        for node in choose(occurrence, lambda node: not node.unschedulable):
            self.set_cordoned(node, True, occurrence.undos)

    def uncordon(self, occurrence: Occurrence) -> None:
        for node in choose(occurrence, lambda node: node.unschedulable):
            self.set_cordoned(node, False, occurrence.undos)

    def set_cordoned(self, node: Node, cordoned: bool, undos: Undos | None) -> None:
        self._overrides.set((self._write_cordon, node), node.unschedulable, cordoned, undos)

    def _write_cordon(self, node: Node, cordoned: bool) -> None:
        self._cluster.update_node(node, unschedulable=cordoned)

    def taint(self, occurrence: Occurrence) -> None:
        taint = occurrence.event.taint
        assert taint is not None
        for node in choose(occurrence, lambda node: taint not in node.taints):
            self._set_taint(node, taint, taint, occurrence.undos)

    def untaint(self, occurrence: Occurrence) -> None:
        taint = occurrence.event.taint
        assert taint is not None
        for node in choose(occurrence, lambda node: _taint_like(node, taint) is not None):
            self._set_taint(node, taint, None, occurrence.undos)

    def label(self, occurrence: Occurrence) -> None:
        labels = occurrence.event.labels
        for node in choose(occurrence, lambda node: not labels.items() <= node.labels.items()):
            for key, value in labels.items():
                self._overrides.set(
                    (self._write_label, node, key), node.labels.get(key), value, occurrence.undos
                )

    def stockout(self, occurrence: Occurrence) -> None:
        choice = occurrence.event.choice
        shortage = Shortage(
            choice.pool, choice.zone, "the cloud is out of stock", frozenset(choice.labels.items())
        )
        self._set_shortage(shortage, True, occurrence.undos)

    def add(self, occurrence: Occurrence) -> None:
        cloud, choice, pool = self._cloud, occurrence.event.choice, occurrence.event.choice.pool
        assert pool is not None
        wanted = cloud.zones(pool) if choice.zone is None else (choice.zone,)
        zones = [zone for zone in wanted if cloud.can_supply(pool, zone)]
        if not zones and (shortage := cloud.shortage(pool, wanted[0])):
            occurrence.outcome, occurrence.action.blocker = "failed", shortage.why
            return
        sizes = Counter(node.zone for node in self._cluster.nodes.values() if meets(choice, node))
        for _ in range(1 if choice.count is None else choice.count.of(sizes.total())):
            zone = min(zones, key=sizes.__getitem__)
            sizes[zone] += 1
            node = cloud.create(cloud.offering(pool, zone))
            if occurrence.undos is not None:
                occurrence.undos.append(partial(cloud.terminate, node))

    def _set_fault(self, node: Node, fault: Health, broken: bool, undos: Undos | None) -> None:
        self._overrides.set((self._write_fault, node, fault), (node, fault) in self._faults, broken, undos)

    def _write_fault(self, node: Node, fault: Health, broken: bool) -> None:
        """A node can be failed and cut off at once, and each ends on its own."""
        if broken:
            self._faults[node, fault] = None
        else:
            self._faults.pop((node, fault), None)
            node.shutting_down = node.shutting_down and fault is not Health.FAILED
        if node.removed is None:
            # A node that is shutting down is switched off by its kubelet.
            faults = (Health.PARTITIONED,) if node.shutting_down else (Health.FAILED, Health.PARTITIONED)
            left = (other for other in faults if (node, other) in self._faults)
            self._cluster.set_health(node, next(left, Health.UP))

    def _set_outage(self, zone: str | None, down: bool, undos: Undos | None) -> None:
        self._set_shortage(Shortage(None, zone, f"zone {zone} is down"), down, undos)

    def _set_shortage(self, shortage: Shortage, short: bool, undos: Undos | None) -> None:
        self._overrides.set(
            (self._cloud.set_short, shortage), shortage in self._cloud.shortages, short, undos
        )

    def _set_taint(self, node: Node, like: Taint, taint: Taint | None, undos: Undos | None) -> None:
        self._overrides.set(
            (self._write_taint, node, like.key, like.effect), _taint_like(node, like), taint, undos
        )

    def _write_taint(self, node: Node, key: str, effect: str, taint: Taint | None) -> None:
        if taint is None:
            self._cluster.untaint(node, key, effect)
        else:
            self._cluster.taint(node, taint)

    def _write_label(self, node: Node, key: str, value: str | None) -> None:
        others = {name: text for name, text in node.labels.items() if name != key}
        self._cluster.update_node(node, labels=others if value is None else others | {key: value})


def _taint_like(node: Node, like: Taint) -> Taint | None:
    """As for kubectl, key and effect say which taint is meant."""
    return next(
        (taint for taint in node.taints if (taint.key, taint.effect) == (like.key, like.effect)), None
    )
