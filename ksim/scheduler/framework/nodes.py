"""What filters and scores see: some of the snapshot's rows, perhaps with pods put on or taken off."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ksim.api.kubernetes.node import Taint
from ksim.cluster.cache.peers import Ints, Mask, Tally
from ksim.cluster.cache.snapshot import Snapshot
from ksim.cluster.records import Node, Pod
from ksim.cluster.size import Amounts

Grid = NDArray[np.object_]

_FEW = 4


class Slots:
    """A grid of pods, made on first use: a line for each row of a view, with None in the empty slots."""

    def __init__(self, make: Callable[[], Grid]) -> None:
        self._make = make
        self._weights: dict[Tally, Ints] = {}

    @cached_property
    def pods(self) -> Grid:
        return self._make()

    def weights(self, tally: Tally) -> Ints:
        if tally not in self._weights:
            flat = [0 if pod is None else tally.weigh(pod) for pod in self.pods.ravel().tolist()]
            self._weights[tally] = np.array(flat, np.int64).reshape(self.pods.shape)
        return self._weights[tally]


class Layer:
    """Pods put on (+1) or taken off (-1). Each row is its own dry run: it sees no other row's changes."""

    def __init__(self, slots: Slots, signs: Callable[[], Ints], lines: Ints | None = None) -> None:
        self._slots, self._signs, self._lines = slots, signs, lines

    @classmethod
    def of(cls, lines: Callable[[], list[list[Pod]]], sign: int) -> "Layer":
        slots = Slots(lambda: grid_of(lines()))
        return cls(slots, lambda: sign * slots.pods.astype(np.bool_).astype(np.int64))

    def subset(self, positions: Ints) -> "Layer":
        return Layer(self._slots, self._signs, positions if self._lines is None else self._lines[positions])

    def change(self, tally: Tally) -> Ints:
        sums: Ints = (self._slots.weights(tally) * self._all_signs).sum(axis=1)
        return sums if self._lines is None else sums[self._lines]

    def at(self, position: int) -> Iterator[tuple[Pod, int]]:
        line = position if self._lines is None else self._lines[position]
        pairs = zip(self._slots.pods[line], self._all_signs[line], strict=True)
        return ((pod, sign) for pod, sign in pairs if sign)

    @cached_property
    def _all_signs(self) -> Ints:
        return self._signs()


class Removal(Layer):
    """Takes pods off the rows that hold them. Those of a row are listed only if they could change a count."""

    def __init__(self, rows: Ints, pods_on: Callable[[int], list[Pod]], loses_any: Mask) -> None:
        slots = Slots(lambda: grid_of([pods_on(row) for row in rows.tolist()]))
        super().__init__(slots, lambda: -slots.pods.astype(np.bool_).astype(np.int64))
        self._rows, self._pods_on, self._loses_any = rows, pods_on, loses_any

    def subset(self, positions: Ints) -> Layer:
        return Removal(self._rows[positions], self._pods_on, self._loses_any[positions])

    def change(self, tally: Tally) -> Ints:
        if tally.live_only:
            return super().change(tally)
        sums = np.zeros(len(self._rows), np.int64)
        for position in np.flatnonzero(tally.per_row[self._rows] * self._loses_any).tolist():
            sums[position] = -sum(map(tally.weigh, self._pods_on(self._rows[position])))
        return sums


def grid_of(lines: list[list[Pod]], width: int = 0) -> Grid:
    grid = np.full((len(lines), width or max(map(len, lines), default=0)), None, np.object_)
    for position, pods in enumerate(lines):
        grid[position, : len(pods)] = pods
    return grid


def _demand_of(snapshot: Snapshot, lines: list[list[Pod]], sign: int) -> Ints:
    """Return the summed requests of each line, by resource and line."""
    asked = [[snapshot.columns_of(pod.template.size) for pod in pods] for pods in lines]
    demand = [[0] * len(lines) for _ in snapshot.resources]
    for position, line in enumerate(asked):
        for columns in line:
            for index, amount in columns:
                demand[index][position] += sign * amount
    return np.array(demand, np.int64)


class Nodes:
    """Nodes as columns: `nodes.free["cpu"]` has one element for each node. Iterate for NodeInfo."""

    __slots__ = ("_free", "layers", "rows", "snapshot")

    def __init__(
        self,
        snapshot: Snapshot,
        rows: Ints | None = None,
        free: Ints | None = None,
        layers: tuple[Layer, ...] = (),
    ) -> None:
        self.snapshot = snapshot
        self.rows = rows
        """None stands for all."""
        self.layers = layers
        self._free = free

    @classmethod
    def of(cls, snapshot: Snapshot, *nodes: Node) -> "Nodes":
        return cls(snapshot, np.array([node.row for node in nodes], np.int64))

    def __len__(self) -> int:
        return len(self.snapshot.nodes if self.rows is None else self.rows)

    def __iter__(self) -> Iterator["NodeInfo"]:
        return (NodeInfo(self, position) for position in range(len(self)))

    def __getitem__(self, position: int) -> "NodeInfo":
        return NodeInfo(self, position)

    @property
    def allocatable(self) -> "ByResource":
        return ByResource(self, lambda index: self.take(self.snapshot.allocatable[index]).copy())

    @property
    def free(self) -> "ByResource":
        return ByResource(self, lambda index: self.free_matrix()[index, : len(self)].copy())

    @property
    def requested(self) -> "ByResource":
        allocatable = self.snapshot.allocatable
        return ByResource(
            self, lambda index: self.take(allocatable[index]) - self.free_matrix()[index, : len(self)]
        )

    def label(self, key: str) -> Grid:
        """Return each node's value of a label, or None."""
        return self.column(("label", key), lambda node: node.labels.get(key), np.object_).copy()

    # The rest is for the built-in plugins.

    def node(self, position: int) -> Node:
        return self.snapshot.nodes[position if self.rows is None else self.rows[position]]

    def take(self, per_row: NDArray[Any]) -> NDArray[Any]:
        return per_row[: len(self.snapshot.nodes)] if self.rows is None else per_row.take(self.rows, axis=0)

    def column(
        self, key: Hashable, compute: Callable[[Node], object], dtype: DTypeLike, *, reads_pods: bool = False
    ) -> NDArray[Any]:
        if self.rows is not None and len(self.rows) <= _FEW:
            return np.array([compute(self.snapshot.nodes[row]) for row in self.rows.tolist()], dtype)
        return self.snapshot.column(key, compute, dtype, reads_pods=reads_pods).values(self.rows)

    def free_matrix(self) -> Ints:
        """Return what is free, by resource and position. It may have spare positions at its end."""
        if self._free is not None:
            return self._free
        return self.snapshot.free if self.rows is None else self.snapshot.free.take(self.rows, axis=1)

    def change(self, tally: Tally) -> Ints | int:
        """Return what each row's dry run adds to a count."""
        return sum((layer.change(tally) for layer in self.layers), 0)

    def count(self, tally: Tally) -> Ints:
        counts: Ints = self.take(tally.per_row)
        return counts + self.change(tally) if self.layers else counts

    def subset(self, positions: Ints) -> "Nodes":
        rows = positions if self.rows is None else self.rows[positions]
        free = None if self._free is None else self._free.take(positions, axis=1)
        return Nodes(self.snapshot, rows, free, tuple(layer.subset(positions) for layer in self.layers))

    def with_pods(self, lines: list[list[Pod]], sign: int) -> "Nodes":
        """Return the view with each line's pods put on (+1) or taken off (-1) its row."""
        demand = _demand_of(self.snapshot, lines, sign)
        free = self.free_matrix()[:, : len(self)] - demand
        return Nodes(self.snapshot, self.rows, free, (*self.layers, Layer.of(lambda: lines, sign)))


class ByResource:
    """Millicores, bytes or counts for each node. A resource that no node has reads as zeros."""

    def __init__(self, nodes: Nodes, read: Callable[[int], Ints]) -> None:
        self._nodes, self._read = nodes, read

    def __getitem__(self, resource: str) -> Ints:
        index = self._nodes.snapshot.resources.get(resource)
        return np.zeros(len(self._nodes), np.int64) if index is None else self._read(index)


class NodeInfo:
    """One node, as it is in the view that it came from."""

    __slots__ = ("_nodes", "_position", "record")

    def __init__(self, nodes: Nodes, position: int, record: Node | None = None) -> None:
        self._nodes, self._position = nodes, position
        self.record = record or nodes.node(position)

    @classmethod
    def of(cls, snapshot: Snapshot, node: Node) -> "NodeInfo":
        return cls(Nodes(snapshot), node.row, node)

    def __repr__(self) -> str:
        return f"<NodeInfo {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeInfo) and other.record is self.record

    def __hash__(self) -> int:
        return hash(self.record)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self.record.labels

    @property
    def taints(self) -> tuple[Taint, ...]:
        return self.record.taints

    @property
    def allocatable(self) -> Amounts:
        return Amounts(self.record.allocatable)

    @property
    def free(self) -> Amounts:
        snapshot = self._nodes.snapshot
        free = (
            self._nodes.free_matrix()[:, self._position]
            if self._nodes.layers
            else snapshot.free[:, self.record.row]
        )
        return Amounts(zip(snapshot.resources, free.tolist(), strict=False))

    @property
    def requested(self) -> Amounts:
        return Amounts({name: self.record.allocatable[name] - free for name, free in self.free.items()})

    @property
    def pods(self) -> list[Pod]:
        """The pods that hold room on it, oldest first."""
        held = dict(self.record.held)
        for layer in self._nodes.layers:
            for pod, sign in layer.at(self._position):
                if sign > 0:
                    held[pod] = None
                else:
                    del held[pod]
        return sorted(held, key=lambda pod: pod.uid)
