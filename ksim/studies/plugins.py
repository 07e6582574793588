"""A study's plugins: what tells them from others, and how they reach a worker."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import mkdtemp

import cloudpickle

from ksim.api.kubernetes.scheduler_config import KubeSchedulerConfiguration
from ksim.api.scenario.loaded import Scenario
from ksim.scheduler import PluginSource, Registry
from ksim.studies import dependencies
from ksim.studies.identity import CodeDigest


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
