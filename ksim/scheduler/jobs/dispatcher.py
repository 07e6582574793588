"""Asks the job policy, and carries out its plan."""

from collections import Counter
from collections.abc import Iterator

from ksim.api.errors import PluginError
from ksim.api.phrases import counted
from ksim.cluster.eviction import preempt, refusal_of
from ksim.cluster.protocols import Progress
from ksim.cluster.records import Node, Pod, Stuck, Subject
from ksim.engine.clock import Hold, Phase, Timer, Waker
from ksim.scheduler.framework.guarded import raised
from ksim.scheduler.jobs.job import Job, Jobs
from ksim.scheduler.jobs.kernels import NEEDS, RUNNING, TOO_LARGE, WAITING
from ksim.scheduler.jobs.plan import Plan
from ksim.scheduler.jobs.plan_trial import PlanTrial
from ksim.scheduler.jobs.policy import JobCluster, JobPolicy
from ksim.scheduler.jobs.table import LEAVES, JobTable
from ksim.scheduler.jobs.tracker import JobTracker
from ksim.scheduler.schedule_one import SchedulingCycle

_PAUSE = 1.0
_SHOWN = 80
_UNBOUND = "These do not bind a job policy"
_TOO_LARGE = "would not fit even if no other job ran, so the job policy does not see"


class Dispatcher:
    """Places the pods of jobs, in place of the scheduling queue. All other pods have their turn first."""

    def __init__(self, cycle: SchedulingCycle, progress: Progress, policy: JobPolicy) -> None:
        self._cycle, self._cluster, self.policy = cycle, cycle.cluster, policy
        self._name = type(policy).__name__
        self._waker = Waker(cycle.cluster.clock, Phase.SCHEDULER, self._run, self._describe)
        self._table = JobTable(cycle.cluster, cycle.fit)
        self._tracker = JobTracker(self._table, progress, self._waker)
        self.take = self._tracker.take
        self._retry: Timer | None = None
        cycle.cluster.on.stuck.append(self._stuck)
        cycle.cluster.on.notes.append(self._notes)
        given = cycle.cluster.scenario.spec.scheduler
        for name, value in (
            ("cycleTime", given.cycle_time),
            ("queueSort", given.queue_sort),
            ("guards", given.guards.immunity or given.guards.max_preemptions is not None),
        ):
            if value:
                cycle.cluster.warn(_UNBOUND, f"scheduler.{name}")

    def decide(self) -> None:
        """Ask the policy now, and carry out its plan."""
        self._tracker.changed = True
        self._dispatch()

    def _run(self) -> None:
        if self._cycle.queue.waker.awake:
            self._waker.wake()
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        tracker, table = self._tracker, self._table
        tracker.gather()
        arrived, tracker.arrived = tracker.arrived, []
        if tracker.changed:
            tracker.changed = False
            table.prepare(arrived)
            self._carry_out(self._ask())
        due, tracker.due = tracker.due, {}
        for job in due:
            if job in tracker.starting and not job.absent:
                self._try_to_start(job)
        for job in arrived:
            if not (job.placed_on or job.absent or job.last_numbers):
                message = f"The job policy {self._name} has not placed its job."
                for pod in job.members:
                    self._cluster.record(pod, "FailedScheduling", message)
                    self._cluster.mark_unschedulable(pod)

    def _ask(self) -> Plan:
        table, trial = self._table, PlanTrial(self._cycle, self._table)
        waiting, running = Jobs(table, table.slots(WAITING)), Jobs(table, table.slots(RUNNING))
        view = JobCluster(table, trial, running)
        try:
            plan: object = self.policy.schedule(waiting, running, view)
        except PluginError:
            raise
        except (Exception, SystemExit) as error:
            raise self._error(f"schedule {raised(error)}") from error
        finally:
            trial.clear()
        if not isinstance(plan, Plan):
            raise self._error(
                f"schedule returned {repr(plan)[:_SHOWN]}. Return a plan from cluster.plan(...)."
            )
        if plan.trial is not trial:
            raise self._error("schedule returned a plan from an earlier call. Make a new one each time.")
        if view.retry_at is not None:
            self._retry_at(view.retry_at, Hold.FOREGROUND if waiting or running else Hold.BACKGROUND)
        elif self._retry is not None and self._retry.pending and not (waiting or running):
            self._retry_at(self._retry.due, Hold.BACKGROUND)
        return plan

    def _retry_at(self, time: float, hold: Hold) -> None:
        if self._retry is not None:
            self._retry.cancel()
        self._retry = self._cluster.clock.at(time, self._tracker.ask, None, hold=hold)

    def _carry_out(self, plan: Plan) -> None:
        self._table.placed = plan.placed()
        for job in plan.left_out():
            self._stop(job, migrates=False)
        for job, nodes in plan.newcomers():
            if job.placed_on:
                if Counter(nodes) == Counter(job.placed_on):
                    continue
                self._stop(job, migrates=True)
            if job.last_numbers is None and len(job.members) == len(nodes):  # Stopping may have ended some.
                self._tracker.place(job, nodes)

    def _stop(self, job: Job, *, migrates: bool) -> None:
        if job in self._tracker.starting:
            self._tracker.withdraw(job)
            self._tracker.arrived.append(job)
            return
        pods = self._tracker.interrupt(job)
        message = f"Preempted by the job policy {self._name}{', to move it' if migrates else ''}"
        for pod in pods:
            self._cluster.record(pod, "Preempted", message)
            if refusal := refusal_of(self._cluster, pod):
                self._cluster.warn(_UNBOUND, str(refusal.budgets[0]))
        for work in preempt(self._cluster, pods, self._name, migrates=migrates):
            if not work.retried:
                matter = "The job policy stopped pods that nobody submits again, so their work is never done"
                self._cluster.warn(matter, work.top.label, "Make them Jobs, or arrivals with `resubmit`.")

    def _try_to_start(self, job: Job) -> None:
        tracker, table, cycle = self._tracker, self._table, self._cycle
        is_plain = table.is_plain(job)
        if self._has_room(job) if is_plain else self._passes_filters(job):
            tracker.end_starting(job)
            for pod, node in list(zip(job.members, job.placed_on, strict=True)):
                plugins = cycle.fit.plugins_for(pod)
                if not is_plain:  # Reserve may go by what PreFilter found.
                    cycle.fit.run_pre_filter_plugins(plugins, pod)
                cycle.assume_and_bind(plugins, pod, node, 0)
            return
        watched = job.placed_on if is_plain else table.in_flux
        if any(LEAVES in table.in_flux[node].values() for node in watched):
            if not is_plain:
                tracker.awaiting_any[job] = None
            return
        # Another pod took the room. If none did, a filter is fickle, and asking at once could go on for ever.
        clock, since = self._cluster.clock, tracker.starting[job]
        tracker.withdraw(job)
        clock.at(clock.now + _PAUSE * (since == clock.now), tracker.ask, None, hold=Hold.RETRY)

    def _has_room(self, job: Job) -> bool:
        free, needs = self._cluster.snapshot.free, self._table.lines[job.slot, NEEDS:].tolist()
        counts: dict[Node, int] = {}
        for node in job.placed_on:
            counts[node] = counts.get(node, 0) + 1
        for node, pods in counts.items():
            for need, left in zip(needs, free[:, node.row].tolist(), strict=False):
                if need and need * pods > left:
                    return False
        return True

    def _passes_filters(self, job: Job) -> bool:
        with PlanTrial(self._cycle, self._table) as trial:
            trial.ignore_nominations(self._table.nominated)
            return trial.all_fit(job.members, job.placed_on)

    def _error(self, fault: str) -> PluginError:
        return PluginError(f"Job policy {self._name}, at {self._cluster.clock.now:.12g}s: {fault}")

    def _describe(self) -> str:
        return f"the job policy {self._name}"

    def _stuck(self) -> Iterator[Stuck]:
        for state, why in (
            (TOO_LARGE, f"they {_TOO_LARGE} them"),
            (WAITING, "the job policy has not placed them"),
        ):
            if jobs := Jobs(self._table, self._table.slots(state)):
                yield Stuck(f"{counted(len(jobs), 'job')}, such as {jobs[0].name}", jobs[0].submitted, why)

    def _notes(self, subject: Subject) -> Iterator[str]:
        job = self._tracker.job_of.get(subject) if isinstance(subject, Pod) else None
        if job is not None and self._table.states[job.slot] == TOO_LARGE:
            yield f"Its job {_TOO_LARGE} it."
        elif job is not None:
            yield f"The job policy {self._name} decides when and where it runs."
