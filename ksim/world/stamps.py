"""What each arrival looks like. Arrivals that are alike share one Template, and so one set of caches."""

from collections.abc import Sequence
from functools import lru_cache

from ksim.api.arrivals import APP_LABEL, CLASS_LABEL, GPU_MILLI, Arrivals
from ksim.api.data import TraceJobs
from ksim.api.node import HOSTNAME
from ksim.api.pod import Pod
from ksim.api.pools import GPU_MODEL
from ksim.api.templates import ArrivalTemplate, Tree
from ksim.cluster.cluster import Cluster
from ksim.cluster.size import Container, Role, Size
from ksim.cluster.template import Template

KEPT = 4096
Values = tuple[int, ...]
"""One for each hole of a template."""

_WHOLE_GPU = 1000
_MORE_THAN_ALL_NODES = 2**31 - 1
_SECTIONS = {"requests": 0, "limits": 1, "firstRequests": 2}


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


class PodStamp:
    """Turns drawn values into a Template. Container resources are filled in without Pydantic."""

    def __init__(self, template: ArrivalTemplate) -> None:
        self._template = template
        holes = template.holes
        # Pod-level requests default to the containers' sum, which only a whole spec works out.
        quick = "resources" not in template.raw["spec"]
        self._amounts: dict[int, list[tuple[int, str, int]]] = {}
        """By container: the section, the resource and the hole."""
        self._others: list[int] = []
        for index, hole in enumerate(holes):
            if quick and (plain := hole.plain):
                entry = (_SECTIONS[plain.section], plain.resource, index)
                self._amounts.setdefault(plain.container, []).append(entry)
            else:
                self._others.append(index)
        self._medians = [int(hole.distribution.at(0.5) + 0.5) for hole in holes]
        self._base = lru_cache(KEPT)(self._make_base)
        self.template = lru_cache(KEPT)(self._make)

    def _make_base(self, others: Values) -> Template:
        values = self._medians.copy()
        for index, value in zip(self._others, others, strict=True):
            values[index] = value
        pod = self._template.build(values)
        assert isinstance(pod, Pod)
        return _template_of(pod)

    def _make(self, values: Values) -> Template:
        base = self._base(tuple([values[index] for index in self._others]) if self._others else ())
        if not self._amounts:
            return base
        containers = list(base.size.containers)
        inits = len(base.rules.spec.init_containers)
        for number, entries in self._amounts.items():
            name, role, requests, limits, first = containers[inits + number]
            parts = (dict(requests), dict(limits), dict(first) if first else {})
            for section, resource, index in entries:
                parts[section][resource] = values[index]
            containers[inits + number] = Container(name, role, parts[0], parts[1], parts[2] or first)
        return Template(base.rules, base.size.with_containers(tuple(containers)))


class TraceStamp:
    """Turns the rows of a trace into Templates."""

    def __init__(self, stream: Arrivals, trace: TraceJobs) -> None:
        self._stream, self._trace = stream, trace
        self._base = lru_cache(KEPT)(self._make_base)
        self._template = lru_cache(KEPT)(self._make)

    def templates(self, rows: slice) -> list[Template]:
        trace = self._trace
        kinds = (trace.service_class, trace.app, trace.max_per_node, trace.gpu_models, trace.gpu_milli)
        amounts = (*trace.requests.values(), *trace.limits.values())
        keys = zip(*(column[rows].tolist() for column in kinds), strict=True)
        sizes = zip(*(column[rows].tolist() for column in amounts), strict=True)
        return [self._template(key, next(sizes, ())) for key in keys]

    def _make(self, key: tuple[str, str, int, tuple[str, ...], int], amounts: Sequence[int]) -> Template:
        asked = self._trace.requests
        requests = {name: amount for name, amount in zip(asked, amounts, strict=False) if amount}
        limits = zip(self._trace.limits, amounts[len(asked) :], strict=True)
        limited = {name: amount for name, amount in limits if amount}
        size = Size((Container("main", Role.APP, requests, limited),))
        return Template(self._base(*key).rules, size)

    def _make_base(self, kind: str, app: str, cap: int, models: tuple[str, ...], gpu_milli: int) -> Template:
        labels = {key: value for key, value in ((CLASS_LABEL, kind), (APP_LABEL, app)) if value}
        annotations = {GPU_MILLI: str(gpu_milli)} if 0 < gpu_milli < _WHOLE_GPU else {}
        spec: Tree = {
            "containers": [{"name": "main"}],
            "restartPolicy": "Never",
            "priorityClassName": self._stream.priority_classes.get(kind, ""),
        }
        if models:
            term = {"matchExpressions": [{"key": GPU_MODEL, "operator": "In", "values": list(models)}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            spec["affinity"] = {"nodeAffinity": required}
        if cap and app:
            spec["topologySpreadConstraints"] = [_at_most_per_node(cap, app)]
        metadata = {"labels": labels, "annotations": annotations}
        return _template_of(Pod.model_validate({"metadata": metadata, "spec": spec}))


def _at_most_per_node(cap: int, app: str) -> Tree:
    """With fewer domains than `minDomains` the least count is taken as 0, so the skew is a plain cap."""
    return {
        "topologyKey": HOSTNAME,
        "maxSkew": cap,
        "minDomains": _MORE_THAN_ALL_NODES,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {APP_LABEL: app}},
    }
