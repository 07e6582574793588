"""One container: its runs, its probes, and the back-off between runs."""

from bisect import bisect_right
from math import inf
from typing import Final, Protocol

from ksim.cluster.records import Pod
from ksim.cluster.size import Role
from ksim.engine.clock import FOREGROUND, Hold, Phase, Timer, rounded
from ksim.node.kernel.cgroup import ContainerCgroup
from ksim.node.kubelet.machine import Machine
from ksim.node.kubelet.prober import Failure, Results, Silence, run_probes
from ksim.node.programs.program import Program

KILLED: Final = 137
TERMINATED: Final = 143
_FIRST_DELAY, _LONGEST_DELAY, _FORGIVEN_AFTER = 10.0, 300.0, 600.0
_APP, _INIT, _KUBELET = Role.APP, Role.INIT, Phase.KUBELET


class Worker(Protocol):
    """A container's pod."""

    machine: Machine
    pod: Pod
    index: int
    unready: int
    restarts: int
    answers_from: float
    unresponsive: bool

    def record(self, reason: str, message: str) -> None: ...
    def note_use(self) -> None: ...
    def sync_pod(self) -> None: ...
    def report(self) -> None: ...
    def on_exit(self, container: "Container", reason: str = "Error") -> None: ...


class Container(ContainerCgroup):
    """It is the host of its program's process."""

    __slots__ = (
        "awaited_run",
        "begun",
        "delay",
        "exit_code",
        "passed",
        "probing",
        "ready",
        "restarts",
        "timer",
        "trouble",
        "worker",
    )

    probing: tuple[list[Silence], float | None, Results]
    """Set if it has probes: when its program is silent, when it was seen to be up, and what they find."""

    def __init__(self, worker: Worker, program: Program) -> None:
        self.worker, self.program = worker, program
        self.cpu = 0.0 if program.load else program.cpu
        self.begun = self.running = self.ready = False
        self.passed = False
        """Whether the containers after it may start."""
        self.restarts = 0
        self.awaited_run = -1
        """The count of restarts after which it should be well, since what stopped it has passed."""
        self.delay = 0.0
        self.exit_code: int | None = None
        """That of its last run, unless it is running."""
        self.trouble = ""
        """What keeps it from being Ready, in the words of `kubectl describe`."""
        self.timer: Timer | None = None
        """For its probes, for the next restart, or for the end of its shutdown."""
        self.process = self.short = None

    @property
    def _hold(self) -> Hold:
        """A crash loop does not keep a run going."""
        return (
            FOREGROUND if self.delay <= _FIRST_DELAY or self.restarts <= self.awaited_run else Hold.BACKGROUND
        )

    def await_next_run(self) -> None:
        """Keep the run going until it has started once more, whatever its back-off."""
        self.awaited_run = self.restarts + 1
        timer = self.timer
        if timer is not None and timer.action is not None and timer.hold is not FOREGROUND:
            self.timer = self.worker.machine.clock.at(timer.due, timer.action, timer.argument, _KUBELET)
            timer.cancel()

    # Starting

    def start(self, *, ready: bool = False) -> None:
        """With `ready`, a dump shows it so."""
        worker, program = self.worker, self.program
        machine, behavior = worker.machine, program.behavior
        now = machine.clock.now
        if self.exit_code is not None:
            self.first_started += now - self.since  # Nothing was written meanwhile.
            self.exit_code = None
            self.restarts += 1
            worker.restarts += 1
        elif not self.restarts:
            self.first_started = now
        self.started = self.since = now
        self.begun = self.running = True
        if machine.use_watchers or machine.cgroup.watchful or program.disk:
            worker.note_use()
        if program.leads:
            self.process = machine.programs.launch_lead(behavior, worker.pod, self)
        elif (
            behavior.timed_by is not None
            or program.role is _INIT
            or (program.role is _APP and worker.pod.work)
        ):
            self.process = machine.programs.launch(behavior, worker.pod, self)
        if program.role is _INIT or (
            program.over_memory_limit and self.bytes_used(now) > program.memory_limit
        ):
            return
        startup = behavior.startup
        seconds = 0.0 if ready else startup.fixed if startup.draws is None else startup.draws.at(worker.index)
        if program.spec.probes is not None and seconds < inf:
            self._start_probes(rounded(now + seconds), judged=behavior.probed and not ready)
        elif not seconds:
            self.ready = self.passed = True
            self.trouble = ""
            worker.unready -= 1
        elif seconds < inf:
            self.timer = machine.clock.at(now + seconds, Container._become_ready, self, _KUBELET, self._hold)
        elif behavior.exit_codes is None and behavior.timed_by is None:
            self.trouble = "is not Ready, as in the dump"

    def _become_ready(self) -> None:
        self.ready = self.passed = True
        self.trouble, self.timer = "", None
        self.worker.unready -= 1
        if self.program.role is _APP:
            self.worker.report()
        else:
            self.worker.sync_pod()

    def cannot_start(self) -> bool:
        """Whether it still lacks its image or its configuration, as in the dump."""
        fault = self.program.behavior.fault
        if fault is None or fault.exit_code is not None or not fault.reason:
            return False
        if not self.trouble:
            self.trouble = f"is in {fault.reason}"
            self.worker.record("Failed", f"Error: {fault.reason}")
        return True

    def fail_pull(self, image: str) -> None:
        if self.timer is None or not self.timer.pending:
            worker, self.trouble = self.worker, "is in ImagePullBackOff"
            worker.record("Failed", f'Failed to pull image "{image}": ErrImagePull')
            worker.record("BackOff", f'Back-off pulling image "{image}": ImagePullBackOff')
            self.delay, clock = _next_delay(self.delay), worker.machine.clock
            self.timer = clock.at(
                clock.now + self.delay, Container._try_again, self, _KUBELET, Hold.BACKGROUND
            )

    # Probes

    def _start_probes(self, answers: float, *, judged: bool) -> None:
        worker = self.worker
        silences = [Silence(self.started, answers, hangs=False)] if answers > self.started else []
        if worker.unresponsive:
            silences.append(Silence(answers, inf, hangs=True))
        worker.answers_from = max(worker.answers_from, answers)
        self._probe(silences, None if judged or (worker.unresponsive and worker.pod.created) else answers)
        self._apply_probes()

    def _probe(self, silences: list[Silence], up: float | None) -> None:
        probes, pod_began = self.program.spec.probes, self.worker.pod.start_time
        assert probes is not None
        results = run_probes(
            probes, self.started, self.started if pod_began is None else pod_began, silences, up
        )
        self.probing = silences, up, results

    def note_responsiveness(self) -> None:
        """Its program has stopped answering, or answers again."""
        if not self.worker.unresponsive and hasattr(self, "probing"):
            self.await_next_run()
        stopping = self.timer is not None and self.timer.action == self.exited
        if self.running and hasattr(self, "probing") and not stopping:
            (silences, up, _), now = self.probing, self.worker.machine.clock.now
            if self.worker.unresponsive:
                silences = [
                    *silences,
                    Silence(max(now, silences[-1].end) if silences else now, inf, hangs=True),
                ]
            elif silences:
                silences = [*silences[:-1], silences[-1]._replace(end=max(now, silences[-1].start))]
            if self.timer is not None:
                self.timer.cancel()
            self._probe(silences, up)
            self._apply_probes()

    def _on_probe(self) -> None:
        self._apply_probes()
        self.worker.sync_pod()

    def _apply_probes(self) -> None:
        worker, (_, _, (started, readiness, failure)) = self.worker, self.probing
        clock = worker.machine.clock
        now, self.passed = clock.now, self.passed or started <= clock.now
        flips = self._apply_readiness()
        if failure is not None and failure.time <= now:
            self._kill_for(failure)
            if self.ready and flips < len(readiness):  # It is probed on while it stops.
                clock.at(readiness[flips], self._on_late_probe, self.started, _KUBELET, Hold.BACKGROUND)
            return
        moments = (
            started,
            worker.answers_from if self.ready else inf,
            failure.time if failure else inf,
            *readiness[flips:][:1],
        )
        if (due := min((moment for moment in moments if moment > now), default=inf)) < inf:
            self.timer = clock.at(due, Container._on_probe, self, _KUBELET, self._hold)

    def _apply_readiness(self) -> int:
        """Return how often its readiness has changed in this run."""
        worker = self.worker
        flips = bisect_right(self.probing[2].readiness, worker.machine.clock.now)
        if (ready := bool(flips % 2)) is not self.ready:
            self.ready, self.trouble = ready, "" if ready else "is not Ready: Readiness probe failed"
            worker.unready += -1 if ready else 1
            if not ready:
                worker.record("Unhealthy", f"Readiness probe failed: container {self.name} does not answer")
        return flips

    def _on_late_probe(self, started: float) -> None:
        if self.running and self.started == started:
            self._apply_readiness()
            self.worker.report()

    def _kill_for(self, failure: Failure) -> None:
        worker, now = self.worker, self.worker.machine.clock.now
        self.trouble = f"is restarted: {failure.kind.capitalize()} probe failed"
        worker.record(
            "Unhealthy", f"{failure.kind.capitalize()} probe failed: container {self.name} does not answer"
        )
        worker.record("Killing", f"Container {self.name} failed {failure.kind} probe, will be restarted")
        spec = worker.pod.template.rules.spec
        grace = failure.probe.termination_grace_period_seconds or spec.termination_grace_period_seconds
        self.kill(now + grace, now, now, self._hold)

    # Stopping

    def exited(self, code: int) -> None:
        self.process = None
        self.halt(code)
        self.worker.on_exit(self)

    def halt(self, code: int) -> None:
        """End its run, or its wait for the next. This calls no verb."""
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
        if not self.running:
            return
        worker = self.worker
        machine = worker.machine
        self.running, self.exit_code = False, code
        if self.process is not None:
            self.process.stop(graceful=False)
            self.process = None
        if self.ready:
            self.ready = False
            worker.unready += 1
        now = machine.clock.now
        self.log_use(machine.log, machine.cgroup.id, worker.pod.top.id, now)
        self.short, self.since = None, now
        if machine.use_watchers or machine.cgroup.watchful:
            worker.note_use()

    def exit_time(self, hooked: float, sent: float) -> float:
        """Return when it would exit, if its preStop hook began at `hooked` and SIGTERM was due at `sent`."""
        program = self.program
        return max(sent + program.behavior.shutdown.at(self.worker.index), hooked + program.spec.pre_stop)

    def kill(self, deadline: float, hooked: float, sent: float, hold: Hold = FOREGROUND) -> None:
        """Send SIGTERM, and SIGKILL at the deadline. A second call can only bring the end forward."""
        exits = self.exit_time(hooked, sent)
        if self.process is not None:
            self.process.stop(graceful=True)
            self.process = None
        timer = self.timer
        if timer is not None:
            if timer.action == self.exited and timer.due <= deadline:
                return
            timer.cancel()
        code = TERMINATED if exits <= deadline or exits == inf else KILLED
        self.timer = self.worker.machine.clock.at(min(exits, deadline), self.exited, code, _KUBELET, hold)

    def restart_later(self, *, finite: bool) -> None:
        worker, clock = self.worker, self.worker.machine.clock
        looping = self.program.behavior.fault is not None and worker.pod.restarts > self.restarts
        delay = (
            _LONGEST_DELAY if looping else 0.0 if clock.now - self.started > _FORGIVEN_AFTER else self.delay
        )
        self.delay = _next_delay(delay)
        if delay:
            cause = self.trouble.partition(": ")[2]
            self.trouble = f"is in CrashLoopBackOff: {cause}" if cause else "is in CrashLoopBackOff"
            worker.record(
                "BackOff", f"Back-off restarting failed container {self.name} in pod {worker.pod.name}"
            )
        hold = FOREGROUND if finite or self.restarts < self.awaited_run else Hold.BACKGROUND
        self.timer = clock.at(clock.now + delay, Container._try_again, self, _KUBELET, hold)

    def _try_again(self) -> None:
        self.begun = False
        if not self.trouble.endswith("probe failed"):
            self.trouble = ""
        self.worker.sync_pod()


def _next_delay(delay: float) -> float:
    """The back-off of restarts and of image pulls."""
    return min(2 * delay or _FIRST_DELAY, _LONGEST_DELAY)
