"""How much a pod asks for: its containers, and upstream's formula over them."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from ksim.api.kubernetes import pod as api
from ksim.api.values.quantity import CPU, MEMORY

_NONE: Mapping[str, int] = {}
_SCORED_IF_MISSING: Mapping[str, int] = {CPU: 100, MEMORY: 200 * 2**20}


class Amounts(dict[str, int]):
    """Millicores, bytes or counts by resource name. A resource that is not listed reads as 0."""

    __slots__ = ()

    def __missing__(self, resource: str) -> int:
        return 0


class Role(Enum):
    """A container's part in its pod's life."""

    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Fault(NamedTuple):
    """Why a container that a dump shows is never Ready."""

    reason: str
    """As `kubectl get pods` shows it, or empty if it runs on."""
    exit_code: int | None = None
    """Set if it starts, and exits after `runtime`."""
    runtime: float = 0.0


class Probes(NamedTuple):
    """Those of one container."""

    startup: api.Probe | None
    readiness: api.Probe | None
    liveness: api.Probe | None

    @classmethod
    def of(cls, container: api.Container) -> "Probes | None":
        probes = cls(container.startup_probe, container.readiness_probe, container.liveness_probe)
        return probes if any(probes) else None


class Container(NamedTuple):
    """A container's part of a template."""

    name: str
    role: Role
    requests: Mapping[str, int]
    limits: Mapping[str, int]
    first_requests: Mapping[str, int] | None = None
    """The requests before any patch or `--set`, if one changed them."""
    pre_stop: float = 0.0
    """The seconds that its preStop hook sleeps."""
    probes: Probes | None = None
    fault: Fault | None = None


def containers_of(spec: api.PodSpec) -> tuple[Container, ...]:
    """Return them in starting order. A limit with no request is also the request."""
    roles = [Role.SIDECAR if container.restart_policy else Role.INIT for container in spec.init_containers]
    roles += [Role.APP] * len(spec.containers)
    return tuple(
        Container(
            container.name,
            role,
            given.limits | given.requests,
            given.limits,
            given.first_requests,
            hooks.pre_stop.sleep.seconds if hooks else 0.0,
            Probes.of(container),
        )
        for container, role in zip((*spec.init_containers, *spec.containers), roles, strict=True)
        for given, hooks in [(container.resources, container.lifecycle)]
    )


def aggregate(parts: Iterable[tuple[Role, Mapping[str, int]]]) -> Amounts:
    """Return the most held at once: by an init container and the sidecars before it, or at the end."""
    total, peak = Amounts(), Amounts()
    for role, amounts in parts:
        for resource, amount in amounts.items():
            if role is Role.INIT:
                peak[resource] = max(peak[resource], total[resource] + amount)
            else:
                total[resource] = total.get(resource, 0) + amount
    for resource, amount in peak.items():
        total[resource] = max(total[resource], amount)
    return total


class Size:
    """The part of a template that says how much. Never changed once made."""

    __slots__ = (
        "columns",
        "containers",
        "cpu",
        "demand",
        "memory",
        "non_zero",
        "overhead",
        "pod_limits",
        "pod_requests",
        "qos",
        "requests",
        "scored",
        "unusual",
    )

    def __init__(
        self,
        containers: tuple[Container, ...],
        pod_requests: Mapping[str, int] = _NONE,
        pod_limits: Mapping[str, int] = _NONE,
        overhead: Mapping[str, int] = _NONE,
    ) -> None:
        self.containers = containers
        self.pod_requests, self.pod_limits, self.overhead = pod_requests, pod_limits, overhead
        first = containers[0].requests if len(containers) == 1 else _NONE
        if CPU in first and MEMORY in first and not (pod_requests or overhead):
            self.requests = self.scored = Amounts(first)
        else:
            self.requests = self._total(_NONE, pod_requests)
            complete = not pod_requests and all(
                CPU in container.requests and MEMORY in container.requests for container in containers
            )
            self.scored = self.requests if complete else self._total(_SCORED_IF_MISSING, _NONE)
        """What NodeResourcesFit scores an incoming pod by. It ignores pod-level resources."""
        non_zero = self.scored
        if pod_requests:
            missing = {
                name: amount for name, amount in _SCORED_IF_MISSING.items() if name not in self.requests
            }
            non_zero = self._total(missing, pod_requests)
        self.non_zero = (non_zero[CPU], non_zero[MEMORY])
        """The CPU and memory that a bound pod adds to the load that NodeResourcesFit scores."""
        self.cpu, self.memory = cpu, memory = self.requests[CPU], self.requests[MEMORY]
        self.unusual = self.non_zero != (cpu, memory) or len(self.requests) > (cpu > 0) + (memory > 0)
        """Whether there is more to count than these two."""
        self.qos = self._qos()
        self.columns: tuple[tuple[int, int], ...] | None = None
        """The requests by the snapshot's resource index, filled in there."""
        self.demand: tuple[int, ...] = ()
        """The same, as an amount for every index."""

    @classmethod
    def of(cls, spec: api.PodSpec) -> "Size":
        containers = containers_of(spec)
        if spec.resources is None:
            return cls(containers, overhead=spec.overhead)
        requests, limits = spec.resources.requests, spec.resources.limits
        if limits:
            summed = aggregate((container.role, container.requests) for container in containers)
            requests = limits | {name: summed[name] for name in (CPU, MEMORY) if name in summed} | requests
        return cls(containers, requests, limits, spec.overhead)

    def with_faults(self, faults: Mapping[str, Fault]) -> "Size":
        return self.with_containers(
            tuple(container._replace(fault=faults.get(container.name)) for container in self.containers)
        )

    def with_containers(self, containers: tuple[Container, ...]) -> "Size":
        return Size(containers, self.pod_requests, self.pod_limits, self.overhead)

    @property
    def limits(self) -> Amounts:
        """The sum that a quota counts. A container with no limit adds nothing."""
        total = aggregate((container.role, container.limits) for container in self.containers)
        total.update(self.pod_limits)
        for resource in total:
            total[resource] += self.overhead.get(resource, 0)
        return total

    def _total(self, if_missing: Mapping[str, int], pod_level: Mapping[str, int]) -> Amounts:
        total = aggregate(
            [
                (container.role, {**if_missing, **container.requests} if if_missing else container.requests)
                for container in self.containers
            ]
        )
        total.update(pod_level)
        for resource, amount in self.overhead.items():
            total[resource] += amount
        return total

    def _qos(self) -> str:
        whole = (
            Container("", Role.APP, self.pod_requests, self.pod_limits)
            if self.pod_requests or self.pod_limits
            else None
        )
        asks, guaranteed = False, True
        for part in (whole,) if whole else self.containers:
            for resource in (CPU, MEMORY):
                request, limit = part.requests.get(resource, 0), part.limits.get(resource, 0)
                asks = asks or request > 0 or limit > 0
                guaranteed = guaranteed and request == limit > 0
                if asks and not guaranteed:
                    return "Burstable"
        return "Guaranteed" if guaranteed else "BestEffort"
