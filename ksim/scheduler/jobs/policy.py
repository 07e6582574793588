"""The base of every job policy, and the cluster as it sees it."""

from collections.abc import Iterable

from ksim.cluster.size import Amounts
from ksim.scheduler.framework.interface import Plugin, retry_time
from ksim.scheduler.framework.nodes import Nodes
from ksim.scheduler.jobs.job import Job, Jobs, slots_of
from ksim.scheduler.jobs.plan import Plan
from ksim.scheduler.jobs.plan_trial import PlanTrial
from ksim.scheduler.jobs.table import JobTable


class JobCluster:
    """The cluster at the moment of one decision."""

    def __init__(self, table: JobTable, trial: PlanTrial, running: Jobs) -> None:
        self._table, self._trial, self._running = table, trial, running
        self.retry_at: float | None = None

    @property
    def now(self) -> float:
        return self._table.clock.now

    @property
    def nodes(self) -> Nodes:
        """The nodes, with what is free on each beside the running jobs."""
        self._trial.clear()
        return Plan.view_of(self._table, self._table.free.copy())

    @property
    def allocatable(self) -> Amounts:
        """Of all the nodes together."""
        snapshot = self._table.snapshot
        return Amounts(zip(snapshot.resources, snapshot.allocatable.sum(axis=1).tolist(), strict=True))

    def plan(self, keep: Iterable[Job]) -> Plan:
        """Return a plan that has only these running jobs, each where it is."""
        return Plan(self._table, self._trial, self._running.slots, slots_of(self._table, keep))

    def retry_in(self, seconds: float) -> None:
        """Be asked again after this long, in place of any time that an earlier call of `schedule` named."""
        self.retry_at = retry_time(self.now, seconds, self.retry_at)


class JobPolicy(Plugin):
    """Override `schedule`. It decides on whole jobs, whatever their priority."""

    def schedule(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        """Return a plan of the jobs that are to run. Both sequences are in order of arrival."""
        raise NotImplementedError("a job policy needs a `schedule` method")
