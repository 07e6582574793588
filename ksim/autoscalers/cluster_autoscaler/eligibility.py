"""Which nodes are idle enough to be looked at for removal. Only those that changed are measured again."""

from collections.abc import Callable, Iterable
from operator import attrgetter

from ksim.api.values.quantity import CPU, GPU, MEMORY
from ksim.autoscalers.cluster_autoscaler.cluster_state import ClusterStateRegistry
from ksim.autoscalers.cluster_autoscaler.drainability import Reason, counted_pods, to_move
from ksim.autoscalers.loop_trigger import LoopTrigger
from ksim.cluster.cluster import Cluster
from ksim.cluster.daemons import is_daemon
from ksim.cluster.gpus import gpus_held
from ksim.cluster.records import Node

_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_CPU, _MEMORY = attrgetter("cpu"), attrgetter("memory")
_ANNOTATED = Reason("ScaleDownDisabledAnnotation", f'it has the annotation {_DISABLED}: "true"')


class Eligibility:
    """Keeps each node's utilization."""

    def __init__(
        self,
        cluster: Cluster,
        state: ClusterStateRegistry,
        trigger: LoopTrigger,
        keep: Callable[[Node, Reason], object],
    ) -> None:
        self._state, self._trigger, self._keep = state, trigger, keep
        self._settings = settings = cluster.scenario.spec.autoscaler
        self.stale: dict[Node, None] = {}
        self.utilization: dict[Node, float] = {}
        self._idle: dict[Node, None] = {}
        self.empty: set[Node] = set()
        """The idle nodes with no pod to move."""
        self._limits = {
            gpus: (limit, Reason("NotUnderutilized", f"at least {100 * limit:g}% of its {what} requested"))
            for gpus, limit, what in (
                (False, settings.scale_down_utilization_threshold, "CPU or memory is"),
                (True, settings.scale_down_gpu_utilization_threshold, "GPUs are"),
            )
        }

    def filter_out_unremovable(self, nodes_with_waiting_pods: Iterable[Node]) -> list[Node]:
        """Return them oldest first. Those with waiting pods have them in this loop's snapshot alone."""
        stale, self.stale = self.stale, dict.fromkeys(nodes_with_waiting_pods)
        for node in stale | self.stale | self._state.not_ready:
            self._idle.pop(node, None)
            self.empty.discard(node)
            if node not in self._state.group_of:
                self.utilization.pop(node, None)
                continue
            self.utilization[node] = utilization = self._measure(node)
            limit, too_busy = self._limits[node.allocatable[GPU] > 0]
            if node.annotations.get(_DISABLED) == "true":
                self._keep(node, _ANNOTATED)
            elif utilization >= limit:
                self._keep(node, too_busy)
            else:
                self._idle[node] = None
                if not to_move(node.held):
                    self.empty.add(node)
        return sorted(self._idle, key=attrgetter("id"))

    def _measure(self, node: Node) -> float:
        pods = counted_pods(node, self._trigger)
        ignored = list(filter(is_daemon, pods)) if self._settings.ignore_daemonsets_utilization else []
        allocatable, sizes = node.allocatable, [pod.template.size for pod in pods]
        spared = [pod.template.size for pod in ignored]
        if allocatable[GPU]:
            return _share(allocatable[GPU], *(round(sum(map(gpus_held, own)), 3) for own in (sizes, spared)))
        return max(
            _share(allocatable[CPU], sum(map(_CPU, sizes)), sum(map(_CPU, spared))),
            _share(allocatable[MEMORY], sum(map(_MEMORY, sizes)), sum(map(_MEMORY, spared))),
        )


def _share(allocatable: int, requested: float, spared: float) -> float:
    return (requested - spared) / max(allocatable - spared, 1)
