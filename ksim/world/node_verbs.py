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
from ksim.world.cloud import PoolCloud, Shortage
from ksim.world.layers import Layers, Setting, Undos
from ksim.world.turn import Turn

_ODD_MIXER = np.uint64(0x9E3779B97F4A7C15)


def meets(choice: NodeChoice, node: Node) -> bool:
    """Judge all but `names` and `count`."""
    return (
        choice.pool in (None, node.pool)
        and (choice.zone is None or choice.zone == node.zone)
        and (not choice.labels or choice.labels.items() <= node.labels.items())
    )


def choose(turn: Turn, would_change: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """Return the event's nodes. A `count` is drawn from those that the event would change."""
    cluster, choice = turn.cluster, turn.event.choice
    named = [cluster.nodes[name] for name in dict.fromkeys(choice.names) if name in cluster.nodes]
    nodes = [node for node in (named if choice.names else cluster.nodes.values()) if meets(choice, node)]
    if not nodes:
        turn.skip("no node matched")
    elif not turn.repeats and (gone := [name for name in choice.names if name not in cluster.nodes]):
        turn.warn(f"at {cluster.clock.now:g}s there was no node {gone[0]!r}.")
    if choice.count is None:
        return nodes
    return _draw(turn, [node for node in nodes if would_change(node)], choice.count.of(len(nodes)))


def _draw(turn: Turn, nodes: list[Node], count: int) -> list[Node]:
    """Each node's lot comes from its name, so other nodes coming and going do not change who is hit."""
    lots = np.array([_digest(node.name) for node in nodes], dtype=np.uint64)
    lots ^= np.uint64(_digest(repr((turn.cluster.seed, *turn.luck))))
    for _ in range(2):
        lots *= _ODD_MIXER
        lots ^= lots >> np.uint64(32)
    return [nodes[index] for index in sorted(np.argsort(lots, kind="stable")[:count].tolist())]


@lru_cache(maxsize=2**17)
def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


class NodeVerbs:
    def __init__(self, cluster: Cluster, cloud: PoolCloud, layers: Layers) -> None:
        self._cluster, self._cloud, self._layers = cluster, cloud, layers
        self._faults: dict[tuple[Node, Health], None] = {}

    def fail_if_not_ready(self, node: Node) -> None:
        """A node that the input shows as not Ready is down until it is recovered."""
        if node.ready != "True":
            self._fault(node, Health.FAILED).write(True)

    def fail(self, turn: Turn) -> None:
        self._break(turn, Health.FAILED)

    def partition(self, turn: Turn) -> None:
        self._break(turn, Health.PARTITIONED)

    def _break(self, turn: Turn, fault: Health) -> None:
        choice = turn.event.choice
        if choice.whole_zone:
            self._layers.put(self._outage(choice.zone), True, turn.undos)
            if not any(node.zone == choice.zone for node in self._cluster.nodes.values()):
                return
        for node in choose(turn, lambda node: node.health is Health.UP):
            self._layers.put(self._fault(node, fault), True, turn.undos)

    def recover(self, turn: Turn) -> None:
        choice = turn.event.choice
        if choice.whole_zone:
            self._layers.put(self._outage(choice.zone), False, None)
            if not any(node.zone == choice.zone for node in self._cluster.nodes.values()):
                return
        for node in choose(turn, lambda node: node.health is not Health.UP):
            for fault in (Health.PARTITIONED, Health.FAILED):
                self._layers.put(self._fault(node, fault), False, None)
            self._layers.put(self._outage(node.zone), False, None)

    def cordon(self, turn: Turn) -> None:
        for node in choose(turn, lambda node: not node.unschedulable):
            self.set_cordoned(node, True, turn.undos)

    def uncordon(self, turn: Turn) -> None:
        for node in choose(turn, lambda node: node.unschedulable):
            self.set_cordoned(node, False, turn.undos)

    def set_cordoned(self, node: Node, cordoned: bool, undos: Undos | None) -> None:
        setting = Setting[bool](
            (node, "cordon"),
            lambda: node.unschedulable,
            lambda value: self._cluster.update_node(node, unschedulable=value),
        )
        self._layers.put(setting, cordoned, undos)

    def taint(self, turn: Turn) -> None:
        taint = turn.event.taint
        assert taint is not None
        for node in choose(turn, lambda node: taint not in node.taints):
            self._layers.put(self._taint(node, taint), taint, turn.undos)

    def untaint(self, turn: Turn) -> None:
        taint = turn.event.taint
        assert taint is not None
        for node in choose(turn, lambda node: self._taint(node, taint).read() is not None):
            self._layers.put(self._taint(node, taint), None, turn.undos)

    def label(self, turn: Turn) -> None:
        labels = turn.event.labels
        for node in choose(turn, lambda node: not labels.items() <= node.labels.items()):
            for key, value in labels.items():
                self._layers.put(self._label(node, key), value, turn.undos)

    def stockout(self, turn: Turn) -> None:
        choice = turn.event.choice
        shortage = Shortage(choice.pool, choice.zone, "the cloud is out of stock")
        self._layers.put(self._shortage(shortage), True, turn.undos)

    def add(self, turn: Turn) -> None:
        cloud, choice, pool = self._cloud, turn.event.choice, turn.event.choice.pool
        assert pool is not None
        wanted = cloud.zones(pool) if choice.zone is None else (choice.zone,)
        zones = [zone for zone in wanted if cloud.can_supply(pool, zone)]
        if not zones and (shortage := cloud.shortage(pool, wanted[0])):
            turn.outcome, turn.action.blocker = "failed", shortage.why
            return
        sizes = Counter(node.zone for node in self._cluster.nodes.values() if meets(choice, node))
        for _ in range(1 if choice.count is None else choice.count.of(sizes.total())):
            zone = min(zones, key=sizes.__getitem__)
            sizes[zone] += 1
            node = cloud.launch(pool, zone)
            if turn.undos is not None:
                turn.undos.append(partial(cloud.terminate, node))

    def _fault(self, node: Node, fault: Health) -> Setting[bool]:
        """A node can be failed and cut off at once, and each ends on its own."""

        def write(broken: bool) -> None:
            if broken:
                self._faults[node, fault] = None
            else:
                self._faults.pop((node, fault), None)
            if node.removed is None:
                left = (one for one in (Health.FAILED, Health.PARTITIONED) if (node, one) in self._faults)
                self._cluster.set_health(node, next(left, Health.UP))

        return Setting((node, fault), lambda: (node, fault) in self._faults, write)

    def _outage(self, zone: str | None) -> Setting[bool]:
        return self._shortage(Shortage(None, zone, f"zone {zone} is down"))

    def _shortage(self, shortage: Shortage) -> Setting[bool]:
        cloud = self._cloud
        return Setting(shortage, lambda: cloud.is_short(shortage), lambda on: cloud.set_short(shortage, on))

    def _taint(self, node: Node, like: Taint) -> Setting[Taint | None]:
        """As for kubectl, key and effect say which taint is meant."""

        def read() -> Taint | None:
            return next(
                (one for one in node.taints if (one.key, one.effect) == (like.key, like.effect)), None
            )

        def write(taint: Taint | None) -> None:
            if taint is None:
                self._cluster.untaint(node, like.key, like.effect)
            else:
                self._cluster.taint(node, taint)

        return Setting((node, "taint", like.key, like.effect), read, write)

    def _label(self, node: Node, key: str) -> Setting[str | None]:
        def write(value: str | None) -> None:
            others = {one: text for one, text in node.labels.items() if one != key}
            self._cluster.update_node(node, labels=others if value is None else others | {key: value})

        return Setting((node, "label", key), lambda: node.labels.get(key), write)
