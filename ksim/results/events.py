"""The `events` and `actions` tables."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

import polars as pl

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Action, Subject
from ksim.results.columns import BATCH, Codes, Rows, Schema, decode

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


class EventLog:
    """Keeps messages as the objects that they come as. They become text only if the table is asked for."""

    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._rows = Rows({"time": "d", "uid": "i", "topic": "I", "said": "I"}, ["name"])
        self._topics = Codes[tuple[str, str, str]]()
        self._messages = Codes[object]()
        cluster.on.event.append(self._add)

    def _add(self, subject: Subject, reason: str, message: object) -> None:
        rows, topic = self._rows, self._topics[subject.kind, subject.namespace, reason]
        # A StatefulSet's pods share a name, but not their events.
        uid = getattr(subject, "uid", -1)
        rows.packed.append(rows.pack(self._clock.now, uid, topic, self._messages[message]))
        rows.texts["name"].append(subject.name)
        if len(rows.packed) >= BATCH:
            rows.flush()

    def table(self, pods: pl.LazyFrame) -> Callable[[], pl.LazyFrame]:
        """Return what makes the table as it stands now, in no order."""
        return partial(_table, self._rows.fork().frame(), list(self._topics), list(self._messages), pods)


def _table(
    rows: pl.DataFrame, topics: list[tuple[str, str, str]], messages: list[object], pods: pl.LazyFrame
) -> pl.LazyFrame:
    texts = Codes[str]()
    text_of = pl.Series([texts[str(message)] for message in messages], dtype=pl.UInt32)
    folded = (
        rows.with_columns(said=text_of.gather(rows["said"]))
        .group_by("topic", "name", "uid", "said", maintain_order=True)
        .agg(pl.col("time").first(), count=pl.len().cast(pl.Int64), last_time=pl.col("time").last())
        .lazy()
        .with_columns(
            **decode("topic", topics, _TOPIC),
            **decode("said", [(text,) for text in texts], {"message": pl.String}),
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
    return pl.LazyFrame(list(map(attrgetter(*_ACTIONS), actions)), dict(_ACTIONS), orient="row")
