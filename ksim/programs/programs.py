"""Gives each pod its programs, and keeps the account of each job."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from math import inf

from ksim.api.curves import Curve
from ksim.api.quantity import CPU, MEMORY
from ksim.cluster.clock import FOREGROUND, Hold
from ksim.cluster.cluster import Cluster
from ksim.cluster.program import Conduct, Host, Load, Process, Shape
from ksim.cluster.records import SUCCEEDED, Health, Node, Pod, TopOwner, Work
from ksim.cluster.size import Container, Role, Size
from ksim.programs.attempt import Attempt, Ledger
from ksim.programs.gang import Gangs, Member
from ksim.programs.script import JOB_DEFAULT, Assumption, Lines, Scripts
from ksim.programs.steady import Steady
from ksim.programs.strays import Strays
from ksim.programs.task import Task

_SCRIPTS_KEPT = 4096


class Script:
    """The behaviours of the pods that share an owner, their matches and their containers' names."""

    __slots__ = ("at_start", "at_stop", "fixed", "launches", "lead", "lines", "steady", "top")

    def __init__(self, programs: "Programs", pod: Pod, lines: tuple[Lines, ...]) -> None:
        self.top, self.lines = pod.top, lines
        self.fixed = all(one.fixed for one in lines)
        self.at_start = [assumption for one in lines for assumption in one.at_start]
        self.at_stop = [assumption for one in lines for assumption in one.at_stop]
        """What was assumed, until it has borne on the run."""
        self.lead = None
        """The container that carries the job, unless the pod restarts for ever: the one that runs longest."""
        if pod.template.rules.spec.restart_policy != "Always":
            self.lead = max((one for one in lines if one.role is Role.APP), key=_typical_runtime)
        self.launches = [
            partial(programs.launch_lead, one)
            if one is self.lead
            else partial(programs.launch, one, self.lead)
            for one in lines
        ]
        self.steady = None
        if len(lines) == 1 and lines[0].exit_code is None:
            self.steady = Steady(programs, lines[0], leads=self.lead is not None)


def _typical_runtime(lines: Lines) -> float:
    runtime = lines.timed_by and lines.timed_by.runtime
    return runtime.at(0.5) if runtime else -1.0


def _first_request(container: Container, size: Size, resource: str) -> float:
    """Return what a share is of. App containers with no request split what the pod as a whole has left."""
    requests = container.requests if container.first_requests is None else container.first_requests
    if resource in requests or resource not in size.pod_requests or container.role is not Role.APP:
        return requests.get(resource, 0)
    running = [one for one in size.containers if one.role is not Role.INIT]
    left = size.pod_requests[resource] - sum(one.requests.get(resource, 0) for one in running)
    return max(left, 0) / sum(one.role is Role.APP and resource not in one.requests for one in running)


class Programs:
    """The `Repertoire` of the kubelets, and the `Progress` of the scheduler."""

    hand_over: Callable[[Pod], object]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, cluster.clock
        self._scripts = Scripts(cluster)
        self._known: dict[object, Script] = {}
        self.ledger = Ledger(cluster)
        self._gangs: Gangs | None = None
        self.strays: Strays | None = None
        self.attempts: dict[Pod, Attempt | Member] = {}
        """The latest of each pod, until the pod ends."""
        self._loads: dict[TopOwner, dict[Hashable, Load]] = {}
        self.expect = self.ledger.expect
        cluster.on.pod_created.append(self._on_created)
        cluster.on.pod_terminating.append(self._on_terminating)
        cluster.on.pod_ended.append(self._on_ended)
        cluster.on.node_health.append(self._on_health)

    # Behaviours

    def _script(self, pod: Pod) -> Script:
        rules = pod.template.rules
        script = rules.cache.get(self)
        if isinstance(script, Script) and script.top is pod.top:
            return script
        numbers = self._scripts.matching(pod)
        containers = tuple((one.name, one.role, one.fault) for one in pod.template.size.containers)
        key = (pod.top, pod.owner and pod.owner.kind, numbers, containers, rules.spec.restart_policy)
        script = self._known.get(key)
        if script is None:
            if len(self._known) >= _SCRIPTS_KEPT:
                self._known.clear()
            script = self._known[key] = Script(self, pod, tuple(self._scripts.lines(pod, numbers)))
            for lines in script.lines:
                if lines.load is not None:
                    self._share_of_load(pod, script, lines, lines.load)
                unknown = [
                    name for name, use in (("CPU", lines.cpu), ("memory", lines.memory)) if not use.known
                ]
                if unknown and lines.role is Role.APP:
                    self._cluster.assume(
                        f"Pods use all the {' and '.join(unknown)} that they request",
                        "ksim's default",
                        "usage: FILE, or behaviors: [{cpu: 40%, memory: 70%}]",
                        pod.top.label,
                    )
        rules.cache[self] = script
        return script

    def conducts(self, pod: Pod) -> Sequence[Conduct]:
        template = pod.template
        cached = template.cache.get(self)
        if isinstance(cached, tuple) and cached[0] is pod.top:
            conducts: Sequence[Conduct] = cached[1]
            return conducts
        script = self._script(pod)
        conducts = [self._conduct(pod, script, place) for place in range(len(script.lines))]
        if script.fixed:
            template.cache[self] = (pod.top, conducts)
        return conducts

    def _conduct(self, pod: Pod, script: Script, place: int) -> Conduct:
        size, index = pod.template.size, pod.index if pod.work is None else pod.work.index
        container, lines = size.containers[place], script.lines[place]
        memory = lines.memory.value.at(index)
        if lines.memory.share:
            memory *= _first_request(container, size, MEMORY)
        load, shape = None, lines.cpu.shape
        if lines.load is not None:
            load, cpu = self._share_of_load(pod, script, lines, lines.load)
            shape = load.shape
        else:
            cpu = lines.cpu.value.at(index)
            if lines.cpu.share:
                cpu *= _first_request(container, size, CPU)
        return Conduct(
            container,
            pod.template,
            (cpu, shape),
            (memory if lines.memory.shape else memory // 1, lines.memory.shape),
            load,
            lines.startup.at(index),
            lines.shutdown.at(index),
            script.launches[place],
            script.steady,
            container.fault if lines.startup.fixed == inf else None,
        )

    def _share_of_load(self, pod: Pod, script: Script, lines: Lines, number: Hashable) -> tuple[Load, float]:
        """Within a pod, a load is split by request. If there is none, the app containers split it evenly."""
        size = pod.template.size
        sharing = [pair for pair in zip(script.lines, size.containers, strict=True) if pair[0].load == number]
        parts = {one.name: _first_request(container, size, CPU) for one, container in sharing}
        requested = sum(parts.values())
        if not requested:
            parts = {one.name: one.role is Role.APP or len(sharing) == 1 for one, _ in sharing}
        loads = self._loads.setdefault(pod.top, {})
        if number not in loads:
            amount = lines.cpu.value.at(0) * (requested if lines.cpu.share else 1)
            curve = lines.cpu.shape.curve if lines.cpu.shape else Curve.flat(1.0)
            loads[number] = Load(pod.top, amount, Shape(CPU, curve, by_age=False), self._clock.now)
        return loads[number], loads[number].amount * parts[lines.name] / (sum(parts.values()) or 1)

    def knows_use(self, pod: Pod, resource: str) -> bool:
        return any(
            (lines.cpu if resource == CPU else lines.memory).known for lines in self._script(pod).lines
        )

    def loads(self, top: TopOwner) -> Collection[Load]:
        return self._loads.get(top, {}).values()

    # Runs

    def launch(self, lines: Lines, lead: Lines | None, pod: Pod, host: Host) -> Process | None:
        """Start a container that does not carry the job."""
        work = pod.work
        index = pod.index if work is None else work.index
        total, saved = lines.runtime.at(index), 0.0
        if work is not None and lines.role is Role.APP:
            if work.seconds is not None and (lead is None or lines.timed_by is lead.timed_by):
                total = work.seconds
            saved = min(work.saved, total)
        if total == inf:
            return None
        finite = lead is not None and lines.role is not Role.SIDECAR
        holds = finite or (lines.role is Role.INIT and not host.restarts)
        code, hold = 0, FOREGROUND if holds else Hold.BACKGROUND
        if lines.exit_code is not None:
            host, code = self.ledger.draw_exit(lines.name, lines.exit_code, pod, host)
        task = Task(self._clock, host, total, saved, lines.checkpoint, code, hold)
        if holds and not host.restarts and (finite or not pod.created):
            self.expect(pod, task.due)
        return task

    def launch_lead(self, lines: Lines, pod: Pod, host: Host) -> Process | None:
        work = pod.work
        gang = None if self._gangs is None else self._gangs.of(work)
        if work is None or work.closed is not None or (gang and gang.finishers):
            return self.launch(lines, lines, pod, host)
        if self.strays is not None and gang is None and not self.strays.takes_over(pod, work):
            return self.launch(lines, lines, pod, host)
        if host.restarts:
            self._settle(pod, work)
        attempt: Attempt | Member
        if gang is None:
            attempt = Attempt(self.ledger, lines, pod, work, host)
        else:
            attempt = gang.join(lines, pod, host)
        self.attempts[pod] = attempt
        return attempt

    # Work

    def _on_health(self, node: Node) -> None:
        self.strays = self.strays or Strays(self._cluster, self.attempts)
        self.strays.on_health(node)

    def _on_created(self, pod: Pod) -> None:
        if pod.ended is not None:
            return
        script = self._script(pod)
        if script.at_start and pod.created:
            self._say(script.at_start)
        work, lead = pod.work, script.lead
        if lead is not None and lead.timed_by is not None:
            if work is None:
                priority_class = pod.template.rules.priority_class
                pod.work = work = Work(pod.name, pod.top, pod.index, priority_class, pod.created)
            if work.seconds is None:
                work.seconds = lead.runtime.at(work.index)
                if lead.timed_by is JOB_DEFAULT:
                    self._cluster.warn(
                        "A Job has no `runtime`, so each of its pods takes 1m",
                        pod.top.label,
                        "Give it one under `behaviors`.",
                    )
        if work is not None and work.gang:
            self._gangs = self._gangs or Gangs(self._cluster, self.ledger)
            self._gangs.add(pod, work)

    def _on_terminating(self, pod: Pod) -> None:
        if pod.grace and pod.started is not None and pod.node is not None and pod.node.health is Health.UP:
            self._say(self._script(pod).at_stop)

    def _say(self, assumptions: list[Assumption]) -> None:
        while assumptions:
            self._cluster.assume(*assumptions.pop())

    def _on_ended(self, pod: Pod) -> None:
        work = pod.work
        if work is None:
            return
        if pod.steady_end is not None:
            pod.steady_end = None
            work.run_seconds += self._clock.now - (pod.started or 0.0)
            self._cluster.close_work(work, "succeeded")
            return
        # A pod that was given up while its node was cut off has been replaced, whatever became of it.
        counts = pod.phase == SUCCEEDED and (pod.terminating is None or work.awaited or not work.retried)
        if work.gang and self._gangs:
            counts = (counts or work.finished is not None) and self._gangs.has_finished(pod, work)
            self._gangs.remove(pod, work)
        if counts:
            self.attempts.pop(pod, None)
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
        attempt = self.attempts.pop(pod, None)
        if attempt is not None:
            attempt.stop(graceful=pod.node is not None and pod.node.health is Health.UP)
            self.ledger.charge(work, pod, self._clock.now - attempt.idle_since)

    # Progress

    def _attempt_of(self, pod: Pod) -> Attempt | Member | None:
        if pod.steady_end is not None:
            self.hand_over(pod)
        return self.attempts.get(pod)

    def unsaved(self, pod: Pod) -> float:
        attempt = self._attempt_of(pod)
        if attempt is None or attempt.host is None:
            return 0.0
        shutdown = max(max(one.shutdown, one.spec.pre_stop) for one in self.conducts(pod))
        return attempt.unsaved + min(shutdown, pod.template.rules.spec.termination_grace_period_seconds)

    def remaining(self, pod: Pod) -> float:
        if (attempt := self._attempt_of(pod)) is not None:
            return attempt.remaining
        work = pod.work
        return inf if work is None or work.seconds is None else work.seconds - work.saved
