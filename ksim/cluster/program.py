"""What joins a kubelet to the programs in its containers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import ceil, inf
from typing import NamedTuple, Protocol

from ksim.api.curves import Curve
from ksim.api.quantity import CPU, MEMORY
from ksim.cluster.records import Pod, TopOwner
from ksim.cluster.size import Container, Fault, Size
from ksim.cluster.template import Template

MAY_CROSS = 2**62
"""The peak of a container that may cross a limit of its own. No node has that much, so it keeps watch."""


@dataclass(slots=True, eq=False)
class Shape:
    """How use changes with time. Many containers share one."""

    resource: str
    curve: Curve
    by_age: bool
    """Whether the curve starts with the container, rather than with the run."""
    _read_at: float = -1.0
    _reading: tuple[float, float, float] = (0.0, 0.0, inf)

    def at(self, time: float) -> tuple[float, float, float]:
        """Return its value, its slope and its next breakpoint. Containers mostly ask for the same time."""
        if time != self._read_at:
            curve = self.curve
            self._read_at, self._reading = (
                time,
                (curve.value(time), curve.slope(time), curve.next_break(time)),
            )
        return self._reading


@dataclass(frozen=True, slots=True, eq=False)
class Load:
    """The CPU that is wanted of a whole owner from `since` on: `amount` times the shape, in millicores."""

    top: TopOwner
    amount: float
    shape: Shape
    since: float


class Pace(NamedTuple):
    """The CPU that a container gets and wants from now, in millicores, each with its change per second."""

    served: float
    served_slope: float
    wanted: float
    wanted_slope: float
    until: float
    """If anything moves, another pace is given by then."""


class Host(Protocol):
    """A container, as its program sees it."""

    @property
    def restarts(self) -> int: ...

    def exited(self, code: int) -> None:
        """The program came to its end."""


class Process(Protocol):
    """One run of a program that can end by itself."""

    def set_pace(self, pace: Pace | None) -> None:
        """With None, it gets all the CPU that it wants."""

    def stop(self, *, graceful: bool) -> None:
        """Stop its work, as on SIGTERM or SIGKILL. Only the first call counts."""


class SteadyProgram(Protocol):
    """The program of a pod's only container, if it can only succeed or run for ever."""

    def start(self, pod: Pod, on_success: Callable[[Pod], object]) -> bool:
        """Start it with no Process, or return False if this pod needs one."""

    def take_over(self, pod: Pod, host: Host) -> Process | None:
        """Return the Process that `launch` would have made at the pod's start."""


def peak_of(amount: float, shape: Shape | None, limit: float, size: Size, resource: str) -> int:
    """Return the most that a container can use, or MAY_CROSS."""
    peak = amount if shape is None else amount * shape.curve.bounds[1]
    return MAY_CROSS if peak > limit or resource in size.pod_limits else ceil(peak)


class Conduct:
    """What one container does. `cpu` and `memory` are millicores and bytes, or factors of their shapes."""

    __slots__ = (
        "cpu",
        "cpu_limit",
        "cpu_peak",
        "cpu_shape",
        "fault",
        "launch",
        "load",
        "memory",
        "memory_limit",
        "memory_peak",
        "memory_shape",
        "shutdown",
        "spec",
        "startup",
        "steady",
    )

    def __init__(
        self,
        spec: Container,
        template: Template,
        cpu: tuple[float, Shape | None],
        memory: tuple[float, Shape | None],
        load: Load | None,
        startup: float,
        shutdown: float,
        launch: Callable[[Pod, Host], Process | None],
        steady: SteadyProgram | None,
        fault: Fault | None,
    ) -> None:
        self.fault = fault
        self.spec, size, pod = spec, template.size, template.rules.spec
        self.cpu, self.cpu_shape = cpu
        self.memory, self.memory_shape = memory
        self.cpu_limit = spec.limits.get(CPU) or inf
        self.memory_limit = spec.limits.get(MEMORY) or inf
        self.cpu_peak = peak_of(self.cpu, self.cpu_shape, self.cpu_limit, size, CPU)
        self.memory_peak = peak_of(self.memory, self.memory_shape, self.memory_limit, size, MEMORY)
        self.load = load
        """If set, `cpu` is what the container would want if its pod were the only Ready one."""
        self.startup, self.shutdown = startup, shutdown
        self.launch = launch
        """Starts the program. It returns None for one that runs for ever."""
        varies = load or self.cpu_shape or self.memory_shape or MAY_CROSS in (self.cpu_peak, self.memory_peak)
        self.steady = None if varies or startup or pod.active_deadline_seconds is not None else steady
        """Set if the kubelet has nothing to do for the pod but start it and see it end."""


class Repertoire(Protocol):
    """All the programs of a run."""

    hand_over: Callable[[Pod], object]
    """Gives a steady pod its worker and its Process. The kubelets set it."""

    def conducts(self, pod: Pod) -> Sequence[Conduct]:
        """Return one for each of the pod's containers, in starting order."""

    def knows_use(self, pod: Pod, resource: str) -> bool:
        """Whether anything but the default says how much of it the pod uses."""

    def loads(self, top: TopOwner) -> Collection[Load]:
        """Return what is wanted of an owner as a whole."""

    def expect(self, pod: Pod, time: float) -> None:
        """Keep a run without `duration` going until then, unless such pods may come for ever."""
