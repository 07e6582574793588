"""What a kubelet and its pods' workers share."""

from collections.abc import Callable

from ksim.api.values.quantity import CPU, MEMORY, PODS
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node
from ksim.cluster.size import Amounts, Size
from ksim.node.kernel.node_cgroup import Kernels, NodeCgroup
from ksim.node.kubelet.images import ImageManager
from ksim.node.programs.programs import Programs


class Machine:
    """The true state of a node."""

    __slots__ = (
        "_others",
        "boots",
        "cgroup",
        "clock",
        "cluster",
        "connected",
        "free_cpu",
        "free_memory",
        "free_pods",
        "images",
        "log",
        "node",
        "on_write",
        "powered",
        "programs",
        "use_watchers",
    )

    on_write: Callable[[], object]
    """Told when a container that writes to the disk starts."""

    def __init__(
        self, cluster: Cluster, programs: Programs, kernels: Kernels, node: Node, cgroup: NodeCgroup
    ) -> None:
        self.cluster, self.clock, self.programs = cluster, cluster.clock, programs
        self.node, self.cgroup, self.log, self.use_watchers = node, cgroup, kernels.log, kernels.use_watchers
        self.connected = self.powered = True
        self.boots = 0
        self.images: ImageManager | None = None
        self.free_pods = self.free_cpu = self.free_memory = 0
        """Allocatable, less the requests of the pods that hold room."""
        self._others = Amounts()
        """Their requests for all else."""
        self.note_allocatable(Amounts())

    def note_allocatable(self, before: Amounts) -> None:
        now = self.node.allocatable
        self.free_pods += now[PODS] - before[PODS]
        self.free_cpu += now[CPU] - before[CPU]
        self.free_memory += now[MEMORY] - before[MEMORY]

    def free(self, resource: str) -> int:
        counted = {PODS: self.free_pods, CPU: self.free_cpu, MEMORY: self.free_memory}
        return counted.get(resource, self.node.allocatable[resource] - self._others[resource])

    def count_others(self, size: Size, sign: int) -> bool:
        """Add or take away a pod's requests beyond CPU and memory. Return whether the node has them."""
        fits = True
        for resource, amount in size.requests.items():
            if resource != CPU and resource != MEMORY:
                self._others[resource] += sign * amount
                fits = fits and self._others[resource] <= self.node.allocatable[resource]
        return fits
