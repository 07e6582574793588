"""What each arrival looks like. Arrivals that are alike share one Template, and so one set of caches."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from ksim.api.kubernetes.node import HOSTNAME
from ksim.api.kubernetes.pod import Pod
from ksim.api.scenario.arrivals import APP_LABEL, GPU_MILLI, Arrivals
from ksim.api.scenario.data import TraceJobs
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.pools import GPU_MODEL
from ksim.api.scenario.templates import ArrivalTemplate, Hole, Tree
from ksim.api.values.distributions import Choice
from ksim.api.values.quantity import format_amount
from ksim.api.values.units import LONGEST_DURATION
from ksim.cluster.cluster import Cluster
from ksim.cluster.gpus import WHOLE
from ksim.cluster.size import Container, Role, Size
from ksim.cluster.template import Template

K = TypeVar("K")
V = TypeVar("V")
_KEPT = 4096
Values = tuple[int, ...]
"""One for each hole of a template."""
_Traits = tuple[str, str, int, tuple[str, ...], int]
"""All of a trace's row that is not an amount."""

_GRACE, _DEFAULT_GRACE = "terminationGracePeriodSeconds", 30
_ALMOST_ALL = np.array([1 - 1e-6])
_MORE_THAN_ALL_NODES = 2**31 - 1


class Memo(dict[K, V]):
    """Makes what it lacks. Unlike a function under `lru_cache`, it can be copied."""

    def __init__(self, make: Callable[[K], V]) -> None:
        self._make = make

    def __missing__(self, key: K) -> V:
        if len(self) >= _KEPT:
            self.clear()
        value = self[key] = self._make(key)
        return value


def draw_values(
    cluster: Cluster, name: str, template: ArrivalTemplate, first: int, count: int
) -> list[Values]:
    """Return what the arrivals from `first` on put into the template's holes."""
    columns = [
        hole.values(cluster.stream("arrivals", name, hole.key).many(first, count)).tolist()
        for hole in template.holes
    ]
    return list(zip(*columns, strict=True)) if columns else [()] * count


def _template_of(pod: Pod) -> Template:
    return Template.of(pod.namespace, pod.metadata, pod.spec)


class _Drawn(NamedTuple):
    """The amounts of one container that are drawn: in each section, the resource and its hole."""

    place: int
    requests: list[tuple[str, int]]
    limits: list[tuple[str, int]]
    first_requests: list[tuple[str, int]]


def _filled(amounts: Mapping[str, int], holes: list[tuple[str, int]], values: Values) -> Mapping[str, int]:
    filled = {**amounts}
    for resource, index in holes:
        filled[resource] = values[index]
    return filled


def _outcomes(hole: Hole) -> float:
    low, high = hole.distribution.bounds
    return len(hole.distribution.values) if isinstance(hole.distribution, Choice) else high - low + 1


class DrawnTemplates:
    """Turns drawn values into a Template. Container resources are filled in without Pydantic."""

    def __init__(self, template: ArrivalTemplate) -> None:
        self._template = template
        self._medians = [int(hole.distribution.at(0.5) + 0.5) for hole in template.holes]
        self._base = Memo(self._make_base)
        self._others: list[int] = []
        spec = template.raw["spec"]
        drawn: dict[int, _Drawn] = {}
        for index, hole in enumerate(template.holes):
            # Pod-level requests default to the containers' sum, which only a whole spec works out.
            if hole.plain is None or "resources" in spec:
                self._others.append(index)
                continue
            place = len(spec.get("initContainers") or ()) + hole.plain.container
            holes = drawn.setdefault(place, _Drawn(place, [], [], []))
            sections = {
                "requests": holes.requests,
                "limits": holes.limits,
                "firstRequests": holes.first_requests,
            }
            sections[hole.plain.section].append((hole.plain.resource, index))
        self._drawn = list(drawn.values())
        # Where hardly two are alike, a cache would only churn.
        outcomes = math.prod({hole.key: _outcomes(hole) for hole in template.holes}.values())
        self._of_values = self._make if outcomes > _KEPT**2 else Memo(self._make).__getitem__

    def templates(self, drawn: list[Values]) -> Iterable[Template]:
        """One tight loop is the quickest, but what takes Pydantic waits until it is needed."""
        templates = map(self._of_values, drawn)
        return templates if self._others else list(templates)

    def _make_base(self, others: Values) -> Template:
        values = self._medians.copy()
        for index, value in zip(self._others, others, strict=True):
            values[index] = value
        pod = self._template.build(values)
        assert isinstance(pod, Pod)
        return _template_of(pod)

    def _make(self, values: Values) -> Template:
        base = self._base[tuple([values[index] for index in self._others]) if self._others else ()]
        if not self._drawn:
            return base
        containers = list(base.size.containers)
        for place, of_requests, of_limits, of_first in self._drawn:
            given, first = containers[place], containers[place].first_requests
            containers[place] = Container(
                given.name,
                given.role,
                _filled(given.requests, of_requests, values),
                _filled(given.limits, of_limits, values) if of_limits else given.limits,
                _filled(first or {}, of_first, values) if of_first else first,
                *given[5:],
            )
        return Template(base.rules, base.size.with_containers(tuple(containers)))


class TraceTemplates:
    """Turns the rows of a trace into Templates."""

    def __init__(self, stream: Arrivals, trace: TraceJobs, scenario: Scenario) -> None:
        self._stream, self._trace, self._behaviors = stream, trace, scenario.spec.behaviors
        self._patched = scenario.trace_patches.get(stream.name)
        self._base = Memo(self._make_base)
        self._template = Memo(self._make)

    def templates(self, rows: slice) -> list[Template]:
        trace = self._trace
        kinds = (trace.service_class, trace.app, trace.max_per_node, trace.gpu_models, trace.gpu_milli)
        amounts = (*trace.requests.values(), *trace.limits.values())
        keys = zip(*(column[rows].tolist() for column in kinds), strict=True)
        sizes = zip(*(column[rows].tolist() for column in amounts), strict=True)
        return [self._template[key, next(sizes, ())] for key in keys]

    def _make(self, row: tuple[_Traits, tuple[int, ...]]) -> Template:
        (traits, amounts), asked = row, self._trace.requests
        requests = {name: amount for name, amount in zip(asked, amounts, strict=False) if amount}
        limits = zip(self._trace.limits, amounts[len(asked) :], strict=True)
        limited = {name: amount for name, amount in limits if amount}
        if self._patched is None:
            size = Size((Container("main", Role.APP, requests, limited),))
        else:
            pod = self._pod(traits)
            pod["spec"]["containers"][0]["resources"] = {
                section: {name: format_amount(name, amount) for name, amount in given.items()}
                for section, given in (("requests", requests), ("limits", limited))
            }
            size = Size.of(self._patched(pod).spec)
        return Template(self._base[traits].rules, size)

    def _make_base(self, traits: _Traits) -> Template:
        return _template_of((self._patched or Pod.model_validate)(self._pod(traits)))

    def _pod(self, traits: _Traits) -> Tree:
        kind, app, cap, models, gpu_milli = traits
        pod = self._stream.trace_pod(kind, app)
        labels, spec = pod["metadata"]["labels"], pod["spec"]
        pod["metadata"]["annotations"] = {GPU_MILLI: str(gpu_milli)} if 0 < gpu_milli < WHOLE else {}
        # The trace says nothing of grace periods, so the default one must not cut a shutdown short.
        about = (self._stream.owner, "default", labels, spec["priorityClassName"])
        for behavior in self._behaviors:
            if behavior.shutdown is not None and behavior.match.matches(*about):
                longest = min(float(behavior.shutdown.quantile(_ALMOST_ALL)[0]), LONGEST_DURATION)
                spec[_GRACE] = max(spec.get(_GRACE, _DEFAULT_GRACE), math.ceil(longest))
        if models:
            term = {"matchExpressions": [{"key": GPU_MODEL, "operator": "In", "values": list(models)}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            spec["affinity"] = {"nodeAffinity": required}
        if cap and app:
            spec["topologySpreadConstraints"] = [_at_most_per_node(cap, app)]
        return pod


def _at_most_per_node(cap: int, app: str) -> Tree:
    """With fewer domains than `minDomains` the least count is taken as 0, so the skew is a plain cap."""
    return {
        "topologyKey": HOSTNAME,
        "maxSkew": cap,
        "minDomains": _MORE_THAN_ALL_NODES,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {APP_LABEL: app}},
    }
