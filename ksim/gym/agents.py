"""The job policies that hand their choices to an agent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ksim.cluster.cache.peers import Mask
from ksim.gym.observation import Observation, Observer
from ksim.scheduler.framework.interface import PluginArgs
from ksim.scheduler.jobs.job import Job, Jobs
from ksim.scheduler.jobs.plan import Plan
from ksim.scheduler.jobs.policy import JobCluster, JobPolicy


class Question(NamedTuple):
    jobs: list[Job]
    """By action. The last action is to wait."""
    allowed: Mask
    """For each of those jobs."""
    may_wait: bool
    observation: Observation


class Agent(JobPolicy):
    """`schedule` cannot wait for an agent. So it leaves a question, and is called again with the answer."""

    class Args(PluginArgs):
        slots: int
        warm_up: float

    args: Args

    def __init__(self) -> None:
        self.observer = Observer(self.args.slots)
        self.question: Question | None = None
        self.answer: int | None = None
        self.pause: Callable[[], object] = bool
        """Stops the run at the end of this instant."""

    def schedule(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        asked, answer, self.question, self.answer = self.question, self.answer, None, None
        if cluster.now < self.args.warm_up:
            plan = cluster.plan(keep=running)
            plan.place_each(waiting)
            return plan
        if asked is None or answer is None:
            plan = self.look(waiting, running, cluster)
        else:
            plan = self.follow(
                asked.jobs[answer] if answer < len(asked.jobs) else None, waiting, running, cluster
            )
        if self.question is not None:
            self.pause()
        return plan

    def look(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        """Something has changed. Leave a question if there is a choice."""
        raise NotImplementedError

    def follow(self, chosen: Job | None, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        """Act on the answer, which is None for waiting, and leave the next question if there is one."""
        raise NotImplementedError


class AgentChoosesJobs(Agent):
    """Asks which job is to start, as long as some job fits."""

    def look(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        plan = cluster.plan(keep=running)
        self._ask(waiting, len(running), plan, cluster)
        return plan

    def follow(self, chosen: Job | None, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        plan = cluster.plan(keep=running)
        if chosen is not None and plan.place(chosen) and len(waiting) > 1:
            self._ask(waiting[~plan.has(waiting)], len(running) + 1, plan, cluster)
        return plan

    def _ask(self, waiting: Jobs, running: int, plan: Plan, cluster: JobCluster) -> None:
        if not waiting or not (fitting := plan.fitting(waiting)).any():
            return
        counts, slots = (len(waiting), running), self.args.slots
        if len(waiting) > slots:
            shown = np.sort((~fitting).argsort(kind="stable")[:slots])
            waiting, fitting = waiting[shown], fitting[shown]
        observation = self.observer.observe(waiting, cluster.now, plan, counts)
        # If it waited with nothing running, nothing might ever happen again.
        self.question = Question(list(waiting), fitting, running > 0, observation)


class AgentChoosesVictims(Agent):
    """Starts what fits, in order of arrival. For a new job that does not, it asks who is to make room."""

    def __init__(self) -> None:
        super().__init__()
        self._offered: set[Job] = set()
        self._arrival: Job | None = None
        self._victims: list[Job] = []

    def look(self, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        self._victims = []
        plan = cluster.plan(keep=running)
        if not waiting:
            return plan
        plan.place_each(waiting)
        return self._ask_for_next(plan, waiting, running, cluster)

    def follow(self, chosen: Job | None, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        arrival = self._arrival
        assert arrival is not None
        if chosen is not None:
            self._victims.append(chosen)
            plan = cluster.plan(keep=[job for job in running if job not in self._victims])
            if plan.place(arrival):
                # Those whose room it did not take go on, the last to be chosen first.
                for victim in reversed(self._victims):
                    plan.place(victim, victim.nodes)
                plan.place_each(waiting)
                self._victims = []
                return self._ask_for_next(plan, waiting, running, cluster)
            if self._ask(arrival, plan, waiting, running[plan.has(running)], cluster):
                return cluster.plan(keep=running)
        self._offered.add(arrival)
        return self.look(waiting, running, cluster)

    def _ask_for_next(self, plan: Plan, waiting: Jobs, running: Jobs, cluster: JobCluster) -> Plan:
        placed = plan.has(waiting)
        unstarted = list(
            waiting[~placed & np.isinf(waiting.started) & (waiting.submitted >= self.args.warm_up)]
        )
        self._offered.intersection_update(unstarted)
        if arrival := next((job for job in unstarted if job not in self._offered), None):
            self._ask(arrival, plan, waiting[~placed], running[plan.has(running)] + waiting[placed], cluster)
        return plan

    def _ask(self, arrival: Job, plan: Plan, waiting: Jobs, running: Jobs, cluster: JobCluster) -> bool:
        if not running:
            return False
        shown, counts = running[-self.args.slots :], (len(waiting), len(running))
        observation = self.observer.observe(shown, cluster.now, plan, counts, arrival)
        self._arrival = arrival
        self.question = Question(list(shown), np.ones(len(shown), np.bool_), True, observation)
        return True
