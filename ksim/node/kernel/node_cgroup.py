"""A node's kernel. It computes the next moment at which anything crosses a limit, and sleeps until then."""

from collections.abc import Callable, Iterable, Mapping
from math import ceil, inf

from ksim.api.values.quantity import MEMORY
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod
from ksim.engine.clock import Hold, Phase, Timer
from ksim.engine.workqueue import WorkQueue
from ksim.node.kernel import oom
from ksim.node.kernel.capacity import Capacity
from ksim.node.kernel.cgroup import ContainerCgroup, PodCgroup
from ksim.node.kernel.cpu import Division
from ksim.node.kernel.lines import TICK, Line, seconds_to_exceed, total
from ksim.node.programs.task import Pace
from ksim.node.programs.values import Load
from ksim.node.usage.log import UseLog

_LEAST_WANTED = 1e-9


class Kernels:
    """What the kernels of a run have in common."""

    def __init__(self, cluster: Cluster) -> None:
        self.clock, self.use_watchers = cluster.clock, cluster.on.pod_use
        self.quotas = cluster.scenario.spec.kubelet.cpu_cfs_quota
        self.log = UseLog()
        self.stale = WorkQueue[NodeCgroup](cluster.clock, NodeCgroup.settle, Phase.KUBELET)
        self.dividers: dict[Load, dict[NodeCgroup, None]] = {}
        """The nodes whose division of CPU rests on how many pods share a load."""


class NodeCgroup:
    """The cgroup of all a node's pods.

    While they fit at their peaks, only those that could reach a limit of their own are looked at.
    """

    __slots__ = (
        "_cpu_limited",
        "_dividing",
        "_kernels",
        "_memory_limited",
        "_spare_cpu",
        "_spare_memory",
        "_timer",
        "capacity",
        "id",
        "name",
        "on_memory",
        "pods",
        "watchful",
    )

    on_memory: Callable[[Line], object]
    """Told of the pods' use together, while that could meet a threshold."""

    def __init__(
        self, kernels: Kernels, name: str, node_id: int, capacity: Capacity, pods: Mapping[Pod, PodCgroup]
    ) -> None:
        self._kernels, self.name, self.id, self.capacity = kernels, name, node_id, capacity
        self.pods: Mapping[Pod, PodCgroup] = pods
        """Only those that hold room count."""
        self._cpu_limited: dict[PodCgroup, None] = {}
        self._memory_limited: dict[PodCgroup, None] = {}
        self._spare_cpu, self._spare_memory = int(capacity.cpu), capacity.safe_memory
        self._dividing = False
        self.watchful = False
        """Whether there may be anything to settle. If so, call `wake` when a container starts or stops."""
        self._timer: Timer | None = None

    def __str__(self) -> str:
        return self.name

    def resize(self, capacity: Capacity) -> None:
        self._spare_cpu += int(capacity.cpu) - int(self.capacity.cpu)
        self._spare_memory += capacity.safe_memory - self.capacity.safe_memory
        self.capacity = capacity
        self._watch()

    def add(self, pod: PodCgroup) -> None:
        program = pod.program
        self._spare_cpu -= pod.cpu_peak
        self._spare_memory -= program.memory_peak
        if pod.over_cpu_limit or program.over_memory_limit or self._spare_cpu < 0 or self._spare_memory < 0:
            self.watchful = True
            if pod.over_cpu_limit:
                self.set_cpu_peak(pod, pod.cpu_peak, over_limit=True)
            if program.over_memory_limit:
                self._memory_limited[pod] = None

    def remove(self, pod: PodCgroup) -> None:
        self._spare_cpu += pod.cpu_peak
        self._spare_memory += pod.program.memory_peak
        if self.watchful:
            self._cpu_limited.pop(pod, None)
            self._memory_limited.pop(pod, None)
            if pod.throttled_since is not None:
                pod.set_throttled(False, self._kernels.clock.now)

    def set_cpu_peak(self, pod: PodCgroup, peak: int, *, over_limit: bool) -> None:
        if peak > pod.program.cpu_limit and self._kernels.quotas:
            peak = ceil(pod.program.cpu_limit)
        self._spare_cpu += pod.cpu_peak - peak
        pod.cpu_peak, pod.over_cpu_limit = peak, over_limit
        if over_limit:
            self._cpu_limited[pod] = None
        if self._dividing or self._spare_cpu < 0 or pod in self._cpu_limited:
            self._watch()

    def _watch(self) -> None:
        self.watchful = True
        self._kernels.stale.add(self)

    def wake(self, pod: PodCgroup) -> None:
        """One of the pod's containers has started or stopped."""
        crowded = self._dividing or self._spare_cpu < 0 or self._spare_memory < 0
        if crowded or pod in self._cpu_limited or pod in self._memory_limited:
            self._kernels.stale.add(self)

    def settle(self) -> None:
        clock = self._kernels.clock
        now, due = clock.now, inf
        if self._spare_memory < 0 or self._memory_limited:
            due = self._enforce_memory(now)
        if self._dividing or self._spare_cpu < 0 or self._cpu_limited:
            pods = self._all() if self._dividing or self._spare_cpu < 0 else list(self._cpu_limited)
            until, self._dividing = self._divide_cpu(pods, now), self._spare_cpu < 0
            self._cpu_limited = {pod: None for pod in self._cpu_limited if pod.over_cpu_limit}
            due = min(due, until) if self._dividing or self._cpu_limited else due
        self.watchful = bool(
            self._dividing or self._spare_memory < 0 or self._cpu_limited or self._memory_limited
        )
        if self._timer is not None:
            self._timer.cancel()
        if due < inf:
            self._timer = clock.at(
                max(due, now + TICK), self._kernels.stale.add, self, Phase.WORLD, Hold.BACKGROUND
            )

    def _all(self) -> list[PodCgroup]:
        return [pod for pod in self.pods.values() if pod.holds_room]

    def _enforce_memory(self, now: float) -> float:
        """Kill until every limit holds. Return when to look again."""
        while True:
            crowded = self._spare_memory < 0
            owners = {
                container: pod
                for pod in (self._all() if crowded else self._memory_limited)
                for container in pod.running
            }
            used: dict[ContainerCgroup, Line] = {}
            breaks = inf
            for container in owners:
                used[container], until = container.memory(now)
                if until < breaks:
                    breaks = until
            due = breaks
            for limit, containers in self._memory_limits(owners if crowded else None):
                seconds = seconds_to_exceed(total([used[container] for container in containers]), limit)
                if seconds == 0 or (seconds < TICK and now + TICK * 1.5 < breaks):
                    victim = oom.victim(
                        [(owners[c], c) for c in containers], limit, self.capacity.total_memory, now
                    )
                    owners[victim].oom_kill(victim)
                    break
                due = min(due, now + seconds)
            else:
                if crowded:
                    self.on_memory(total(used.values()))
                return due

    def _memory_limits(
        self, everyone: Iterable[ContainerCgroup] | None
    ) -> list[tuple[float, list[ContainerCgroup]]]:
        """Return each limit with the containers under it: their own, their pods', and last the node's."""
        pods = [(pod.size.pod_limits.get(MEMORY), pod.running) for pod in self._memory_limited]
        limits = [
            (c.program.memory_limit, [c])
            for _, running in pods
            for c in running
            if c.program.memory_limit < inf
        ]
        limits += [(limit, running) for limit, running in pods if limit]
        return limits if everyone is None else [*limits, (self.capacity.memory, list(everyone))]

    def _divide_cpu(self, pods: list[PodCgroup], now: float) -> float:
        """Give each container its CPU. Return until when that holds."""
        claims, breaks, dividers = [], inf, self._kernels.dividers
        for pod in pods:
            parts = []
            for container in pod.containers:
                if container.running:
                    wanted, until = container.wanted(now)
                    parts.append((container, wanted))
                    if until < breaks:
                        breaks = until
                    if container.cpu and (load := container.program.load):
                        dividers.setdefault(load, {})[self] = None
            claims.append((pod.size, parts))
        division = Division(self.capacity.cpu, claims, quotas=self._kernels.quotas)
        until = min(now + division.holds_for + TICK / 2, breaks)
        for pod, (_, parts), granted, throttled in zip(
            pods, claims, division.served, division.throttled, strict=True
        ):
            for (container, wanted), served in zip(parts, granted, strict=True):
                if container.short is not None or served != wanted:
                    self._serve(pod, container, wanted, served, until)
            if throttled is (pod.throttled_since is None):
                pod.set_throttled(throttled, now)
        return until

    def _serve(
        self, pod: PodCgroup, container: ContainerCgroup, wanted: Line, served: Line, until: float
    ) -> None:
        short = None if served == wanted else (wanted[0] - served[0], wanted[1] - served[1])
        moves, kernels = bool(wanted[1] or served[1]), self._kernels
        if short != container.short or moves:
            container.log_shortfall(kernels.log, self.id, pod.pod.top.id, kernels.clock.now)
            container.short, container.short_since = short, kernels.clock.now
            for watch in kernels.use_watchers:
                watch(pod.pod)
        if container.process is not None:
            pace = Pace(*served, max(wanted[0], _LEAST_WANTED), wanted[1], until if moves else inf)
            container.process.set_pace(pace if short else None)
