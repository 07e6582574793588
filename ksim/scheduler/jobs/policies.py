"""The built-in job policies. They use only what a user's policy can."""

from collections import defaultdict, deque
from heapq import heapify, heappop, heapreplace

import numpy as np

from ksim.api.values.units import Period
from ksim.cluster.size import Amounts
from ksim.scheduler.framework.interface import PluginArgs
from ksim.scheduler.jobs.job import Job, Jobs
from ksim.scheduler.jobs.plan import Plan
from ksim.scheduler.jobs.policy import JobCluster, JobPolicy

_ROUNDING = 1e-3


class FCFS(JobPolicy):
    """First come, first served. The first job that does not fit holds up all behind it."""

    backfills = False

    def order(self, waiting: Jobs) -> Jobs:
        return waiting

    def schedule(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        plan, queue = cluster.plan(keep=running), self.order(waiting)
        head = plan.place_until_blocked(queue)
        if head is not None and self.backfills:
            plan.reserve(head)
            plan.place_each(queue)
        return plan


class SJF(FCFS):
    """Shortest job first, by its user's estimate. Its head blocks too."""

    def order(self, waiting: Jobs) -> Jobs:
        return waiting.sorted_by(waiting.expected_remaining)


class EASY(FCFS):
    """FCFS with EASY backfilling (Lifka, JSSPP 1995): a job may go ahead if it does not delay the head."""

    backfills = True


class EasySJF(SJF):
    """SJF with EASY backfilling, shortest first."""

    backfills = True


class SRTF(JobPolicy):
    """An oracle: runs the jobs with the least work left that fit, and preempts the rest."""

    def schedule(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        plan, jobs = cluster.plan(keep=[]), running + waiting
        plan.place_each(jobs.sorted_by(jobs.oracle_remaining))
        return plan


class Tiresias(JobPolicy):
    """Tiresias-L (Gu et al., NSDI 2019): queues by the service attained, each in the order of first start."""

    class Args(PluginArgs):
        thresholds: tuple[Period, ...] = (3250.0, 7200.0)
        """The GPU time at which a job drops to the next queue."""

    args: Args

    def schedule(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        plan, jobs, limits = cluster.plan(keep=[]), running + waiting, np.sort(self.args.thresholds)
        attained = jobs.attained
        queues = limits.searchsorted(attained + _ROUNDING)
        is_waiting = np.arange(len(jobs)) >= len(running)
        plan.place_each(jobs.sorted_by(queues, is_waiting, jobs.started))
        falling = plan.has(jobs) & (queues < len(limits))
        if falling.any():
            gpus = jobs.gpus[falling]
            cluster.retry_in(((limits[queues[falling]] - attained[falling]) / np.where(gpus, gpus, 1)).min())
        return plan


class DRF(JobPolicy):
    """Dominant resource fairness (Ghodsi et al., NSDI 2011). It preempts nothing.

    The user whose largest share of any resource is smallest starts their oldest job that fits.
    """

    def schedule(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        plan, whole = cluster.plan(keep=running), cluster.allocatable
        queues: dict[str, deque[Job]] = defaultdict(deque)
        for job in waiting[plan.fitting(waiting)]:
            queues[job.user].append(job)
        held: dict[str, Amounts] = defaultdict(Amounts)

        def add(job: Job) -> None:
            for resource, amount in job.requests.items():
                held[job.user][resource] += amount

        def turn(user: str) -> tuple[float, float, str]:
            shares = (amount / max(whole[resource], 1) for resource, amount in held[user].items())
            return max(shares, default=0.0), queues[user][0].submitted, user

        for job in running if len(queues) > 1 else ():
            if job.user in queues:
                add(job)
        heapify(turns := [turn(user) for user in queues])
        while turns:
            user = turns[0][2]
            if plan.place(job := queues[user].popleft()):
                add(job)
            heapreplace(turns, turn(user)) if queues[user] else heappop(turns)
        return plan


JOB_POLICIES = {policy.__name__: policy for policy in (FCFS, SJF, EASY, EasySJF, SRTF, Tiresias, DRF)}
