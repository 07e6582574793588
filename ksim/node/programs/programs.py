"""Gives each pod its programs, starts them, and keeps the account of each job."""

from collections.abc import Callable, Collection, Hashable
from math import inf

from ksim.api.values.curves import Curve
from ksim.api.values.quantity import CPU
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import SUCCEEDED, Health, Node, Pod, TopOwner, Work
from ksim.cluster.size import Role
from ksim.engine.clock import FOREGROUND, Hold
from ksim.node.programs.attempt import Attempt, Ledger
from ksim.node.programs.behaviors import Assumption, Behaviors, ContainerBehavior, PodBehavior
from ksim.node.programs.gang import Gangs, Member
from ksim.node.programs.partitioned import PartitionedPods
from ksim.node.programs.program import PodProgram, parts_of_load
from ksim.node.programs.task import Host, Process, Task
from ksim.node.programs.values import Load

_BEHAVIORS_KEPT = 4096


class Programs:
    """All the programs of a run. It is the scheduler's `Progress`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._behaviors = Behaviors(cluster)
        self._resolved: dict[object, PodBehavior] = {}
        self.ledger = Ledger(cluster)
        self._gangs: Gangs | None = None
        self._partitioned: PartitionedPods | None = None
        self._attempts: dict[Pod, Attempt | Member] = {}
        """The latest of each pod, until the pod ends."""
        self._cut_off: dict[Pod, None] = {}
        """Their attempt stopped while their node was down, so they end late with no shutdown."""
        self._loads: dict[TopOwner, dict[Hashable, Load]] = {}
        self.on_first_load: Callable[[], object] | None = None
        cluster.on.pod_created.append(self._on_created)
        cluster.on.pod_terminating.append(self._on_terminating)
        cluster.on.pod_ended.append(self._on_ended)
        cluster.on.node_health.append(self._on_health)

    # Behaviours

    def behavior(self, pod: Pod) -> PodBehavior:
        rules = pod.template.rules
        behavior = rules.cache.get(self)
        if isinstance(behavior, PodBehavior) and behavior.top is pod.top:
            return behavior
        numbers = self._behaviors.matching(pod)
        containers = tuple(
            (spec.name, spec.role, spec.fault, spec.probes) for spec in pod.template.size.containers
        )
        key = (pod.top, pod.owner and pod.owner.kind, numbers, containers, rules.spec.restart_policy)
        behavior = self._resolved.get(key)
        if behavior is None:
            if len(self._resolved) >= _BEHAVIORS_KEPT:
                self._resolved.clear()
            behavior = self._resolved[key] = self._behaviors.resolve(pod, numbers)
            for container in behavior.containers:
                if container.load is not None:
                    self._share_of_load(pod, behavior, container)
        rules.cache[self] = behavior
        return behavior

    def of(self, pod: Pod) -> PodProgram:
        template = pod.template
        program = template.cache.get(self)
        if isinstance(program, PodProgram) and program.behavior.top is pod.top:
            return program
        index = pod.index if pod.work is None else pod.work.index
        program = PodProgram(self.behavior(pod), template, index, self._behaviors.demands.horizon)
        for container in program.loaded:
            container.load, container.cpu = self._share_of_load(pod, program.behavior, container.behavior)
            container.cpu_curve = container.load
        if program.shareable:
            template.cache[self] = program
        return program

    def _share_of_load(
        self, pod: Pod, behavior: PodBehavior, container: ContainerBehavior
    ) -> tuple[Load, float]:
        parts, requested = parts_of_load(behavior, pod.template.size, container.load)
        if not self._loads and self.on_first_load is not None:
            self.on_first_load()
        loads, demand = self._loads.setdefault(pod.top, {}), container.cpu
        if container.load not in loads:
            amount = demand.value.at(0) * (requested if demand.share else 1)
            curve = demand.curve.curve if demand.curve else Curve.flat(1.0)
            loads[container.load] = Load(CPU, curve, amount, self._clock.now)
        load = loads[container.load]
        return load, load.amount * parts[container.name]

    def loads(self, top: TopOwner) -> Collection[Load]:
        """Return what is wanted of an owner as a whole."""
        return self._loads.get(top, {}).values()

    # Runs

    def launch(self, behavior: ContainerBehavior, pod: Pod, host: Host) -> Process | None:
        """Start a container that does not carry the job. Return None if it runs for ever."""
        work, lead, role = pod.work, self.behavior(pod).lead, behavior.role
        total, saved = behavior.runtime.at(pod.index if work is None else work.index), 0.0
        if work is not None and role is Role.APP:
            if work.seconds is not None and (lead is None or behavior.timed_by is lead.timed_by):
                total = work.seconds
            saved = min(work.saved, total)
        if total == inf:
            return None
        finite = lead is not None and role is not Role.SIDECAR
        holds = finite or (role is Role.INIT and not host.restarts)
        host, code = (host, 0) if behavior.exit_codes is None else self.ledger.draw_exit(behavior, pod, host)
        task = Task(
            self._clock,
            host,
            total,
            saved,
            behavior.checkpoint,
            code,
            FOREGROUND if holds else Hold.BACKGROUND,
        )
        if behavior.speed is not None and pod.node is not None:
            task.set_speed(behavior.speed.on([pod.node.labels]))
        if holds and not host.restarts and (finite or not pod.created):
            self.ledger.expect(pod, task.due)
        return task

    def launch_lead(self, behavior: ContainerBehavior, pod: Pod, host: Host) -> Process | None:
        """Start the container that carries the job."""
        work = pod.work
        gang = None if self._gangs is None else self._gangs.of(work)
        if work is None or work.closed is not None or (gang and gang.finishers):
            return self.launch(behavior, pod, host)
        if self._partitioned is not None and gang is None and not self._partitioned.takes_over(pod, work):
            return self.launch(behavior, pod, host)
        if host.restarts:
            self._settle(pod, work)
        attempt: Attempt | Member
        attempt = (
            Attempt(self.ledger, behavior, pod, work, host)
            if gang is None
            else gang.join(behavior, pod, host)
        )
        self._attempts[pod] = attempt
        return attempt

    # Work

    def _on_health(self, node: Node) -> None:
        self._partitioned = self._partitioned or PartitionedPods(self._cluster, self._attempts)
        self._partitioned.on_health(node)
        for pod in node.pods if node.health is Health.UP else ():
            if pod in self._attempts and self._attempts[pod].host is None:
                self._cut_off[pod] = None

    def _on_created(self, pod: Pod) -> None:
        if pod.ended is not None:
            return
        behavior = self.behavior(pod)
        if behavior.assumed_at_start and pod.created:
            self._say(behavior.assumed_at_start)
        work, lead = pod.work, behavior.lead
        if lead is not None and lead.timed_by is not None:
            if work is None:
                priority_class = pod.template.rules.priority_class
                pod.work = work = Work(pod.name, pod.top, pod.index, priority_class, pod.created)
            if work.seconds is None:
                work.seconds = lead.runtime.at(work.index)
                if pod.started is not None and pod.start_time is not None and -pod.start_time < work.seconds:
                    work.seconds += pod.start_time  # A dump shows it under way.
        if work is not None:
            work.size = pod.template.size
            if work.gang:
                self._gangs = self._gangs or Gangs(self._cluster, self.ledger)
                self._gangs.add(pod, work)

    def _on_terminating(self, pod: Pod) -> None:
        if pod.grace and pod.started is not None and pod.node is not None and pod.node.health is Health.UP:
            self._say(self.behavior(pod).assumed_at_stop)

    def _say(self, assumptions: list[Assumption]) -> None:
        while assumptions:
            self._cluster.assume(*assumptions.pop())

    def _on_ended(self, pod: Pod) -> None:
        work = pod.work
        if work is None:
            return
        # A pod that was given up while its node was cut off has been replaced, whatever became of it.
        counts = pod.phase == SUCCEEDED and (pod.terminating is None or work.awaited or not work.retried)
        if work.gang and self._gangs:
            counts = (counts or work.finished is not None) and self._gangs.has_finished(pod, work)
            self._gangs.remove(pod, work)
        if counts:
            self._attempts.pop(pod, None)
            self._cut_off.pop(pod, None)
            self._cluster.close_work(work, "succeeded")
        else:
            self._settle(pod, work)
            if not (work.retried or work.members):
                self._cluster.close_work(work, "failed" if pod.terminating is None else "deleted")
            elif work.closed is None:
                self._cluster.submit(work)  # It outlives its pod, which may have been bare at first.
        if self.ledger.exits and work.closed is not None:
            self.ledger.exits.pop(work, None)

    def _settle(self, pod: Pod, work: Work) -> None:
        """Charge for the time that the pod has been held since its work stopped."""
        attempt = self._attempts.pop(pod, None)
        if attempt is not None:
            reachable = pod.node is not None and pod.node.health is Health.UP
            attempt.stop(graceful=reachable)
            if reachable and pod not in self._cut_off and work.attempts and attempt.started <= work.stopped:
                work.stopped = self._clock.now  # Its shutdown was no time in the queue.
            self._cut_off.pop(pod, None)
            self.ledger.charge(work, pod, self._clock.now - attempt.idle_since)

    # Progress

    def unsaved(self, pod: Pod) -> float:
        attempt = self._attempts.get(pod)
        if attempt is None or attempt.host is None or pod.work is None:
            return 0.0
        pairs, index = (
            zip(self.behavior(pod).containers, pod.template.size.containers, strict=True),
            pod.work.index,
        )
        shutdown = max(max(container.shutdown.at(index), spec.pre_stop) for container, spec in pairs)
        return attempt.unsaved + min(shutdown, pod.template.rules.spec.termination_grace_period_seconds)

    def remaining(self, pod: Pod) -> float:
        if (attempt := self._attempts.get(pod)) is not None:
            return attempt.remaining
        work = pod.work
        return inf if work is None or work.seconds is None else work.seconds - work.saved
