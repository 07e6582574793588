"""Values over time from CSV files: curves, and measured use."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from ksim.api.errors import InputError
from ksim.api.notes import Notes
from ksim.api.phrases import nearest
from ksim.api.scenario.usage import Samples, UsageSeries
from ksim.api.values.distributions import Floats
from ksim.api.values.quantity import CPU, MEMORY
from ksim.api.values.units import parse_millicores, parse_object_ref, parse_size
from ksim.inputs.data.pod_usage import LEFT_OUT, PodIndex
from ksim.inputs.data.tables import EMPTY_CELL, Table

USAGE_COLUMNS = ("time", "namespace", "container")

_ONE_ROUND = 60.0
"""The seconds within which all pods are taken to have been sampled, if each was only once."""
_AMOUNT = re.compile(r"[\d.]+(?:[eE][+-]?\d+)?")


def _clock(table: Table) -> Floats:
    (times,) = table.times(["time"])
    table.refuse(np.isnan(times), "time", EMPTY_CELL)
    return times


def _rows_by_time(
    table: Table, rows: list[int], times: Floats, column: str, values: Floats
) -> dict[float, int]:
    """Return the row for each time at which there is a value, in order."""
    kept: dict[float, int] = {}
    for row in rows:
        if not np.isnan(values[row]):
            first = kept.setdefault(float(times[row]), row)
            if values[first] != values[row]:
                message = f"line {table.lines[first]} has another value for the same time. Remove one."
                raise table.error(row, column, message)
    return dict(sorted(kept.items()))


def read_curve(
    table: Table, column: str | None, unit: Callable[[object], float], *, ramp: bool, repeat: float | None
) -> dict[str, str]:
    """Return the points of a curve as they would be written inline."""
    if column is None:
        others = [name for name in table.header if name and name.casefold() != "time"]
        if len(others) != 1:
            advice = "Say which, as in {file: load.csv, column: NAME}."
            raise InputError(f"{table.source.name}: there are {len(others)} columns beside `time`. {advice}")
        column = others[0]
    values, times = table.numbers(column, unit, empty=np.nan), _clock(table)
    rows = _rows_by_time(table, list(range(len(table))), times, column, values)
    if not rows:
        raise InputError(f"{table.source.name}: the column {column} is empty. Give it a value.")
    texts = table.texts(column)
    points = {time: texts[row] for time, row in rows.items()}
    if table.dated and repeat and times.min() and np.ptp(times) <= repeat:
        points = {time % repeat: text for time, text in reversed(points.items())}
    elif past := [time for time in points if time < 0]:
        before, after = past[-1], min((time for time in points if time >= 0), default=None)
        first = points[before]
        if ramp and after is not None:
            old, new = values[rows[before]], values[rows[after]]
            value, model = old + (new - old) * before / (before - after), rows[before if old else after]
            first = _scaled(texts[model], value / values[model]) if value else first
        points = {0.0: first} | {time: text for time, text in points.items() if time >= 0}
    return {f"{time:.6f}": text for time, text in sorted(points.items())}


def _scaled(text: str, factor: float) -> str:
    """Keep the unit that it was written in."""
    return _AMOUNT.sub(lambda amount: f"{float(amount[0]) * factor:.9f}", text, count=1)


def read_usage(
    table: Table, pods: PodIndex, streams: Collection[str], notes: Notes
) -> list[tuple[UsageSeries, str]]:
    """Return the series of each container, and the file and line at which it begins."""
    name = table.source.name
    if not (table.has("cpu") or table.has("memory")):
        raise InputError(f"{name}: the header has neither `cpu` nor `memory`. Add one or both.")
    if not (table.has("owner") or table.has("pod")):
        raise InputError(f"{name}: the header has no column 'owner' or 'pod'. Add one of them.")
    times = _clock(table)
    cpu = table.numbers("cpu", parse_millicores, empty=np.nan)
    memory = table.numbers("memory", parse_size, empty=np.nan)
    subjects = table.texts("owner") if table.has("owner") else [f"Pod/{pod}" for pod in table.texts("pod")]
    groups: dict[tuple[str, str, str], list[int]] = {}
    for row, key in enumerate(zip(table.texts("namespace"), subjects, table.texts("container"), strict=True)):
        groups.setdefault(key, []).append(row)
    known: dict[tuple[str, str, str], list[list[int]]] = {}
    unknown: dict[tuple[str, str, str], list[list[int]]] = {}
    for (namespace, subject, container), rows in groups.items():
        try:
            given = parse_object_ref(subject)
        except ValueError as error:
            raise table.error(rows[0], "owner", str(error)) from None
        namespace = namespace or "default"
        found = pods.find(namespace, given.kind, given.name)
        owner = found.owner if found else given.owner
        containers = pods.containers.get((namespace, owner), set())
        # A container that looks misspelt is kept, to be refused with the name that was meant.
        is_known = owner in streams or nearest(container, containers, cutoff=0.75)
        (known if is_known else unknown).setdefault((namespace, owner, container), []).append(rows)
    for namespace, owner, container in unknown if known else ():
        is_there = (namespace, owner) in pods.containers
        notes.warn(
            LEFT_OUT, f"the container {container} of {owner}" if is_there else f"{owner} in {namespace}"
        )
    series = []
    for key, parts in sorted((known or unknown).items()):
        measured = {
            column: tuple(
                Samples(np.array(list(kept)), values[list(kept.values())])
                for rows in parts
                if (kept := _rows_by_time(table, rows, times, column, values))
            )
            for column, values in ((CPU, cpu), (MEMORY, memory))
        }
        cpus, memories = (_side_by_side(measured[column]) for column in (CPU, MEMORY))
        of_pods = all(subjects[rows[0]].startswith("Pod/") for rows in parts)
        curves = (
            cpus and Samples(cpus.moments, cpus.total / cpus.pods).curve(),
            memories and Samples(memories.moments, memories.highest).curve(),
            Samples(cpus.moments, cpus.total).curve() if cpus and of_pods else None,
        )
        series.append((UsageSeries(*key, *curves, pods=measured), table.source.at(table.lines[parts[0][0]])))
    return series


class _Together(NamedTuple):
    """An owner's pods, at each moment at which one was sampled."""

    moments: Floats
    pods: Floats
    total: Floats
    highest: Floats


def _side_by_side(pods: Sequence[Samples]) -> _Together | None:
    """Pods are seldom sampled at the same second, so each one's last sample holds for about a step."""
    if not pods:
        return None
    moments = np.unique(np.concatenate([times for times, _ in pods]))
    gaps = np.concatenate([np.diff(times) for times, _ in pods])
    reach = 0.9 * np.median(gaps) if len(gaps) else _ONE_ROUND
    counts, total, highest = np.zeros((3, len(moments)))
    for times, values in pods:
        born = moments[0] if times[0] < moments[0] + reach else times[0]
        alive = slice(*np.searchsorted(moments, (born, times[-1] + reach)))
        use = values[np.maximum(np.searchsorted(times, moments[alive], side="right") - 1, 0)]
        counts[alive] += 1
        total[alive] += use
        highest[alive] = np.maximum(highest[alive], use)
    return _Together(moments, counts, total, highest)
