"""Refuses an input that asks for more nodes, pods or repeats than the limits allow."""

from collections.abc import Iterator, Mapping, Sequence, Sized

import numpy as np

from ksim.api.arrivals import Arrivals
from ksim.api.base import KubeObject
from ksim.api.batch import CronJob, Job
from ksim.api.distributions import Distribution
from ksim.api.fields import FieldPath
from ksim.api.gangs import VolcanoJob
from ksim.api.hpa import HorizontalPodAutoscaler
from ksim.api.node import Node
from ksim.api.pod import Pod
from ksim.api.scenario import ScenarioSpec
from ksim.api.workloads import DaemonSet, ReplicaSet
from ksim.inputs import limits
from ksim.inputs.documents import Document
from ksim.inputs.objects import Loaded

_Demands = Iterator[tuple[Document, FieldPath, float]]
_EVEN_DRAWS = (np.arange(1000) + 0.5) / 1000


def check_sizes(
    scenario: Document, spec: ScenarioSpec, loaded: Loaded, node_lists: Mapping[str, Sized]
) -> None:
    nodes = _total(_nodes(scenario, spec, loaded, node_lists), limits.NODES, "nodes")
    _total(_pods(scenario, spec, loaded, nodes), limits.PODS_AT_ONCE, "pods at once")
    arrivals = (
        (scenario, ("arrivals", i), _arrivals(one, spec.duration)) for i, one in enumerate(spec.arrivals)
    )
    _total(arrivals, limits.ARRIVALS, "arriving pods")
    _total(_repeats(scenario, spec), limits.REPEATS, "repeats")


def _total(demands: _Demands, limit: int, what: str) -> float:
    total = 0.0
    for document, path, amount in demands:
        total += amount
        if total > limit:
            raise document.error(
                path, f"this makes {total:,.0f} {what}, and the limit is {limit:,}. Ask for fewer."
            )
    return total


def _mean(distribution: Distribution) -> float:
    return max(float(distribution.quantile(_EVEN_DRAWS).mean()), 1e-9)


def _nodes(
    scenario: Document, spec: ScenarioSpec, loaded: Loaded, node_lists: Mapping[str, Sized]
) -> _Demands:
    yield from ((document, (), 1) for document, item in loaded if type(item) is Node)
    for index, pool in enumerate(spec.node_pools):
        listed = len(node_lists.get(pool.name, ()))
        count = pool.count.of(listed) if pool.count else listed
        if pool.trace and count > listed:
            raise scenario.error(
                ("nodePools", index, "count"), f"the file lists {listed:,} nodes. Ask for no more."
            )
        yield scenario, ("nodePools", index, "count"), max(count, pool.autoscale.min if pool.autoscale else 0)
    for index, event in enumerate(spec.events):
        if event.do == "add" and event.nodes and event.nodes.count:
            yield scenario, ("events", index, "nodes", "count"), event.nodes.count.amount


def _pods_at_once(item: KubeObject, nodes: float) -> float:
    if isinstance(item, Job | CronJob):
        job = item.spec if isinstance(item, Job) else item.spec.job_template.spec
        return job.parallelism if job.completions is None else min(job.parallelism, job.completions)
    if isinstance(item, DaemonSet):
        return nodes
    if isinstance(item, HorizontalPodAutoscaler):
        return item.spec.min_replicas
    if isinstance(item, VolcanoJob):
        return sum(task.replicas for task in item.spec.tasks)
    return float(getattr(getattr(item, "spec", None), "replicas", 0))


def _claims(objects: Sequence[KubeObject], nodes: float) -> Iterator[float]:
    """Yield the pods that each adds. A workload, its ReplicaSets and its HPA mean the same pods."""
    most: dict[tuple[str, str, str], float] = {}
    for item in objects:
        pods, subject = _pods_at_once(item, nodes), (item.namespace, item.kind, item.name)
        if isinstance(item, HorizontalPodAutoscaler):
            subject = item.namespace, item.spec.scale_target_ref.kind, item.spec.scale_target_ref.name
        if isinstance(item, ReplicaSet) and (owner := item.metadata.controller):
            # Its siblings add to it, and all of them together stand for the owner's.
            siblings = item.namespace, "ReplicaSets of", f"{owner.kind}/{owner.name}"
            pods = most[siblings] = most.get(siblings, 0) + pods
            subject = item.namespace, owner.kind, owner.name
        before = most.get(subject, 0) if item.name else 0
        most[subject] = max(before, pods)
        yield max(pods - before, 0)


def _pods(scenario: Document, spec: ScenarioSpec, loaded: Loaded, nodes: float) -> _Demands:
    others = [(document, item) for document, item in loaded if type(item) is not Pod]
    yield scenario, (), len(loaded) - len(others)
    places: list[tuple[Document, FieldPath]] = [(document, ("spec",)) for document, _ in others]
    objects = [item for _, item in others]
    for number, event in enumerate(spec.events):
        places += [(scenario, ("events", number, "objects", index)) for index in range(len(event.objects))]
        objects += event.objects
    yield from ((*place, pods) for place, pods in zip(places, _claims(objects, nodes), strict=True))
    for number, event in enumerate(spec.events):
        # A `scale` mostly replaces what an earlier one asked for, so each is judged alone.
        yield scenario, ("events", number), event.replicas or 0
        yield scenario, ("events", number), -(event.replicas or 0)
    for index, stream in enumerate(spec.arrivals):
        if stream.template is not None:
            yield (
                scenario,
                ("arrivals", index),
                max(_pods_at_once(one, nodes) for one in stream.template.samples()),
            )


def _arrivals(stream: Arrivals, duration: float | None) -> float:
    ends = [end for end in (stream.until, duration) if end is not None]
    bounds = [] if stream.count is None else [float(stream.count)]
    if stream.rate is not None and (ends or not bounds):
        end = min(ends, default=stream.rate.times[-1])
        bounds.append(stream.rate.integral(end) - stream.rate.integral(stream.from_))
    if stream.every is not None and ends:
        bounds.append((min(ends) - stream.from_) / _mean(stream.every))
    each = max(_pods_at_once(stream.template.typical, 0), 1) if stream.template else 1
    return max(min(bounds, default=0), 0) * each


def _repeats(scenario: Document, spec: ScenarioSpec) -> _Demands:
    if spec.duration is not None:
        for index, event in enumerate(spec.events):
            if event.every is not None:
                yield scenario, ("events", index, "every"), spec.duration / _mean(event.every)
        if spec.measure.step is not None:
            yield scenario, ("measure", "step"), spec.duration / spec.measure.step
