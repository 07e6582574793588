"""Splits an owner's load as a Service would: among the pods that the control plane holds to be Ready."""

from dataclasses import dataclass, field
from math import ceil, inf

from ksim.api.kubernetes.rollouts import Rollout
from ksim.cluster.records import Pod
from ksim.engine.clock import Hold, Phase, Timer
from ksim.engine.workqueue import WorkQueue
from ksim.node.kernel.cgroup import PodCgroup
from ksim.node.kernel.node_cgroup import Kernels, NodeCgroup
from ksim.node.programs.values import Load

_LOOK_AHEAD = 1800.0
_HEADROOM = 1.2
_MOST_HEADROOM = 1.6


@dataclass(slots=True)
class _Backends:
    """The pods that share a load. One on a dead node runs nothing, and its part is lost."""

    pods: dict[PodCgroup, NodeCgroup] = field(default_factory=dict)
    ceiling: float = 0.0
    """More than the load's curve will give any of them for now."""
    peak: float = 0.0
    until: float = -1.0
    """The curve stays under `peak` until then."""
    timer: Timer | None = None


def _is_preview(pod: Pod) -> bool:
    """A blue-green Rollout's active Service selects one revision only."""
    over = pod.owner and pod.owner.owner
    if over is None or not isinstance(over.obj, Rollout):
        return False
    return not over.obj.active_labels.items() <= pod.labels.items()


class LoadBalancer:
    """A pod that comes or goes changes one count. The rest are touched only if it passes their ceiling."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels, self._clock = kernels, kernels.clock
        self._backends: dict[Load, _Backends] = {}
        self._members: dict[PodCgroup, None] = {}
        self._changed = WorkQueue[Load](kernels.clock, self._bound, Phase.KUBELET)

    def set_backend(self, pod: PodCgroup, node: NodeCgroup, serves: bool) -> None:
        serves = serves and not _is_preview(pod.pod)
        if serves is (pod in self._members) or not pod.program.loaded:
            return
        now = self._clock.now
        for container in pod.containers:
            if container.program.load is not None:
                container.restart_log(self._kernels.log, node.id, pod.pod.top.id, now)
                container.cpu = container.program.cpu if serves else 0.0
        for load in dict.fromkeys(program.load for program in pod.program.loaded if program.load):
            backends = self._backends.get(load) or self._backends.setdefault(load, _Backends())
            if serves:
                backends.pods[pod] = node
            else:
                del backends.pods[pod]
            load.add_backends(1 if serves else -1, now)
            self._changed.add(load)
        if serves:
            self._members[pod] = None
        else:
            del self._members[pod]
        self._set_peak(pod, node)

    def _bound(self, load: Load) -> None:
        backends, now = self._backends[load], self._clock.now
        for node in self._kernels.dividers.pop(load, ()):
            self._kernels.stale.add(node)
        if not load.backends:
            return
        if now >= backends.until:
            backends.peak, backends.until = load.curve.peak(now, now + _LOOK_AHEAD)
            if backends.until < inf:
                backends.timer = self._clock.at(
                    backends.until, self._changed.add, load, Phase.WORLD, Hold.BACKGROUND
                )
        most = backends.peak / load.backends
        if not most <= backends.ceiling <= most * _MOST_HEADROOM:
            backends.ceiling = most * _HEADROOM
            for pod, node in backends.pods.items():
                self._set_peak(pod, node)

    def _set_peak(self, pod: PodCgroup, node: NodeCgroup) -> None:
        peak, over_limit = pod.program.cpu_peak, pod.program.over_cpu_limit
        for program in pod.program.loaded if pod in self._members else ():
            assert program.load is not None
            most = program.cpu * self._backends[program.load].ceiling
            peak, over_limit = peak + ceil(most), over_limit or most > program.cpu_limit
        if pod.holds_room:
            node.set_cpu_peak(pod, peak, over_limit=over_limit)
