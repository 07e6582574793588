"""Which behaviours hold for each container of an owner's pods, and what stands in where none does."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from ksim.api.kubernetes.pod import Pod as PodObject
from ksim.api.scenario.behaviors import Behavior, Checkpoint, Multiple, Speed
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.match import Match
from ksim.api.values.distributions import Constant, Distribution
from ksim.api.values.units import format_duration
from ksim.cluster.cluster import Cluster
from ksim.cluster.records import Pod, TopOwner
from ksim.cluster.size import Container, Fault, Role
from ksim.node.programs.demands import Demand, Demands
from ksim.node.programs.values import Draws, Value

_USES = ("cpu", "memory", "ephemeral_storage")
_FIELDS = ("runtime", "checkpoint", "speed", "startup", "shutdown", *_USES, "load", "exit_code")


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
_NO_STARTUP = Assumption("Programs start at once", "ksim's default", "behaviors: [{startup: 30s}]")
_SLOW_SHUTDOWN = Assumption(
    "Pods take their whole grace period to stop", "ksim's default", "behaviors: [{shutdown: 5s}]"
)


class ExitCodes(NamedTuple):
    """The codes that a container ends with."""

    draws: Draws
    codes: Distribution
    top: TopOwner
    container: str | None

    def at(self, index: int, exits: int) -> int:
        """Return the code for a job's number, and for how often it has exited before."""
        return int(self.draws.value(self.codes, "exit_code", self.top, self.container, exits).at(index))


@dataclass(frozen=True, slots=True, eq=False)
class ContainerBehavior:
    """All that holds for one container, whatever its requests."""

    name: str
    role: Role
    timed_by: Behavior | None
    """The behaviour that gives its runtime."""
    runtime: Value
    checkpoint: Checkpoint | None
    speed: Speed | None
    startup: Value
    probed: bool
    """False if `startup` has the delays of its probes in it already, or is not for them to judge."""
    shutdown: Value
    exit_codes: ExitCodes | None
    """None for always 0."""
    fault: Fault | None
    cpu: Demand
    memory: Demand
    storage: Demand | None
    load: Hashable | None
    """Names the load that it shares in. `cpu` is then the whole load."""


def _fixed(**values: float) -> Behavior:
    fields: dict[str, Any] = {field: Constant(value) for field, value in values.items()}
    return Behavior.model_construct(**fields)


class PodBehavior:
    """The behaviours of the pods that share an owner, their matches and their containers' names."""

    __slots__ = ("assumed_at_start", "assumed_at_stop", "containers", "lead", "top")

    def __init__(self, top: TopOwner) -> None:
        self.top = top
        self.containers: list[ContainerBehavior] = []
        self.lead: ContainerBehavior | None = None
        """The container that carries the job, unless the pod restarts for ever: the one that runs longest."""
        self.assumed_at_start: list[Assumption] = []
        self.assumed_at_stop: list[Assumption] = []
        """What stands in for a behaviour, until it has borne on the run."""


class Behaviors:
    """The Scenario's `behaviors`, over what the input shows."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._behaviors = cluster, cluster.scenario.spec.behaviors
        self._by_owner: dict[str | None, list[int]] = defaultdict(list)
        for number, behavior in enumerate(self._behaviors):
            self._by_owner[behavior.match.owner.owner if behavior.match.owner else None].append(number)
        self._draws = Draws(cluster)
        self.demands = Demands(cluster, self._draws)
        self._spares_services = _has_work_or_dump(cluster.scenario)

    def matching(self, pod: Pod) -> tuple[int, ...]:
        """Return the numbers of the behaviours that match, in order."""
        rules, label = pod.template.rules, pod.top.label
        numbers = sorted([*self._by_owner.get(None, ()), *self._by_owner.get(label, ())])
        about = (label, rules.namespace, rules.labels, rules.priority_class)
        return tuple(number for number in numbers if self._behaviors[number].match.matches(*about))

    def resolve(self, pod: Pod, numbers: tuple[int, ...]) -> PodBehavior:
        resolved = PodBehavior(pod.top)
        chosen = [(spec, self._choose(pod, spec, numbers)) for spec in pod.template.size.containers]
        # Pulls and init containers that are played must not be counted in an observed start-up too.
        staged = bool(self._cluster.scenario.spec.images.pull_rate) or any(
            spec.role is not Role.APP and ("runtime" in fields or "startup" in fields)
            for spec, fields in chosen
        )
        resolved.containers = [self._resolve(pod, spec, fields, resolved, staged) for spec, fields in chosen]
        apps = [container for container in resolved.containers if container.role is Role.APP]
        if pod.template.rules.spec.restart_policy != "Always":
            resolved.lead = max(apps, key=_typical_runtime)
        for unknown in dict.fromkeys(filter(None, (" and ".join(_unknown_use(app)) for app in apps))):
            change = "usage: FILE, or behaviors: [{cpu: 40%, memory: 70%}]"
            self._cluster.assume(
                f"Pods use all the {unknown} that they request", "ksim's default", change, pod.top.label
            )
        return resolved

    def _choose(self, pod: Pod, container: Container, numbers: tuple[int, ...]) -> dict[str, int]:
        """Return the number of the behaviour that holds for each field. A `load` such as 3x is `times`."""
        chosen: dict[str, int] = {}
        for number in numbers:
            behavior = self._behaviors[number]
            for field in _FIELDS:
                given = getattr(behavior, field)
                if given is None or not _reaches(behavior, field, container):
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
        restarts = pod.template.rules.spec.restart_policy == "Always"
        if not (restarts and self._spares_services) or pod.top.label.startswith("Arrivals/"):
            return False
        self._cluster.assume(
            "A `runtime` or `exitCode` with no `match` is for work that ends, and not for services",
            "ksim's default",
            "behaviors: [{match: {owner: Deployment/NAME}, runtime: 1h}]",
        )
        return True

    def _resolve(
        self, pod: Pod, spec: Container, chosen: dict[str, int], resolved: PodBehavior, staged: bool
    ) -> ContainerBehavior:
        top, name, role, probed = pod.top, spec.name, spec.role, True
        given = {field: self._behaviors[number] for field, number in chosen.items()}
        fault = None if "runtime" in given or "exit_code" in given else spec.fault
        if fault is not None:
            given, probed = given | self._broken(top, fault), False
        elif role is Role.APP:
            if "exit_code" in given and "runtime" not in given and spec.fault is None:
                self._cluster.warn("With an `exitCode` but no `runtime`, a container never exits", top.label)
            if pod.owner is not None and pod.owner.kind == "Job" and "runtime" not in given:
                given["runtime"] = self._job_runtime(top, name)
            if "startup" not in given:
                given["startup"], probed = _default_startup(pod, spec, resolved, staged)
            if "shutdown" not in given:
                resolved.assumed_at_stop.append(_SLOW_SHUTDOWN)
        elif "startup" not in given and top.observed and top.observed.startup and not staged:
            probed = False

        def value(field: str, default: float) -> Value:
            if field not in given:
                return Value(default)
            return self._draws.value(getattr(given[field], field), field, top, given[field].match.container)

        cpu, load = self.demands.cpu(pod, name, chosen)
        exits = given.get("exit_code")
        codes = exits.exit_code if exits else None
        return ContainerBehavior(
            name,
            role,
            given.get("runtime"),
            value("runtime", 0.0 if role is Role.INIT else inf),
            given["checkpoint"].checkpoint if "checkpoint" in given else None,
            given["speed"].speed if "speed" in given else None,
            value("startup", 0.0),
            probed,
            value("shutdown", 0.0 if role is Role.SIDECAR else inf),
            ExitCodes(self._draws, codes, top, exits.match.container)
            if exits and codes and codes.constant != 0
            else None,
            fault,
            cpu,
            self.demands.memory(top, name, chosen),
            self.demands.storage(top, chosen),
            load,
        )

    def _broken(self, top: TopOwner, fault: Fault) -> dict[str, Behavior]:
        self._cluster.assume(
            "Pods that are broken stay so, as do new ones of a revision that is mostly broken",
            "the dump's pods",
            "behaviors: [{match: {owner: Deployment/NAME}, exitCode: 0}]",
            f"{top.label} ({fault.reason or 'not Ready'})",
        )
        if fault.exit_code is None:
            return {"startup": _fixed(startup=inf)}
        crash = _fixed(startup=inf, runtime=fault.runtime, exit_code=fault.exit_code)
        return dict.fromkeys(("startup", "runtime", "exit_code"), crash)

    def _job_runtime(self, top: TopOwner, name: str) -> Behavior:
        if top.observed is None or name not in top.observed.runtime:
            matter = "A Job has no `runtime`, so each of its pods takes 1m"
            self._cluster.warn(matter, top.label, "Give it one under `behaviors`.")
            return _fixed(runtime=60.0)
        self._cluster.assume(
            "Jobs run as long as they did before",
            "their finished pods' timestamps",
            "behaviors: [{match: {owner: CronJob/NAME}, runtime: 10m}]",
            f"{top.label} ({format_duration(top.observed.runtime[name])})",
        )
        return _fixed(runtime=top.observed.runtime[name])


def _reaches(behavior: Behavior, field: str, container: Container) -> bool:
    """A behaviour that names no container is about the app containers, and only in part about the others."""
    if behavior.match.container is not None:
        return behavior.match.container == container.name
    if container.role is Role.APP or field == ("load" if container.role is Role.SIDECAR else "shutdown"):
        return True
    return field in _USES and getattr(behavior, field).share


def _default_startup(pod: Pod, spec: Container, resolved: PodBehavior, staged: bool) -> tuple[Behavior, bool]:
    """Return it, and whether probes judge it: only if they are not those that it was observed under."""
    observed, label = pod.top.observed.startup if pod.top.observed else {}, pod.top.label
    startup = observed.get(spec.name) or max(
        observed.values(), key=lambda seen: seen.since_scheduled, default=None
    )
    service = pod.template.rules.spec.restart_policy == "Always"
    if startup is None:
        resolved.assumed_at_start += [_NO_STARTUP._replace(subject=label)] * service
        return _fixed(startup=0.0), True
    probed = spec.name in observed and spec.probes != startup.probes
    seconds = startup.since_started if staged or probed else startup.since_scheduled
    resolved.assumed_at_start += [
        _OBSERVED_STARTUP._replace(subject=f"{label} ({format_duration(seconds)})")
    ] * service
    return _fixed(startup=seconds), probed


def _unknown_use(container: ContainerBehavior) -> Iterator[str]:
    return (
        name for name, demand in (("CPU", container.cpu), ("memory", container.memory)) if not demand.known
    )


def _typical_runtime(container: ContainerBehavior) -> float:
    runtime = container.timed_by and container.timed_by.runtime
    return runtime.at(0.5) if runtime else -1.0


def _has_work_or_dump(scenario: Scenario) -> bool:
    return bool(scenario.spec.arrivals) or any(
        obj.kind in ("Job", "CronJob")
        or obj.metadata.uid
        or (isinstance(obj, PodObject) and obj.spec.restart_policy != "Always")
        for obj in scenario.all_objects()
    )
