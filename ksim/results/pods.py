"""The `pods` table."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from ksim.api.quantity import CPU, MEMORY, is_extended
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node, Pod, TopOwner
from ksim.cluster.rules import Rules
from ksim.results.columns import BATCH, Codes, Schema, attributes, decode, seconds_between

_OWN: Schema = {
    "uid": pl.UInt32,
    "name": pl.String,
    "created": pl.Float64,
    "scheduled": pl.Float64,
    "started": pl.Float64,
    "first_ready": pl.Float64,
    "terminating": pl.Float64,
    "ended": pl.Float64,
    "restarts": pl.UInt32,
    "oom_kills": pl.UInt32,
    "throttled_seconds": pl.Float64,
}
_RULES: Schema = {
    "namespace": pl.String,
    "priority": pl.Int64,
    "priority_class": pl.String,
    "labels": pl.String,
    "prebound": pl.Boolean,
}
_FATE: Schema = {"phase": pl.String, "reason": pl.String, "preempted_by": pl.String, "qos": pl.String}
_PLACE: Schema = {"node": pl.String, "zone": pl.String, "node_id": pl.Int32}

COLUMNS = (
    *("uid", "namespace", "name", "owner", "job", "priority", "priority_class", "qos", "node", "zone"),
    *("cpu_request", "memory_request", "created", "scheduled", "started", "ready", "terminating", "ended"),
    *("phase", "reason", "preempted_by", "restarts", "oom_kills", "pending_seconds", "throttled_seconds"),
    "labels",
)


class _Traits(NamedTuple):
    namespace: str
    priority: int
    priority_class: str | None
    labels: str
    prebound: bool

    @classmethod
    def of(cls, rules: Rules) -> "_Traits":
        labels = ",".join([f"{key}={value}" for key, value in rules.identity[1]])
        prebound = bool(rules.spec.node_name)
        return cls(rules.namespace, rules.priority, rules.priority_class or None, labels, prebound)


class PodLog:
    """Takes a pod's row once its object is gone, since nothing changes it after that."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._gone: list[Pod] = []
        self._batches: list[pl.DataFrame] = []
        self._traits = Codes[_Traits]()
        self._tops = Codes[TopOwner]()
        self._places = Codes[tuple[str, Node | None]]()
        self._fates = Codes[tuple[str, str | None, str | None, str]]()
        cluster.on.pod_removed.append(self._take)

    def _take(self, pod: Pod) -> None:
        gone = self._gone
        gone.append(pod)
        if len(gone) >= BATCH:
            self._batches.append(self._batch(gone))
            gone.clear()

    def _batch(self, pods: Sequence[Pod]) -> pl.DataFrame:
        rules = list(map(attrgetter("template.rules"), pods))
        distinct = dict.fromkeys(rules)
        codes = dict(zip(distinct, self._traits.encode(map(_Traits.of, distinct)), strict=True))
        requests = list(map(attrgetter("template.size.requests"), pods))
        resources = [CPU, MEMORY, *sorted(filter(is_extended, set().union(*requests)))]
        fates = map(attrgetter("phase", "reason", "preempted_by", "template.size.qos"), pods)
        jobs = [None if (work := pod.work) is None else work.name for pod in pods]
        return pl.DataFrame(
            attributes(pods, _OWN)
            | {
                "job": pl.Series(jobs, dtype=pl.String),
                "traits": pl.Series(list(map(codes.__getitem__, rules)), dtype=pl.UInt32),
                "top": self._tops.encode(map(attrgetter("top"), pods)),
                "place": self._places.encode(map(attrgetter("node_name", "node"), pods)),
                "fate": self._fates.encode(fates),
            }
            | {
                f"{name}_request": pl.Series([one[name] for one in requests], dtype=pl.Int64)
                for name in resources
            }
        )

    def table(self) -> pl.LazyFrame:
        """Return it in no order, and with two more columns: `node_id` and `prebound`."""
        rest = self._batch([*self._gone, *self._cluster.pods.values()])
        rows = pl.concat([*self._batches, rest], how="diagonal", rechunk=False)
        extended = sorted(name for name in rows.columns if is_extended(name))
        places = [(name or None, node and node.zone, node and node.id) for name, node in self._places.values]
        placed = pl.coalesce("scheduled", "ended", self._cluster.clock.now)
        return (
            rows.lazy()
            .with_columns(
                pl.col("uid", "restarts", "oom_kills").cast(pl.Int64),
                *(pl.col(name).fill_null(0).cast(pl.Float64) for name in extended),
                # Rounded, since Polars multiplies by the reciprocal, which makes 700m more than 0.7.
                cpu_request=(pl.col("cpu_request") / 1000).round(3),
                ready=pl.col("first_ready"),
                pending_seconds=seconds_between(pl.col("created"), placed),
                **decode("traits", self._traits.values, _RULES),
                **decode("top", [(top.label,) for top in self._tops.values], {"owner": pl.String}),
                **decode("place", places, _PLACE),
                **decode("fate", self._fates.values, _FATE),
            )
            .select(*COLUMNS, *extended, "node_id", "prebound")
        )
