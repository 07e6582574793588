"""The `jobs` table."""

from math import inf

import polars as pl

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import TopOwner, Work
from ksim.results.columns import BATCH, FEW, NEVER, Codes, Narrow, Rows, Schema, decode, seconds_between

_COUNTS = ("attempts", "preemptions", "needless_preemptions")
_LOSSES = ("lost_cpu_seconds", "lost_gpu_seconds")
_NUMBERS = dict.fromkeys(("traits", *_COUNTS), "I") | dict.fromkeys(
    ("work_seconds", "submitted", "closed", *_LOSSES), "d"
)
_TRAITS: Schema = {
    **dict.fromkeys(("namespace", "owner", "priority_class", "outcome"), pl.String),
    "succeeded": pl.Boolean,
}
_COLUMNS = (
    *("job", "namespace", "owner", "priority_class", "work_seconds", "submitted", "finished", "outcome"),
    *(*_COUNTS, "completion_seconds", "slowdown", *_LOSSES),
)


class JobLog:
    """Takes a job's row once nothing can change it any more."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._rows = Rows(_NUMBERS, ["job"])
        self._traits = Codes[tuple[TopOwner, str, str | None]]()
        self._settled: list[Work] = []
        self._unsettled: list[Work] = []
        """Closed, but a last pod may still add to the time lost, or a preemption turn out needless."""
        cluster.on.work_closed.append(self._closed)

    def _closed(self, work: Work) -> None:
        if work.seconds is None and (work.attempts or not work.retried):
            return
        if work.finished is None or work.attempts > 1 or work.preemptions or work.gang:
            self._unsettled.append(work)
        else:
            self._settled.append(work)
            if len(self._settled) >= FEW:
                self._add(self._rows, self._settled)
                self._settled.clear()

    def _add(self, rows: Rows, works: list[Work]) -> None:
        works = [work for work in works if work.seconds != inf]
        pack, traits = rows.pack, self._traits
        rows.packed += [
            pack(
                traits[work.top, work.priority_class, work.outcome],
                work.attempts,
                work.preemptions,
                work.needless_preemptions,
                NEVER if work.seconds is None else work.seconds,
                work.submitted,
                NEVER if work.closed is None else work.closed,
                work.lost_cpu_seconds,
                work.lost_gpu_seconds,
            )
            for work in works
        ]
        rows.texts["job"] += [work.name for work in works]
        if len(rows.packed) >= BATCH:
            rows.flush()

    def table(self) -> Narrow:
        rows = self._rows.copy()
        with_pod = {pod.work: None for pod in self._cluster.pods.values() if pod.work}
        unfinished = [work for work in self._cluster.open_work | with_pod if work.closed is None]
        # Work that has never had a pod has no length yet. It stays in, or starving it would look good.
        rest = [
            work
            for work in (*self._unsettled, *unfinished)
            if work.seconds is not None or not (work.attempts or work in with_pod)
        ]
        self._add(rows, self._settled + rest)
        distinct = [
            (
                top.namespace,
                top.label,
                priority_class or None,
                outcome or "unfinished",
                outcome == "succeeded",
            )
            for top, priority_class, outcome in self._traits.by_code()
        ]
        traits = decode("traits", distinct, _TRAITS)
        took = seconds_between(pl.col("submitted"), pl.coalesce("closed", self._cluster.clock.now))
        derived = {name: pl.col(name).cast(pl.Int64) for name in _COUNTS} | {
            "finished": pl.when(traits["succeeded"]).then("closed"),
            "completion_seconds": took,
            "slowdown": pl.when(pl.col("work_seconds") > 0).then(took / pl.col("work_seconds")),
        }
        return Narrow(rows.frame(), traits | derived, _COLUMNS)
