"""A value for each row of the snapshot, kept until that row changes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ksim.cluster.peers import Ints
from ksim.cluster.records import Node

if TYPE_CHECKING:
    from ksim.cluster.snapshot import Snapshot


class Column:
    def __init__(
        self, snapshot: "Snapshot", compute: Callable[[Node], object], dtype: DTypeLike, *, reads_pods: bool
    ) -> None:
        self._snapshot, self._compute, self._reads_pods = snapshot, compute, reads_pods
        self._values: NDArray[Any] = np.zeros(0, dtype)
        self._seen: Ints = np.zeros(0, np.int64)
        self._version = -1

    def values(self, rows: Ints | None = None) -> NDArray[Any]:
        """Return it for these rows, or for all. Do not write to the answer."""
        snapshot, count = self._snapshot, len(self._snapshot.nodes)
        version = snapshot.version if self._reads_pods else snapshot.layout
        if self._reads_pods and (changed := snapshot.changed_since(self._version)) is not None:
            for row in changed:
                self._values[row] = self._compute(snapshot.nodes[row])
                self._seen[row] = snapshot.load_versions[row]
            self._version = version
        elif version != self._version:
            versions = snapshot.load_versions if self._reads_pods else snapshot.layout_versions
            if len(self._seen) < count:
                self._seen = grown(self._seen, len(versions))
                self._values = grown(self._values, len(versions), *self._values.shape[1:])
            if rows is not None and len(rows) * 16 < count:
                stale = rows[self._seen[rows] != versions[rows]]
            else:
                stale, self._version = (self._seen[:count] != versions[:count]).nonzero()[0], version
            for row in stale.tolist():
                self._values[row] = self._compute(snapshot.nodes[row])
            self._seen[stale] = versions[stale]
        return self._values[:count] if rows is None else self._values[rows]

    def transposed(self) -> NDArray[Any]:
        """Return a column of vectors by element and row, laid out as the snapshot's own arrays are."""
        self.values()
        self._values = np.asfortranarray(self._values)
        return self._values.T


def grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    larger = np.zeros(shape, array.dtype)
    larger[tuple(slice(length) for length in array.shape)] = array
    return larger
