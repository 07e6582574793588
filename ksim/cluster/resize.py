"""The pod's `resize` subresource: what the API server allows, and what the scheduler counts meanwhile."""

from ksim.api.kubernetes.policy import LimitRange
from ksim.api.scenario.events import Resources
from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.apiserver.limit_ranger import apply_limits
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod
from ksim.cluster.size import Role, Size
from ksim.cluster.template import Template


def resize(cluster: Cluster, pod: Pod, container: str | None, resources: Resources) -> None:
    """Ask for other resources for a container, or else for each app container. It may raise Forbidden."""
    counted = pod.template.size
    desired = _resized(pod.resize or counted, container, resources)
    ranges = (record.obj for record in cluster.store.all(LimitRange) if record.namespace == pod.namespace)
    apply_limits(desired, [item for limit_range in ranges for item in limit_range.spec.limits])
    for validate in cluster.resize_validators:
        validate(pod, Template(pod.template.rules, desired))
    if pod.node is None:
        cluster.update_pod(pod, Template(pod.template.rules, desired))
        return
    pod.resize = desired
    cluster.update_pod(pod, Template(pod.template.rules, larger(desired, counted)))
    for watch in cluster.on.pod_resized:
        watch(pod)


def larger(desired: Size, allotted: Size) -> Size:
    """Return what the scheduler counts until a resize is through: the larger of each container's requests."""
    containers = (
        new._replace(
            requests={**old.requests, **{n: max(a, old.requests.get(n, 0)) for n, a in new.requests.items()}}
        )
        for new, old in zip(desired.containers, allotted.containers, strict=True)
    )
    return desired.with_containers(tuple(containers))


def _resized(size: Size, name: str | None, resources: Resources) -> Size:
    if size.pod_requests or size.pod_limits:
        raise Forbidden("pods with pod-level resources cannot be resized")
    if {*resources.requests, *resources.limits} - {CPU, MEMORY}:
        raise Forbidden("only cpu and memory resources are mutable")
    containers = list(size.containers)
    places = [at for at, old in enumerate(containers) if (old.name == name if name else old.role is Role.APP)]
    if not places:
        raise Forbidden(f"it has no container {name!r}")
    for place in places:
        old = containers[place]
        if old.role is Role.INIT:
            raise Forbidden("resources for non-sidecar init containers are immutable")
        limits = {**old.limits, **resources.limits}
        requests = {**limits, **old.requests, **resources.requests}
        if over := next((resource for resource in limits if requests[resource] > limits[resource]), None):
            raise Forbidden(f"the request must be less than or equal to the {over} limit")
        first = old.requests if old.first_requests is None else old.first_requests
        containers[place] = old._replace(requests=requests, limits=limits, first_requests=first)
    resized = size.with_containers(tuple(containers))
    if resized.qos != size.qos:
        raise Forbidden("Pod QOS Class may not change as a result of resizing")
    return resized
