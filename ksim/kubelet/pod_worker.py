"""One pod on its node: the truth about it, and the report that the control plane gets."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING

from ksim.cluster.clock import Phase, Timer
from ksim.cluster.program import Conduct
from ksim.cluster.records import FAILED, PENDING, RUNNING, SUCCEEDED, Pod
from ksim.cluster.size import Role
from ksim.kubelet.container import KILLED, Container

if TYPE_CHECKING:
    from ksim.kubelet.kubelet import Kubelet

_APP, _INIT, _SIDECAR = Role.APP, Role.INIT, Role.SIDECAR
_REJECTION_TAKES = 1.0


class PodWorker:
    __slots__ = (
        "apps_left",
        "containers",
        "deadline",
        "disruption",
        "holds_room",
        "kubelet",
        "outcome",
        "phase",
        "pod",
        "reason",
        "restarts",
        "resumed",
        "stopping_since",
        "throttled_since",
        "timer",
        "unready",
    )

    def __init__(self, kubelet: "Kubelet", pod: Pod, conducts: Sequence[Conduct]) -> None:
        self.kubelet, self.pod = kubelet, pod
        self.phase = PENDING
        self.outcome: str | None = None
        """The phase that it ends in, once that is decided."""
        self.reason: str | None = None
        self.disruption: str | None = None
        self.stopping_since = self.deadline = inf
        """Once it is stopping, when whatever still runs is killed."""
        self.holds_room = True
        self.resumed = False
        self.restarts = pod.restarts
        self.throttled_since: float | None = None
        self.timer: Timer | None = None
        containers, apps, unready = [], 0, 0
        for conduct in conducts:
            containers.append(Container(self, conduct))
            role = conduct.spec.role
            apps += role is _APP
            unready += role is not _INIT
        self.containers: Sequence[Container] = containers
        self.apps_left, self.unready = apps, unready

    @property
    def grace(self) -> float:
        return self.pod.template.rules.spec.termination_grace_period_seconds

    @property
    def running(self) -> list[Container]:
        return [one for one in self.containers if one.running]

    def record(self, reason: str, message: str) -> None:
        if self.kubelet.connected:
            self.kubelet.shared.cluster.record(self.pod, reason, message)

    # Starting

    def start(self) -> None:
        pod = self.pod
        if pod.start_time is None:
            pod.start_time = self.kubelet.shared.clock.now
        seconds = pod.template.rules.spec.active_deadline_seconds
        if seconds is not None:
            shared, due = self.kubelet.shared, pod.start_time + seconds
            self.timer = shared.clock.at(due, PodWorker._exceed_deadline, self, Phase.CONTROLLERS)
            shared.programs.expect(pod, due)
        self.proceed()

    def resume(self) -> None:
        """Take over a pod that a dump shows as running."""
        pod, self.resumed = self.pod, True
        for container in self.containers:
            if container.conduct.spec.role is _INIT:
                container.begun = container.passed = True
            elif not container.cannot_start():
                container.start(ready=pod.ready)
                container.passed = True
        if self.kubelet.images:
            self.kubelet.images.assume_present(pod)
        self.start()
        if pod.terminating is not None:
            self.stop(pod.grace, since=pod.terminating)

    def take_over(self) -> None:
        """Go on with a pod that was steady until now."""
        [container] = self.containers
        assert container.conduct.steady is not None
        self.phase, self.unready = RUNNING, 0
        container.begun = container.running = container.ready = container.passed = True
        container.started = container.since = self.pod.started or 0.0
        container.process = container.conduct.steady.take_over(self.pod, container)

    def proceed(self) -> None:
        """Start, in order, whatever may start now."""
        kubelet = self.kubelet
        if self.outcome is None and kubelet.powered and not self.pod.unattached:
            images = kubelet.images
            for container in self.containers:
                if not container.begun:
                    if container.cannot_start() or (images is not None and not images.ensure(container)):
                        break
                    container.start()
                if not container.passed and container.conduct.spec.role is not _APP:
                    break
            else:
                self.phase = RUNNING
        self.report()

    def reject(self, reason: str, message: str) -> None:
        self.holds_room, self.outcome, self.reason = False, FAILED, reason
        self.record(reason, message)
        clock = self.kubelet.shared.clock
        self.timer = clock.at(clock.now + _REJECTION_TAKES, PodWorker._wind_down, self, Phase.KUBELET)

    # Exits

    def on_exit(self, container: Container, reason: str = "Error") -> None:
        if self.outcome is not None:
            self._wind_down()
            return
        role, code = container.conduct.spec.role, container.exit_code
        policy = self.pod.template.rules.spec.restart_policy
        if role is _INIT and not code:
            container.passed = True
            self.proceed()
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
                self.stop(self.grace, FAILED if self.reason else SUCCEEDED)

    def oom_kill(self, container: Container) -> None:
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
        apps = [one.conduct.shutdown for one in self.running if one.conduct.spec.role is not _SIDECAR]
        sidecars = [one.conduct.shutdown for one in self.running if one.conduct.spec.role is _SIDECAR]
        hooks = max((one.conduct.spec.pre_stop for one in self.running), default=0.0)
        self.stop(grace)
        return min(self.deadline, self.kubelet.shared.clock.now + max([hooks, *apps]) + sum(sidecars))

    def _exceed_deadline(self) -> None:
        if self.outcome is None:
            message = "Pod was active on the node longer than the specified deadline"
            self.evict("DeadlineExceeded", message, self.grace, None)

    def stop(self, grace: float, outcome: str = FAILED, since: float | None = None) -> None:
        """Stop the app containers together, then the sidecars from last to first. Nothing restarts."""
        if self.phase in (SUCCEEDED, FAILED):
            return
        since = self.kubelet.shared.clock.now if since is None else since
        self.outcome = self.outcome or outcome
        self.stopping_since, self.deadline = (
            min(self.stopping_since, since),
            min(self.deadline, since + grace),
        )
        for container in self.containers:
            if not container.running:
                container.halt(KILLED)
        self._wind_down(since)

    def _wind_down(self, since: float | None = None) -> None:
        running = self.running
        if not running:
            self._end(self.outcome or FAILED)
            return
        since = self.kubelet.shared.clock.now if since is None else since
        for container in [one for one in running if one.conduct.spec.role is not _SIDECAR] or running[-1:]:
            container.signal(self.deadline, since)
        self.report()

    def _end(self, phase: str) -> None:
        self.phase = self.outcome = phase
        self.holds_room = False
        self.report()

    def discard(self) -> None:
        """The pod has ended, by this kubelet's report or by force. This calls no verb."""
        if self.holds_room:
            self.holds_room, self.outcome = False, FAILED
            for container in self.containers:
                container.halt(KILLED)
            if self.kubelet.connected:
                self._note_exit_codes()
        self.phase = self.outcome or FAILED
        if self.timer is not None:
            self.timer.cancel()
        if self.throttled_since is not None:
            self.set_throttled(False)
        self.containers = ()

    # The node goes down

    def crash(self) -> None:
        for container in self.containers:
            if container.running or container.timer is not None:
                container.halt(KILLED)
        self.report()

    def reboot(self) -> None:
        """The restart policy applies, with no back-off, and the init containers run again."""
        if self.outcome is not None:
            self.stop(0.0)
            return
        policy = self.pod.template.rules.spec.restart_policy
        if policy == "Never" and any(
            one.exit_code and one.conduct.spec.role is not _SIDECAR for one in self.containers
        ):
            self.reason = self.reason or "Error"
            self.stop(0.0)
            return
        for container in self.containers:
            role = container.conduct.spec.role
            if role is not _APP or container.exit_code != 0 or policy == "Always":
                container.begun = container.passed = False
                container.delay = 0.0
                if role is _INIT and container.exit_code == 0:
                    container.exit_code = None
        if self.pod.start_time is not None:
            self.proceed()

    # Reports

    def set_throttled(self, throttled: bool) -> None:
        now = self.kubelet.shared.clock.now
        if self.throttled_since is not None:
            self.pod.throttled_seconds += now - self.throttled_since
        self.throttled_since = now if throttled else None

    def report(self) -> None:
        pod, kubelet, phase = self.pod, self.kubelet, self.phase
        cluster, ready = kubelet.shared.cluster, not self.unready
        serving = ready and self.outcome is None
        if not kubelet.connected:
            cluster.set_serving(pod, serving)
            return
        if self.restarts != pod.restarts:
            cluster.set_restarts(pod, self.restarts)
        if phase is SUCCEEDED:
            cluster.finish_pod(pod, phase)
        elif phase is FAILED:
            self._note_exit_codes()
            pod.disruption = pod.disruption or self.disruption
            cluster.finish_pod(pod, phase, self.reason)
        else:
            if phase != pod.phase and phase is RUNNING:
                cluster.start_pod(pod)
            cluster.set_ready(pod, ready)
            cluster.set_serving(pod, serving)

    def _note_exit_codes(self) -> None:
        self.pod.exit_codes = {
            one.name: one.exit_code for one in self.containers if one.exit_code is not None
        }
