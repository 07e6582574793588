"""From a KubeSchedulerConfiguration to the plugins that run at each extension point."""

from collections.abc import Callable

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from ksim.api import scheduler_config as api
from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldPath
from ksim.cluster.cluster import Cluster
from ksim.scheduler.builtin import BuiltIn
from ksim.scheduler.framework import POINTS, Handle, Plugin, overrides
from ksim.scheduler.guarded import Guarded, raised
from ksim.scheduler.loading import Registry
from ksim.scheduler.plugins import DEFAULT_WEIGHTS, extra_plugins
from ksim.scheduler.preemption.policy import PreemptionPolicy

Refuse = Callable[[str], InputError]

# Upstream's plugins need these steps, and ksim's do their work in the step that follows.
_FOLDED = (
    "pre_filter",
    "pre_score",
    "pre_enqueue",
    "reserve",
    "pre_bind",
    "bind",
    "post_filter",
    "filter",
    "score",
)
_CHOSEN = {"queue_sort": "queueSort", "post_filter": "preemption"}


class Profile:
    """One scheduler name, with its plugins."""

    def __init__(
        self, cluster: Cluster, registry: Registry, given: api.Profile, handle_for: Callable[[str], Handle]
    ) -> None:
        self.name = given.scheduler_name
        self._cluster, self._registry, self._given, self._handle_for = cluster, registry, given, handle_for
        self._config = cluster.scenario.scheduler_configuration or api.KubeSchedulerConfiguration()
        own = given.percentage_of_nodes_to_score
        self.percentage = self._config.percentage_of_nodes_to_score if own is None else own
        self.plugins: dict[str, BuiltIn] = {}
        self.weights: dict[str, int] = {}
        self._args = {
            one.name: (one.args, self._refuser("pluginConfig", index, "args"))
            for index, one in enumerate(given.plugin_config)
        }
        for index, one in enumerate(given.plugin_config):
            self._instance(one.name, self._refuser("pluginConfig", index, "name"))
        everywhere = self._multi_point()
        self.at = {point: self._plugins_at(point, everywhere) for point in POINTS}
        for point, setting in _CHOSEN.items():
            self._apply_choice(point, setting)
        if len(self.at["queue_sort"]) != 1:
            raise self._refuser("plugins", "queueSort")("exactly one queueSort plugin must be enabled.")

    def _multi_point(self) -> dict[str, int]:
        """Return the weights of the plugins that run wherever they can, in order."""
        unnamed = [
            name
            for name, plugin in self._registry.given.items()
            if name not in _enabled_names(self._config) and not _is_choice(plugin)
        ]
        defaults = DEFAULT_WEIGHTS | dict.fromkeys([*extra_plugins(self._cluster.scenario), *unnamed], 0)
        return self._kept(defaults, "multi_point") | self._enabled("multi_point")

    def _plugins_at(self, point: str, everywhere: dict[str, int]) -> list[BuiltIn]:
        own = self._enabled(point)
        for name in own:
            if not self._runs_at(name, point) and not (name in DEFAULT_WEIGHTS and point in _FOLDED):
                raise self._refuser("plugins", to_camel(point))(f"{name} has no {to_camel(point)} step.")
        inherited = self._kept(everywhere, point)
        # As upstream: those that override an inherited entry, then the inherited ones, then the rest.
        weights = {name: 0 for name in own if name in inherited} | inherited | own
        if point == "score":
            self.weights = {name: weight or 1 for name, weight in weights.items()}
        return [self._instance(name, self._refuser()) for name in weights if self._runs_at(name, point)]

    def _apply_choice(self, point: str, setting: str) -> None:
        """Put the Scenario's policy or order, or the one that the user handed over, in place of the default."""
        scenario = self._cluster.scenario
        settings = scenario.spec.scheduler
        choice = settings.queue_sort if point == "queue_sort" else settings.preemption

        def refuse(message: str) -> InputError:
            return scenario.error(("scheduler", setting), message)

        if choice is None:
            named = _enabled_names(self._config)
            given = self._registry.given.items()
            names = [
                name
                for name, one in given
                if _is_choice(one) and self._runs_at(name, point) and name not in named
            ]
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
        for other, plugins in self.at.items():
            plugins[:] = [one for one in plugins if one.name != choice.name]
            if other == point:
                plugins[:] = [one for one in plugins if not _is_choice(self._registry.get(one.name))]
            if self._runs_at(choice.name, other) and (other == point or other not in _CHOSEN):
                plugins.append(plugin)
        self.weights.setdefault(choice.name, 1)

    def _kept(self, weights: dict[str, int], point: str) -> dict[str, int]:
        disabled = [one.name for one in getattr(self._given.plugins, point).disabled]
        for index, name in enumerate(disabled):
            if name != "*":
                self._class(name, self._refuser("plugins", to_camel(point), "disabled", index))
        return {} if "*" in disabled else {name: one for name, one in weights.items() if name not in disabled}

    def _enabled(self, point: str) -> dict[str, int]:
        entries: tuple[api.PluginEntry, ...] = getattr(self._given.plugins, point).enabled
        for index, one in enumerate(entries):
            self._class(one.name, self._refuser("plugins", to_camel(point), "enabled", index))
        return {one.name: one.weight for one in entries}

    def _runs_at(self, name: str, point: str) -> bool:
        return overrides(self._registry.get(name), *POINTS[point])

    def _class(self, name: str, refuse: Refuse) -> type[Plugin]:
        try:
            return self._registry.get(name)
        except LookupError as error:
            raise refuse(str(error)) from None

    def _instance(self, name: str, refuse: Refuse) -> BuiltIn:
        if name not in self.plugins:
            kind = self._class(name, refuse)
            # Its own __init__ may then read `args`, with no arguments to pass on.
            plugin = kind.__new__(kind)
            plugin.args = self._arguments(kind, name, refuse)
            plugin.random = self._cluster.stream("plugin", self.name, name).generator()
            plugin.scheduler = self._handle_for(name)
            outer = plugin if isinstance(plugin, BuiltIn) else Guarded(plugin)
            outer.name, outer.cluster, outer.snapshot = name, self._cluster, self._cluster.snapshot
            outer.random, outer.scheduler = plugin.random, plugin.scheduler
            try:
                kind.__init__(plugin)
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"Plugin {name}: __init__ {raised(error)}") from error
            self.plugins[name] = outer
        return self.plugins[name]

    def _arguments(self, kind: type[Plugin], name: str, refuse: Refuse) -> object:
        given, refuse = self._args.get(name, ({}, refuse))
        try:
            return kind.Args.model_validate(
                {key: given[key] for key in given if key not in ("apiVersion", "kind")}
            )
        except ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].removeprefix("Value error, ")
            if first["type"] == "literal_error":
                options = str(first["ctx"]["expected"]).replace(" or ", ", ").replace("'", "").split(", ")
                message = f"unknown value {first['input']!r}. {suggest(str(first['input']), options)}"
            path = ".".join(map(str, first["loc"]))
            raise refuse(f"arguments of {name}{f', {path}' if path else ''}: {message}") from None

    def _refuser(self, *path: str | int) -> Refuse:
        def refuse(message: str) -> InputError:
            if self._given not in self._config.profiles:
                return InputError(message)
            field: FieldPath = ("profiles", self._config.profiles.index(self._given), *path)
            return self._cluster.scenario.error(self._config, message, field)

        return refuse


def _enabled_names(config: api.KubeSchedulerConfiguration) -> list[str]:
    return [one.name for profile in config.profiles for _, point in profile.plugins for one in point.enabled]


def _is_choice(plugin: type[Plugin]) -> bool:
    """Whether only one of its kind can run: a queue order or a preemption policy."""
    return issubclass(plugin, PreemptionPolicy) or overrides(plugin, "queue_key")
