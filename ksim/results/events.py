"""The `events` and `actions` tables."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Action, Subject
from ksim.results.columns import BATCH, Codes, Schema, attributes, decode

_COLUMNS = ("time", "kind", "namespace", "name", "reason", "message", "count", "last_time")
_TOPIC: Schema = dict.fromkeys(("kind", "namespace", "reason"), pl.String)
_ACTIONS: Schema = {
    "name": pl.String,
    "do": pl.String,
    "started": pl.Float64,
    "finished": pl.Float64,
    "outcome": pl.String,
    "blocker": pl.String,
}

_Event = tuple[float, Subject, str, object]


class EventLog:
    """Keeps messages as the objects that they come as. They become text only if the table is asked for."""

    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._recent: list[_Event] = []
        self._batches: list[pl.DataFrame] = []
        self._topics = Codes[tuple[str, str, str]]()
        self._messages = Codes[object]()
        cluster.on.event.append(self._take)

    def _take(self, subject: Subject, reason: str, message: object) -> None:
        recent = self._recent
        recent.append((self._clock.now, subject, reason, message))
        if len(recent) >= BATCH:
            self._batches.append(self._batch(recent))
            recent.clear()

    def _batch(self, events: Sequence[_Event]) -> pl.DataFrame:
        subjects = [event[1] for event in events]
        return pl.DataFrame(
            {
                "time": pl.Series([event[0] for event in events], dtype=pl.Float64),
                "name": pl.Series([one.name for one in subjects], dtype=pl.String),
                # A StatefulSet's pods share a name, but not their events.
                "uid": pl.Series([getattr(one, "uid", None) for one in subjects], dtype=pl.UInt32),
                "topic": self._topics.encode([(one.kind, one.namespace, why) for _, one, why, _ in events]),
                "said": self._messages.encode([event[3] for event in events]),
            }
        )

    def table(self, pods: pl.LazyFrame) -> Callable[[], pl.LazyFrame]:
        """Return what makes the table as it stands now, in no order."""
        rows = pl.concat([*self._batches, self._batch(self._recent)], rechunk=False)
        return partial(_table, rows, self._topics.values, self._messages.values, pods)


def _table(
    rows: pl.DataFrame, topics: list[tuple[str, str, str]], messages: list[object], pods: pl.LazyFrame
) -> pl.LazyFrame:
    texts = Codes[str]()
    text_of = texts.encode(map(str, messages))
    folded = (
        rows.with_columns(said=text_of.gather(rows["said"]))
        .group_by("topic", "name", "uid", "said", maintain_order=True)
        .agg(pl.col("time").first(), count=pl.len().cast(pl.Int64), last_time=pl.col("time").last())
        .lazy()
        .with_columns(
            **decode("topic", topics, _TOPIC),
            **decode("said", [(text,) for text in texts.values], {"message": pl.String}),
        )
    )
    return pl.concat([folded.select(_COLUMNS), _scheduled(pods)])


def _scheduled(pods: pl.LazyFrame) -> pl.LazyFrame:
    """The commonest event is told by the pod's own row."""
    return pods.filter(pl.col("scheduled").is_not_null() & ~pl.col("prebound")).select(
        time="scheduled",
        kind=pl.lit("Pod"),
        namespace="namespace",
        name="name",
        reason=pl.lit("Scheduled"),
        message=pl.format("Successfully assigned {}/{} to {}", "namespace", "name", "node"),
        count=pl.lit(1, pl.Int64),
        last_time="scheduled",
    )


def actions_table(actions: Sequence[Action]) -> pl.LazyFrame:
    return pl.LazyFrame(attributes(actions, _ACTIONS))
