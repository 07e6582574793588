"""The rules of Robusta's KRR and of the VerticalPodAutoscaler's recommender, at their default settings."""

import math
from collections.abc import Iterator

import numpy as np

from ksim.api.scenario.usage import Samples
from ksim.api.values.quantity import CPU, MEMORY
from ksim.cluster.size import Container, Role
from ksim.studies.rightsizing.workloads import DAY, RESOURCES, Settings, Use, Workload

_MI = 2**20
_KRR_HISTORY, _KRR_STEP, _KRR_POINTS = 14 * DAY, 75.0, 100
_VPA_FIRST_BUCKET = {CPU: 10.0, MEMORY: 1e7}
_VPA_BUCKET_GROWTH = 1.05
_VPA_POD_MINIMUM = {CPU: 25, MEMORY: 250 * _MI}


def krr(workload: Workload) -> Settings:
    """Its `simple` strategy. A resource whose utilisation an HPA watches gets no advice."""
    today = workload.today
    watched = {
        workload.metrics[place].name for place in today.targets if not workload.metrics[place].container
    }
    containers = []
    for container in today.containers:
        requests, limits = dict(container.requests), dict(container.limits)
        for resource, use in _measured(workload, container):
            since = len(use.highest) * use.step - _KRR_HISTORY
            pods = [values[times >= since] for times, values in use.pods if times[-1] >= since]
            if resource in watched or sum(map(len, pods)) * use.step / _KRR_STEP < _KRR_POINTS:
                continue
            if resource == CPU:
                highest = max(np.quantile(values, 0.95) for values in pods)
                requests[CPU] = max(math.ceil(round(highest, 6)), 10)
                limits.pop(CPU, None)
            else:
                mebibytes = math.ceil(round(1.15 * max(map(np.max, pods)) / _MI, 6))
                requests[MEMORY] = limits[MEMORY] = max(mebibytes, 100) * _MI
        containers.append(container._replace(requests=requests, limits=limits))
    return today._replace(containers=tuple(containers))


def vpa(workload: Workload) -> Settings:
    """Its `target`, with limits kept in proportion as its admission controller keeps them."""
    today, containers = workload.today, []
    count = sum(any(_measured(workload, container)) for container in today.containers)
    for container in today.containers:
        requests, limits = dict(container.requests), dict(container.limits)
        for resource, use in _measured(workload, container):
            samples = use.pods if resource == CPU else [_daily_peaks(pod) for pod in use.pods]
            estimate = _percentile(Samples(*map(np.concatenate, zip(*samples, strict=True))), resource)
            requests[resource] = max(estimate + int(0.15 * estimate), _VPA_POD_MINIMUM[resource] // count)
            if limits.get(resource):
                old = container.requests[resource] or limits[resource]
                limits[resource] = requests[resource] * limits[resource] // old
        containers.append(container._replace(requests=requests, limits=limits))
    return today._replace(containers=tuple(containers))


def _measured(workload: Workload, container: Container) -> Iterator[tuple[str, Use]]:
    """Both pass over init containers, sidecars among them."""
    for resource in RESOURCES if container.role is Role.APP else ():
        if use := workload.use.get((container.name, resource)):
            yield resource, use


def _daily_peaks(pod: Samples) -> Samples:
    """Days count from the pod's first sample, and a peak is dated to the end of its day."""
    days, firsts = np.unique((pod.times - pod.times[0]) // DAY, return_index=True)
    return Samples(pod.times[0] + (days + 1) * DAY, np.maximum.reduceat(pod.values, firsts))


def _percentile(samples: Samples, resource: str) -> int:
    """Return the end of the bucket that holds the 90th percentile. A sample's weight halves in a day."""
    first, growth = _VPA_FIRST_BUCKET[resource], _VPA_BUCKET_GROWTH
    buckets = (np.log(np.floor(samples.values) * (growth - 1) / first + 1) / math.log(growth)).astype(int)
    weights = np.bincount(buckets, 2 ** ((samples.times - samples.times.max()) / DAY)).cumsum()
    bucket = int(np.searchsorted(weights, 0.9 * weights[-1]))
    return int(first * (growth ** (bucket + 1) - 1) / (growth - 1))
