"""What containers use, now and so far. Asking changes nothing."""

from array import array
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ksim.api.quantity import CPU
from ksim.cluster.draws import Floats
from ksim.cluster.program import Shape
from ksim.cluster.protocols import Trend, Use
from ksim.cluster.records import Pod, TopOwner
from ksim.cluster.series import Series
from ksim.kubelet.kubelet import Shared
from ksim.kubelet.spans import Pieces, Unrolled, add_flat, add_moving, series
from ksim.kubelet.use_log import END, FIRST, OWNER, SECOND, START, UseLog

_BEYOND = 1e-6
"""Use that goes on is read a tick past the present, so that a series ends on its present value."""


class Rows(NamedTuple):
    """The tables of a `UseLog`."""

    flat: Floats
    short: Floats
    curved: dict[Shape, Floats]


def _table(*parts: "array[float]") -> Floats:
    return np.concatenate([np.frombuffer(part) for part in parts]).reshape(-1, 6)


def _by_owner(rows: Floats) -> Iterator[tuple[int, Floats]]:
    rows = rows[np.argsort(rows[:, OWNER], kind="stable")]
    owners, firsts = np.unique(rows[:, OWNER], return_index=True)
    return zip(owners.astype(int).tolist(), np.split(rows, firsts[1:]), strict=False)


class Reading:
    """The log with the running containers added, at one moment."""

    def __init__(self, shared: Shared) -> None:
        self.now = now = shared.clock.now
        log, live = shared.log, UseLog()
        for kubelet in shared.kubelets:
            for pod in kubelet.node.pods:
                if pod.steady is not None:
                    live.add_steady(pod, pod.steady, kubelet.id, now + _BEYOND)
                elif worker := shared.workers.get(pod):
                    for container in worker.running:
                        live.add(container, now + _BEYOND)
        shapes = dict.fromkeys([*log.curved, *live.curved])
        curved = {one: _table(log.curved.get(one, array("d")), live.curved[one]) for one in shapes}
        self.rows = Rows(_table(log.flat, live.flat), _table(log.short, live.short), curved)

    @cached_property
    def by_owner(self) -> dict[int, Rows]:
        flat, short, none = (
            dict(_by_owner(self.rows.flat)),
            dict(_by_owner(self.rows.short)),
            np.empty((0, 6)),
        )
        curved: dict[int, dict[Shape, Floats]] = {}
        for shape, rows in self.rows.curved.items():
            for owner, own in _by_owner(rows):
                curved.setdefault(owner, {})[shape] = own
        owners = dict.fromkeys([*flat, *curved])
        return {one: Rows(flat.get(one, none), short.get(one, none), curved.get(one, {})) for one in owners}

    def series(self, pieces: list[Pieces], resource: str) -> Series:
        times, values, slopes = series(pieces)
        kept, unit = np.searchsorted(times, self.now, side="right"), _unit(resource)
        return Series(times[:kept], values[:kept] / unit, None if slopes is None else slopes[:kept] / unit)


def _unit(resource: str) -> float:
    return 1000.0 if resource == CPU else 1.0


def _flat(rows: Rows, resource: str) -> Pieces:
    return Pieces(rows.flat[:, START], rows.flat[:, END], rows.flat[:, FIRST if resource == CPU else SECOND])


def _curved(rows: Rows, resource: str) -> dict[Shape, Pieces]:
    return {
        one: Unrolled(one.curve).pieces(own) for one, own in rows.curved.items() if one.resource == resource
    }


def _unserved(rows: Rows) -> Pieces:
    return Pieces(rows.short[:, START], rows.short[:, END], -rows.short[:, FIRST], -rows.short[:, SECOND])


class Meter:
    """Implements `cluster.protocols.Meter`."""

    def __init__(self, shared: Shared) -> None:
        self._shared, self._clock, self._worker = shared, shared.clock, shared.steady.hand_over
        self._latest: Reading | None = None

    def use(self, pod: Pod) -> Mapping[str, Use]:
        worker, now = self._worker(pod), self._clock.now
        running = worker.running if worker else ()
        return {one.name: Use(one.trend(CPU, now).value, one.bytes_used(now)) for one in running}

    def trends(self, pod: Pod, resource: str) -> Mapping[str, Trend]:
        worker, now = self._worker(pod), self._clock.now
        return {one.name: one.trend(resource, now) for one in (worker.running if worker else ())}

    def knows_use(self, pod: Pod, resource: str) -> bool:
        return self._shared.programs.knows_use(pod, resource)

    def throttled(self, pod: Pod) -> float:
        worker = self._shared.workers.get(pod)
        since = worker.throttled_since if worker else None
        return pod.throttled_seconds + (0.0 if since is None else self._clock.now - since)

    def refresh(self) -> None:
        self._latest = None

    def _reading(self) -> Reading:
        self._latest = self._latest or Reading(self._shared)
        return self._latest

    def of_cluster(self, resource: str) -> Series:
        reading = self._reading()
        pieces = [_flat(reading.rows, resource), *_curved(reading.rows, resource).values()]
        return reading.series([*pieces, _unserved(reading.rows)] if resource == CPU else pieces, resource)

    def of_owner(self, top: TopOwner) -> tuple[Series, Series]:
        reading, none = self._reading(), np.empty((0, 6))
        rows = reading.by_owner.get(top.id, Rows(none, none, {}))
        flat, curved = _flat(rows, CPU), _curved(rows, CPU)
        served = reading.series([flat, *curved.values(), _unserved(rows)], CPU)
        loads = self._shared.programs.loads(top)
        if not loads and not len(rows.short):
            return served, served
        for load in loads:  # A load is wanted whole, whether or not any pod is there to take it.
            whole = np.array([[0, 0, load.since, reading.now + _BEYOND, load.amount, 0.0]])
            curved[load.shape] = Unrolled(load.shape.curve).pieces(whole)
        return reading.series([flat, *curved.values()], CPU), served

    def of_nodes(self, resource: str, edges: Floats) -> Floats:
        reading = self._reading()
        rows, table = reading.rows, np.zeros((len(self._shared.kubelets), max(len(edges) - 1, 0)))
        if not table.size:
            return table
        edges = np.minimum(edges, reading.now)
        add_flat(table, rows.flat, _flat(rows, resource).value, edges)
        for shape, own in rows.curved.items():
            if shape.resource == resource:
                add_moving(table, own, Unrolled(shape.curve), edges)
        if resource == CPU:
            add_moving(table, rows.short, None, edges)
        return np.maximum(table, 0.0) / _unit(resource)
