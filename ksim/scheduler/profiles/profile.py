"""From a KubeSchedulerConfiguration to the plugins that run at each extension point."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pydantic.alias_generators import to_camel

from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldError, FieldPath
from ksim.api.kubernetes import scheduler_config as api
from ksim.api.kubernetes.gangs import NativePodGroup
from ksim.cluster.cluster import Cluster
from ksim.scheduler.framework.builtin import BuiltIn, Profile
from ksim.scheduler.framework.guarded import Guarded, raised
from ksim.scheduler.framework.interface import POINTS, Handle, Plugin, overrides
from ksim.scheduler.gangs.workload_preemption import WorkloadAwarePreemption
from ksim.scheduler.jobs.policies import JOB_POLICIES
from ksim.scheduler.jobs.policy import JobPolicy
from ksim.scheduler.preemption.policy import PreemptionPolicy
from ksim.scheduler.profiles.arguments import parse_arguments
from ksim.scheduler.profiles.defaults import BUILT_IN, DEFAULT_WEIGHTS, extra_plugins
from ksim.scheduler.profiles.registry import Registry

P = TypeVar("P", bound=Plugin)
Refuse = Callable[[str], InputError]

# Steps that upstream's plugins have, and that ksim's need no method for.
_FOLDED_INTO = {"pre_filter": "filter", "pre_score": "score"}
_IDLE_AT = {
    "NodeName": ("filter",),
    "VolumeBinding": ("pre_score", "score"),
    "DynamicResources": ("pre_enqueue", "pre_filter", "filter", "reserve", "pre_bind", "post_bind"),
    "DefaultPreemption": ("pre_enqueue",),
    "DefaultBinder": ("bind",),
}
# Older configurations disable these, which upstream still lets pass.
_RETIRED = (
    *("AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits"),
    *("NodePreferAvoidPods", "NodeResourcesLeastAllocated", "SelectorSpread"),
)
_CHOSEN = {"queue_sort": "queueSort", "post_filter": "preemption"}


class ProfileBuilder:
    """Checks one profile of a configuration, and makes its plugins."""

    def __init__(
        self, cluster: Cluster, registry: Registry, given: api.Profile, handle_for: Callable[[str], Handle]
    ) -> None:
        self.name = given.scheduler_name
        self._cluster, self._registry, self._given, self._handle_for = cluster, registry, given, handle_for
        self._config = cluster.scenario.scheduler_configuration or api.KubeSchedulerConfiguration()
        own = given.percentage_of_nodes_to_score
        percentage = self._config.percentage_of_nodes_to_score if own is None else own
        self.plugins: dict[str, BuiltIn] = {}
        self.weights: dict[str, int] = {}
        self._args = {
            entry.name: (entry.args, self._refuser("pluginConfig", index, "args"))
            for index, entry in enumerate(given.plugin_config)
        }
        for index, entry in enumerate(given.plugin_config):
            refuse = self._refuser("pluginConfig", index, "name")
            if entry.name in self.plugins:
                raise refuse(f"{entry.name} is configured twice. Merge the two.")
            self._instance(entry.name, refuse)
        everywhere = self._multi_point()
        self.at = {point: self._plugins_at(point, everywhere) for point in POINTS}
        for point, setting in _CHOSEN.items():
            self._apply_choice(point, setting)
        self._follow_disruption_modes()
        self.profile = Profile(self.name, percentage, self.plugins, self.at, self.weights)
        if len(self.at["queue_sort"]) != 1:
            names = " and ".join(plugin.name for plugin in self.at["queue_sort"])
            advice = f"{names} are. Disable all but one" if names else "none is. Enable PrioritySort"
            refuse = self._refuser("plugins", "queueSort")
            raise refuse(f"exactly one queueSort plugin must be enabled, and {advice}.")
        if given in self._config.profiles and self._order(given) != self._order(self._config.profiles[0]):
            cluster.warn(
                f"All profiles share the queue order of the first, so that of {self.name} is not used."
            )

    def job_policy(self) -> JobPolicy | None:
        """Return the Scenario's, or the one that was handed over. A user's may have a built-in one's name."""
        scenario = self._cluster.scenario
        refuse, choice = (
            partial(scenario.error, ("scheduler", "jobPolicy")),
            scenario.spec.scheduler.job_policy,
        )
        given = {name: kind for name, kind in self._registry.given.items() if issubclass(kind, JobPolicy)}
        if choice is None:
            if len(given) > 1:
                raise refuse(f"the plugins {' and '.join(given)} could both serve. Name one.")
            if not given:
                return None
            choice = api.PluginConfig(name=next(iter(given)))
        known = JOB_POLICIES | given
        try:
            kind = known.get(choice.name) or self._registry.get(choice.name)
        except LookupError:
            raise refuse(f"unknown job policy {choice.name!r}. {suggest(choice.name, known)}") from None
        if not issubclass(kind, JobPolicy):
            raise refuse(f"{choice.name} is no job policy. Name one of {', '.join(known)}.")
        self._args[choice.name] = (choice.args, refuse)
        policy = self._new(kind, choice.name, refuse)
        _initialize(policy, choice.name)
        return policy

    def _follow_disruption_modes(self) -> None:
        """Where Kubernetes has PodGroups of its own, its default preemption is the workload-aware one."""
        scenario, policies = self._cluster.scenario, self.at["post_filter"]
        groups = [obj for obj in scenario.all_objects() if isinstance(obj, NativePodGroup)]
        for index, policy in enumerate(policies if groups else ()):
            name = WorkloadAwarePreemption.__name__
            if policy.name == "DefaultPreemption" and scenario.spec.scheduler.preemption is None:
                self._args[name] = self._args.get(policy.name, ({}, self._refuser()))
                policies[index] = self._instance(name, self._refuser())
            elif _serves(self._registry.get(policy.name), "post_filter") and policy.name not in (
                name,
                "NoPreemption",
            ):
                for group in groups:
                    if group.spec.is_disrupted_whole:
                        matter = f"{policy.name} does not heed a PodGroup's `disruptionMode`"
                        self._cluster.warn(matter, group.name, f"{name} does.")

    def _order(self, profile: api.Profile) -> list[str]:
        """Return the queue orders that a profile enables in place of the default."""
        entries = (*profile.plugins.multi_point.enabled, *profile.plugins.queue_sort.enabled)
        names = dict.fromkeys(entry.name for entry in entries if entry.name != "PrioritySort")
        return [name for name in names if self._runs_at(name, "queue_sort")]

    def _multi_point(self) -> dict[str, int]:
        """Return the weights of the plugins that run wherever they can, in order."""
        unnamed = [
            name
            for name, plugin in self._registry.given.items()
            if name not in _enabled_names(self._config) and not any(_serves(plugin, at) for at in _CHOSEN)
        ]
        defaults = DEFAULT_WEIGHTS | dict.fromkeys([*extra_plugins(self._cluster.scenario), *unnamed], 0)
        return self._kept(defaults, "multi_point") | self._enabled("multi_point")

    def _plugins_at(self, point: str, everywhere: dict[str, int]) -> list[BuiltIn]:
        own = self._enabled(point)
        for name in own:
            if not self._may_be_named_at(name, point):
                raise self._refuser("plugins", to_camel(point))(f"{name} has no {to_camel(point)} step.")
        inherited = self._kept(everywhere, point)
        # As upstream: those that override an inherited entry, then the inherited ones, then the rest.
        weights = {name: 0 for name in own if name in inherited} | inherited | own
        if point == "score":
            self.weights = {name: weight or 1 for name, weight in weights.items()}
        return [self._instance(name, self._refuser()) for name in weights if self._runs_at(name, point)]

    def _apply_choice(self, point: str, setting: str) -> None:
        """Replace the default policy or order by the Scenario's, or by the one that was handed over."""
        scenario = self._cluster.scenario
        settings = scenario.spec.scheduler
        choice = settings.queue_sort if point == "queue_sort" else settings.preemption

        def refuse(message: str) -> InputError:
            return scenario.error(("scheduler", setting), message)

        if choice is None:
            named = _enabled_names(self._config)
            given = self._registry.given.items()
            names = [name for name, kind in given if _serves(kind, point) and name not in named]
            if len(names) > 1:
                raise refuse(f"the plugins {' and '.join(names)} could both serve. Name one.")
            if not names:
                return
            choice = api.PluginConfig(name=names[0])
        if not overrides(self._class(choice.name, refuse), *POINTS[point]):
            raise refuse(
                f"{choice.name} is no {'queue order' if point == 'queue_sort' else 'preemption policy'}."
            )
        if choice.args:
            self._args[choice.name] = (choice.args, refuse)
            self.plugins.pop(choice.name, None)
        plugin = self._instance(choice.name, refuse)
        self.at[point] = [
            other for other in self.at[point] if not _serves(self._registry.get(other.name), point)
        ]
        for other, plugins in self.at.items():
            was_there = any(running.name == choice.name for running in plugins)
            plugins[:] = [running for running in plugins if running.name != choice.name]
            chosen_apart = other != point and _serves(self._registry.get(choice.name), other)
            if was_there or (self._runs_at(choice.name, other) and not chosen_apart):
                plugins.append(plugin)
        self.weights.setdefault(choice.name, 1)

    def _kept(self, weights: dict[str, int], point: str) -> dict[str, int]:
        disabled = [entry.name for entry in getattr(self._given.plugins, point).disabled]
        for index, name in enumerate(disabled):
            if name != "*" and name not in _RETIRED:
                self._class(name, self._refuser("plugins", to_camel(point), "disabled", index))
        return (
            {}
            if "*" in disabled
            else {name: weight for name, weight in weights.items() if name not in disabled}
        )

    def _enabled(self, point: str) -> dict[str, int]:
        entries: tuple[api.PluginEntry, ...] = getattr(self._given.plugins, point).enabled
        for index, entry in enumerate(entries):
            self._class(entry.name, self._refuser("plugins", to_camel(point), "enabled", index))
        return {entry.name: entry.weight for entry in entries}

    def _runs_at(self, name: str, point: str) -> bool:
        return overrides(self._registry.get(name), *POINTS[point])

    def _may_be_named_at(self, name: str, point: str) -> bool:
        folded = name in BUILT_IN and self._runs_at(name, _FOLDED_INTO.get(point, point))
        return folded or self._runs_at(name, point) or point in _IDLE_AT.get(name, ())

    def _class(self, name: str, refuse: Refuse) -> type[Plugin]:
        try:
            return self._registry.get(name)
        except LookupError as error:
            raise refuse(str(error)) from None

    def _instance(self, name: str, refuse: Refuse) -> BuiltIn:
        if name not in self.plugins:
            plugin = self._new(self._class(name, refuse), name, refuse)
            outer = plugin if isinstance(plugin, BuiltIn) else Guarded(plugin)
            outer.name, outer.cluster, outer.snapshot = name, self._cluster, self._cluster.snapshot
            outer.random, outer.scheduler = plugin.random, plugin.scheduler
            _initialize(plugin, name)
            self.plugins[name] = outer
        return self.plugins[name]

    def _new(self, kind: type[P], name: str, refuse: Refuse) -> P:
        """Its own __init__ may then read `args`, with no arguments to pass on."""
        plugin = kind.__new__(kind)
        plugin.args = self._arguments(kind, name, refuse)
        plugin.random = self._cluster.stream("plugin", self.name, name).generator()
        plugin.scheduler = self._handle_for(name)
        return plugin

    def _arguments(self, kind: type[Plugin], name: str, refuse: Refuse) -> object:
        given, refuse = self._args.get(name, ({}, refuse))
        try:
            return parse_arguments(kind.Args, given)
        except FieldError as error:
            path = ".".join(map(str, error.path))
            raise refuse(f"arguments of {name}{f', {path}' if path else ''}: {error}") from None
        except (Exception, SystemExit) as error:
            raise InputError(f"Plugin {name}: Args {raised(error)}") from error

    def _refuser(self, *path: str | int) -> Refuse:
        def refuse(message: str) -> InputError:
            if self._given not in self._config.profiles:
                return InputError(message)
            field: FieldPath = ("profiles", self._config.profiles.index(self._given), *path)
            return self._cluster.scenario.error(self._config, message, field)

        return refuse


def _initialize(plugin: Plugin, name: str) -> None:
    try:
        type(plugin).__init__(plugin)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Plugin {name}: __init__ {raised(error)}") from error


def _enabled_names(config: api.KubeSchedulerConfiguration) -> list[str]:
    return [
        entry.name for profile in config.profiles for _, point in profile.plugins for entry in point.enabled
    ]


def _serves(plugin: type[Plugin], point: str) -> bool:
    """Whether it is what a Scenario chooses for this point: a queue order or a preemption policy."""
    if point == "queue_sort":
        return overrides(plugin, "queue_key")
    return point == "post_filter" and issubclass(plugin, PreemptionPolicy)
