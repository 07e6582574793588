"""The CSV files that a Scenario names."""

from collections.abc import Callable, Iterable

import numpy as np

from ksim.api.base import KubeObject
from ksim.api.curves import CURVE_FORMS
from ksim.api.data import TraceJobs, TraceNode, UsageSeries
from ksim.api.fields import FieldPath, checked_map
from ksim.api.node import Node
from ksim.api.scenario import ScenarioSpec
from ksim.api.templates import Tree
from ksim.api.units import is_share, parse_rate, parse_share, parse_size
from ksim.inputs import trees
from ksim.inputs.documents import Document
from ksim.inputs.notes import Notes
from ksim.inputs.reading import path_at
from ksim.inputs.series import read_curve, read_usage
from ksim.inputs.sources import Disk, Source
from ksim.inputs.traces import openb, parse_jobs
from ksim.inputs.traces.replay import for_replay


def _parse_use(value: object) -> float:
    return parse_share(value) if is_share(value) else parse_size(value)


_CURVE_FIELDS: tuple[tuple[str, str, Callable[[object], float]], ...] = (
    ("arrivals", "rate", parse_rate),
    *(("behaviors", field, _parse_use) for field in ("cpu", "memory", "load")),
)


class DataFiles:
    def __init__(self, scenario: Document, disk: Disk, notes: Notes) -> None:
        self._scenario = scenario
        self._disk = disk
        self._notes = notes
        self.read: dict[FieldPath, Source] = {}
        """By the field that names the file."""

    def _source(self, *path: str | int) -> Source:
        with self._scenario.blamed(*path):
            self.read[path] = self._disk.read(
                path_at(self._scenario, path, trees.get(self._scenario.tree, *path))
            )
        return self.read[path]

    def with_curves_inline(self, tree: Tree) -> Tree:
        for section, field, unit in _CURVE_FIELDS:
            for item, _ in trees.items(tree, section):
                for path in ((*item, field, form) for form in CURVE_FORMS):
                    given = trees.get(tree, *path)
                    if isinstance(given, str):
                        tree = trees.put(tree, path, read_curve(self._source(*path), None, unit))
                    elif isinstance(given, dict) and "file" in given:
                        with self._scenario.blamed(*path):
                            column = checked_map(given, required=["file"], optional=["column"]).get("column")
                        points = read_curve(self._source(*path, "file"), str(column or "") or None, unit)
                        tree = trees.put(tree, path, points)
        return tree

    def node_lists(self, spec: ScenarioSpec) -> dict[str, tuple[TraceNode, ...]]:
        return {
            pool.name: openb.read_nodes(self._source("nodePools", index, "trace", "file"))
            for index, pool in enumerate(spec.node_pools)
            if pool.trace is not None
        }

    def traces(self, spec: ScenarioSpec, objects: Iterable[KubeObject]) -> dict[str, TraceJobs]:
        offered = {resource for pool in spec.node_pools for resource in pool.allocatable}
        offered.update(name for node in objects if type(node) is Node for name in node.status.allocatable)
        traces = {}
        for index, stream in enumerate(spec.arrivals):
            if stream.trace is not None:
                with self._scenario.blamed("arrivals", index, "trace"):
                    jobs = parse_jobs(self._source("arrivals", index, "trace", "file"), stream.trace)
                    traces[stream.name] = for_replay(jobs, stream, stream.trace, offered, self._notes)
                if np.isnan(jobs.runtime).all() and not any(one.runtime for one in spec.behaviors):
                    self._notes.warn(
                        "No column and no behaviour gives a runtime, so jobs never end", stream.owner
                    )
        return traces

    def usage(self, spec: ScenarioSpec) -> list[tuple[UsageSeries, str]]:
        return [] if spec.usage is None else read_usage(self._source("usage"))
