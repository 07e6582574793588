"""What containers use, now and so far. Asking changes nothing."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ksim.api.values.quantity import CPU
from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Use
from ksim.cluster.records import Node, Pod, TopOwner
from ksim.engine.draws import Floats
from ksim.engine.series import Series
from ksim.node.kernel.node_cgroup import Kernels
from ksim.node.kubelet.kubelet import Kubelet
from ksim.node.kubelet.pod_worker import PodWorker
from ksim.node.programs.programs import Programs
from ksim.node.programs.values import UseCurve
from ksim.node.usage.log import END, FIRST, OWNER, SECOND, START, Table, UseLog
from ksim.node.usage.spans import Pieces, Unrolled, add_flat, add_moving, series

_BEYOND = 1e-6
"""Use that goes on is read a tick past the present, so that a series ends on its present value."""


class Rows(NamedTuple):
    """The tables of a `UseLog`."""

    flat: Floats
    short: Floats
    curved: dict[UseCurve, Floats]


def _table(*parts: Table | None) -> Floats:
    return np.concatenate([np.frombuffer(part.whole()) for part in parts if part]).reshape(-1, 6)


def _by_owner(rows: Floats) -> Iterator[tuple[int, Floats]]:
    rows = rows[np.argsort(rows[:, OWNER], kind="stable")]
    owners, firsts = np.unique(rows[:, OWNER], return_index=True)
    return zip(owners.astype(int).tolist(), np.split(rows, firsts[1:]), strict=False)


class Reading:
    """The log with the running containers added, at one moment."""

    def __init__(self, kubelets: Iterable[Kubelet], log: UseLog, now: float) -> None:
        self.now, live = now, UseLog()
        for kubelet in kubelets:
            for pod, worker in kubelet.workers.items():
                for container in worker.running:
                    container.log_use(live, kubelet.machine.node.id, pod.top.id, now + _BEYOND)
        uses = dict.fromkeys([*log.curved, *live.curved])
        curved = {use: _table(log.curved.get(use), live.curved[use]) for use in uses}
        self.rows = Rows(_table(log.flat, live.flat), _table(log.short, live.short), curved)
        self.unrolled = {use: Unrolled.as_read(use, now + _BEYOND) for use in uses}

    def curved(self, rows: Rows, resource: str) -> dict[UseCurve, Pieces]:
        return {
            use: self.unrolled[use].pieces(own)
            for use, own in rows.curved.items()
            if use.resource == resource
        }

    @cached_property
    def by_owner(self) -> dict[int, Rows]:
        flat, short, none = (
            dict(_by_owner(self.rows.flat)),
            dict(_by_owner(self.rows.short)),
            np.empty((0, 6)),
        )
        curved: dict[int, dict[UseCurve, Floats]] = {}
        for use, rows in self.rows.curved.items():
            for owner, own in _by_owner(rows):
                curved.setdefault(owner, {})[use] = own
        owners = dict.fromkeys([*flat, *curved])
        return {top: Rows(flat.get(top, none), short.get(top, none), curved.get(top, {})) for top in owners}

    def series(self, pieces: list[Pieces], resource: str) -> Series:
        times, values, slopes = series(pieces)
        kept, unit = np.searchsorted(times, self.now, side="right"), _unit(resource)
        return Series(times[:kept], values[:kept] / unit, None if slopes is None else slopes[:kept] / unit)


def _unit(resource: str) -> float:
    return 1000.0 if resource == CPU else 1.0


def _flat(rows: Rows, resource: str) -> Pieces:
    return Pieces(rows.flat[:, START], rows.flat[:, END], rows.flat[:, FIRST if resource == CPU else SECOND])


def _unserved(rows: Rows) -> Pieces:
    return Pieces(rows.short[:, START], rows.short[:, END], -rows.short[:, FIRST], -rows.short[:, SECOND])


class Meter:
    """Implements `cluster.protocols.Meter`."""

    def __init__(
        self, cluster: Cluster, kubelets: Mapping[Node | None, Kubelet], kernels: Kernels, programs: Programs
    ) -> None:
        self._nodes, self._clock, self._kubelets = cluster.all_nodes, cluster.clock, kubelets
        self._log, self._programs = kernels.log, programs
        self._latest: Reading | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_latest": None}

    def worker(self, pod: Pod) -> PodWorker | None:
        kubelet = self._kubelets.get(pod.node)
        return kubelet.workers.get(pod) if kubelet else None

    def use(self, pod: Pod) -> Mapping[str, Use]:
        worker, now = self.worker(pod), self._clock.now
        running = worker.running if worker else ()
        return {
            container.name: Use(container.trend(CPU, now)[0], container.bytes_used(now))
            for container in running
        }

    def trend(self, pod: Pod, resource: str, only: str = "") -> tuple[float, float, float] | None:
        kubelet, now = self._kubelets.get(pod.node), self._clock.now
        worker, total = kubelet.workers.get(pod) if kubelet else None, None
        for container in worker.containers if worker else ():
            if container.running and (not only or container.name == only):
                value, slope, until = own = container.trend(resource, now)
                if total is not None:
                    own = total[0] + value, total[1] + slope, until if until < total[2] else total[2]
                total = own
        return total

    def knows_use(self, pod: Pod, resource: str) -> bool:
        containers = self._programs.behavior(pod).containers
        return any((container.cpu if resource == CPU else container.memory).known for container in containers)

    def throttled(self, pod: Pod) -> float:
        worker = self.worker(pod)
        since = worker.throttled_since if worker else None
        return pod.throttled_seconds + (0.0 if since is None else self._clock.now - since)

    def refresh(self) -> None:
        self._latest = None

    def _reading(self) -> Reading:
        self._latest = self._latest or Reading(self._kubelets.values(), self._log, self._clock.now)
        return self._latest

    def of_cluster(self, resource: str) -> Series:
        reading = self._reading()
        pieces = [_flat(reading.rows, resource), *reading.curved(reading.rows, resource).values()]
        return reading.series([*pieces, _unserved(reading.rows)] if resource == CPU else pieces, resource)

    def of_owner(self, top: TopOwner) -> tuple[Series, Series]:
        reading, none = self._reading(), np.empty((0, 6))
        rows = reading.by_owner.get(top.id, Rows(none, none, {}))
        flat, curved = _flat(rows, CPU), reading.curved(rows, CPU)
        served = reading.series([flat, *curved.values(), _unserved(rows)], CPU)
        loads = self._programs.loads(top)
        if not loads and not len(rows.short):
            return served, served
        for load in loads:  # A load is wanted whole, whether or not any pod is there to take it.
            whole = np.array([[0, 0, load.since, reading.now + _BEYOND, load.amount, 0.0]])
            curved[load] = Unrolled.of(load.curve).pieces(whole)
        return reading.series([flat, *curved.values()], CPU), served

    def of_nodes(self, resource: str, edges: Floats) -> Floats:
        reading = self._reading()
        rows, table = reading.rows, np.zeros((len(self._nodes), max(len(edges) - 1, 0)))
        if not table.size:
            return table
        edges = np.minimum(edges, reading.now)
        add_flat(table, rows.flat, _flat(rows, resource).value, edges)
        for use, own in rows.curved.items():
            if use.resource == resource:
                add_moving(table, own, reading.unrolled[use], edges)
        if resource == CPU:
            add_moving(table, rows.short, None, edges)
        return np.maximum(table, 0.0) / _unit(resource)
