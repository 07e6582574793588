"""One run, packed with all that it needs, so that it can be played anywhere."""

import pickle
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle

from ksim.api.errors import InputError, PluginError, SimulationError
from ksim.api.loaded import Scenario
from ksim.scheduler import PluginSource
from ksim.simulation import Simulation
from ksim.studies.identity import LOADED_CODE, CodePrint


@dataclass(frozen=True)
class _PluginFile:
    name: str
    source: bytes


class Plugins:
    """Plugins as they were when the study began."""

    def __init__(self, sources: Iterable[PluginSource]) -> None:
        self._held = [source if isinstance(source, type) else _read(Path(source)) for source in sources]
        installed = sorted(metadata.entry_points(group="ksim.plugins"), key=lambda entry: entry.value)
        code = CodePrint([*self._held, *(entry.load() for entry in installed)])
        self.digest = code.digest
        self._modules = list(code.modules.values())

    def __getstate__(self) -> dict[str, object]:
        return {"_held": self._held}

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

    def unpack(self, folder: Path) -> Iterator[PluginSource]:
        for index, plugin in enumerate(self._held):
            if isinstance(plugin, _PluginFile):
                path = folder / str(index) / plugin.name
                path.parent.mkdir()
                path.write_bytes(plugin.source)
                yield path
            else:
                yield plugin


def _read(path: Path) -> _PluginFile:
    try:
        return _PluginFile(path.name, path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read this plugin: {error.strerror}.") from None


@dataclass(frozen=True, eq=False)
class Setup:
    """What the runs of one case share."""

    scenario: Scenario
    plugins: Plugins

    def pack(self) -> bytes:
        try:
            with self.plugins.by_value():
                packed: bytes = cloudpickle.dumps(self)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"A plugin cannot be sent to another process: {error}. Mend it, or use jobs=1."
            ) from None
        return packed


@dataclass(frozen=True, eq=False)
class Task:
    setup: Setup
    seed: int
    trial: bool = False
    """Only build the simulation, to see whether the input is refused."""


@dataclass(frozen=True)
class Outcome:
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The saved result."""
    error: str | None = None
    refused: bool = False
    """The error is in the input."""


def perform(task: Task) -> Outcome:
    with TemporaryDirectory(prefix="ksim-run-") as scratch:
        try:
            plugins = list(task.setup.plugins.unpack(Path(scratch)))
            simulation = Simulation(task.setup.scenario, seed=task.seed, plugins=plugins)
            if task.trial:
                return Outcome()
            simulation.run()
            folder = Path(scratch) / "result"
            simulation.result().save(folder)
        except (InputError, PluginError, SimulationError) as error:
            return Outcome(error=str(error), refused=isinstance(error, InputError))
        except (Exception, SystemExit) as error:
            return Outcome(error=_crash(error))
        files = (path for path in folder.rglob("*") if path.is_file())
        return Outcome({path.relative_to(folder).as_posix(): path.read_bytes() for path in files})


def _crash(error: BaseException) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (in {place.name}, {Path(place.filename).name}:{place.lineno})"


def perform_packed(packed: bytes, seed: int, trial: bool, code: str | None = None) -> Outcome:
    if code not in (None, LOADED_CODE):
        message = "a Dask worker has another version of ksim or NumPy. Install the same, and restart it."
        return Outcome(error=message, refused=True)
    try:
        setup = pickle.loads(packed)
    except ImportError as error:
        return Outcome(error=f"a plugin needs a package that a worker lacks: {error}.", refused=True)
    return perform(Task(setup, seed, trial))
