"""The cluster as the scheduler sees it: one row for each node, one column for each thing known of it."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from itertools import chain, islice, zip_longest
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ksim.api.kubernetes.node import UNSCHEDULABLE, Taint
from ksim.api.values.quantity import CPU, MEMORY, PODS
from ksim.cluster.cache.peers import Domains, Ints, Peers
from ksim.cluster.records import Node, Pod
from ksim.cluster.size import Size
from ksim.cluster.template import Template
from ksim.engine.transient import Cache, Transient

T = TypeVar("T")

_CACHED = 1024
_REMEMBERED = 32
CORDON = Taint(key=UNSCHEDULABLE, effect="NoSchedule")


class Snapshot:
    """The scheduler's cache. Rows are dense: when a node leaves, the last one takes its row."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.resources = {CPU: 0, MEMORY: 1, PODS: 2}
        self.allocatable: Ints = np.zeros((3, 0), np.int64)
        """Resource by row. Like the other arrays, it may have spare rows at its end."""
        self.free: Ints = self.allocatable.copy()
        self.defaults: Ints = np.zeros((2, 0), np.int64)
        """The CPU and memory that scoring adds to the requests, for containers that request none."""
        self.layout_versions: Ints = np.zeros(0, np.int64)
        """The version at which each row's node last changed."""
        self.load_versions: Ints = self.layout_versions.copy()
        """The version at which each row's node, or the pods on it, last changed."""
        self.version = 0
        """Grows with every change."""
        self.layout = 0
        """Grows when nodes come, go or change, and when a kind of rule first appears."""
        self.plugins_version = 0
        """Grows with the layout and with `features_version`."""
        self.features_version = 0
        """Grows when a plugin may start or cease to matter. Most changes to nodes leave it."""
        self.most_held = 0
        """The most pods that any node has held."""
        self.priorities: dict[int, int] = defaultdict(int)
        """How many pods are held at each priority."""
        self.taints: dict[Taint, None] = {}
        """Those that any node has had. A cordon counts as its taint."""
        self.image_sizes: dict[str, int] = {}
        self.image_spread: Counter[str] = Counter()
        self.images_everywhere = False
        """Set by a plugin that is skipped since every node has a pod's images. A new node ends that."""
        self.peers = Peers(self.nodes)
        self.order: Ints | None = None
        """What `ordered` returns, until a node comes, goes or changes its zone."""
        self._zones: dict[tuple[str, str], dict[Node, None]] = {}
        self._zone_of: dict[Node, tuple[str, str]] = {}
        self._recent: deque[int] = deque(maxlen=_REMEMBERED)
        """The row that each of the last versions changed, the latest first."""
        self._memo = Cache[Hashable, Any]()
        self._columns = Cache[Hashable, Column]()
        self._values: dict[str, dict[str, int]] = {}
        self._views: _Views | None = None
        self._resize(3, 16)

    # Reading

    def index(self, resource: str) -> int:
        """Return a resource's place in the arrays, making one if need be."""
        if resource not in self.resources:
            self.resources[resource] = len(self.resources)
            self._resize(len(self.resources), len(self.load_versions))
            self.relayout()
        return self.resources[resource]

    def columns_of(self, size: Size) -> tuple[tuple[int, int], ...]:
        """Return each nonzero request with its resource's index, and the one pod slot."""
        if size.columns is None:
            asked = [(self.index(name), amount) for name, amount in size.requests.items() if amount]
            size.columns = (*asked, (2, 1))
        return size.columns

    def demand_of(self, size: Size) -> tuple[int, ...]:
        """Return the same as one amount for each resource."""
        if len(size.demand) != len(self.resources):
            asked = dict(self.columns_of(size))
            size.demand = tuple(asked.get(index, 0) for index in range(len(self.resources)))
        return size.demand

    def recent_rows(self, version: int) -> set[int] | None:
        """Return the rows that have changed since that version, if it is recent enough to tell quickly."""
        changes = self.version - version
        return {*islice(self._recent, changes)} if changes <= len(self._recent) else None

    def rows_changed_since(self, version: int) -> Iterable[int]:
        rows = self.recent_rows(version)
        return (
            (self.load_versions[: len(self.nodes)] > version).nonzero()[0].tolist() if rows is None else rows
        )

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keep a value until the layout changes."""
        if key not in self._memo:
            if len(self._memo) >= _CACHED:
                self._memo.clear()
            self._memo[key] = compute()
        value: T = self._memo[key]
        return value

    def column(
        self, key: Hashable, compute: Callable[[Node], object], dtype: DTypeLike, *, reads_pods: bool = False
    ) -> "Column":
        """Return the column of `compute(node)`. The key must stand for all else that it reads."""
        column = self._columns.pop(key, None) or Column(self, compute, dtype, reads_pods=reads_pods)
        if len(self._columns) >= _CACHED:
            del self._columns[next(iter(self._columns))]
        self._columns[key] = column
        return column

    def ordered(self) -> Ints:
        """Return the rows in upstream's order: one node from each zone in turn."""
        if self.order is None:
            nodes = filter(None, chain.from_iterable(zip_longest(*self._zones.values())))
            self.order = np.fromiter(map(attrgetter("row"), nodes), np.int64)
        return self.order

    def domains(self, topology_key: str) -> Domains:
        """Number the values of a node label."""

        def number() -> Domains:
            ids = self._values.setdefault(topology_key, {})

            def id_of(node: Node) -> int:
                value = node.labels.get(topology_key)
                return -1 if value is None else ids.setdefault(value, len(ids))

            of_row = self.column(("domains", topology_key), id_of, np.int64).values().copy()
            return Domains(of_row, len(ids))

        return self.memo(("domains", topology_key), number)

    # Pods

    def bind_pod(self, pod: Pod, node: Node) -> None:
        """Add it to the node's `pods`, and count it."""
        node.pods[pod] = None
        if node.held is not node.pods:
            self.add_pod(pod, node)
        else:
            self._count(pod, node, 1)

    def unbind_pod(self, pod: Pod, node: Node) -> None:
        del node.pods[pod]
        if node.held is not node.pods:
            self.remove_pod(pod, node)
        else:
            self._count(pod, node, -1)

    def add_pod(self, pod: Pod, node: Node) -> None:
        """Count a pod on a node, whether or not it is bound there."""
        if node.row >= 0:
            _own_held(node)[pod] = None
            self._count(pod, node, 1)

    def remove_pod(self, pod: Pod, node: Node) -> None:
        if pod in node.held:
            del _own_held(node)[pod]
            self._count(pod, node, -1)

    def change_pod(self, pod: Pod, node: Node | None, template: Template) -> None:
        """Give it another template, and keep the counts right."""
        if node is None or pod not in node.held:
            pod.template = template
            return
        self._count(pod, node, -1)
        pod.template = template
        self._count(pod, node, 1)

    def mark_terminating(self, pod: Pod, node: Node | None, time: float) -> None:
        if node is not None and pod in node.held:
            self.peers.count_as_terminating(pod, node)
            self.touch(node)
        pod.terminating = time

    def _count(self, pod: Pod, node: Node, sign: int) -> None:
        template, row = pod.template, node.row
        size, rules = template.size, template.rules
        cpu, memory, pods, versions = self._views or self._make_views()
        cpu[row] -= sign * size.cpu
        memory[row] -= sign * size.memory
        pods[row] -= sign
        if sign > 0 and len(node.held) > self.most_held:
            self.most_held = len(node.held)
        if size.unusual:
            self._count_unusual(size, row, sign)
        versions[row] = self.version = self.version + 1
        self._recent.appendleft(row)
        self.priorities[rules.priority] += sign
        if self.peers.indexed or rules.marks:
            if sign > 0 and rules.marks and self.peers.learn(rules):
                self.relayout()
            self.peers.count(pod, node, sign)

    def _count_unusual(self, size: Size, row: int, sign: int) -> None:
        for index, amount in self.columns_of(size)[:-1]:
            if index > 1:
                self.free[index, row] -= sign * amount
        if size.non_zero != (size.cpu, size.memory):
            self.defaults[0, row] += sign * (size.non_zero[0] - size.cpu)
            self.defaults[1, row] += sign * (size.non_zero[1] - size.memory)

    # Nodes

    def add_node(self, node: Node) -> None:
        if len(self.nodes) == len(self.load_versions):
            self._resize(len(self.resources), 2 * len(self.nodes))
        node.row = len(self.nodes)
        self.nodes.append(node)
        self.image_spread.update(node.images.keys())
        known = len(self.image_sizes)
        for name, size in node.images.items():
            self.image_sizes.setdefault(name, size)
        if self.images_everywhere or len(self.image_sizes) > known:
            self.images_everywhere = False
            self.note_features()
        self.update_node(node)

    def update_node(self, node: Node) -> None:
        amounts = [(self.index(name), amount) for name, amount in node.allocatable.items()]
        row = node.row
        self.free[:, row] -= self.allocatable[:, row]
        self.allocatable[:, row] = 0
        for index, amount in amounts:
            self.allocatable[index, row] = amount
        self.free[:, row] += self.allocatable[:, row]
        if self._zone_of.get(node) != (zone := node.zone_key):
            self._leave_zone(node)
            self._zone_of[node] = zone
            self._zones.setdefault(zone, {})[node] = None
        known = len(self.taints)
        self.taints.update(dict.fromkeys((*node.taints, CORDON) if node.unschedulable else node.taints))
        self.relayout(features=len(self.taints) > known)
        self.layout_versions[row] = self.load_versions[row] = self.version

    def remove_node(self, node: Node) -> None:
        row, last = node.row, self.nodes[-1]
        moved = list(last.held)
        _own_held(node)
        for holder in (node, last):
            for pod in list(holder.held):
                self.remove_pod(pod, holder)
        self.allocatable[:, last.row] = self.free[:, last.row] = 0
        self.nodes.pop()
        self.image_spread.subtract(node.images.keys())
        self._leave_zone(node)
        node.row = -1
        self.relayout(features=False)
        if last is not node:
            self.nodes[row], last.row = last, row
            self.update_node(last)
            for pod in moved:
                self.add_pod(pod, last)

    def add_image(self, node: Node, name: str, size: int) -> None:
        node.images = {**node.images, name: size}
        self.image_spread[name] += 1
        if name not in self.image_sizes:
            self.image_sizes[name] = size
            self.relayout()
        if self.image_spread[name] == len(self.nodes):
            self.note_features()
        self.touch(node)

    def touch(self, node: Node) -> None:
        """Note a change on a node that the arrays do not show."""
        if node.row >= 0:
            self.load_versions[node.row] = self.version = self.version + 1
            self._recent.appendleft(node.row)

    def note_features(self) -> None:
        self.plugins_version += 1
        self.features_version += 1

    def relayout(self, *, features: bool = True) -> None:
        """Drop all that was worked out from the layout."""
        self.features_version += features
        self.version += 1
        self.layout += 1
        self.plugins_version += 1
        self.peers.layout = self.layout
        self._memo.clear()
        self._recent.clear()

    def _leave_zone(self, node: Node) -> None:
        self.order = None
        zone = self._zone_of.pop(node, None)
        if zone is not None:
            del self._zones[zone][node]
            if not self._zones[zone]:
                del self._zones[zone]

    def _resize(self, resources: int, rows: int) -> None:
        self.allocatable = _grown(self.allocatable, resources, rows)
        self.free = _grown(self.free, resources, rows)
        self.defaults = _grown(self.defaults, 2, rows)
        self.layout_versions = _grown(self.layout_versions, rows)
        self.load_versions = _grown(self.load_versions, rows)
        self.peers.resize(rows)
        self._views = None

    def _make_views(self) -> "_Views":
        self._views = _Views([*(line.data for line in self.free[:3]), self.load_versions.data])
        return self._views


class _Views(Transient, list[memoryview]):
    """Onto the arrays that every pod changes. They set an element in a third of the time that NumPy takes."""


def _own_held(node: Node) -> dict[Pod, None]:
    if node.held is node.pods:
        node.held = dict(node.pods)
    return node.held


class Column:
    """A value for each row of the snapshot, kept until that row changes."""

    def __init__(
        self, snapshot: Snapshot, compute: Callable[[Node], object], dtype: DTypeLike, *, reads_pods: bool
    ) -> None:
        self._snapshot, self._compute, self._reads_pods = snapshot, compute, reads_pods
        self._values: NDArray[Any] = np.zeros(0, dtype)
        self._seen: Ints = np.zeros(0, np.int64)
        self._version = -1

    def values(self, rows: Ints | None = None) -> NDArray[Any]:
        """Return it for these rows, or for all. Do not write to the answer."""
        values = self.whole(rows)
        return values[: len(self._snapshot.nodes)] if rows is None else values[rows]

    def whole(self, rows: Ints | None = None) -> NDArray[Any]:
        """Return it with the snapshot's spare rows. Only these rows, or all, are sure to be up to date."""
        snapshot, count = self._snapshot, len(self._snapshot.nodes)
        version = snapshot.version if self._reads_pods else snapshot.layout
        if self._reads_pods and (changed := snapshot.recent_rows(self._version)) is not None:
            for row in changed:
                self._values[row] = self._compute(snapshot.nodes[row])
                self._seen[row] = snapshot.load_versions[row]
            self._version = version
        elif version != self._version:
            versions = snapshot.load_versions if self._reads_pods else snapshot.layout_versions
            if len(self._seen) < count:
                self._seen = _grown(self._seen, len(versions))
                self._values = _grown(self._values, len(versions), *self._values.shape[1:])
            if rows is not None and len(rows) * (2 if self._reads_pods else 16) < count:
                stale = rows[self._seen[rows] != versions[rows]]
            else:
                stale, self._version = (self._seen[:count] != versions[:count]).nonzero()[0], version
            for row in stale.tolist():
                self._values[row] = self._compute(snapshot.nodes[row])
            self._seen[stale] = versions[stale]
        return self._values

    def transposed(self, rows: Ints | None) -> NDArray[Any]:
        """Return a column of vectors by element and row, laid out as the snapshot's own arrays are."""
        self._values = np.asfortranarray(self.whole(rows))
        return self._values.T


def _grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    larger = np.zeros(shape, array.dtype)
    larger[tuple(slice(length) for length in array.shape)] = array
    return larger
