"""One run, packed with all that it needs, so that it can be played anywhere."""

import functools
import io
import os
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import cloudpickle

from ksim.api.errors import InputError, PluginError, SimulationError
from ksim.api.kubernetes.annotations import AnnotationWithheld, noting_annotations
from ksim.api.kubernetes.scheduler_config import KubeSchedulerConfiguration
from ksim.api.scenario.loaded import Scenario
from ksim.results.files import files_in
from ksim.scheduler import PluginSource, Registry
from ksim.simulation import Simulation
from ksim.studies import dependencies
from ksim.studies.identity import LOADED_CODE, CodeDigest

_CACHED = type(functools.cache(len))


@dataclass(frozen=True)
class _PluginFile:
    """A plugin's file with its bytes."""

    path: Path
    source: bytes

    def place(self, scratch: Path) -> Path:
        """Return the file itself, or a copy where it is missing or has been edited since."""
        with suppress(OSError):
            if self.path.read_bytes() == self.source:
                return self.path
        copy = Path(mkdtemp(dir=scratch), self.path.name)
        copy.write_bytes(self.source)
        return copy


class Plugins:
    """Plugins as they were when the study began."""

    def __init__(self, sources: Iterable[PluginSource]) -> None:
        given = [sources] if isinstance(sources, str | os.PathLike | type) else list(sources)
        classes = Registry(given).given
        self._held = [
            source
            if isinstance(source, type)
            else _PluginFile(Path(source).absolute(), Path(source).read_bytes())
            for source in given
        ]
        files = [file.source for file in self._held if isinstance(file, _PluginFile)]
        installed = list(_installed())
        code = CodeDigest([classes, files, *installed])
        self.any = bool(given or installed)
        self._texts = code.texts
        self.digest = code.digest
        self._modules = list(code.modules.values())

    def __getstate__(self) -> dict[str, object]:
        return {"_held": self._held, "any": self.any, "digest": self.digest}

    def noting_files(self) -> AbstractContextManager[dependencies.Stamps]:
        return dependencies.noting_files(self.digest) if self.any else nullcontext({})

    def named_files(self, scenario: Scenario) -> dependencies.Stamps:
        """Return the data files that the plugins' code or arguments name."""
        paths = [file.path for file in self._held if isinstance(file, _PluginFile)]
        settings = [scenario.spec.scheduler, *scenario.of(KubeSchedulerConfiguration)] if self.any else []
        texts = self._texts | CodeDigest([section.model_dump(warnings=False) for section in settings]).texts
        code = {str(path) for path in paths} | {str(vars(module).get("__file__")) for module in self._modules}
        found = dependencies.named_files(texts, {Path(path).parent for path in code})
        return {path: stamp for path, stamp in found.items() if not path.endswith(".py")}

    @contextmanager
    def by_value(self) -> Iterator[None]:
        """Have the user's own modules pickled as code, not as names."""
        known = cloudpickle.list_registry_pickle_by_value()
        added = [module for module in self._modules if module.__name__ not in known]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)

    def sources(self, scratch: Path) -> list[PluginSource]:
        return [source.place(scratch) if isinstance(source, _PluginFile) else source for source in self._held]


def _installed() -> Iterator[object]:
    for entry in sorted(metadata.entry_points(group="ksim.plugins"), key=lambda entry: entry.name):
        # One that is broken is reported by the run that asks for it.
        with suppress(Exception):
            yield entry.name, entry.dist and entry.dist.version, entry.load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle has no types
    def reducer_override(self, item: object) -> object:
        """Send the user's function under `functools.cache` as code too. Pickle would send only its name."""
        if isinstance(item, _CACHED) and item.__module__ in {
            "__main__",
            *cloudpickle.list_registry_pickle_by_value(),
        }:
            return _cached, (item.__wrapped__, item.cache_parameters())
        return super().reducer_override(item)


def _cached(function: Callable[..., object], options: Mapping[str, int]) -> object:
    return functools.lru_cache(options["maxsize"], bool(options["typed"]))(function)


@dataclass(frozen=True, eq=False)
class Setup:
    """What the runs of one case share."""

    scenario: Scenario
    plugins: Plugins

    def pack(self) -> bytes:
        packed = io.BytesIO()
        pickler = _Pickler(packed)
        try:
            with self.plugins.by_value():
                pickler.dump(self)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"A plugin cannot be sent to another process: {error}. Mend it, or use jobs=1."
            ) from None
        return packed.getvalue()


@dataclass(frozen=True, eq=False)
class Task:
    """One case with one seed."""

    setup: Setup
    seed: int
    trial: bool = False
    """Only build the simulation, to see whether the input is refused."""
    play: Callable[[Simulation], object] | None = None
    """Do this with the simulation, in place of running and saving it."""


@dataclass(frozen=True)
class Outcome:
    """What a worker sends back."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    """The saved result."""
    error: str | None = None
    refused: bool = False
    """The error is in the input."""
    opened: dependencies.Stamps = field(default_factory=dict)
    annotations: tuple[str, ...] = ()
    """The keys of those that were read, or, with an error, of one that was asked for and not sent."""
    value: object = None
    """What the task's `play` returned."""


def perform(task: Task) -> Outcome:
    keys: set[str] = set()
    with TemporaryDirectory(prefix="ksim-run-") as scratch:
        try:
            plugins = task.setup.plugins
            sources = plugins.sources(Path(scratch))
            with plugins.noting_files() as opened, noting_annotations(keys):
                simulation = Simulation(task.setup.scenario, seed=task.seed, plugins=sources)
                if task.trial:
                    return Outcome()
                if task.play is not None:
                    return Outcome(value=task.play(simulation))
                simulation.run()
            folder = Path(scratch) / "result"
            simulation.result().save(folder)
        except (InputError, PluginError, SimulationError) as error:
            lacking = (error.__cause__.key,) if isinstance(error.__cause__, AnnotationWithheld) else ()
            return Outcome(error=str(error), refused=isinstance(error, InputError), annotations=lacking)
        except (Exception, SystemExit) as error:
            return Outcome(error=_crash(error))
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files_in(folder)}
        # The plugins' own files are in their digest.
        own = {source for source in sources if isinstance(source, Path)}
        stamps = {path: stamp for path, stamp in opened.items() if Path(path).absolute() not in own}
        return Outcome(files, opened=stamps, annotations=tuple(sorted(keys)))


def _crash(error: BaseException) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {place.name}, {Path(place.filename).name}:{place.lineno})"


def perform_packed(
    packed: bytes,
    seed: int,
    trial: bool,
    play: Callable[[Simulation], object] | None,
    code: str | None = None,
) -> Outcome:
    if code not in (None, LOADED_CODE):
        message = "a Dask worker has another version of ksim or NumPy. Install the same, and restart it."
        return Outcome(error=message, refused=True)
    try:
        setup = pickle.loads(packed)
    except ImportError as error:
        return Outcome(error=f"a plugin needs a package that a worker lacks: {error}.", refused=True)
    return perform(Task(setup, seed, trial, play))
