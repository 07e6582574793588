"""Times of which a run gives only a lower bound."""

import math
from collections.abc import Collection

import polars as pl

from ksim.api.scenario.metrics import Metric
from ksim.results.tables import Tables

CUT_SHORT = ("unfinished", "failed", "deleted")
"""The outcomes of jobs whose times are lower bounds."""

_FOR_EVER = 1e30
"""Stands for infinity, which would make a quantile NaN."""
_JOB_TIMES = ("completion_seconds", "slowdown", "bounded_slowdown", "queued_seconds")


def may_be_censored(metric: Metric) -> bool:
    if metric.column is None:
        return metric.name in ("makespan", "fairness")
    return metric.column in (*_JOB_TIMES, "pending_seconds") and metric.statistic != "count"


def worst_case(tables: Tables, outcomes: Collection[str], *, pods: bool = True) -> Tables:
    """Return the tables as if the jobs with these outcomes, and the pods that still wait, took for ever."""

    def endless(rows: pl.Expr, column: str) -> pl.Expr:
        return pl.when(rows).then(_FOR_EVER).otherwise(column).alias(column)

    times = [column for column in _JOB_TIMES if column in tables.columns("jobs")]
    changed = {
        "jobs": tables["jobs"].with_columns(
            endless(pl.col("outcome").is_in(outcomes), time) for time in times
        )
    }
    if pods:
        waiting = pl.col("scheduled").is_null() & pl.col("ended").is_null()
        changed["pods"] = tables["pods"].with_columns(endless(waiting, "pending_seconds"))
    return Tables({**tables.sources, **changed}, tables.end, tables.partial)


def is_endless(value: float) -> bool:
    """Whether a statistic of the worst case took in such a time."""
    return abs(value) > math.sqrt(_FOR_EVER)
