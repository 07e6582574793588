"""The LimitRanger admission plugin."""

from collections.abc import Iterator, Mapping

from ksim.api.kubernetes.policy import LimitRangeItem
from ksim.api.values.quantity import format_amount
from ksim.cluster.apiserver.errors import Forbidden
from ksim.cluster.size import Size, aggregate


def apply_limits(size: Size, items: list[LimitRangeItem]) -> Size:
    """Fill in missing requests and limits, and raise Forbidden if any is out of range."""
    for item in items:
        if item.default or item.default_request:
            filled = (
                container._replace(
                    requests={**item.default_request, **container.requests},
                    limits={**item.default, **container.limits},
                )
                for container in size.containers
            )
            size = size.with_containers(tuple(filled))
    faults = [
        f"must be less than or equal to {name} limit of {format_amount(name, limit)}"
        for container in size.containers
        for name, limit in container.limits.items()
        if container.requests.get(name, 0) > limit
    ]
    for item in items:
        if item.type == "Container":
            faults += [
                fault
                for container in size.containers
                for fault in _faults(item, container.requests, container.limits)
            ]
        elif item.type == "Pod":
            requests = aggregate(
                (container.role, container.requests) for container in size.containers
            ) | dict(size.pod_requests)
            limits = aggregate((container.role, container.limits) for container in size.containers) | dict(
                size.pod_limits
            )
            faults += _faults(item, requests, limits)
    if faults:
        raise Forbidden(", ".join(faults))
    return size


def _faults(item: LimitRangeItem, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    for name, least in item.min.items():
        rule = f"minimum {name} usage per {item.type} is {format_amount(name, least)}"
        if name not in requests:
            yield f"{rule}.  No request is specified"
        elif requests[name] < least:
            yield f"{rule}, but request is {format_amount(name, requests[name])}"
    for name, most in item.max.items():
        rule = f"maximum {name} usage per {item.type} is {format_amount(name, most)}"
        if name not in limits:
            yield f"{rule}.  No limit is specified"
        elif limits[name] > most:
            yield f"{rule}, but limit is {format_amount(name, limits[name])}"
        elif requests.get(name, 0) > most:
            yield f"{rule}, but request is {format_amount(name, requests[name])}"
    for name, ratio in item.max_limit_request_ratio.items():
        rule = f"{name} max limit to request ratio per {item.type} is {float(ratio):g}"
        request, limit = requests.get(name, 0), limits.get(name, 0)
        if not request or not limit:
            missing = "limit" if request else "request"
            yield f"{rule}, but no {missing} is specified or {missing} is 0"
        elif limit > ratio * request:
            yield f"{rule}, but provided ratio is {limit / request:f}"
