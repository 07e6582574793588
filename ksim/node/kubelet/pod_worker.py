"""One pod on its node: the truth about it, and the report that the control plane gets."""

from collections.abc import Sequence
from math import inf

from ksim.cluster.records import FAILED, PENDING, RUNNING, SUCCEEDED, Pod
from ksim.cluster.size import Role, Size
from ksim.engine.clock import Phase, Timer
from ksim.node.kernel.cgroup import ContainerCgroup, PodCgroup
from ksim.node.kubelet.container import KILLED, TERMINATED, Container
from ksim.node.kubelet.images import Pull
from ksim.node.kubelet.machine import Machine
from ksim.node.programs.program import PodProgram

_APP, _INIT, _SIDECAR = Role.APP, Role.INIT, Role.SIDECAR
_REJECTION_TAKES = 1.0


class PodWorker(PodCgroup):
    """Every pod lives through one of these, from admission to its end."""

    __slots__ = (
        "answers_from",
        "apps_left",
        "deadline",
        "disruption",
        "index",
        "machine",
        "outcome",
        "phase",
        "pulled",
        "reason",
        "restarts",
        "stopping_since",
        "timer",
        "unready",
        "unresponsive",
    )

    containers: Sequence[Container]
    stopping_since: float

    def __init__(self, machine: Machine, pod: Pod, program: PodProgram) -> None:
        self.machine, self.pod, self.program, self.size = machine, pod, program, pod.template.size
        self.index = pod.index if pod.work is None else pod.work.index
        self.phase = PENDING
        self.outcome: str | None = None
        """The phase that it ends in, once that is decided."""
        self.reason: str | None = None
        self.disruption: str | None = None
        self.deadline = inf
        """Once it is stopping, when whatever still runs is killed."""
        self.holds_room = False
        self.restarts = pod.restarts
        self.timer: Timer | None = None
        self.pulled = 0
        """How many of its images are there."""
        self.unresponsive = machine.cluster.is_unresponsive(pod) if machine.cluster.unresponsive else False
        self.answers_from = 0.0
        self.apps_left, self.unready = program.apps, program.to_be_ready
        self.cpu_peak, self.over_cpu_limit = program.cpu_peak, program.over_cpu_limit
        self.throttled_since = None
        self.containers = containers = []
        for container in program.containers:
            containers.append(Container(self, container))

    @property
    def grace(self) -> float:
        return self.pod.template.rules.spec.termination_grace_period_seconds

    def record(self, reason: str, message: str) -> None:
        if self.machine.connected:
            self.machine.cluster.record(self.pod, reason, message)

    def note_use(self) -> None:
        """One of its containers has started or stopped."""
        machine = self.machine
        if machine.cgroup.watchful:
            machine.cgroup.wake(self)
        if self.program.writes:
            machine.on_write()
        for watch in machine.use_watchers:
            watch(self.pod)

    def take_room(self) -> bool:
        """Count it on its node. Return False if the node may lack something that it requests."""
        machine, size, self.holds_room = self.machine, self.size, True
        machine.cgroup.add(self)
        machine.free_pods = pods = machine.free_pods - 1
        machine.free_cpu = cpu = machine.free_cpu - size.cpu
        machine.free_memory = memory = machine.free_memory - size.memory
        return (not size.unusual or machine.count_others(size, 1)) and pods >= 0 and cpu >= 0 and memory >= 0

    def release_room(self) -> None:
        machine, size, self.holds_room = self.machine, self.size, False
        machine.cgroup.remove(self)
        machine.free_pods += 1
        machine.free_cpu += size.cpu
        machine.free_memory += size.memory
        if size.unusual:
            machine.count_others(size, -1)

    # Starting

    def start(self) -> None:
        pod, clock = self.pod, self.machine.clock
        if pod.start_time is None:
            pod.start_time = clock.now
        seconds = pod.template.rules.spec.active_deadline_seconds
        if seconds is not None:
            self.timer = clock.at(
                pod.start_time + seconds, PodWorker._exceed_deadline, self, Phase.CONTROLLERS
            )
            self.machine.programs.ledger.expect(pod, pod.start_time + seconds)
        self.sync_pod()

    def resume(self) -> None:
        """Take over a pod that a dump shows as running."""
        pod, self.pulled = self.pod, len(self.size.containers)
        for container in self.containers:
            container.passed = container.begun = container.program.role is _INIT
            if not (container.begun or container.cannot_start()):
                container.start(ready=pod.ready)
                container.passed = True
        if self.machine.images:
            self.machine.images.assume_present(pod.template.rules)
        self.start()
        if pod.terminating is not None:
            self.stop(pod.grace, since=pod.terminating)

    def sync_pod(self) -> None:
        """Start, in order, whatever may start now. An init container or a pull holds back the rest."""
        machine = self.machine
        if not self.holds_room or self.pod.start_time is None:
            return
        if self.outcome is None and machine.powered and not self.pod.unattached:
            all_begun = True
            for container in self.containers:
                program = container.program
                if not container.begun:
                    pull = self._pull(container) if machine.images or program.behavior.fault else Pull.DONE
                    if pull is Pull.DONE:
                        container.start()
                    elif pull is Pull.WAITING or program.role is not _APP or self.pulled < program.place:
                        break
                    else:
                        all_begun, self.pulled = False, max(self.pulled, program.place + 1)
                if not container.passed and program.role is not _APP:
                    break
            else:
                self.phase = RUNNING if all_begun else self.phase
        self.report()

    def _pull(self, container: Container) -> Pull:
        """See to its image, and first to those of the init containers before it that take no time."""
        images, rules, place = self.machine.images, self.pod.template.rules, container.program.place
        if container.cannot_start():
            self.pulled = max(self.pulled, place)
            return Pull.FAILED
        for at in range(min(self.pulled, place), place + 1) if images else ():
            assert images is not None
            pull = images.ensure(rules, at, self.sync_pod)
            if pull is Pull.FAILED:
                container.fail_pull(rules.images[at])
            elif pull is Pull.NEVER and not container.trouble:
                container.trouble = "is in ErrImageNeverPull"
                message = f'Container image "{rules.images[at]}" is not present with pull policy of Never'
                self.record("ErrImageNeverPull", message)
            if pull is not Pull.DONE:
                return pull
            self.pulled = max(self.pulled, at + 1)
        return Pull.DONE

    def reject(self, reason: str, message: str) -> None:
        self.release_room()
        self.outcome, self.reason = FAILED, reason
        self.record(reason, message)
        clock = self.machine.clock
        self.timer = clock.at(clock.now + _REJECTION_TAKES, PodWorker._kill_containers, self, Phase.KUBELET)

    # Changes

    def note_responsiveness(self) -> None:
        """An event has made its programs stop answering, or answer again."""
        before, self.unresponsive = self.unresponsive, self.machine.cluster.is_unresponsive(self.pod)
        if self.unresponsive is not before and self.outcome is None:
            for container in self.containers:
                container.note_responsiveness()
            self.sync_pod()

    def restarts_for(self, container: Container) -> list[str]:
        """Return the resources that it takes a restart of this container to change."""
        spec = self.pod.template.rules.spec
        policies = (*spec.init_containers, *spec.containers)[container.program.place].resize_policy
        return [policy.resource_name for policy in policies if policy.restart_policy == "RestartContainer"]

    def resize(self, size: Size, program: PodProgram) -> None:
        machine, now = self.machine, self.machine.clock.now
        self.release_room()
        self.size, self.program = size, program
        self.cpu_peak, self.over_cpu_limit = program.cpu_peak, True  # One look lifts an old limit.
        self.take_room()
        for container, new in zip(self.containers, program.containers, strict=True):
            old = container.program.spec
            container.restart_log(machine.log, machine.cgroup.id, self.pod.top.id, now)
            container.program, container.cpu = new, 0.0 if new.load else new.cpu
            changed = [
                (old.requests.get(name), old.limits.get(name))
                != (new.spec.requests.get(name), new.spec.limits.get(name))
                for name in self.restarts_for(container)
            ]
            if container.running and any(changed):
                self.record("Killing", f"Container {container.name} resize requires restart")
                container.await_next_run()
                container.kill(now + self.grace, now, now)
        self.over_cpu_limit = program.over_cpu_limit
        self.note_use()

    # Exits

    def on_exit(self, container: Container, reason: str = "Error") -> None:
        if self.outcome is not None:
            self._kill_containers(self.machine.clock.now, at_once=True)
            return
        role, code = container.program.role, container.exit_code
        policy = self.pod.template.rules.spec.restart_policy
        if role is _INIT and not code:
            container.passed = True
            self.sync_pod()
        elif role is _SIDECAR or policy == "Always" or (code and policy == "OnFailure"):
            container.restart_later(finite=policy != "Always" and role is not _SIDECAR)
            self.report()
        else:
            if code and self.reason is None:
                self.reason = reason
            self.apps_left -= 1
            if self.apps_left and role is _APP:
                self.report()
            elif len(self.containers) == 1:
                self._end(FAILED if code else SUCCEEDED)
            else:
                self.stop(self.grace, FAILED if self.reason else SUCCEEDED, at_once=True)

    def oom_kill(self, container: ContainerCgroup) -> None:
        assert isinstance(container, Container)
        self.pod.oom_kills += 1
        self.record("OOMKilled", f"Container {container.name} ran out of memory and was killed")
        container.halt(KILLED)
        self.on_exit(container, "OOMKilled")

    # Stopping

    def evict(
        self, reason: str, message: str, grace: float, disruption: str | None = "TerminationByKubelet"
    ) -> float:
        """Stop it on the kubelet's own account. Return when it will have stopped, at the latest."""
        if self.outcome is None:
            self.reason, self.disruption = reason, disruption
            self.record(reason, message)
        now, running = (
            self.machine.clock.now,
            [container for container in self.containers if container.running],
        )
        gone = max((c.exit_time(now, now) for c in running if c.program.role is not _SIDECAR), default=now)
        for sidecar in (container for container in reversed(running) if container.program.role is _SIDECAR):
            gone = sidecar.exit_time(now, gone)
        self.stop(grace)
        return min(self.deadline, gone)

    def _exceed_deadline(self) -> None:
        if self.outcome is None:
            message = "Pod was active on the node longer than the specified deadline"
            self.evict("DeadlineExceeded", message, self.grace, None)

    def stop(
        self, grace: float, outcome: str = FAILED, since: float | None = None, *, at_once: bool = False
    ) -> None:
        """Stop the app containers together, then the sidecars from last to first. Nothing restarts."""
        if self.phase in (SUCCEEDED, FAILED):
            return
        since = self.machine.clock.now if since is None else since
        if self.deadline == inf:
            self.stopping_since = since
        self.outcome = self.outcome or outcome
        self.deadline = min(self.deadline, since + grace)
        self._kill_containers(since, at_once=at_once)

    def _kill_containers(self, since: float = 0.0, *, at_once: bool = False) -> None:
        """With `at_once`, a sidecar that takes no time to stop needs no timer."""
        sidecars, apps = [], False
        for container in self.containers:
            if not container.running:
                container.halt(KILLED)
            elif container.program.role is _SIDECAR:
                sidecars.append(container)
            else:
                apps = True
                container.kill(self.deadline, self.stopping_since, since)
        while sidecars and not apps:
            last = sidecars[-1]
            if not at_once or last.process or last.exit_time(self.stopping_since, since) > since:
                last.kill(self.deadline, self.stopping_since, since)
                break
            sidecars.pop().halt(TERMINATED)
        if apps or sidecars:
            self.report()
        else:
            self._end(self.outcome or FAILED)

    def _end(self, phase: str) -> None:
        self.phase = self.outcome = phase
        if self.holds_room:
            self.release_room()
        self.report()

    def discard(self) -> None:
        """The pod has ended, by this kubelet's report or by force. This calls no verb."""
        if self.holds_room:
            self.outcome = FAILED
            for container in self.containers:
                container.halt(KILLED)
            self.release_room()
            if self.machine.connected:
                self._note_exit_codes()
        self.phase = self.outcome or FAILED
        if self.timer is not None:
            self.timer.cancel()
        self.containers = ()

    # The node goes down

    def crash(self) -> None:
        for container in self.containers:
            container.halt(KILLED)
        self.report()

    def reboot(self) -> None:
        """The restart policy applies, with no back-off, and the init containers run again."""
        if self.outcome is not None:
            self.stop(0.0)
            return
        policy = self.pod.template.rules.spec.restart_policy
        if policy == "Never" and any(c.exit_code and c.program.role is not _SIDECAR for c in self.containers):
            self.reason = self.reason or "Error"
            self.stop(0.0)
            return
        for container in self.containers:
            role = container.program.role
            if role is not _APP or container.exit_code != 0 or policy == "Always":
                container.begun = container.passed = False
                container.delay = 0.0
                if role is _INIT and container.exit_code == 0:
                    container.exit_code = None
        if self.pod.start_time is not None:
            self.sync_pod()

    # Reports

    def report(self) -> None:
        """Tell the control plane how the pod is, if it can be reached."""
        pod, machine = self.pod, self.machine
        cluster, ready = machine.cluster, not self.unready
        serving = ready and not (self.outcome or self.unresponsive) and self.answers_from <= machine.clock.now
        if not machine.connected:
            cluster.set_serving(pod, serving)
            return
        if self.restarts != pod.restarts:
            cluster.set_restarts(pod, self.restarts)
        if (phase := self.phase) == RUNNING:
            if pod.started is None and serving and pod.start_time == machine.clock.now:
                cluster.start_ready(pod)
                return
            if pod.phase != RUNNING:
                cluster.start_pod(pod)
        elif phase != PENDING:
            if phase == FAILED:
                self._note_exit_codes()
                pod.disruption = pod.disruption or self.disruption
            cluster.finish_pod(pod, phase, self.reason if phase == FAILED else None)
            return
        if ready is not pod.ready:
            cluster.set_ready(pod, ready)
        if serving is not pod.serving:
            cluster.set_serving(pod, serving)

    def _note_exit_codes(self) -> None:
        self.pod.exit_codes = {c.name: c.exit_code for c in self.containers if c.exit_code is not None}
