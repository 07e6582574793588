"""Which behaviours hold for each container of an owner's pods, and the draws that they take."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from ksim.api.batch import CronJob, Job
from ksim.api.behaviors import Behavior, Checkpoint, Multiple, Use
from ksim.api.curves import Curve
from ksim.api.distributions import Constant, Distribution
from ksim.api.loaded import Scenario
from ksim.api.match import Match
from ksim.api.pod import Pod as PodObject
from ksim.api.quantity import CPU, MEMORY
from ksim.api.units import format_duration
from ksim.cluster.cluster import Cluster
from ksim.cluster.draws import Stream
from ksim.cluster.program import Shape
from ksim.cluster.records import Observed, Pod, TopOwner
from ksim.cluster.size import Container, Role

Draw = Callable[[int], float]
"""The value for a job's index."""
ExitCodes = Callable[[int, int], int]
"""The code for a job's index, and for how often it has exited before."""

_FEW = 32
_FIELDS = ("runtime", "checkpoint", "startup", "shutdown", "cpu", "memory", "load", "exit_code")
_NOTHING_OBSERVED = Observed()
_NO_SERVICES = ("DaemonSet", "Job", "Node")
"""Owners whose pods do not share their work."""
_WEEK = 7 * 86_400.0


class Assumption(NamedTuple):
    """The arguments of `Cluster.assume`."""

    what: str
    source: str
    change: str
    subject: str = ""


_OBSERVED_STARTUP = Assumption(
    "New pods take as long to be Ready as their siblings did",
    "the timestamps of the dump's pods",
    "behaviors: [{match: {owner: Deployment/NAME}, startup: 30s}]",
)
_NO_STARTUP = Assumption("New pods are Ready at once", "ksim's default", "behaviors: [{startup: 30s}]")
_SLOW_SHUTDOWN = Assumption(
    "Pods take their whole grace period to stop", "ksim's default", "behaviors: [{shutdown: 5s}]"
)
_AS_HPA_MEASURED = (
    "Demand stays as it was last measured",
    "the status of their HPAs",
    "behaviors: [{match: {owner: Deployment/NAME}, load: 3x}]",
)
_AT_TARGET = (
    "The present demand, which `load` multiplies, is what holds the pods at their HPA's target",
    "ksim's default",
    "usage: FILE",
)
_NO_DEMAND = "Nothing gives the present demand, so a `load` that multiplies it has no effect"


@dataclass(frozen=True, slots=True)
class Value:
    """A behaviour's number: fixed, or drawn for each job."""

    fixed: float = 0.0
    draw: Draw | None = None

    def at(self, index: int) -> float:
        return self.fixed if self.draw is None else self.draw(index)


@dataclass(frozen=True, slots=True)
class Wish:
    """The use of one resource: `value` times the shape, and with `share` times the request."""

    value: Value
    share: bool
    shape: Shape | None
    known: bool = True
    """False if nothing says what it uses."""


@dataclass(frozen=True, slots=True)
class Lines:
    """One container's behaviours."""

    name: str
    role: Role
    timed_by: Behavior | None
    runtime: Value
    checkpoint: Checkpoint | None
    startup: Value
    shutdown: Value
    exit_code: ExitCodes | None
    """None for always 0."""
    cpu: Wish
    memory: Wish
    load: Hashable | None
    """Names the load that it shares in. `cpu` is then the whole load."""
    at_start: tuple[Assumption, ...]
    at_stop: tuple[Assumption, ...]

    @property
    def fixed(self) -> bool:
        return not (self.startup.draw or self.shutdown.draw or self.cpu.value.draw or self.memory.value.draw)


def _reaches(behavior: Behavior, field: str, name: str, role: Role) -> bool:
    """A behaviour that names no container is about the app containers, and only in part about the others."""
    if behavior.match.container is not None:
        return behavior.match.container == name
    if role is Role.APP or field == ("load" if role is Role.SIDECAR else "shutdown"):
        return True
    return field in ("cpu", "memory") and getattr(behavior, field).share


def _fixed(**values: float) -> Behavior:
    fields: dict[str, Any] = {field: Constant(value) for field, value in values.items()}
    return Behavior.model_construct(**fields)


JOB_DEFAULT = _fixed(runtime=60.0)


def _startup(pod: Pod, name: str, apart: bool, assumed: list[Assumption]) -> Behavior:
    seen = (pod.top.observed or _NOTHING_OBSERVED).startup
    startup = seen.get(name) or max(seen.values(), default=None)
    seconds = 0.0 if startup is None else startup.since_started if apart else startup.since_scheduled
    if pod.template.rules.spec.restart_policy == "Always":
        subject = f"{pod.top.label} ({format_duration(seconds)})" if startup else pod.top.label
        assumed.append((_OBSERVED_STARTUP if startup else _NO_STARTUP)._replace(subject=subject))
    return _fixed(startup=seconds)


def _has_work_or_dump(scenario: Scenario) -> bool:
    return bool(scenario.spec.arrivals) or any(
        isinstance(obj, Job | CronJob)
        or obj.kind == "Job"
        or obj.metadata.uid
        or (isinstance(obj, PodObject) and obj.spec.restart_policy != "Always")
        for obj in scenario.all_objects()
    )


class Scripts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._behaviors = cluster.scenario.spec.behaviors
        self._by_owner: dict[str | None, list[int]] = defaultdict(list)
        for number, behavior in enumerate(self._behaviors):
            self._by_owner[behavior.match.owner.owner if behavior.match.owner else None].append(number)
        self._usage = {(one.namespace, one.owner, one.container): one for one in cluster.scenario.usage}
        self._shapes: dict[object, Shape] = {}
        self._streams: dict[object, Stream] = {}
        self._has_work_or_dump = _has_work_or_dump(cluster.scenario)

    def matching(self, pod: Pod) -> tuple[int, ...]:
        """Return the numbers of the behaviours that match, in order."""
        rules, label = pod.template.rules, pod.top.label
        numbers = sorted([*self._by_owner.get(None, ()), *self._by_owner.get(label, ())])
        about = (label, rules.namespace, rules.labels, rules.priority_class)
        return tuple(number for number in numbers if self._behaviors[number].match.matches(*about))

    def lines(self, pod: Pod, numbers: tuple[int, ...]) -> Iterator[Lines]:
        containers = pod.template.size.containers
        chosen = [self._choose(pod, container, numbers) for container in containers]
        timed = (
            one for one, fields in zip(containers, chosen, strict=True) if {"runtime", "startup"} & {*fields}
        )
        # Pulls and init containers that are played must not be counted in the observed start-up too.
        apart = bool(self._cluster.scenario.spec.images.pull_rate) or any(
            one.role is not Role.APP for one in timed
        )
        for container, fields in zip(containers, chosen, strict=True):
            yield self._lines(pod, container, fields, apart)

    def _choose(self, pod: Pod, container: Container, numbers: tuple[int, ...]) -> dict[str, int]:
        """Return the number of the behaviour that holds for each field. A `load` such as 3x is `times`."""
        chosen: dict[str, int] = {}
        for number in numbers:
            behavior = self._behaviors[number]
            for field in _FIELDS:
                given = getattr(behavior, field)
                if given is None or not _reaches(behavior, field, container.name, container.role):
                    continue
                if field in ("runtime", "exit_code") and behavior.match == Match() and self._is_spared(pod):
                    continue
                if field == "cpu":
                    chosen.pop("load", None)
                chosen["times" if isinstance(given, Multiple) else field] = number
        if chosen.get("times", inf) < max(chosen.get("cpu", -1), chosen.get("load", -1)):
            del chosen["times"]
        return chosen

    def _is_spared(self, pod: Pod) -> bool:
        """A `runtime` for all is meant for work that ends, unless the input is nothing but services."""
        service = pod.template.rules.spec.restart_policy == "Always" and not pod.top.label.startswith(
            "Arrivals/"
        )
        if not (service and self._has_work_or_dump):
            return False
        self._cluster.assume(
            "A `runtime` or `exitCode` with no `match` is for work that ends, and not for services",
            "ksim's default",
            "behaviors: [{match: {owner: Deployment/NAME}, runtime: 1h}]",
        )
        return True

    def _lines(self, pod: Pod, container: Container, chosen: dict[str, int], apart: bool) -> Lines:
        top, name, role, fault = pod.top, container.name, container.role, container.fault
        given = {field: self._behaviors[number] for field, number in chosen.items()}
        at_start: list[Assumption] = []
        if fault is not None and not {"runtime", "exit_code"} & given.keys():
            given |= self._broken(top, container)
        elif role is Role.APP:
            if "exit_code" in given and "runtime" not in given and fault is None:
                self._cluster.warn("With an `exitCode` but no `runtime`, a container never exits", top.label)
            if pod.owner is not None and pod.owner.kind == "Job" and "runtime" not in given:
                given["runtime"] = self._job_runtime(top, name)
            if "startup" not in given:
                given["startup"] = _startup(pod, name, apart, at_start)

        def value(field: str, default: float) -> Value:
            if field not in given:
                return Value(default)
            return self._value(top, field, given[field], getattr(given[field], field))

        cpu, load = self._cpu(pod, name, chosen)
        return Lines(
            name,
            role,
            given.get("runtime"),
            value("runtime", 0.0 if role is Role.INIT else inf),
            given["checkpoint"].checkpoint if "checkpoint" in given else None,
            value("startup", 0.0),
            value("shutdown", 0.0 if role is Role.SIDECAR else inf),
            self._exit_code(top, given.get("exit_code")),
            cpu,
            self._measured(top, name, MEMORY, chosen) or self._wish(top, MEMORY, "memory", chosen),
            load,
            tuple(at_start),
            () if "shutdown" in given or role is not Role.APP else (_SLOW_SHUTDOWN,),
        )

    def _broken(self, top: TopOwner, container: Container) -> dict[str, Behavior]:
        fault = container.fault
        assert fault is not None
        self._cluster.assume(
            "Pods that are broken stay so, as do new ones of a revision that is mostly broken",
            "the dump's pods",
            "behaviors: [{match: {owner: Deployment/NAME}, exitCode: 0}]",
            f"{top.label} ({fault.reason or 'not Ready'})",
        )
        if fault.exit_code is None:
            return {"startup": _fixed(startup=inf)} | (
                {"runtime": _fixed(runtime=inf)} if not fault.reason else {}
            )
        crash = _fixed(startup=inf, runtime=fault.runtime, exit_code=fault.exit_code)
        return dict.fromkeys(("startup", "runtime", "exit_code"), crash)

    def _job_runtime(self, top: TopOwner, name: str) -> Behavior:
        runtime = (top.observed or _NOTHING_OBSERVED).runtime.get(name)
        if runtime is None:
            return JOB_DEFAULT
        self._cluster.assume(
            "Jobs run as long as they did before",
            "their finished pods' timestamps",
            "behaviors: [{match: {owner: CronJob/NAME}, runtime: 10m}]",
            f"{top.label} ({format_duration(runtime)})",
        )
        return _fixed(runtime=runtime)

    def _cpu(self, pod: Pod, name: str, chosen: dict[str, int]) -> tuple[Wish, Hashable | None]:
        """Return what the container wants. With the name of a load, that is for its whole owner."""
        top, observed = pod.top, pod.top.observed or _NOTHING_OBSERVED
        load: Hashable | None = chosen.get("load")
        measured = None if "load" in chosen else self._measured(top, name, CPU, chosen)
        wish = measured or self._wish(top, CPU, "cpu" if load is None else "load", chosen)
        if "times" in chosen:
            if not wish.known and name in observed.target_cpu:
                self._cluster.assume(*_AT_TARGET, top.label)
                wish = Wish(Value(observed.target_cpu[name]), False, None)
            if wish.known:
                wish = self._multiplied(wish, chosen["times"])
            else:
                self._cluster.warn(_NO_DEMAND, top.label)
        elif measured is None:
            return wish, load
        shares = pod.owner is not None and pod.owner.kind not in _NO_SERVICES
        if load is not None or not (shares and wish.known):
            return wish, load if load is None or "times" not in chosen else (load, chosen["times"])
        pods = observed.ready_pods.get(name) or top.desired or 1
        return replace(wish, value=Value(wish.value.at(0) * pods)), name

    def _multiplied(self, wish: Wish, number: int) -> Wish:
        multiple = self._behaviors[number].load
        assert isinstance(multiple, Multiple)
        curve, key = multiple.factor, (wish.shape, number)
        if wish.shape is not None and key not in self._shapes:
            curve = wish.shape.curve.times_curve(curve, self._cluster.scenario.spec.duration or _WEEK)
        shape = self._shapes.setdefault(key, Shape(CPU, curve, by_age=False))
        return replace(wish, shape=shape)

    def _measured(self, top: TopOwner, name: str, resource: str, chosen: dict[str, int]) -> Wish | None:
        """`usage` gives way to a behaviour that names the owner, and an HPA's status to any."""
        key = (top.namespace, top.label, name)
        measured: Curve | None = getattr(self._usage.get(key), resource, None)
        if measured is not None and not (
            resource in chosen and self._behaviors[chosen[resource]].match.owner
        ):
            return self._curved((*key, resource), resource, measured, share=False, by_age=False)
        amount = (top.observed or _NOTHING_OBSERVED).use.get((name, resource))
        if amount is None or resource in chosen:
            return None
        self._cluster.assume(*_AS_HPA_MEASURED, top.label)
        return Wish(Value(amount), False, None)

    def _wish(self, top: TopOwner, resource: str, field: str, chosen: dict[str, int]) -> Wish:
        if field not in chosen:
            return Wish(Value(1.0), True, None, known=False)
        behavior = self._behaviors[chosen[field]]
        use: Use = getattr(behavior, field)
        if isinstance(use.amount, Curve):
            key_of_curve = (chosen[field], field)
            return self._curved(key_of_curve, resource, use.amount, share=use.share, by_age=field != "load")
        return Wish(self._value(top, field, behavior, use.amount), use.share, None)

    def _curved(self, key: object, resource: str, curve: Curve, *, share: bool, by_age: bool) -> Wish:
        if curve.constant is not None:
            return Wish(Value(curve.constant), share, None)
        if key not in self._shapes:
            self._shapes[key] = Shape(resource, curve, by_age)
        return Wish(Value(1.0), share, self._shapes[key])

    def _value(self, top: TopOwner, field: str, behavior: Behavior, distribution: Distribution) -> Value:
        if distribution.constant is not None:
            return Value(distribution.constant)
        key = (field, top.namespace, top.label, behavior.match.container)
        if not top.label.startswith("Arrivals/"):  # Owners may be many and small.
            stream = self._cluster.stream(*key, quantile=distribution.quantile)
            block = lru_cache(maxsize=1)(lambda number: stream.many(number * _FEW, _FEW))
            return Value(draw=lambda index: float(block(index // _FEW)[index % _FEW]))
        if (key, distribution) not in self._streams:
            self._streams[key, distribution] = self._cluster.stream(*key, quantile=distribution.quantile)
        return Value(draw=self._streams[key, distribution].at)

    def _exit_code(self, top: TopOwner, behavior: Behavior | None) -> ExitCodes | None:
        if behavior is None or behavior.exit_code is None or behavior.exit_code.constant == 0:
            return None
        codes, stream = behavior.exit_code, self._cluster.stream
        key = ("exit_code", top.namespace, top.label, behavior.match.container)

        def draw(index: int, exits: int) -> int:
            if codes.constant is not None:
                return int(codes.constant)
            return int(stream(*key, exits, quantile=codes.quantile).many(index, 1)[0])

        return draw
