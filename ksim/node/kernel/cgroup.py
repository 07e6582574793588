"""A container and a pod, as the kernel sees them: what they want, what they get, and what they have used."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf

from ksim.api.values.quantity import CPU
from ksim.cluster.records import Pod
from ksim.cluster.size import Size
from ksim.node.kernel.lines import NOTHING, Line
from ksim.node.programs.program import PodProgram, Program
from ksim.node.programs.task import Process
from ksim.node.programs.values import Origin, UseCurve
from ksim.node.usage.log import UseLog, pack_row

_CONTAINER, _RUN = Origin.CONTAINER, Origin.RUN


class ContainerCgroup:
    """One container's use. The kubelet's Container adds its life."""

    __slots__ = (
        "cpu",
        "first_started",
        "process",
        "program",
        "running",
        "short",
        "short_since",
        "since",
        "started",
    )

    program: Program
    cpu: float
    """As the program's, but 0 while it has a load and its pod gets no part of that."""
    running: bool
    process: Process | None
    started: float
    first_started: float
    since: float
    """From when its use is not yet in the log."""
    short: Line | None
    """The CPU that it wants and does not get, from `short_since` on."""
    short_since: float

    @property
    def name(self) -> str:
        return self.program.spec.name

    def _origin(self, curve: UseCurve) -> float:
        origin = curve.origin
        return self.started if origin is _CONTAINER else 0.0 if origin is _RUN else self.first_started

    def read(self, amount: float, curve: UseCurve | None, now: float) -> tuple[Line, float]:
        """Return a use, and until when it keeps to that line."""
        if curve is None:
            return (amount, 0.0), inf
        origin = 0.0 if curve.origin is _RUN else self._origin(curve)
        value, slope, until = curve.at(now - origin)
        return (amount * value, amount * slope), origin + until

    def wanted(self, now: float) -> tuple[Line, float]:
        return self.read(self.cpu, self.program.cpu_curve, now)

    def memory(self, now: float) -> tuple[Line, float]:
        return self.read(self.program.memory, self.program.memory_curve, now)

    def bytes_used(self, now: float) -> float:
        return self.memory(now)[0][0]

    def shortfall(self, now: float) -> Line:
        if self.short is None:
            return NOTHING
        return self.short[0] + self.short[1] * (now - self.short_since), self.short[1]

    def trend(self, resource: str, now: float) -> tuple[float, float, float]:
        """Return what it really uses, the slope of that, and until when it keeps to that line."""
        if resource != CPU:
            (value, slope), until = self.memory(now)
            return value, slope, until
        (value, slope), until = self.read(self.cpu, self.program.cpu_curve, now)
        if self.short is None:
            return value, slope, until
        short, short_slope = self.shortfall(now)
        return value - short, slope - short_slope, until

    def log_use(self, log: UseLog, node: int, owner: int, now: float) -> None:
        """Write all that is not yet written of its run."""
        since, program = self.since, self.program
        if self.short is not None:
            self.log_shortfall(log, node, owner, now)
        if since == now:
            return
        cpu, memory = self.cpu, program.memory
        if (curve := program.cpu_curve) is not None and cpu:
            log.curved[curve].recent.frombytes(pack_row(node, owner, since, now, cpu, self._origin(curve)))
            cpu = 0.0
        if (curve := program.memory_curve) is not None:
            log.curved[curve].recent.frombytes(pack_row(node, owner, since, now, memory, self._origin(curve)))
            memory = 0.0
        if cpu or memory:
            log.flat.recent.frombytes(pack_row(node, owner, since, now, cpu, memory))

    def log_shortfall(self, log: UseLog, node: int, owner: int, now: float) -> None:
        if self.short is not None and now > self.short_since:
            log.short.recent.frombytes(pack_row(node, owner, self.short_since, now, *self.short))

    def restart_log(self, log: UseLog, node: int, owner: int, now: float) -> None:
        """Close the stretch, since what it wants is about to change."""
        if self.running:
            self.log_use(log, node, owner, now)
            self.short = self.short and self.shortfall(now)
            self.since = self.short_since = now


class PodCgroup(ABC):
    """One pod's use. The kubelet's PodWorker adds its life."""

    __slots__ = (
        "containers",
        "cpu_peak",
        "holds_room",
        "over_cpu_limit",
        "pod",
        "program",
        "size",
        "throttled_since",
    )

    pod: Pod
    program: PodProgram
    size: Size
    """What the kubelet has allotted to it."""
    containers: Sequence[ContainerCgroup]
    holds_room: bool
    cpu_peak: int
    over_cpu_limit: bool
    """As the program's, with its present part of its loads."""
    throttled_since: float | None

    @property
    def running(self) -> list[ContainerCgroup]:
        return [container for container in self.containers if container.running]

    def set_throttled(self, throttled: bool, now: float) -> None:
        if self.throttled_since is not None:
            self.pod.throttled_seconds += now - self.throttled_since
        self.throttled_since = now if throttled else None

    @abstractmethod
    def oom_kill(self, container: ContainerCgroup) -> None:
        """The kernel kills this container."""
