"""What a kubelet and its pods' workers share."""

from collections.abc import Callable

from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Node
from ksim.cluster.size import Amounts
from ksim.node.kernel.node_cgroup import Kernels, NodeCgroup
from ksim.node.kubelet.images import ImageManager
from ksim.node.programs.programs import Programs


class Machine:
    """The true state of a node."""

    __slots__ = (
        "cgroup",
        "clock",
        "cluster",
        "connected",
        "images",
        "log",
        "node",
        "on_write",
        "pods",
        "powered",
        "programs",
        "requested",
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
        self.images: ImageManager | None = None
        self.pods = 0
        self.requested = Amounts()
        """Of the pods that hold room."""
