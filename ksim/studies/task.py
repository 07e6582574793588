"""One run, packed with all that it needs, so that it can be played anywhere."""

import functools
import io
import pickle
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle

from ksim.api.errors import InputError, PluginError, SimulationError
from ksim.api.kubernetes.annotations import AnnotationWithheld, noting_annotations
from ksim.api.scenario.loaded import Scenario
from ksim.results.files import files_in
from ksim.simulation import Simulation
from ksim.studies import dependencies
from ksim.studies.identity import LOADED_CODE
from ksim.studies.plugins import Plugins

_CACHED = type(functools.cache(len))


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
