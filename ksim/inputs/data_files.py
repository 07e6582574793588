"""The data files that a Scenario names."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from ksim.api.base import KubeObject, Timestamp
from ksim.api.errors import InputError
from ksim.api.fields import FieldPath, checked_map
from ksim.api.kubernetes.karpenter import ON_DEMAND, SPOT
from ksim.api.kubernetes.node import Node
from ksim.api.notes import Notes
from ksim.api.scenario.behaviors import is_multiple, parse_multiple
from ksim.api.scenario.cloud import CloudData, CloudSettings, Machine, PriceKey
from ksim.api.scenario.data import TraceJobs, TraceNode
from ksim.api.scenario.spec import ScenarioSpec
from ksim.api.scenario.templates import Tree
from ksim.api.scenario.usage import REPLAY, UsageSeries
from ksim.api.values.curves import CURVE_FORMS
from ksim.api.values.units import (
    SECONDS_PER,
    format_duration,
    is_share,
    parse_period,
    parse_rate,
    parse_share,
    parse_size,
)
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.data import instance_types, pod_usage
from ksim.inputs.data.dates import FileClock
from ksim.inputs.data.prometheus import Replies
from ksim.inputs.data.series import USAGE_COLUMNS, read_curve, read_usage
from ksim.inputs.data.tables import Table
from ksim.inputs.read import trees
from ksim.inputs.read.documents import Document, Place
from ksim.inputs.read.reading import Reader, path_at
from ksim.inputs.read.sources import Disk, Source
from ksim.inputs.traces import as_csv, node_list, parse_jobs, required_columns
from ksim.inputs.traces.replay import for_replay

_USAGE = ("usage",)


def _parse_use(value: object) -> float:
    if is_multiple(value):
        return parse_multiple(value)
    return parse_share(value) if is_share(value) else parse_size(value)


_CURVE_FIELDS: tuple[tuple[str, str, Callable[[object], float]], ...] = (
    ("arrivals", "rate", parse_rate),
    ("externalMetrics", "value", parse_size),
    ("externalMetrics", "rate", parse_rate),
    *(("behaviors", field, _parse_use) for field in ("cpu", "memory", "ephemeralStorage", "load")),
)


class Data(NamedTuple):
    """What the data files hold, but for curves, which go into the Scenario."""

    node_lists: dict[str, tuple[TraceNode, ...]]
    traces: dict[str, TraceJobs]
    usage: list[tuple[UsageSeries, str]]
    cloud: CloudData


class DataFiles:
    """Reads them by one clock, and remembers which of their columns a run needs."""

    def __init__(self, scenario: Document, disk: Disk, notes: Notes) -> None:
        self._scenario = scenario
        self._disk = disk
        self._notes = notes
        self._tables: dict[FieldPath, Table] = {}
        self._replies: Replies | None = None
        self._clock = FileClock()
        if (start := scenario.tree.get("startTime")) is not None:
            with scenario.blamed("startTime"):
                self._clock.origin = TypeAdapter(Timestamp).validate_python(start)

    def saved(self) -> dict[FieldPath, bytes]:
        """Return files that give the same run and hold only what was read, by the field that names each."""
        replies = self._replies.as_read() if self._replies else {}
        tables = {field: table.as_read() for field, table in self._tables.items()}
        return tables | {(*_USAGE, resource): reply for resource, reply in replies.items()}

    def share_clock(self, spec: ScenarioSpec) -> bool:
        """Settle time 0, now that every file was read. Return whether they must be read again."""
        clock = self._clock
        unsettled = clock.origin is None and len(set(clock.firsts.values())) > 1
        if unsettled:
            clock.origin = min(clock.firsts.values())
        for file, first in clock.firsts.items():
            if clock.origin is not None and first - clock.origin > (spec.duration or SECONDS_PER["d"]):
                self._notes.warn(
                    "Dated files share one clock, by which these begin late",
                    f"{file} after {format_duration(round(first - clock.origin))}",
                    "Set `startTime`, or write their times as offsets.",
                )
        return unsettled

    def _source(self, path: FieldPath) -> Source:
        with self._scenario.blamed(*path):
            return self._disk.read(path_at(self._scenario, path, trees.get(self._scenario.tree, *path)))

    def _table(self, path: FieldPath, required: Sequence[str], source: Source | None = None) -> Table:
        if path not in self._tables:
            self._tables[path] = Table(source or self._source(path), required, self._clock)
        return self._tables[path]

    def with_curves_inline(self, tree: Tree) -> Tree:
        for section, field, unit in _CURVE_FIELDS:
            for item, _ in trees.items(tree, section):
                for path in ((*item, field, form) for form in CURVE_FORMS):
                    given = trees.get(tree, *path)
                    if isinstance(given, str) or (isinstance(given, dict) and "file" in given):
                        tree = trees.put(tree, path, self._curve(path, given, unit))
        return tree

    def _curve(self, path: FieldPath, given: object, unit: Callable[[object], float]) -> dict[str, str]:
        column, file, repeat = None, path, None
        if isinstance(given, dict):
            with self._scenario.blamed(*path):
                column = str(checked_map(given, required=["file"], optional=["column"]).get("column") or "")
            file = (*path, "file")
        with suppress(ValueError):  # Validating the Scenario will place a mistake.
            repeat = parse_period(trees.get(self._scenario.tree, *path[:-1], "repeat"))
        table = self._table(file, ["time", column] if column else ["time"])
        return read_curve(table, column or None, unit, ramp=path[-1] == "ramp", repeat=repeat)

    def read_all(self, spec: ScenarioSpec, loaded: Loaded, pod_metrics: list[Document]) -> Data:
        node_lists = {}
        for index, pool in enumerate(spec.node_pools):
            if pool.trace is not None:
                with self._scenario.blamed("nodePools", index, "trace"):
                    table = self._table(
                        ("nodePools", index, "trace", "file"),
                        node_list.required_columns(pool.trace, pool.allocatable),
                    )
                    node_lists[pool.name] = node_list.read_nodes(table, pool.trace)
        traces = self._traces(spec, (item for _, item in loaded))
        return Data(node_lists, traces, self._usage(spec, loaded, pod_metrics), self._cloud(spec.cloud))

    def _cloud(self, given: CloudSettings) -> CloudData:
        machines: tuple[Machine, ...] = ()
        prices: dict[PriceKey, float] = {}
        if given.ec2_instance_types is not None:
            source = instance_types.machines_as_csv(self._source(path := ("cloud", "ec2InstanceTypes")))
            machines = instance_types.read_machines(self._table(path, instance_types.MACHINE_COLUMNS, source))
        for field, file, kind in (
            ("prices", given.prices, ON_DEMAND),
            ("spotPrices", given.spot_prices, SPOT),
        ):
            if file is not None:
                source = instance_types.prices_as_csv(self._source(path := ("cloud", field)))
                table = self._table(path, instance_types.PRICE_COLUMNS, source)
                prices |= instance_types.read_prices(table, kind)
        return CloudData(machines, prices)

    def _traces(self, spec: ScenarioSpec, objects: Iterable[KubeObject]) -> dict[str, TraceJobs]:
        offered = {resource for pool in spec.node_pools for resource in pool.allocatable}
        offered.update(name for node in objects if type(node) is Node for name in node.status.allocatable)
        traces = {}
        for index, stream in enumerate(spec.arrivals):
            if stream.trace is not None:
                file = ("arrivals", index, "trace", "file")
                with self._scenario.blamed(*file[:-1]):
                    required = required_columns(stream.trace)
                    table = self._table(file, required, as_csv(self._source(file), stream.trace))
                    jobs = parse_jobs(table, stream.trace)
                    traces[stream.name] = for_replay(jobs, stream, stream.trace, offered, self._notes)
                if np.isnan(jobs.runtime).all() and not any(behavior.runtime for behavior in spec.behaviors):
                    self._notes.warn(
                        "No column and no behaviour gives a runtime, so jobs never end", stream.owner
                    )
        return traces

    def _usage(
        self, spec: ScenarioSpec, loaded: Loaded, metrics: list[Document]
    ) -> list[tuple[UsageSeries, str]]:
        if spec.usage is None and not metrics:
            return []
        pods = pod_usage.PodIndex(loaded)
        if spec.usage is not None and metrics:
            self._notes.warn("`usage` goes before the PodMetrics in the input", metrics[0].place.source.name)
        if isinstance(spec.usage, dict):
            sources = {
                resource: self._source((*_USAGE, resource))
                for resource in sorted(spec.usage.keys() - {REPLAY})
            }
            self._replies = self._replies or Replies(sources, pods, self._notes)
            # A dump shows the cluster as it is after all that was measured.
            is_dump = any(item.metadata.creation_timestamp for _, item in loaded)
            return self._replies.series(self._clock, replay=spec.usage.get(REPLAY, not is_dump))
        source = metrics[0].place.source if spec.usage is None else self._source(_USAGE)
        samples = pod_usage.of_pod_metrics(metrics) if spec.usage is None else self._samples(source)
        if samples is not None:
            table = pod_usage.as_usage_table(samples, pods, self._notes)
            if table is None and spec.usage is not None:
                raise InputError(f"{source.name}: this has no pod of the input. Take it beside the dump.")
            if table is None:
                return []
            source = replace(source, data=table, has_lines=False)
        streams = [stream.owner for stream in spec.arrivals]
        return read_usage(self._table(_USAGE, USAGE_COLUMNS, source), pods, streams, self._notes)

    def _samples(self, source: Source) -> Iterable[pod_usage.Sample] | None:
        """Return None for a CSV file."""
        text = source.text()
        if pod_usage.is_top(text):
            return pod_usage.of_top(source)
        if '"resultType"' in text[:200]:
            advice = "Say what it measures, as in usage: {cpu: cpu.json, memory: memory.json}."
            raise InputError(f"{source.name}: this is a reply of Prometheus. {advice}")
        if not re.search(r"""kind["']?: *["']?PodMetrics""", text):
            return None
        documents = Reader(self._disk, self._notes).unpack(source.parse().documents, Place(source, ()))
        return pod_usage.of_pod_metrics(filter(pod_usage.is_pod_metrics, documents))
