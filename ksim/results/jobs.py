"""The `jobs` table."""

from collections.abc import Container
from copy import copy
from math import inf

import polars as pl

from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import gpus_held
from ksim.cluster.protocols import Cloud
from ksim.cluster.records import TopOwner, Work
from ksim.results.columns import BATCH, FEW, NEVER, Codes, Narrow, Rows, Schema, decode, seconds_between
from ksim.results.unschedulable import unschedulable_work

SHORTEST_RUN = 10.0
"""The bound of bounded slowdown, as the literature on batch scheduling has it."""
_COUNTS = ("attempts", "preemptions", "needless_preemptions", "migrations")
_LOSSES = ("lost_cpu_seconds", "lost_gpu_seconds")
_NUMBERS = dict.fromkeys(("traits", *_COUNTS), "I") | dict.fromkeys(
    ("work_seconds", "submitted", "closed", *_LOSSES, "queued", "ran", "millicores", "gpus"), "d"
)
_TRAITS: Schema = {
    **dict.fromkeys(("namespace", "owner", "priority_class", "user", "outcome"), pl.String),
    **dict.fromkeys(("succeeded", "given_up", "timed"), pl.Boolean),
    "pods": pl.Int64,
}
_COLUMNS = (
    *("job", "namespace", "owner", "user", "priority_class"),
    *("work_seconds", "submitted", "finished", "outcome"),
    *(*_COUNTS, "queued_seconds", "run_seconds", "completion_seconds", "slowdown", "bounded_slowdown"),
    *("work_cpu_seconds", "work_gpu_seconds", *_LOSSES),
)


class JobLog:
    """Takes a job's row once nothing can change it any more."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._rows = Rows(_NUMBERS, ["job"])
        self._traits = Codes[tuple[TopOwner, str, str, str | None, int]]()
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
                traits[work.top, work.priority_class, work.user, work.outcome, work.gang],
                work.attempts,
                work.preemptions,
                work.needless_preemptions,
                work.migrations,
                NEVER if work.seconds is None else work.seconds,
                work.submitted,
                NEVER if work.closed is None else work.closed,
                work.lost_cpu_seconds,
                work.lost_gpu_seconds,
                work.queued_seconds,
                work.run_seconds,
                NEVER if (size := work.size) is None else size.cpu,
                gpus_held(size) if size is not None and size.unusual else 0.0,
            )
            for work in works
        ]
        rows.texts["job"] += [work.name for work in works]
        if len(rows.packed) >= BATCH:
            rows.flush()

    def table(self, cloud: Cloud) -> Narrow:
        rows = self._rows.copy()
        self._add(rows, self._settled + self._unsettled_so_far(cloud))
        distinct = [
            (
                *(top.namespace, top.label, priority_class or None, user or None, outcome or "unfinished"),
                *(outcome == "succeeded", outcome in ("failed", "deleted"), outcome != "unschedulable"),
                gang or 1,
            )
            for top, priority_class, user, outcome, gang in self._traits.by_code()
        ]
        traits = decode("traits", distinct, _TRAITS)
        finished, work = pl.when(traits["succeeded"]).then("closed"), pl.col("work_seconds")
        # A job that was given up counts as if it ran once more after the end, so losing it never pays.
        took = pl.when(traits["timed"]).then(
            seconds_between(pl.col("submitted"), pl.coalesce(finished, self._cluster.clock.now))
            + pl.when(traits["given_up"]).then(work.fill_null(0)).otherwise(0)
        )
        derived = {name: pl.col(name).cast(pl.Int64) for name in _COUNTS} | {
            "finished": finished,
            "queued_seconds": pl.when(traits["timed"]).then(pl.col("queued").round(6)),
            "run_seconds": pl.col("ran").round(6),
            "completion_seconds": took,
            "slowdown": pl.when(work > 0).then(took / work),
            "bounded_slowdown": (took / work.clip(SHORTEST_RUN)).clip(1),
            "work_cpu_seconds": work * traits["pods"] * (pl.col("millicores") / 1000).round(3),
            "work_gpu_seconds": work * traits["pods"] * pl.col("gpus"),
        }
        return Narrow(rows.frame(), traits | derived, _COLUMNS)

    def _unsettled_so_far(self, cloud: Cloud) -> list[Work]:
        """Return copies, with the stretch of waiting or running that is still going on added."""
        cluster, now = self._cluster, self._cluster.clock.now
        placed: dict[Work, float] = {}
        for pod in cluster.pods.values():
            if pod.work is not None:
                since = pod.scheduled if pod.scheduled is not None and pod.active else inf
                placed[pod.work] = max(since, placed.get(pod.work, 0.0)) if pod.work.gang else since
        unfinished = [work for work in cluster.open_work | placed if work.closed is None]
        unschedulable = unschedulable_work(cluster, cloud, unfinished)
        # Work that has never had a pod has no length yet. It stays in, or starving it would look good.
        return [
            _so_far(work, now, placed.get(work, inf), unschedulable)
            for work in (*self._unsettled, *unfinished)
            if work.seconds is not None or not (work.attempts or work in placed)
        ]


def _so_far(work: Work, now: float, placed: float, unschedulable: Container[Work]) -> Work:
    if work.finished is not None:
        return work
    row = copy(work)
    if work.running_since is not None:
        row.run_seconds += now - work.running_since
    else:
        until = min(placed, now if work.closed is None else work.closed)
        row.queued_seconds += max(until - (work.stopped or work.submitted), 0.0)
    if work in unschedulable:
        row.outcome = "unschedulable"
    return row
