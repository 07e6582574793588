"""The `pods` table."""

import json

import polars as pl

from ksim.api.values.quantity import GPU, is_extended
from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import gpus_held
from ksim.cluster.protocols import Meter
from ksim.cluster.records import Pod, TopOwner
from ksim.cluster.rules import Rules
from ksim.cluster.size import Size
from ksim.cluster.template import Template
from ksim.results.columns import BATCH, FEW, NEVER, Codes, Narrow, Rows, Schema, decode, seconds_between

_NUMBERS = (
    dict.fromkeys(("uid", "traits", "fate", "others", "restarts", "oom_kills"), "I")
    | {"node_id": "i", "millicores": "q", "memory_request": "q", "throttled_seconds": "d"}
    | dict.fromkeys(("created", "scheduled", "started", "ready", "terminating", "ended"), "d")
)
_TRAITS: Schema = {
    "namespace": pl.String,
    "priority": pl.Int64,
    "priority_class": pl.String,
    "labels": pl.String,
}
_FATE: Schema = dict.fromkeys(("owner", "phase", "reason", "preempted_by", "qos", "missing_node"), pl.String)
_COLUMNS = (
    *("uid", "namespace", "name", "owner", "job", "priority", "priority_class", "qos", "node", "zone"),
    *("cpu_request", "memory_request", "created", "scheduled", "started", "ready", "terminating", "ended"),
    *("phase", "reason", "preempted_by", "restarts", "oom_kills", "pending_seconds", "throttled_seconds"),
    "labels",
)


def _extended(size: Size) -> tuple[tuple[str, float], ...]:
    """A shared GPU counts as its part."""
    names = filter(is_extended, size.requests)
    return tuple([(name, gpus_held(size) if name == GPU else size.requests[name]) for name in names])


class PodLog:
    """Takes a pod's row once its object is gone, since nothing changes it after that."""

    def __init__(self, cluster: Cluster, meter: Meter) -> None:
        self._cluster, self._meter = cluster, meter
        self._rows = Rows(_NUMBERS, ["name", "job"])
        self._traits = Codes[tuple[str, int, str | None, str]]()
        self._fates = Codes[tuple[TopOwner, str, str | None, str | None, str, str | None]]()
        self._others = Codes[tuple[tuple[str, float], ...]]()
        """Requests of extended resources."""
        self._no_others = self._others[()]
        self._prebound: list[int] = []
        self._earlier_restarts: dict[int, int] = {}
        """By uid: those that a dump's pod had before the run."""
        self._resizes: dict[int, list[dict[str, float]]] = {}
        self._removed: list[Pod] = []
        cluster.on.pod_prebound.append(self._on_prebound)
        cluster.on.pod_updated.append(self._on_updated)
        cluster.on.pod_removed.append(self._on_removed)

    def _on_updated(self, pod: Pod, before: Template) -> None:
        cpu, memory = pod.template.size.cpu - before.size.cpu, pod.template.size.memory - before.size.memory
        if (cpu or memory) and pod.node is not None:
            change = {"time": self._cluster.clock.now, "cpu": cpu / 1000, "memory": memory}
            self._resizes.setdefault(pod.uid, []).append(change)

    def _on_prebound(self, pod: Pod) -> None:
        self._prebound.append(pod.uid)
        if pod.restarts:
            self._earlier_restarts[pod.uid] = pod.restarts

    def _on_removed(self, pod: Pod) -> None:
        self._removed.append(pod)
        if len(self._removed) >= FEW:
            self._pack_removed()

    def _pack_removed(self) -> None:
        self._add(self._rows, self._removed)
        self._removed.clear()

    def _add(self, rows: Rows, pods: list[Pod], *, live: bool = False) -> None:
        pack, add, fates = rows.pack, rows.packed.append, self._fates
        for pod in pods:
            rules, size, node = pod.template.rules, pod.template.size, pod.node
            if (traits := rules.cache.get(PodLog)) is None:
                traits = rules.cache[PodLog] = self._traits_of(rules)
            missing_node = (pod.node_name or None) if node is None else None
            row = pack(
                pod.uid,
                traits,
                fates[pod.top, pod.phase, pod.reason, pod.preempted_by, size.qos, missing_node],
                self._others[_extended(size)] if size.unusual else self._no_others,
                pod.restarts and pod.restarts - self._earlier_restarts.get(pod.uid, 0),
                pod.oom_kills,
                -1 if node is None else node.id,
                size.cpu,
                size.memory,
                self._meter.throttled(pod) if live else pod.throttled_seconds,
                pod.created,
                NEVER if pod.scheduled is None else pod.scheduled,
                NEVER if pod.started is None else pod.started,
                NEVER if pod.first_ready is None else pod.first_ready,
                NEVER if pod.terminating is None else pod.terminating,
                NEVER if pod.ended is None else pod.ended,
            )
            add(row)
        rows.texts["name"] += [pod.name for pod in pods]
        rows.texts["job"] += [None if pod.work is None else pod.work.name for pod in pods]
        if len(rows.packed) >= BATCH:
            rows.flush()

    def _traits_of(self, rules: Rules) -> int:
        labels = ",".join([f"{key}={value}" for key, value in sorted(rules.labels.items())])
        return self._traits[rules.namespace, rules.priority, rules.priority_class or None, labels]

    def table(self) -> Narrow:
        """It can give two more columns: `node_id`, and `prebound` for a pod that was created on its node."""
        self._pack_removed()
        cluster, rows = self._cluster, self._rows.copy()
        self._add(rows, cluster.pods.values(), live=True)
        others = [dict(pairs) for pairs in self._others.by_code()]
        extended = sorted(set().union(*others))
        amounts = [[asked.get(name, 0) for name in extended] for asked in others]
        schema = {f"{name}_request": pl.Float64 for name in extended}
        requests = decode("others", amounts, schema) if extended else {}
        fates = decode("fate", [(top.label, *rest) for top, *rest in self._fates.by_code()], _FATE)
        # The last row serves the index -1.
        nodes = [(node.name, node.zone) for node in cluster.all_nodes] + [(None, None)]
        places = decode("node_id", nodes, {"node": pl.String, "zone": pl.String})
        if any(fate[-1] for fate in self._fates.by_code()):
            places["node"] = places["node"].fill_null(fates["missing_node"])
        placed = pl.coalesce("scheduled", "ended", cluster.clock.now)
        derived = {name: pl.col(name).cast(pl.Int64) for name in ("uid", "restarts", "oom_kills")}
        # Rounded, since Polars multiplies by the reciprocal, which makes 700m more than 0.7.
        derived["cpu_request"] = (pl.col("millicores") / 1000).round(3)
        derived["pending_seconds"] = seconds_between(pl.col("created"), placed)
        derived["prebound"] = pl.col("uid").is_in(pl.Series(self._prebound, dtype=pl.UInt32).implode())
        derived |= decode("traits", self._traits.by_code(), _TRAITS) | fates | places | requests
        if resizes := {uid: json.dumps(changes) for uid, changes in self._resizes.items()}:
            derived["resizes"] = pl.col("uid").replace_strict(resizes, default=None, return_dtype=pl.String)
        return Narrow(rows.frame(), derived, [*_COLUMNS, *requests, *(["resizes"] if resizes else [])])
