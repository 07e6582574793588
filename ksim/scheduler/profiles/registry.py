"""Finding plugins: the built-in ones, those that the user hands over, and installed ones."""

import hashlib
import inspect
import marshal
import os
import sys
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from ksim.api.errors import InputError, suggest
from ksim.scheduler.framework.guarded import raised
from ksim.scheduler.framework.interface import POINTS, Plugin, PluginArgs, Reads, overrides
from ksim.scheduler.jobs.policy import JobPolicy
from ksim.scheduler.profiles.defaults import BUILT_IN

PluginSource = type[Plugin] | str | os.PathLike[str]

_GROUP = "ksim.plugins"
_METHODS = [method for methods in POINTS.values() for method in methods]
_SPELLINGS = {
    **{method.replace("_", ""): method for method in (*_METHODS, "normalize_score")},
    "normalisescore": "normalize_score",
    "queuesort": "queue_key",
}


def listed(sources: PluginSource | Iterable[PluginSource]) -> list[PluginSource]:
    return [sources] if isinstance(sources, str | os.PathLike | type | Plugin) else list(sources)


class Registry:
    """Plugin classes by name."""

    def __init__(self, sources: Iterable[PluginSource]) -> None:
        self.given: dict[str, type[Plugin]] = {}
        self.fingerprints: list[dict[str, str]] = []
        for source in listed(sources):
            if isinstance(source, str | os.PathLike):
                self._add_file(Path(source))
            else:
                self._add(_checked(source), _digest_of(source))
        self._installed: dict[str, type[Plugin]] = {}

    def get(self, name: str) -> type[Plugin]:
        """Return a plugin, or raise LookupError with the nearest name."""
        known = BUILT_IN | self._installed | self.given
        if name in known:
            return known[name]
        points = entry_points(group=_GROUP)
        if name not in points.names:
            raise LookupError(f"unknown plugin {name!r}. {suggest(name, [*known, *points.names])}")
        try:
            loaded = points[name].load()
        except (Exception, SystemExit) as error:
            raise InputError(f"The installed plugin {name} {raised(error)}") from error
        self._installed[name] = _checked(loaded)
        self.fingerprints.append({"name": name, "sha256": _digest_of(loaded)})
        return self._installed[name]

    def _add(self, plugin: type[Plugin], digest: str) -> None:
        name = plugin.__name__
        if BUILT_IN.get(name, self.given.get(name, plugin)) is not plugin:
            raise InputError(f"There is already a plugin named {name}. Rename the class.")
        self.given[name] = plugin
        self.fingerprints.append({"name": name, "sha256": digest})

    def _add_file(self, path: Path) -> None:
        try:
            code = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot read the plugin: {error.strerror}.") from None
        digest = hashlib.sha256(code).hexdigest()
        module = PluginFile(code, path)
        found = [
            value
            for name, value in vars(module).items()
            if _is_plugin(value) and value.__module__ == module.__name__ and not name.startswith("_")
        ]
        if not found:
            raise InputError(f"{path}: it defines no plugin. Write a class that derives from ksim.Plugin.")
        for plugin in found:
            self._add(_checked(plugin), digest)


class PluginFile(ModuleType):
    """The module that a file of plugins makes. Its pickle holds the code, since no worker can import it."""

    def __init__(self, code: bytes, path: Path) -> None:
        super().__init__(f"ksim_plugin_{hashlib.sha256(code).hexdigest()[:16]}")
        self.__file__, self.__code = str(path), code
        sys.modules[self.__name__] = self
        try:
            exec(compile(code, path, "exec"), vars(self))
        except (Exception, SystemExit) as error:
            raise InputError(f"{path}: loading the plugin {raised(error)}") from error

    def __reduce__(self) -> tuple[object, ...]:
        return PluginFile, (self.__code, Path(str(self.__file__)))


def _is_plugin(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Plugin)


def _checked(plugin: type[Plugin]) -> type[Plugin]:
    if not _is_plugin(plugin):
        raise InputError(
            f"{plugin!r} is not a plugin. Give a class that derives from ksim.Plugin, or a .py file."
        )
    if fault := _fault_in(plugin):
        raise InputError(f"Plugin {plugin.__name__}: {fault}")
    return plugin


def _fault_in(plugin: type[Plugin]) -> str | None:
    own = [name for name, value in vars(plugin).items() if inspect.isfunction(value) and name[0] != "_"]
    for name in own:
        if (meant := _SPELLINGS.get(name.replace("_", "").lower(), name)) != name:
            return f"the method `{name}` would never be called. Name it `{meant}`."
    if issubclass(plugin, JobPolicy):
        if plugin.schedule is JobPolicy.schedule:
            return "a job policy needs a method `schedule(self, waiting, running, cluster)`."
    elif not overrides(plugin, *_METHODS):
        return f"it has no method of an extension point. {suggest(own[0] if own else '', _METHODS)}"
    for step in ("filter", "score"):
        if overrides(plugin, step) and overrides(plugin, f"{step}_nodes"):
            return f"it has both `{step}` and `{step}_nodes`. Keep one."
    if not isinstance(plugin.reads, Reads):
        return "`reads` must be a ksim.Reads, such as Reads.NODE_LOAD."
    if not (isinstance(plugin.Args, type) and issubclass(plugin.Args, PluginArgs)):
        return "`Args` must derive from ksim.PluginArgs."
    return None


def _digest_of(plugin: type[Plugin]) -> str:
    """Hash its methods' code, which also a class typed into a notebook has."""
    methods = (value for _, value in inspect.getmembers(plugin, inspect.isfunction))
    return hashlib.sha256(
        b"".join(marshal.dumps(method.__code__.replace(co_filename=""), 2) for method in methods)
    ).hexdigest()
