"""What an agent sees."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ksim.api.values.quantity import CPU, GPU
from ksim.scheduler.jobs.job import Job, Jobs
from ksim.scheduler.jobs.plan import Plan

Observation = dict[str, NDArray[Any]]

JOB_FEATURES = ("pods", "cores", "gpus", "priority", "age", "run_seconds", "expected_remaining")
CLUSTER_FEATURES = ("free_cores", "free_gpus", "waiting", "running")
_LIMIT = 64.0
"""No amount or time comes near its sinh."""


def space_of(slots: int) -> spaces.Space[Any]:
    def box(*shape: int) -> spaces.Box:
        return spaces.Box(-_LIMIT, _LIMIT, shape)

    return spaces.Dict(
        jobs=box(slots, len(JOB_FEATURES)),
        arrival=box(len(JOB_FEATURES)),
        cluster=box(len(CLUSTER_FEATURES)),
        action_mask=spaces.MultiBinary(slots + 1),
    )


def blank(slots: int) -> Observation:
    """Return that of a run with nothing left to choose, but for the mask."""
    rows = np.zeros((slots + 2, len(JOB_FEATURES)), np.float32)
    return {"jobs": rows[:-2], "arrival": rows[-2], "cluster": rows[-1, :4]}


class Observer:
    """Every number is the inverse hyperbolic sine of the quantity: like a logarithm, but 0 stays 0."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._sizes: dict[Job, tuple[float, ...]] = {}
        """The features that never change, of the jobs that were last shown."""

    def observe(
        self, shown: Jobs, now: float, plan: Plan, counts: tuple[int, int], arrival: Job | None = None
    ) -> Observation:
        """Return all but the mask. `counts` are those of the waiting and the running jobs."""
        jobs, known = shown if arrival is None else shown + (arrival,), self._sizes  # noqa: RUF005 - stays Jobs
        self._sizes = {job: known.get(job) or _size_of(job) for job in jobs}
        count, free = len(jobs), plan.nodes.free
        rows = np.zeros((self._slots + 2, len(JOB_FEATURES)), np.float32)
        rows[:count, :4] = list(self._sizes.values())
        rows[:count, 4] = now - jobs.submitted
        rows[:count, 5] = jobs.run_seconds
        rows[:count, 6] = jobs.expected_remaining
        rows[-1, :4] = free[CPU].sum() / 1000, free[GPU].sum(), *counts
        if arrival is not None:
            rows[count - 1], rows[-2] = 0, rows[count - 1].copy()
        np.arcsinh(rows, out=rows)
        return {"jobs": rows[:-2], "arrival": rows[-2], "cluster": rows[-1, :4]}


def _size_of(job: Job) -> tuple[float, ...]:
    return len(job.pods), job.requests[CPU] / 1000, job.gpus, job.priority
