"""The `events` and `actions` tables."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import polars as pl

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Action, Subject
from ksim.engine.history import History
from ksim.results.columns import BATCH, Codes, Narrow, Rows, Schema, collect, decode
from ksim.results.statistics import Window

_COLUMNS = ("time", "kind", "namespace", "name", "reason", "message", "count", "last_time")
_CAUSES = {
    "Unhealthy": None,  # Its message begins with the probe.
    "FailedAttachVolume": "Multi-Attach error",
    "NodeHasDiskPressure": "DiskPressure",
    "NodeHasInsufficientMemory": "MemoryPressure",
}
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

    def table(self, pods: Narrow) -> "EventTable":
        rows = self._rows.copy().frame()
        return EventTable(
            rows, self._topics.by_code(), self._messages.by_code(), pods.with_column("prebound")
        )


@dataclass
class EventTable:
    """The recorded events with their repeats folded, and a `Scheduled` event for each binding."""

    rows: pl.DataFrame
    topics: list[tuple[str, str, str]]
    messages: list[object]
    pods: Narrow

    @property
    def unordered(self) -> pl.LazyFrame:
        return pl.concat([self._folded, _scheduled(self.pods.unordered)])

    def causes(self, window: Window) -> dict[str, int]:
        """Count what takes pods down and leaves no `reason` on them, in the words of `kubectl describe`."""
        topics = [code for code, (_, _, reason) in enumerate(self.topics) if reason in _CAUSES]
        rows = self.rows.filter(pl.col("topic").is_in(topics), window.holds(pl.col("time")))
        found = Counter[str]()
        for topic, said, count in rows.group_by("topic", "said").len().iter_rows():
            found[_CAUSES[self.topics[topic][2]] or str(self.messages[said]).partition(":")[0]] += count
        return dict(sorted(found.items()))

    def parts(self, key: str) -> Iterator[pl.LazyFrame]:
        for low, high in self.pods.ranges("scheduled"):
            recorded = self._folded.filter(pl.col(key).is_between(low, high, "left"))
            bindings = _scheduled(self.pods.between("scheduled", low, high))
            yield pl.concat([recorded, bindings]).sort(key, maintain_order=True)

    @cached_property
    def _folded(self) -> pl.LazyFrame:
        texts = Codes[str]()
        text_of = pl.Series([texts[str(message)] for message in self.messages], dtype=pl.UInt32)
        folded = (
            self.rows.with_columns(said=text_of.gather(self.rows["said"]))
            .group_by("topic", "name", "uid", "said", maintain_order=True)
            .agg(pl.col("time").first(), count=pl.len().cast(pl.Int64), last_time=pl.col("time").last())
            .lazy()
            .with_columns(
                **decode("topic", self.topics, _TOPIC),
                **decode("said", [(text,) for text in texts.by_code()], {"message": pl.String}),
            )
        )
        return collect(folded.select(_COLUMNS)).lazy()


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


class ActionLog:
    """Keeps each playing of a Scenario event, in the order in which they began."""

    def __init__(self, cluster: Cluster) -> None:
        self._finished: History[list[Action]] = History([])
        self._later: deque[Action] = deque()
        """From the first that may still change."""
        cluster.on.action.append(self._add)

    def _add(self, action: Action) -> None:
        while self._later and self._later[0].finished is not None:
            self._finished.recent.append(self._later.popleft())
        self._later.append(action)

    def all(self) -> list[Action]:
        return [*self._finished.whole(), *self._later]


def actions_table(actions: Sequence[Action]) -> pl.LazyFrame:
    return pl.LazyFrame(list(map(attrgetter(*_ACTIONS), actions)), dict(_ACTIONS), orient="row")
