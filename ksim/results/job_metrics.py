"""The metrics of a set of jobs as a whole."""

import polars as pl

from ksim.api.values.quantity import CPU, GPU
from ksim.results.censoring import is_endless
from ksim.results.columns import collect
from ksim.results.statistics import Window, over_time
from ksim.results.tables import Tables

_TIMED = pl.col("completion_seconds").is_not_null()
_END = pl.col("submitted") + pl.col("completion_seconds")


def makespan(jobs: pl.LazyFrame, _: Tables) -> float | None:
    """From the first submission to the last completion."""
    span: float | None = collect(jobs.filter(_TIMED).select(_END.max() - pl.col("submitted").min())).item()
    return span and round(span, 6)


def goodput(jobs: pl.LazyFrame, tables: Tables) -> float | None:
    """The share of the cluster's GPU time that went into finished work. Without GPU jobs, of CPU time."""
    if "work_gpu_seconds" not in tables.columns("jobs"):
        return None
    done = pl.col("finished").is_not_null()
    start, end, gpus, gpu_work, cpu_work = collect(
        jobs.filter(pl.col("outcome") != "unschedulable").select(
            pl.col("submitted").min(),
            pl.col("finished").fill_null(tables.end).max(),
            gpus=(pl.col("work_gpu_seconds") > 0).any(),
            gpu_work=pl.col("work_gpu_seconds").filter(done).sum(),
            cpu_work=pl.col("work_cpu_seconds").filter(done).sum(),
        )
    ).row(0)
    room = None if start is None else tables.series(f"{GPU if gpus else CPU}_allocatable")
    offered = room and over_time(room, Window(start, end), tables.end, ["sum"])["sum"]
    return round((gpu_work if gpus else cpu_work) / offered, 9) if offered else None


def fairness(jobs: pl.LazyFrame, tables: Tables) -> float | None:
    """Jain's index of the users' mean bounded slowdowns. As for a job policy, a namespace stands in."""
    if "user" not in tables.columns("jobs"):
        return None
    rows = jobs.select(pl.coalesce("user", "namespace"), "bounded_slowdown").drop_nulls()
    means = collect(rows.group_by("user").mean())["bounded_slowdown"].to_numpy()
    if len(means) < 2 or is_endless(means.max()):
        return None
    return round(float(means.sum() ** 2 / (len(means) * (means**2).sum())), 9)


OF_ALL_JOBS = {measure.__name__: measure for measure in (makespan, goodput, fairness)}
