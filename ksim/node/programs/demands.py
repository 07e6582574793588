"""What a container wants of each resource: as a behaviour says, as measured, or else all that it requests."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from ksim.api.scenario.behaviors import Behavior, Multiple, Use
from ksim.api.values.curves import Curve
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, MEMORY
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, TopOwner
from ksim.node.programs.values import Draws, Origin, UseCurve, Value

_NO_SERVICES = ("DaemonSet", "Job", "Node")
"""Owners whose pods do not share their work."""
_WEEK = 7 * 86_400.0


@dataclass(frozen=True, slots=True)
class Demand:
    """The use of one resource: `value` times the curve, and with `share` times the request."""

    value: Value
    share: bool = False
    curve: UseCurve | None = None
    known: bool = True
    """False if nothing says what it uses."""


_AS_REQUESTED = Demand(Value(1.0), share=True, known=False)


class Demands:
    """Each method takes the number of the behaviour that holds for each field. A `load` of 3x is `times`."""

    def __init__(self, cluster: Cluster, draws: Draws) -> None:
        self._cluster, self._draws = cluster, draws
        self._behaviors: tuple[Behavior, ...] = cluster.scenario.spec.behaviors
        self._usage = {(row.namespace, row.owner, row.container): row for row in cluster.scenario.usage}
        self._curves: dict[object, UseCurve] = {}
        self.horizon = cluster.scenario.spec.duration or _WEEK
        """How far two curves are combined."""

    def memory(self, top: TopOwner, name: str, chosen: Mapping[str, int]) -> Demand:
        return self._measured(top, name, MEMORY, chosen) or self._given(top, MEMORY, "memory", chosen)

    def storage(self, top: TopOwner, chosen: Mapping[str, int]) -> Demand | None:
        if "ephemeral_storage" not in chosen:
            return None
        return self._given(top, EPHEMERAL_STORAGE, "ephemeral_storage", chosen)

    def cpu(self, pod: Pod, name: str, chosen: Mapping[str, int]) -> tuple[Demand, Hashable | None]:
        """Return what the container wants. With the name of a load, that is for its whole owner."""
        top, load = pod.top, chosen.get("load")
        measured = self._measured(top, name, CPU, chosen) if load is None else None
        demand = measured or self._given(top, CPU, "cpu" if load is None else "load", chosen)
        shared = pod.owner is not None and pod.owner.kind not in _NO_SERVICES
        key = (top.namespace, top.label, name)
        total = self._usage[key].cpu_total if measured and shared and key in self._usage else None
        if total is not None:
            demand = self._following(total, (*key, "total"), CPU, Origin.RUN, share=False)
        if "times" in chosen:
            demand = self._multiplied(demand, top, name, chosen["times"])
        elif measured is None:
            return demand, load
        if load is not None:
            return demand, (load, chosen["times"])
        if not shared or not demand.known:
            return demand, None
        if total is not None:
            return demand, name
        pods = (top.observed and top.observed.ready_pods.get(name)) or top.desired or 1
        return replace(demand, value=Value(demand.value.at(0) * pods)), name

    def _multiplied(self, demand: Demand, top: TopOwner, name: str, number: int) -> Demand:
        if not demand.known:
            if top.observed is None or name not in top.observed.target_cpu:
                matter = "Nothing gives the present demand, so a `load` that multiplies it has no effect"
                self._cluster.warn(matter, top.label, "Give `usage`, or a `load` in cores.")
                return demand
            what = "The present demand, which `load` multiplies, is what holds the pods at their HPA's target"
            self._cluster.assume(what, "ksim's default", "usage: FILE", top.label)
            demand = Demand(Value(top.observed.target_cpu[name]))
        multiple, key = self._behaviors[number].load, (demand.curve, number)
        assert isinstance(multiple, Multiple)
        if key not in self._curves:
            base = demand.curve.curve if demand.curve else Curve.flat(1.0)
            self._curves[key] = UseCurve(CPU, base.times_curve(multiple.factor, self.horizon), Origin.RUN)
        return replace(demand, curve=self._curves[key])

    def _measured(self, top: TopOwner, name: str, resource: str, chosen: Mapping[str, int]) -> Demand | None:
        """`usage` gives way to a behaviour that names the owner, and an HPA's status to any."""
        key = (top.namespace, top.label, name)
        series: Curve | None = getattr(self._usage.get(key), resource, None)
        if series is not None and not (resource in chosen and self._behaviors[chosen[resource]].match.owner):
            if self._usage[key].is_past:
                change = "usage: {replay: true}"
                self._cluster.assume("Use stays at its last sample", "`usage`", change, top.label)
            return self._following(series, (*key, resource), resource, Origin.RUN, share=False)
        if top.observed is None or resource in chosen or (name, resource) not in top.observed.use:
            return None
        change = "behaviors: [{match: {owner: Deployment/NAME}, load: 3x}]"
        self._cluster.assume(
            "Demand stays as it was last measured", "the status of their HPAs", change, top.label
        )
        return Demand(Value(top.observed.use[name, resource]))

    def _given(self, top: TopOwner, resource: str, field: str, chosen: Mapping[str, int]) -> Demand:
        if field not in chosen:
            return _AS_REQUESTED
        behavior = self._behaviors[chosen[field]]
        use: Use = getattr(behavior, field)
        if isinstance(use.amount, Curve):
            origin = Origin.RUN if field == "load" else Origin.CONTAINER
            return self._following(use.amount, (chosen[field], field), resource, origin, share=use.share)
        return Demand(self._draws.value(use.amount, field, top, behavior.match.container), use.share)

    def _following(self, curve: Curve, key: object, resource: str, origin: Origin, *, share: bool) -> Demand:
        if curve.constant is not None:
            return Demand(Value(curve.constant), share)
        if key not in self._curves:
            self._curves[key] = UseCurve(resource, curve, origin)
        return Demand(Value(1.0), share, self._curves[key])
