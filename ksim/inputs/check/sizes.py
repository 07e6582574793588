"""Refuses an input that asks for more nodes, pods or repeats than the limits allow."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sized
from itertools import chain

import numpy as np

from ksim.api.base import KubeObject
from ksim.api.fields import FieldPath
from ksim.api.kubernetes.batch import CronJob, Job
from ksim.api.kubernetes.gangs import VolcanoJob
from ksim.api.kubernetes.hpa import HorizontalPodAutoscaler
from ksim.api.kubernetes.keda import ScaledJob
from ksim.api.kubernetes.node import Node
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.workloads import DaemonSet, ReplicaSet
from ksim.api.scenario.arrivals import Arrivals
from ksim.api.scenario.data import TraceJobs
from ksim.api.scenario.spec import ScenarioSpec
from ksim.api.values.distributions import Distribution
from ksim.inputs import limits
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.read.documents import Document

_Demands = Iterator[tuple[Document, FieldPath, float]]
_Subject = tuple[str, str, str]
"""A namespace, a kind and a name."""
_EVEN_DRAWS = (np.arange(1000) + 0.5) / 1000


def check_sizes(
    scenario: Document,
    spec: ScenarioSpec,
    loaded: Loaded,
    node_lists: Mapping[str, Sized],
    traces: Mapping[str, TraceJobs],
) -> None:
    nodes = _total(_nodes(scenario, spec, loaded, node_lists), limits.NODES, "nodes")
    of_traces = [(("arrivals", name, "trace"), jobs) for name, jobs in traces.items()]
    bursts = ((scenario, path, _largest_burst(jobs)) for path, jobs in of_traces)
    _total(chain(_pods(scenario, spec, loaded, nodes), bursts), limits.PODS_AT_ONCE, "pods at once")
    arrivals = chain(
        (
            (scenario, ("arrivals", i), _arrivals(stream, spec.duration))
            for i, stream in enumerate(spec.arrivals)
        ),
        ((scenario, path, float(jobs.pods.sum())) for path, jobs in of_traces),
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


def _largest_burst(jobs: TraceJobs) -> float:
    """Return the most pods that arrive in one instant."""
    instants = np.unique(jobs.arrival, return_inverse=True)[1]
    return float(np.bincount(instants, jobs.pods).max(initial=0))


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
            times = (spec.duration or 0) // _mean(event.every) if event.every and event.for_ is None else 1
            yield scenario, ("events", index, "nodes", "count"), event.nodes.count.amount * max(times, 1)


def _pods_at_once(item: KubeObject, nodes: float) -> float:
    if isinstance(item, Job | CronJob):
        job = item.spec if isinstance(item, Job) else item.spec.job_template.spec
        return job.parallelism if job.completions is None else min(job.parallelism, job.completions)
    if isinstance(item, DaemonSet):
        return nodes
    if isinstance(item, HorizontalPodAutoscaler):
        return item.spec.min_replicas
    if isinstance(item, ScaledJob):
        return item.spec.max_replica_count * item.spec.job_target_ref.parallelism
    if isinstance(item, VolcanoJob):
        return sum(task.replicas for task in item.spec.tasks)
    return float(getattr(getattr(item, "spec", None), "replicas", 0))


class _Claims:
    """The most pods of each workload. Its ReplicaSets, its HPA and a `scale` all mean the same pods."""

    def __init__(self, nodes: float) -> None:
        self._nodes = nodes
        self._most: dict[_Subject, float] = defaultdict(float)
        self._of_replica_sets: dict[_Subject, float] = defaultdict(float)

    def of_object(self, item: KubeObject) -> float:
        """Return how many it adds to those that were counted."""
        pods, subject = _pods_at_once(item, self._nodes), (item.namespace, item.kind, item.name)
        if isinstance(item, HorizontalPodAutoscaler):
            subject = item.namespace, item.spec.scale_target_ref.kind, item.spec.scale_target_ref.name
        elif isinstance(item, ReplicaSet) and (owner := item.metadata.controller):
            subject = item.namespace, owner.kind, owner.name
            self._of_replica_sets[subject] += pods
            pods = self._of_replica_sets[subject]
        return self.raise_to(subject, pods) if subject[2] else pods

    def raise_to(self, subject: _Subject, pods: float) -> float:
        added = max(pods - self._most[subject], 0)
        self._most[subject] += added
        return added


def _pods(scenario: Document, spec: ScenarioSpec, loaded: Loaded, nodes: float) -> _Demands:
    others = [(document, item) for document, item in loaded if type(item) is not Pod]
    yield scenario, (), len(loaded) - len(others)
    places: list[tuple[Document, FieldPath]] = [(document, ("spec",)) for document, _ in others]
    objects = [item for _, item in others]
    for number, event in enumerate(spec.events):
        places += [(scenario, ("events", number, "objects", index)) for index in range(len(event.objects))]
        objects += event.objects
    claims = _Claims(nodes)
    yield from ((*place, claims.of_object(item)) for place, item in zip(places, objects, strict=True))
    for number, event in enumerate(spec.events):
        if event.target is not None and event.replicas is not None:
            subject = event.target.namespace or "default", event.target.kind, event.target.name
            yield scenario, ("events", number), claims.raise_to(subject, event.replicas)
    for index, stream in enumerate(spec.arrivals):
        if stream.template is not None:
            yield (
                scenario,
                ("arrivals", index),
                max(_pods_at_once(sample, nodes) for sample in stream.template.samples()),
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
