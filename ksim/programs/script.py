"""Which behaviours hold for each container of an owner's pods, and the draws that they take."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import inf

from ksim.api.behaviors import Behavior, Checkpoint, Use
from ksim.api.curves import Curve
from ksim.api.distributions import Constant, Distribution
from ksim.api.quantity import CPU, MEMORY
from ksim.cluster.cluster import Cluster
from ksim.cluster.draws import Stream
from ksim.cluster.program import Shape
from ksim.cluster.records import Pod, TopOwner
from ksim.cluster.size import Role

Draw = Callable[[int], float]
"""The value for a job's index."""
ExitCodes = Callable[[int, int], int]
"""The code for a job's index, and for how often it has exited before."""

_FEW = 32
_FIELDS = ("runtime", "checkpoint", "startup", "shutdown", "cpu", "memory", "load", "exit_code")
JOB_DEFAULT = Behavior.model_construct(runtime=Constant(60.0))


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
    load: int | None
    """The number of the behaviour whose `load` it shares in. `cpu` is then the whole load."""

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

    def matching(self, pod: Pod) -> tuple[int, ...]:
        """Return the numbers of the behaviours that match, in order."""
        rules, label = pod.template.rules, pod.top.label
        numbers = sorted([*self._by_owner.get(None, ()), *self._by_owner.get(label, ())])
        about = (label, rules.namespace, rules.labels, rules.priority_class)
        return tuple(number for number in numbers if self._behaviors[number].match.matches(*about))

    def lines(self, pod: Pod, numbers: tuple[int, ...]) -> Iterator[Lines]:
        in_job = pod.owner is not None and pod.owner.kind == "Job"
        for container in pod.template.size.containers:
            name, role = container.name, container.role
            chosen: dict[str, int] = {}
            for number in numbers:
                behavior = self._behaviors[number]
                for field in _FIELDS:
                    if getattr(behavior, field) is not None and _reaches(behavior, field, name, role):
                        chosen[field] = number
            if chosen.get("load", -1) < chosen.get("cpu", -1):
                chosen.pop("load", None)
            yield self._lines(pod.top, name, role, chosen, in_job and role is Role.APP)

    def _lines(self, top: TopOwner, name: str, role: Role, chosen: dict[str, int], finite: bool) -> Lines:
        given = {field: self._behaviors[number] for field, number in chosen.items()}
        if finite:
            given.setdefault("runtime", JOB_DEFAULT)

        def value(field: str, default: float) -> Value:
            if field not in given:
                return Value(default)
            return self._value(top, field, given[field], getattr(given[field], field))

        if "exit_code" in given and "runtime" not in given and role is Role.APP:
            self._cluster.warn(f"{top.label} has an `exitCode` but no `runtime`, so it never exits.")
        return Lines(
            name,
            role,
            given.get("runtime"),
            value("runtime", 0.0 if role is Role.INIT else inf),
            given["checkpoint"].checkpoint if "checkpoint" in given else None,
            value("startup", 0.0),
            value("shutdown", 0.0 if role is Role.SIDECAR else inf),
            self._exit_code(top, given.get("exit_code")),
            self._wish(top, name, CPU, "load" if "load" in chosen else "cpu", chosen),
            self._wish(top, name, MEMORY, "memory", chosen),
            chosen.get("load"),
        )

    def _wish(self, top: TopOwner, name: str, resource: str, field: str, chosen: dict[str, int]) -> Wish:
        key = (top.namespace, top.label, name)
        measured: Curve | None = getattr(self._usage.get(key), field, None)
        if measured is not None:
            return self._curved((*key, field), resource, measured, share=False, by_age=False)
        if field not in chosen:
            return Wish(Value(1.0), True, None)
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
