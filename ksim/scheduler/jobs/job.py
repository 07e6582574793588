"""Jobs as a policy sees them: one at a time, or many as columns."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ksim.cluster.cache.peers import Ints
from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import gpus_held
from ksim.cluster.records import Node, Pod, Work
from ksim.cluster.size import Amounts
from ksim.engine.draws import Floats
from ksim.scheduler.jobs.kernels import sort_again

SUBMITTED, PRIORITY, GPUS, STARTED = range(4)
REMAINING, RAN, EXPECTED = 4, 6, 8
"""These three move with time: each has its value at time 0, and then its change per second."""
_FEW = 64


class JobColumns:
    """The numbers of all open jobs, by slot. Slots go in order of arrival."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.clock = cluster, cluster.clock
        self.jobs: list[Job] = []
        self.numbers: Floats = np.zeros((EXPECTED + 2, _FEW))
        self.orders: dict[str, Ints] = {}
        """By purpose, the order in which slots were last sorted."""
        self.unestimated = False
        """Whether some job has no estimate, and that is yet to be said."""

    def set_trend(self, job: "Job", column: int, value: float, slope: float) -> None:
        self.numbers[column, job.slot] = value - slope * self.clock.now
        self.numbers[column + 1, job.slot] = slope

    def trends(self, column: int) -> Floats:
        if column == EXPECTED and self.unestimated:
            self.say_unestimated()
        values: Floats = self.numbers[column + 1, : len(self.jobs)] * self.clock.now
        values += self.numbers[column, : len(self.jobs)]
        return np.maximum(values, 0, out=values) if column == EXPECTED else values

    def say_unestimated(self) -> None:
        self.unestimated = False
        what = "A job with no estimate is expected to take just as long as it does"
        self.cluster.assume(what, "ksim's default", "a column `estimate` in the trace")

    def sort(self, slots: Ints, keys: Floats, purpose: str) -> Ints:
        """From one decision to the next, an order changes little."""
        ordered = np.empty(len(slots), np.int64)
        is_worth_it = purpose in self.orders and len(slots) >= _FEW
        if not (is_worth_it and sort_again.run(slots, keys, self.orders[purpose], len(self.jobs), ordered)):
            ordered = slots.take(keys.argsort(kind="stable"))
        self.orders[purpose] = ordered
        return ordered


class Job:
    """A pod or a gang with finite work. It is the same object through all its attempts."""

    __slots__ = ("absent", "columns", "last_numbers", "members", "placed_on", "slot", "work")

    def __init__(self, columns: JobColumns, work: Work, pods: list[Pod]) -> None:
        self.columns, self.slot = columns, len(columns.jobs)
        self.work = work
        """Of a PodGroup's, the longest."""
        self.members = pods
        self.absent: list[int] = []
        """The members that only stand in for pods that are yet to be made again."""
        self.placed_on: list[Node] = []
        self.last_numbers: list[float] | None = None
        """Set when it ends, and gives up its slot."""

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    @property
    def name(self) -> str:
        return self.work.name

    @property
    def user(self) -> str:
        """As the trace names it, or else its namespace."""
        return self.work.user or self.work.top.namespace

    @property
    def submitted(self) -> float:
        return self.work.submitted

    @property
    def priority(self) -> int:
        return self.members[0].priority

    @property
    def pods(self) -> list[Pod]:
        return list(self.members)

    @property
    def requests(self) -> Amounts:
        """Of all its pods together."""
        total = Amounts()
        for pod in self.members:
            for resource, amount in pod.requests.items():
                total[resource] += amount
        return total

    @property
    def gpus(self) -> float:
        return sum(gpus_held(pod.template.size) for pod in self.members)

    @property
    def nodes(self) -> list[str]:
        """The node of each pod, or none while it waits."""
        return [node.name for node in self.placed_on]

    @property
    def started(self) -> float:
        """When it was first placed, or infinity."""
        return self._numbers()[STARTED]

    @property
    def preemptions(self) -> int:
        return self.work.preemptions

    @property
    def migrations(self) -> int:
        return self.work.migrations

    @property
    def run_seconds(self) -> float:
        return self._trend(RAN)

    @property
    def attained(self) -> float:
        """The service attained: `run_seconds` times its GPUs, or times 1 if it has none."""
        return self._trend(RAN) * (self.gpus or 1)

    @property
    def estimate(self) -> float | None:
        """How long its user said that it would take."""
        return self.work.estimate

    @property
    def expected_remaining(self) -> float:
        """What is left of its estimate, or without one, of its true runtime."""
        if self.columns.unestimated:
            self.columns.say_unestimated()
        return max(self._trend(EXPECTED), 0.0)

    @property
    def oracle_remaining(self) -> float:
        """The seconds of work left. No real scheduler knows this."""
        return self._trend(REMAINING)

    def _numbers(self) -> list[float]:
        return self.last_numbers or self.columns.numbers[:, self.slot].tolist()

    def _trend(self, column: int) -> float:
        numbers = self._numbers()
        return numbers[column + 1] * self.columns.clock.now + numbers[column]


class Jobs(Sequence[Job]):
    """A sequence of jobs that also gives their numbers as arrays. It holds for one call of `schedule`."""

    __slots__ = ("_columns", "_jobs", "slots")

    def __init__(self, columns: JobColumns, slots: Ints) -> None:
        self._columns, self._jobs, self.slots = columns, columns.jobs, slots

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Job]:
        return map(self._jobs.__getitem__, self.slots.tolist())

    def __repr__(self) -> str:
        return repr(list(self))

    @overload
    def __getitem__(self, index: int) -> Job: ...
    @overload
    def __getitem__(self, index: "slice | np.ndarray[Any, Any]") -> "Jobs": ...
    def __getitem__(self, index: Any) -> "Job | Jobs":
        """A slice, a mask or an array of positions gives `Jobs`."""
        slots = self.slots[index]
        if slots.ndim:
            return Jobs(self._columns, np.ascontiguousarray(slots))
        job: Job = self._jobs[slots]
        return job

    def __contains__(self, job: object) -> bool:
        return isinstance(job, Job) and job.last_numbers is None and job.slot in self.slots

    def __add__(self, other: Sequence[Job]) -> "Jobs":
        return Jobs(self._columns, np.concatenate((self.slots, slots_of(self._columns, other))))

    def __radd__(self, other: Sequence[Job]) -> "Jobs":
        return Jobs(self._columns, slots_of(self._columns, other)) + self

    def sorted_by(self, *keys: ArrayLike) -> "Jobs":
        """Return them by the first of these columns, then by the next. Ties keep their order."""
        arrays = [np.ascontiguousarray(key, np.float64) for key in keys]
        if not arrays or any(array.shape != self.slots.shape for array in arrays):
            raise ValueError(f"sorted_by takes arrays with one number for each of the {len(self)} jobs")
        if len(arrays) > 1:
            return self[np.lexsort(arrays[::-1])]
        return Jobs(self._columns, self._columns.sort(self.slots, arrays[0], "policy"))

    @property
    def submitted(self) -> Floats:
        return self._column(SUBMITTED)

    @property
    def priority(self) -> Floats:
        return self._column(PRIORITY)

    @property
    def gpus(self) -> Floats:
        return self._column(GPUS)

    @property
    def started(self) -> Floats:
        return self._column(STARTED)

    @property
    def run_seconds(self) -> Floats:
        return self._columns.trends(RAN).take(self.slots)

    @property
    def attained(self) -> Floats:
        gpus = self.gpus
        return self.run_seconds * np.where(gpus, gpus, 1)

    @property
    def estimate(self) -> Floats:
        return np.array([math.nan if job.estimate is None else job.estimate for job in self])

    @property
    def expected_remaining(self) -> Floats:
        return self._columns.trends(EXPECTED).take(self.slots)

    @property
    def oracle_remaining(self) -> Floats:
        return self._columns.trends(REMAINING).take(self.slots)

    def _column(self, column: int) -> Floats:
        values: Floats = self._columns.numbers[column].take(self.slots)
        return values

    def belongs_to(self, columns: JobColumns) -> bool:
        return self._jobs is columns.jobs


def slot_of(columns: JobColumns, job: object) -> int:
    if not isinstance(job, Job) or job.columns is not columns:
        raise ValueError(f"{job!r} is not one of the jobs in `waiting` and `running`")
    if job.last_numbers is not None:
        raise ValueError(f"the job {job.name} has ended")
    return job.slot


def slots_of(columns: JobColumns, jobs: Any) -> Ints:
    if isinstance(jobs, Jobs) and jobs.belongs_to(columns):
        return jobs.slots
    return np.array([slot_of(columns, job) for job in jobs], np.int64)
