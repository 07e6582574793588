"""The `workloads` table: a row for each instant at which a long-running owner changed."""

from array import array
from collections import defaultdict

import numpy as np
import polars as pl

from ksim.cluster.cluster import Cluster
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Pod, TopOwner
from ksim.engine.draws import Floats
from ksim.engine.history import History
from ksim.results.columns import decode

_COUNTS = ("desired", "ready", "serving")
_CPU = ("cpu_wanted", "cpu_served", "cpu_wanted_slope", "cpu_served_slope")


class _Tally:
    """The counts of one owner, now and so far."""

    __slots__ = ("dips", "history", "ready", "serving")

    def __init__(self) -> None:
        self.ready: dict[Pod, None] = {}
        """Without those that are terminating, as in `readyReplicas` and a Service's endpoints."""
        self.serving = 0
        self.history = History(array("d"))
        """Time, desired, ready and serving, over and over."""
        self.dips: list[float] = []
        """When its last pod stopped serving."""


class WorkloadLog:
    """Notes each change in an owner's desired, ready and serving replicas."""

    def __init__(self, cluster: Cluster, meter: Meter) -> None:
        self._cluster, self._meter = cluster, meter
        self._tallies: dict[TopOwner, _Tally] = defaultdict(_Tally)
        cluster.on.desired.append(self._desired)

    def _desired(self, top: TopOwner) -> None:
        if not self._tallies:
            # Only now do pods begin to pay for this table.
            for pod in self._cluster.pods.values():
                tally = self._tallies[pod.top]
                if pod.ready and pod.terminating is None:
                    tally.ready[pod] = None
                tally.serving += pod.serving
            self._cluster.on.pod_ready.append(self._ready)
            self._cluster.on.pod_terminating.append(self._ready)
            self._cluster.on.pod_serving.append(self._serving)
        self._note(top, self._tallies[top])

    def _ready(self, pod: Pod) -> None:
        tally = self._tallies[top := pod.top]
        if pod.ready and pod.terminating is None:
            tally.ready[pod] = None
        else:
            tally.ready.pop(pod, None)
        if top.desired is not None:
            self._note(top, tally)

    def _serving(self, pod: Pod) -> None:
        tally = self._tallies[top := pod.top]
        tally.serving += 1 if pod.serving else -1
        if top.desired and not tally.serving:
            tally.dips.append(self._cluster.clock.now)
        if top.desired is not None:
            self._note(top, tally)

    def _note(self, top: TopOwner, tally: _Tally) -> None:
        now, history = self._cluster.clock.now, tally.history.recent
        if history and history[-4] == now:
            del history[-4:]
        history.fromlist([now, top.desired or 0, len(tally.ready), tally.serving])

    def table(self) -> pl.LazyFrame:
        """Return it by owner, and then by time."""
        tops = [top for top, tally in self._tallies.items() if tally.history.recent]
        tops.sort(key=lambda top: (top.namespace, top.label))
        names = ["time", *_COUNTS, *_CPU]
        blocks = [self._rows(top) for top in tops]
        rows = np.concatenate([np.empty((len(names), 0)), *blocks], axis=1)
        codes = np.repeat(np.arange(len(tops), dtype=np.uint32), [block.shape[1] for block in blocks])
        owners = [(top.namespace, top.label) for top in tops]
        return pl.LazyFrame({"top": codes, **dict(zip(names, rows, strict=True))}).select(
            "time",
            *(
                column.alias(name)
                for name, column in decode(
                    "top", owners, {"namespace": pl.String, "owner": pl.String}
                ).items()
            ),
            pl.col(_COUNTS).cast(pl.Int64),
            *_CPU,
        )

    def _rows(self, top: TopOwner) -> Floats:
        history = np.array(self._tallies[top].history.whole()).reshape(-1, 4).T
        wanted, served = self._meter.of_owner(top)
        times = np.unique(np.concatenate([history[0], wanted.times, served.times]))
        times = times[(times >= history[0, 0]) & (times <= self._cluster.clock.now)]
        counts = history[1:, np.searchsorted(history[0], times, side="right") - 1]
        cpu = np.maximum([wanted.at(times), served.at(times)], 0).round(9)
        slopes = np.array([wanted.slope_at(times), served.slope_at(times)])
        rows = np.vstack([times, counts, cpu, slopes])
        foreseen = rows[1:, :-1].copy()
        foreseen[3:5] += slopes[:, :-1] * np.diff(times)
        changed = np.abs(rows[1:, 1:] - foreseen)
        keep = (changed[:5] > 1e-8).any(axis=0) | (changed[5:] > 1e-15).any(axis=0)
        # An interruption that took no time gets a row before the settled one of its instant.
        served_throughout = (counts[2, :-1] > 0) & (counts[2, 1:] > 0)
        dipped = np.isin(times[1:], self._tallies[top].dips) & served_throughout
        copies = np.append(1, np.where(dipped, 2, keep))
        rows = np.repeat(rows, copies, axis=1)
        rows[3, np.cumsum(copies)[1:][dipped] - 2] = 0
        return rows
