"""A whole input, read and validated: what `ksim.load` returns and every component reads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypeVar

from ksim.api.base import KubeObject
from ksim.api.errors import InputError
from ksim.api.fields import FieldPath
from ksim.api.kubernetes.pod import Pod
from ksim.api.kubernetes.scheduler_config import KubeSchedulerConfiguration
from ksim.api.scenario.cloud import CloudData
from ksim.api.scenario.data import TraceJobs, TraceNode
from ksim.api.scenario.spec import ScenarioSpec
from ksim.api.scenario.templates import Tree
from ksim.api.scenario.usage import UsageSeries

K = TypeVar("K", bound=KubeObject)


class Provenance(Protocol):
    """Knows where each part of the input came from."""

    def describe(self, index: int | None, path: FieldPath) -> str:
        """Return `file:line: Object, field` for the object at this index, or with None for the Scenario."""


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """Patches and `--set` are already applied. It can be pickled, and needs none of its files again."""

    spec: ScenarioSpec
    objects: tuple[KubeObject, ...]
    """In input order."""
    provenance: Provenance
    warnings: tuple[str, ...] = ()
    strict: bool = False
    traces: Mapping[str, TraceJobs] = field(default_factory=dict)
    """By the name of the stream of arrivals."""
    node_lists: Mapping[str, tuple[TraceNode, ...]] = field(default_factory=dict)
    """By the name of the pool: every row, before `count` samples them."""
    usage: tuple[UsageSeries, ...] = ()
    cloud: CloudData = field(default_factory=CloudData)
    trace_patches: Mapping[str, Callable[[Tree], Pod]] = field(default_factory=dict)
    """By the name of the stream: what makes a patched pod of one of its rows."""

    @cached_property
    def _by_kind(self) -> dict[type, list[KubeObject]]:
        by_kind: dict[type, list[KubeObject]] = {}
        for item in self.objects:
            by_kind.setdefault(type(item), []).append(item)
        return by_kind

    def of(self, kind: type[K]) -> list[K]:
        """Return the objects of exactly this class, in input order."""
        return [item for item in self._by_kind.get(kind, ()) if isinstance(item, kind)]

    def all_objects(self) -> Iterator[KubeObject]:
        """Yield also the objects that events apply, and a typical one for each stream of arrivals."""
        yield from self.objects
        yield from (obj for event in self.spec.events for obj in event.objects)
        yield from (stream.template.typical for stream in self.spec.arrivals if stream.template)

    @property
    def scheduler_configuration(self) -> KubeSchedulerConfiguration | None:
        return next(iter(self.of(KubeSchedulerConfiguration)), None)

    def error(
        self, where: KubeObject | FieldPath | str, message: str, field: FieldPath | str = ()
    ) -> InputError:
        """Return an error that begins with the file, line, object and field.

        `where` is one of `objects`, with an optional `field` in it, or a path in the Scenario such as
        `("events", 2, "nodes")` or `"nodePools.general.count"`. List items go by index or by name.
        """
        return InputError(f"{self.locate(where, field)}: {message}")

    def locate(self, where: KubeObject | FieldPath | str, field: FieldPath | str = ()) -> str:
        if not isinstance(where, KubeObject):
            return self.provenance.describe(None, _as_path(where) + _as_path(field))
        for index, item in enumerate(self.objects):
            if item is where:
                return self.provenance.describe(index, _as_path(field))
        for number, event in enumerate(self.spec.events):
            for index, item in enumerate(event.objects):
                if item is where:
                    return self.provenance.describe(
                        None, ("events", number, "objects", index, *_as_path(field))
                    )
        return f"{type(where).__name__}/{where.name}"

    def __repr__(self) -> str:
        pools, streams = len(self.spec.node_pools), len(self.spec.arrivals)
        return f"<Scenario: {len(self.objects)} objects, {pools} node pools, {streams} streams of arrivals>"


def _as_path(path: FieldPath | str) -> FieldPath:
    return tuple(path.split(".")) if isinstance(path, str) else path
