"""A large result, made of tables. `python -m tests.reports.large FILE.html` reports on a million pods."""

import sys

import numpy as np
import polars as pl

import ksim
from ksim.results.result import tables_of
from tests import build as b

END, WAIT, RUNTIME, PREEMPTED_EVERY, OWNERS = 86_400, 90, 3600, 20, 3000


def created(uid, pods):
    return uid * (END - 2 * RUNTIME) / pods


def result(nodes, pods):
    """Pods come evenly, wait, and take the nodes in turn. Each is refused once, in words of its own."""
    zones = ["eu-west-1a", "eu-west-1b", "eu-west-1c"]
    pools = [b.pool(f"general-purpose-{index}", nodes // 5, zones=zones) for index in range(5)]
    empty = b.run(nodePools=pools, duration=END)
    tables, uid = tables_of(empty), pl.col("uid")
    start, preempted = pl.col("created") + WAIT, uid % PREEMPTED_EVERY == 0
    app = pl.format("a-service-with-a-long-name-{}", uid % OWNERS)
    rows = pl.DataFrame({"uid": np.arange(pods), "created": created(np.arange(pods), pods)}).with_columns(
        namespace=pl.format("team-{}", uid % 30),
        name=pl.format("{}-7d9f8c6b54-{}", app, uid),
        owner=pl.format("Deployment/{}", app),
        node=pl.lit(empty.nodes["name"]).gather(uid % nodes),
        **dict.fromkeys(("scheduled", "started", "ready"), start),
        **dict.fromkeys(("terminating", "ended"), start + RUNTIME),
        **dict.fromkeys(("priority", "restarts", "oom_kills"), 0),
        cpu_request=0.25,
        memory_request=2**30,
        phase=pl.lit("Failed"),
        reason=pl.when(preempted).then(pl.lit("Preempted")).otherwise(pl.lit("Deleted")),
        preempted_by=pl.when(preempted).then(pl.lit("team-0/urgent")),
        pending_seconds=float(WAIT),
    )
    events = rows.select(
        *("namespace", "name"),
        **dict.fromkeys(("time", "last_time"), "created"),
        kind=pl.lit("Pod"),
        reason=pl.lit("FailedScheduling"),
        count=1,
        message=pl.format(
            "0/{} nodes are available: {} Insufficient cpu.{}", nodes, uid, pl.lit(" More." * 30)
        ),
    )
    shares = ("cpu_requested", "cpu_used", "memory_requested", "memory_used")
    random = np.random.default_rng(0).random
    load = empty.node_load.with_columns(pl.Series(name, random(len(empty.node_load))) for name in shares)
    tables.sources |= {
        "pods": pl.concat([empty.pods, rows], how="diagonal_relaxed").lazy(),
        "events": events.lazy(),
        "node_load": load.lazy(),
    }
    empty.summary["counts"] |= {"pods": pods, "pods_by_reason": {"Preempted": pods // PREEMPTED_EVERY}}
    return ksim.Result(tables, empty.summary, lambda folder: folder.mkdir())


if __name__ == "__main__":
    ksim.report(result(5000, 1_000_000), out=sys.argv[1])
