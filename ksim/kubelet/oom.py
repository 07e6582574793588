"""Whom the kernel kills when memory runs out."""

from collections.abc import Sequence

from ksim.api.quantity import MEMORY
from ksim.cluster.size import Role
from ksim.kubelet.container import Container


def oom_score_adj(container: Container, capacity: float) -> int:
    template, spec = container.worker.pod.template, container.conduct.spec
    size = template.size
    if size.qos == "Guaranteed" or template.rules.priority_class == "system-node-critical":
        return -997
    if size.qos == "BestEffort":
        return 1000
    request = spec.requests.get(MEMORY, 0)
    if spec.role is Role.SIDECAR:
        request = max(
            request, min(one.requests.get(MEMORY, 0) for one in size.containers if one.role is Role.APP)
        )
    if MEMORY in size.pod_requests:
        unclaimed = size.pod_requests[MEMORY] - sum(one.requests.get(MEMORY, 0) for one in size.containers)
        request += max(unclaimed, 0) // len(size.containers)
    return min(max(1000 - int(1000 * request // capacity), 3), 999)


def victim(containers: Sequence[Container], pool: float, capacity: float, now: float) -> Container:
    """`pool` is the limit that was reached, and `capacity` the node's."""
    return max(containers, key=lambda one: one.bytes_used(now) + oom_score_adj(one, capacity) * pool / 1000)
