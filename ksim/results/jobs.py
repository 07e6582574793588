"""The `jobs` table."""

from collections.abc import Sequence
from operator import attrgetter

import polars as pl

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import TopOwner, Work
from ksim.results.columns import BATCH, Codes, Schema, attributes, decode, seconds_between

_OWN: Schema = {
    "name": pl.String,
    "seconds": pl.Float64,
    "submitted": pl.Float64,
    "closed": pl.Float64,
    "attempts": pl.UInt32,
    "preemptions": pl.UInt32,
    "needless_preemptions": pl.UInt32,
    "lost_cpu_seconds": pl.Float64,
    "lost_gpu_seconds": pl.Float64,
}
_TRAITS: Schema = dict.fromkeys(("namespace", "owner", "priority_class", "outcome"), pl.String)

COLUMNS = (
    *("job", "namespace", "owner", "priority_class", "work_seconds", "submitted", "finished", "outcome"),
    *("attempts", "preemptions", "needless_preemptions", "completion_seconds", "slowdown"),
    *("lost_cpu_seconds", "lost_gpu_seconds"),
)


class JobLog:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._done: list[Work] = []
        self._given_up: list[Work] = []
        """Kept whole: their last pods may still be terminating, and add to the time lost."""
        self._batches: list[pl.DataFrame] = []
        self._traits = Codes[tuple[TopOwner, str, str | None]]()
        cluster.on.work_closed.append(self._take)

    def _take(self, work: Work) -> None:
        if work.finished is None:
            self._given_up.append(work)
            return
        done = self._done
        if len(done) >= BATCH:
            self._batches.append(self._batch(done))
            done.clear()
        done.append(work)

    def _batch(self, works: Sequence[Work]) -> pl.DataFrame:
        # Work that never got a pod has no length yet. It stays in, or starving it would look good.
        finite = [work for work in works if work.seconds is not None or not work.attempts]
        traits = self._traits.encode(map(attrgetter("top", "priority_class", "outcome"), finite))
        return pl.DataFrame(attributes(finite, _OWN) | {"traits": traits})

    def table(self) -> pl.LazyFrame:
        """Return it in no order."""
        rest = self._batch([*self._done, *self._given_up, *self._cluster.open_work])
        traits = [
            (top.namespace, top.label, priority_class or None, outcome or "unfinished")
            for top, priority_class, outcome in self._traits.values
        ]
        succeeded = decode("traits", [(row[-1] == "succeeded",) for row in traits], {"yes": pl.Boolean})[
            "yes"
        ]
        took = seconds_between(pl.col("submitted"), pl.coalesce("closed", self._cluster.clock.now))
        return (
            pl.concat([*self._batches, rest], rechunk=False)
            .lazy()
            .with_columns(
                pl.col("attempts", "preemptions", "needless_preemptions").cast(pl.Int64),
                job=pl.col("name"),
                work_seconds=pl.col("seconds"),
                finished=pl.when(succeeded).then("closed"),
                completion_seconds=took,
                slowdown=pl.when(pl.col("seconds") > 0).then(took / pl.col("seconds")),
                **decode("traits", traits, _TRAITS),
            )
            .select(COLUMNS)
        )
