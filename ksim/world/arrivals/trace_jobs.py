"""The jobs that one run takes from a trace: its seed's sample, cut to the size of its nodes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ksim.api.scenario.arrivals import Arrivals
from ksim.api.scenario.data import Ints, TraceJobs
from ksim.api.scenario.pools import GPU_MODEL
from ksim.api.values.quantity import PODS, is_extended
from ksim.cluster.cluster import Cluster

_MOST_PODS = 100_000


def sampled(cluster: Cluster, stream: Arrivals) -> TraceJobs:
    jobs, trace = cluster.scenario.traces[stream.name], stream.trace
    draws = cluster.stream("arrivals", stream.name, "sample")
    if trace and trace.window:
        first = int(draws.many(0, 1)[0] * (len(jobs) - trace.window + 1))
        jobs = jobs.select(np.arange(first, first + trace.window))
        return replace(jobs, arrival=np.round(jobs.arrival - jobs.arrival[0], 6))
    if trace and trace.resample and len(jobs):
        length = trace.resample / trace.speed
        periods = (jobs.arrival // length).astype(np.int64)
        count = int(periods[-1]) + 1
        drawn = (draws.many(0, count) * count).astype(np.int64)
        starts, ends = np.searchsorted(periods, drawn), np.searchsorted(periods, drawn, "right")
        places = np.repeat(np.arange(count), ends - starts)
        jobs = jobs.select(np.concatenate(list(map(np.arange, starts, ends))))
        names = np.array([f"{name}-p{place}" for name, place in zip(jobs.name, places, strict=True)], object)
        return replace(
            jobs, name=names, arrival=np.round(jobs.arrival + (places - drawn[places]) * length, 6)
        )
    return jobs


def gang_sizes(cluster: Cluster, stream: Arrivals, jobs: TraceJobs) -> Ints:
    """Return into how many equal pods each job is split. Alibaba's rows were pods, and stay so."""
    sizes = np.ones(len(jobs), np.int64)
    if stream.trace is None or stream.trace.format.startswith("alibaba"):
        return sizes
    nodes = _node_sizes(cluster, (*jobs.requests, PODS))
    extended = [is_extended(name) for name in jobs.requests]
    known: dict[tuple[tuple[int, ...], tuple[str, ...]], int] = {}
    asked = zip(*(column.tolist() for column in jobs.requests.values()), strict=True)
    for row, key in enumerate(zip(asked, jobs.gpu_models, strict=True)):
        if key not in known:
            suited = Counter[tuple[int, ...]]()
            for (room, model), count in nodes.items():
                if not key[1] or model in key[1]:
                    suited[room] += count
            known[key] = _fewest_pods(key[0], extended, suited)
        sizes[row] = known[key]
    sizes[jobs.pods > 1] = 1
    if (sizes > 1).any():
        what = "A job that is larger than every node runs as a gang of the fewest equal pods that fit"
        cluster.assume(what, "ksim's default", "a column `pods` in the trace", stream.owner)
    return sizes


def split(jobs: TraceJobs, sizes: Ints) -> TraceJobs:
    requests = {name: amounts // sizes for name, amounts in jobs.requests.items()}
    return replace(jobs, requests=requests, pods=jobs.pods * sizes)


def _node_sizes(cluster: Cluster, resources: tuple[str, ...]) -> Counter[tuple[tuple[int, ...], str | None]]:
    """Count the nodes that there are, or that an autoscaler may add, by room and GPU model."""

    def size(room: Mapping[str, int], labels: Mapping[str, str]) -> tuple[tuple[int, ...], str | None]:
        return tuple(room.get(name, 110 if name == PODS else 0) for name in resources), labels.get(GPU_MODEL)

    sizes = Counter(size(node.allocatable, node.labels) for node in cluster.nodes.values())
    for pool in cluster.scenario.spec.node_pools:
        own = [node for node in cluster.nodes.values() if node.pool == pool.name]
        like = own[0] if own else pool
        sizes[size(like.allocatable, like.labels)] += (
            max(pool.autoscale.max - len(own), 0) if pool.autoscale else 0
        )
    return sizes


def _fewest_pods(asked: tuple[int, ...], extended: list[bool], nodes: Counter[tuple[int, ...]]) -> int:
    """GPUs and the like must divide evenly. A job that the empty cluster cannot hold stays one pod."""
    if not nodes:
        return 1
    rooms, counts = np.array(list(nodes)), np.array(list(nodes.values()))
    rooms, slots, amounts = rooms[:, :-1], rooms[:, -1], np.array(asked)
    if (rooms >= amounts).all(axis=1).any() or (counts.astype(float) @ rooms < amounts).any():
        return 1
    devices = np.gcd.reduce(amounts[extended], initial=0)
    least = int((amounts / np.maximum(rooms.max(axis=0), 1)).max())
    for pods in range(max(least, 2), min(devices or _MOST_PODS, counts @ slots, _MOST_PODS) + 1):
        if not devices % pods:
            each = amounts // pods
            per_node = (rooms[:, each > 0] // each[each > 0]).min(axis=1, initial=_MOST_PODS)
            if counts @ np.minimum(per_node, slots) >= pods:
                return pods
    return 1
