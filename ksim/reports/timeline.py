"""What the timeline of a run is drawn from: all of a small run, and counts and a sample of a large one."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from ksim.engine.draws import Floats
from ksim.reports.charts import curves_of, marks_of
from ksim.reports.findings import ORDINARY_ENDS, with_owners
from ksim.reports.layout import Finding
from ksim.reports.rendering import as_json
from ksim.results import Result, trouble
from ksim.results.columns import collect
from ksim.results.result import tables_of
from ksim.results.tables import Tables

_MOST_BYTES = 8_000_000
_MOST_PODS = 20_000
_MOST_NODES = 10_000
_MOST_COUNTS = 400_000
_MOST_MOMENTS = 241
_MOST_QUEUES = 50
_MOST_PLAYED = 10_000
_EVENTS_AT_EACH_END = 20
_HARMED_FOR_EACH_OTHER = 10
_SHARES = ("cpu_requested", "cpu_used", "memory_requested", "memory_used")
_OWNER = ["namespace", "owner"]
_POD_COLUMNS = (
    *("namespace", "name", "owner", "node", "priority", "cpu_request", "memory_request", "created"),
    *("scheduled", "started", "ready", "terminating", "ended", "phase", "reason", "preempted_by"),
    *("restarts", "oom_kills", "pending_seconds"),
)

Data = dict[str, object]


def timeline_of(result: Result, findings: Sequence[Finding]) -> Data:
    tables, summary = tables_of(result), result.summary
    nodes = _nodes(result.nodes)
    worst = next((finding.time for finding in findings if finding.label != "Broken"), None)
    busiest = result.metrics.sort("pending_pods", "running_pods", maintain_order=True)["time"][-1]
    data: Data = {
        "end": tables.end,
        "time": busiest if worst is None else worst,
        "owner": next((finding.owner for finding in findings if finding.owner), None),
        "marks": marks_of(summary),
        "played": result.actions["started"].head(_MOST_PLAYED).to_list(),
        "charts": curves_of(result),
        "nodes": _packed(nodes),
        "allNodes": result.nodes["name"].n_unique(),
        "allPods": (every_pod := collect(tables["pods"].select(pl.len())).item()),
        **_load(result.node_load, nodes),
    }
    named = [finding.owner for finding in findings if finding.owner]
    named += [(row["namespace"], row["owner"]) for row in sorted(summary["workloads"], key=trouble.severity)]
    most, counts = _MOST_PODS, Data()
    while True:
        if every_pod > most and not counts:
            counts = _counts(tables, nodes)
        whole = data | counts | _stories(tables, list(dict.fromkeys(named)), most)
        if len(as_json(whole)) <= _MOST_BYTES or most < _MOST_PODS // 100:
            return whole
        most //= 2


def _packed(rows: pl.DataFrame) -> Mapping[str, object]:
    """By column. Texts that recur are given once, and then by their number."""
    columns: Data = {}
    for column in rows:
        if column.dtype == pl.String and 2 * column.n_unique() < len(column):
            texts = column.drop_nulls().unique(maintain_order=True)
            codes = column.cast(pl.Enum(texts)).to_physical()
            columns[column.name] = {"texts": texts.to_list(), "codes": codes.to_list()}
        else:
            columns[column.name] = (column.round(3) if column.dtype.is_float() else column).to_list()
    return columns


def _nodes(table: pl.DataFrame) -> pl.DataFrame:
    """A row for each name, with its `states` over time. The state of one that is not there is empty."""
    nodes: dict[str, tuple[str, str | None, str | None, list[tuple[float, str]]]] = {}
    for node in table.iter_rows(named=True):
        states = nodes.setdefault(node["name"], (node["name"], node["pool"], node["zone"], []))[-1]
        # A result of 0.1.0 does not tell them.
        states.append((node["added"], "Ready" if "states" in node else "Present"))
        states += [(change["time"], change["state"]) for change in json.loads(node.get("states") or "[]")]
        states += [] if node["removed"] is None else [(node["removed"], "")]
    rows = [(*node, json.dumps(states)) for *node, states in list(nodes.values())[:_MOST_NODES]]
    return pl.DataFrame(rows, dict.fromkeys(("name", "pool", "zone", "states"), pl.String), orient="row")


def _load(load: pl.DataFrame, nodes: pl.DataFrame) -> Data:
    """Whole percents, by node and then by slice."""
    starts = load["time"].unique().sort().to_numpy()
    rows = load.join(nodes.select("name").with_row_index(), "name")
    cells = rows["index"].to_numpy(), np.searchsorted(starts, rows["time"].to_numpy())
    shares = {}
    for name in _SHARES:
        percents = np.zeros((len(nodes), len(starts)), np.int64)
        percents[cells] = (rows[name].fill_null(0) * 100).round().to_numpy()
        shares[name] = percents.ravel().tolist()
    return {"slices": starts.tolist(), "load": shares}


def _counts(tables: Tables, nodes: pl.DataFrame) -> Data:
    """Count all pods, on each node and in each owner's queue, at some moments."""
    moments = np.linspace(0, tables.end, min(_MOST_COUNTS // (len(nodes) or 1) + 1, _MOST_MOMENTS))
    moments = np.unique(np.append(moments.round(0 if tables.end > 1000 else 3)[:-1], tables.end))
    index = nodes.lazy().select(node="name").with_row_index()
    bound = tables["pods"].select("node", start="scheduled", stop="ended").join(index, "node")
    waits = tables["pods"].select(*_OWNER, start="created", stop=pl.coalesce("scheduled", "ended"))
    waits = waits.filter(pl.col("stop").is_null() | (pl.col("stop") > pl.col("start")))
    waited = (pl.col("stop").fill_null(tables.end) - pl.col("start")).sum()
    owners = collect(waits.group_by(_OWNER).agg(waited).sort(-pl.col("stop"), *_OWNER).head(_MOST_QUEUES))
    queued = waits.join(owners.lazy().select(_OWNER).with_row_index(), _OWNER, "left")
    queues = _present(queued.with_columns(pl.col("index").fill_null(len(owners))), len(owners) + 1, moments)
    names = [*owners.select(_OWNER).rows(), None]
    return {
        "moments": moments.tolist(),
        "counts": [count for counts in _present(bound, len(nodes), moments) for count in counts],
        "queues": [{"owner": name, "counts": counts} for name, counts in zip(names, queues, strict=True)],
    }


def _present(spans: pl.LazyFrame, groups: int, moments: Floats) -> list[list[int]]:
    """Return how many spans of each `index` hold each moment."""
    rows, width = collect(spans.select("index", "start", "stop")), len(moments) + 1
    first_cells = rows["index"].to_numpy().astype(np.int64) * width
    begun, stopped = (
        np.bincount(first_cells + np.searchsorted(moments, times.to_numpy()), minlength=groups * width)
        for times in (rows["start"].fill_null(np.inf), rows["stop"].fill_null(np.inf))
    )
    counts: list[list[int]] = (begun - stopped).reshape(groups, width).cumsum(axis=1)[:, :-1].tolist()
    return counts


def _stories(tables: Tables, named: Sequence[tuple[str, str]], most: int) -> Data:
    """Keep at most so many pods. `named` are the owners that matter, the worst first."""
    schema = dict.fromkeys(_OWNER, pl.String)
    first = pl.LazyFrame(named[: most // 10], schema, orient="row")
    pods = collect(_sample(tables["pods"], first, most))
    owners = pl.concat([first, pods.lazy().select(_OWNER)]).unique(maintain_order=True)
    waited = pl.col("pending_seconds")
    totals = (
        tables["pods"]
        .group_by(_OWNER)
        .agg(pods=pl.len(), longest=waited.max(), preempted=(pl.col("reason") == "Preempted").sum())
    )
    return {
        "pods": _packed(pods),
        "owners": _packed(collect(owners.join(totals, _OWNER, "left", maintain_order="left"))),
        "replicas": _packed(collect(_replicas(tables, first, 2 * most))),
        "events": _packed(collect(_events(tables, pods.lazy(), owners, most))),
    }


def _sample(pods: pl.LazyFrame, first: pl.LazyFrame, most: int) -> pl.LazyFrame:
    """Owners take turns to give their most telling pod: one that came to harm, or waited longest."""
    harmed = (~pl.col("reason").is_in(ORDINARY_ENDS)).fill_null(False) | (pl.col("restarts") > 0)
    pace = pl.when("harmed").then(1).otherwise(_HARMED_FOR_EACH_OTHER)
    order = (
        pods.select("uid", *_OWNER, "pending_seconds", harmed=harmed)
        .sort("harmed", "pending_seconds", "uid", descending=[True, True, False])
        .with_columns(turn=pl.int_range(pl.len()).over(*_OWNER, "harmed") * pace)
        .join(first.with_columns(named=True), _OWNER, "left", maintain_order="left")
        .sort("turn", "named", nulls_last=True, maintain_order=True)
    )
    return pods.join(order.head(most), "uid", "semi").sort("uid").select(_POD_COLUMNS)


def _replicas(tables: Tables, owners: pl.LazyFrame, most: int) -> pl.LazyFrame:
    """Of too many changes, each slice of time keeps its worst and its last."""
    rows = collect(tables["workloads"].join(owners, _OWNER, "semi", maintain_order="left"))
    if len(rows) > most:
        slices = max(most // (2 * rows.n_unique(_OWNER)), 1)
        index, lacking = pl.int_range(pl.len()), pl.col("desired") - pl.col("serving")
        telling = (index == lacking.arg_max()) | (index == pl.len() - 1)
        rows = rows.filter(telling.over(*_OWNER, (pl.col("time") * slices / (tables.end or 1)).floor()))
    return rows.lazy().select(*_OWNER, "time", "desired", "serving")


def _events(tables: Tables, pods: pl.LazyFrame, owners: pl.LazyFrame, most: int) -> pl.LazyFrame:
    """Those of the pods, owners and nodes that are shown. A pod's own row tells of its binding."""
    events, its = tables["events"].filter(pl.col("reason") != "Scheduled"), ["kind", "namespace", "name"]
    of_pods = events.filter(kind="Pod").join(pods, ["namespace", "name"], "semi", maintain_order="left")
    others = with_owners(events.filter(pl.col("kind") != "Pod"), pods)
    place = pl.int_range(pl.len())
    at_an_end = (place < _EVENTS_AT_EACH_END) | (place >= pl.len() - _EVENTS_AT_EACH_END)
    parts = [
        with_owners(of_pods, pods).filter(at_an_end.over(its)),
        others.join(owners, _OWNER, "semi", maintain_order="left").filter(at_an_end.over(_OWNER)).head(most),
        others.filter(kind="Node").filter(at_an_end.over(its)).head(most // 2),
    ]
    return pl.concat(parts).sort("time", maintain_order=True)
