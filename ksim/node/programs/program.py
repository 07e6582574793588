"""A pod's behaviours applied to its requests and limits. It is worked out once for each template."""

from collections.abc import Hashable
from math import ceil, inf

from ksim.api.kubernetes.pod import Volume
from ksim.api.values.curves import Curve
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, MEMORY
from ksim.cluster.size import Container, Role, Size
from ksim.cluster.template import Template
from ksim.node.programs.behaviors import ContainerBehavior, PodBehavior
from ksim.node.programs.demands import Demand
from ksim.node.programs.values import Load, Origin, UseCurve

LEAST_QUOTA = 10
"""The lowest CPU limit that the kernel enforces, in millicores."""
_APP, _INIT = Role.APP, Role.INIT
_UNIT = Curve.flat(1.0)


class Program:
    """What one container does. Each use is millicores or bytes, times its curve if it has one."""

    __slots__ = (
        "behavior",
        "cpu",
        "cpu_curve",
        "cpu_limit",
        "disk",
        "disk_curve",
        "leads",
        "load",
        "memory",
        "memory_curve",
        "memory_limit",
        "over_memory_limit",
        "place",
        "role",
        "spec",
        "volume",
    )

    def __init__(self, behavior: ContainerBehavior, size: Size, place: int, index: int) -> None:
        self.behavior, self.place, self.role, self.leads = behavior, place, behavior.role, False
        self.over_memory_limit = False
        self.spec = spec = size.containers[place]
        self.cpu, self.cpu_curve = _amount(behavior.cpu, spec, size, CPU, index), behavior.cpu.curve
        memory, self.memory_curve = _amount(behavior.memory, spec, size, MEMORY, index), behavior.memory.curve
        self.memory = memory if self.memory_curve else memory // 1
        self.cpu_limit = spec.limits.get(CPU) or inf
        self.memory_limit = spec.limits.get(MEMORY) or inf
        self.load: Load | None = None
        """If set, it is also `cpu_curve`, and `cpu` is what the container would want of it in a lone pod."""
        self.disk = 0.0
        self.disk_curve: UseCurve | None = None
        self.volume: Volume | None = None
        """The emptyDir that it writes to, if that is on disk."""

    def write(self, storage: Demand, template: Template, index: int, horizon: float) -> None:
        """Put what it writes into the first emptyDir that it mounts, or else into its own layer."""
        pod = template.rules.spec
        amount = _amount(storage, self.spec, template.size, EPHEMERAL_STORAGE, index)
        mounts = (*pod.init_containers, *pod.containers)[self.place].volume_mounts
        volumes = {volume.name: volume for volume in pod.volumes if volume.empty_dir}
        volume = next((volumes[m.name] for m in mounts if m.name in volumes and not m.read_only), None)
        curve = storage.curve.curve if storage.curve else _UNIT
        if volume is None or volume.empty_dir is None:
            self.disk, self.disk_curve = amount, storage.curve
        elif volume.empty_dir.medium != "Memory":
            self.disk, self.disk_curve, self.volume = (
                amount,
                UseCurve(EPHEMERAL_STORAGE, curve, Origin.VOLUME),
                volume,
            )
        else:
            files = curve.scaled(amount).at_most(volume.empty_dir.size_limit or inf)
            own = (self.memory_curve.curve if self.memory_curve else _UNIT).scaled(self.memory)
            self.memory, self.memory_curve = 1.0, UseCurve(MEMORY, own.plus(files, horizon), Origin.VOLUME)


class PodProgram:
    """What a pod's containers do, with the bounds that tell whether its node must keep watch on it."""

    __slots__ = (
        "apps",
        "behavior",
        "containers",
        "cpu_limit",
        "cpu_peak",
        "loaded",
        "memory_peak",
        "over_cpu_limit",
        "over_memory_limit",
        "shareable",
        "to_be_ready",
        "writes",
    )

    def __init__(self, behavior: PodBehavior, template: Template, index: int, horizon: float) -> None:
        self.behavior, size = behavior, template.size
        self.containers: list[Program] = []
        """Without the init containers that take no time and cannot fail."""
        self.loaded: list[Program] = []
        """Those that share in a load, which `cpu_peak` leaves out."""
        self.apps = self.to_be_ready = self.cpu_peak = self.memory_peak = 0
        self.over_cpu_limit, self.over_memory_limit = CPU in size.pod_limits, MEMORY in size.pod_limits
        """Whether it could reach a limit of its own."""
        self.cpu_limit = 0.0
        """The most that its containers' limits let it use."""
        self.writes = False
        self.shareable = True
        """False if its use was drawn for one pod."""
        for place, container in enumerate(behavior.containers):
            timed = container.runtime.fixed or container.runtime.draws
            if container.role is _INIT and not (timed or container.exit_codes or container.fault):
                continue
            program = Program(container, size, place, index)
            program.leads = container is behavior.lead
            if container.storage is not None:
                program.write(container.storage, template, index, horizon)
            self._add(program)

    def _add(self, program: Program) -> None:
        behavior = program.behavior
        self.containers.append(program)
        self.cpu_limit += max(program.cpu_limit, LEAST_QUOTA)
        self.apps += program.role is _APP
        self.to_be_ready += program.role is not _INIT
        self.writes = self.writes or bool(program.disk)
        if (
            behavior.cpu.value.draws
            or behavior.memory.value.draws
            or (behavior.storage and behavior.storage.value.draws)
        ):
            self.shareable = False
        memory = (
            program.memory * program.memory_curve.curve.bounds[1] if program.memory_curve else program.memory
        )
        program.over_memory_limit = memory > program.memory_limit
        self.memory_peak += ceil(min(memory, program.memory_limit))
        self.over_memory_limit = self.over_memory_limit or program.over_memory_limit
        if behavior.load is not None:
            self.loaded.append(program)
            return
        cpu = program.cpu * program.cpu_curve.curve.bounds[1] if program.cpu_curve else program.cpu
        self.cpu_peak += ceil(cpu)
        self.over_cpu_limit = self.over_cpu_limit or cpu > program.cpu_limit


def _amount(demand: Demand, container: Container, size: Size, resource: str, index: int) -> float:
    amount = demand.value.at(index)
    return amount * first_request(container, size, resource) if demand.share else amount


def first_request(container: Container, size: Size, resource: str) -> float:
    """Return what a share is of. App containers with no request split what the pod as a whole has left."""
    requests = container.requests if container.first_requests is None else container.first_requests
    if resource in requests or resource not in size.pod_requests or container.role is not _APP:
        return requests.get(resource, 0)
    running = [other for other in size.containers if other.role is not _INIT]
    left = size.pod_requests[resource] - sum(other.requests.get(resource, 0) for other in running)
    return max(left, 0) / sum(other.role is _APP and resource not in other.requests for other in running)


def parts_of_load(behavior: PodBehavior, size: Size, load: Hashable) -> tuple[dict[str, float], float]:
    """Return each container's part in a load, and their requests together.

    Within a pod it is split by request. If there is none, the app containers split it evenly.
    """
    pairs = zip(behavior.containers, size.containers, strict=True)
    sharing = [spec for container, spec in pairs if container.load == load]
    parts = {spec.name: first_request(spec, size, CPU) for spec in sharing}
    requested = sum(parts.values())
    if not requested:
        parts = {spec.name: spec.role is _APP or len(sharing) == 1 for spec in sharing}
    whole = sum(parts.values()) or 1
    return {name: part / whole for name, part in parts.items()}, requested
