"""One container: its runs, the back-off between them, and what it uses."""

from math import inf
from typing import TYPE_CHECKING, Final

from ksim.api.quantity import CPU
from ksim.cluster.clock import FOREGROUND, Hold, Phase, Timer
from ksim.cluster.program import Conduct, Process, Shape, peak_of
from ksim.cluster.protocols import Trend
from ksim.cluster.size import Role
from ksim.kubelet.lines import NOTHING, Line

if TYPE_CHECKING:
    from ksim.kubelet.pod_worker import PodWorker

KILLED: Final = 137
TERMINATED: Final = 143
_FIRST_DELAY, _LONGEST_DELAY, _FORGIVEN_AFTER = 10.0, 300.0, 600.0
_INIT, _KUBELET = Role.INIT, Phase.KUBELET


def next_delay(delay: float) -> float:
    """The back-off of restarts and of image pulls."""
    return min(2 * delay or _FIRST_DELAY, _LONGEST_DELAY)


class Container:
    __slots__ = (
        "begun",
        "conduct",
        "cpu",
        "cpu_peak",
        "delay",
        "exit_code",
        "passed",
        "process",
        "ready",
        "restarts",
        "running",
        "short",
        "short_since",
        "since",
        "started",
        "timer",
        "waits_in",
        "worker",
    )

    started: float
    since: float
    """From when its use is not yet in the log."""
    short_since: float

    def __init__(self, worker: "PodWorker", conduct: Conduct) -> None:
        self.worker, self.conduct = worker, conduct
        self.cpu, self.cpu_peak = conduct.cpu, conduct.cpu_peak
        self.begun = self.running = self.ready = False
        self.passed = False
        """Whether the containers after it may start."""
        self.restarts = 0
        self.delay = _LONGEST_DELAY if conduct.fault and worker.pod.restarts else 0.0
        self.exit_code: int | None = None
        """That of its last run, unless it is running."""
        self.waits_in = ""
        """What holds it back, as `kubectl get pods` shows it."""
        self.process: Process | None = None
        self.timer: Timer | None = None
        """For becoming ready, for the next restart, or for the end of its shutdown."""
        self.short: Line | None = None
        """The CPU that it wants and does not get, from `short_since` on."""

    # Runs

    def start(self, *, ready: bool = False) -> None:
        worker, conduct = self.worker, self.conduct
        kubelet = worker.kubelet
        shared = kubelet.shared
        if self.exit_code is not None:
            self.exit_code = None
            self.restarts += 1
            worker.restarts += 1
        self.begun = self.running = True
        self.waits_in = ""
        self.started = self.since = now = shared.clock.now
        if conduct.load is not None:
            shared.balancer.join(self, conduct.load)
        kubelet.cgroups.add(self.cpu_peak, conduct.memory_peak)
        if shared.use_watchers:
            self.tell_of_use()
        self.process = conduct.launch(worker.pod, self)
        if conduct.spec.role is _INIT:
            return
        if conduct.memory_peak > conduct.memory_limit and self.bytes_used(now) > conduct.memory_limit:
            return
        if ready or not conduct.startup:
            self.ready = self.passed = True
            worker.unready -= 1
        elif conduct.startup < inf:
            hold = FOREGROUND if self.delay <= _FIRST_DELAY else Hold.BACKGROUND
            self.timer = shared.clock.at(now + conduct.startup, Container._become_ready, self, _KUBELET, hold)

    def cannot_start(self) -> bool:
        """Whether it still lacks its image or its configuration, as in the dump."""
        fault = self.conduct.fault
        if fault is None or fault.exit_code is not None or not fault.reason:
            return False
        if not self.waits_in:
            self.waits_in = fault.reason
            self.worker.record("Failed", f"Error: {fault.reason}")
        return True

    def _become_ready(self) -> None:
        self.ready = self.passed = True
        self.worker.unready -= 1
        self.worker.proceed()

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
        worker, conduct = self.worker, self.conduct
        kubelet = worker.kubelet
        shared = kubelet.shared
        self.running, self.exit_code = False, code
        if self.process is not None:
            self.process.stop(graceful=False)
            self.process = None
        if self.ready:
            self.ready = False
            worker.unready += 1
        shared.log.add(self, shared.clock.now)
        self.short = None
        kubelet.cgroups.add(-self.cpu_peak, -conduct.memory_peak)
        if shared.use_watchers:
            self.tell_of_use()
        if conduct.load is not None:
            shared.balancer.leave(self, conduct.load)

    def signal(self, deadline: float, sent: float) -> None:
        """Send SIGTERM, and SIGKILL at the deadline. A second call can only bring the end forward."""
        clock, hook_ends = (
            self.worker.kubelet.shared.clock,
            self.worker.stopping_since + self.conduct.spec.pre_stop,
        )
        exits = max(sent + self.conduct.shutdown, hook_ends)
        if self.process is not None:
            self.process.stop(graceful=True)
            self.process = None
        timer = self.timer
        if timer is not None:
            if timer.action == self.exited and timer.due <= deadline:
                return
            timer.cancel()
        code = TERMINATED if exits <= deadline or exits == inf else KILLED
        self.timer = clock.at(min(exits, deadline), self.exited, code, _KUBELET)

    def restart_later(self, *, finite: bool) -> None:
        shared, pod = self.worker.kubelet.shared, self.worker.pod
        now = shared.clock.now
        delay = 0.0 if now - self.started > _FORGIVEN_AFTER else self.delay
        self.delay = next_delay(delay)
        if delay:
            self.waits_in = "CrashLoopBackOff"
            self.worker.record(
                "BackOff", f"Back-off restarting failed container {self.name} in pod {pod.name}"
            )
        hold = FOREGROUND if finite else Hold.BACKGROUND
        self.timer = shared.clock.at(now + delay, Container._restart, self, _KUBELET, hold)

    def _restart(self) -> None:
        self.start()
        self.worker.proceed()

    # Use

    @property
    def name(self) -> str:
        return self.conduct.spec.name

    def origin(self, shape: Shape) -> float:
        return self.started if shape.by_age else 0.0

    def _read(self, amount: float, shape: Shape | None, now: float) -> tuple[Line, float]:
        """Return a use, and until when it keeps to that line."""
        if shape is None:
            return (amount, 0.0), inf
        origin = self.started if shape.by_age else 0.0
        value, slope, until = shape.at(now - origin)
        return (amount * value, amount * slope), origin + until

    def wanted(self, now: float) -> tuple[Line, float]:
        return self._read(self.cpu, self.conduct.cpu_shape, now)

    def memory(self, now: float) -> tuple[Line, float]:
        return self._read(self.conduct.memory, self.conduct.memory_shape, now)

    def bytes_used(self, now: float) -> float:
        return self.memory(now)[0][0]

    def shortfall(self, now: float) -> Line:
        if self.short is None:
            return NOTHING
        return self.short[0] + self.short[1] * (now - self.short_since), self.short[1]

    def trend(self, resource: str, now: float) -> Trend:
        """Return what it really uses."""
        (value, slope), until = self.wanted(now) if resource == CPU else self.memory(now)
        short, short_slope = self.shortfall(now) if resource == CPU else NOTHING
        return Trend(value - short, slope - short_slope, until)

    def tell_of_use(self) -> None:
        """Its use has left its line, other than at a break of its curve."""
        self.worker.kubelet.shared.tell_of_use(self.worker.pod)

    def set_cpu(self, cpu: float) -> None:
        """Take another share of a load."""
        conduct, worker = self.conduct, self.worker
        peak = peak_of(cpu, conduct.cpu_shape, conduct.cpu_limit, worker.pod.template.size, CPU)
        if self.running:
            shared = worker.kubelet.shared
            now = shared.clock.now
            shared.log.add(self, now)
            self.short = self.short and self.shortfall(now)
            self.since = self.short_since = now
            worker.kubelet.cgroups.add(peak - self.cpu_peak, 0)
        self.cpu, self.cpu_peak = cpu, peak
        self.tell_of_use()
