"""Whom the kernel kills when memory runs out."""

from collections.abc import Sequence

from ksim.api.values.quantity import MEMORY
from ksim.cluster.size import Role
from ksim.node.kernel.cgroup import ContainerCgroup, PodCgroup


def oom_score_adj(pod: PodCgroup, container: ContainerCgroup, capacity: float) -> int:
    template, size, spec = pod.pod.template, pod.size, container.program.spec
    if size.qos == "Guaranteed" or template.rules.priority_class == "system-node-critical":
        return -997
    if size.qos == "BestEffort":
        return 1000
    request = spec.requests.get(MEMORY, 0)
    if spec.role is Role.SIDECAR:
        request = max(
            request, min(other.requests.get(MEMORY, 0) for other in size.containers if other.role is Role.APP)
        )
    if MEMORY in size.pod_requests:
        unclaimed = size.pod_requests[MEMORY] - sum(
            other.requests.get(MEMORY, 0) for other in size.containers
        )
        request += max(unclaimed, 0) // len(size.containers)
    return min(max(1000 - int(1000 * request // capacity), 3), 999)


def victim(
    containers: Sequence[tuple[PodCgroup, ContainerCgroup]], limit: float, capacity: float, now: float
) -> ContainerCgroup:
    """`limit` is the one that was reached, and `capacity` the node's."""
    return max(
        containers,
        key=lambda pair: pair[1].bytes_used(now) + oom_score_adj(pair[0], pair[1], capacity) * limit / 1000,
    )[1]
