"""Values over time from CSV files: curves, and measured use."""

from collections.abc import Callable

import numpy as np

from ksim.api.curves import Curve
from ksim.api.data import UsageSeries
from ksim.api.distributions import Floats
from ksim.api.errors import InputError
from ksim.api.units import parse_millicores, parse_object_ref, parse_size
from ksim.inputs.sources import Source
from ksim.inputs.tables import EMPTY_CELL, Table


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


def read_curve(source: Source, column: str | None, unit: Callable[[object], float]) -> dict[str, str]:
    """Return the points of a curve as they would be written inline."""
    table = Table(source, ["time", column] if column else ["time"])
    if column is None:
        others = [name for name in table.header if name and name.casefold() != "time"]
        if len(others) != 1:
            advice = "Say which, as in {file: load.csv, column: NAME}."
            raise InputError(f"{source.name}: there are {len(others)} columns beside `time`. {advice}")
        column = others[0]
    values = table.numbers(column, unit, empty=np.nan)
    rows = _rows_by_time(table, list(range(len(table))), _clock(table), column, values)
    texts = table.texts(column)
    return {f"{time:.6f}": texts[row].replace(",", ".") for time, row in rows.items()}


def read_usage(source: Source) -> list[tuple[UsageSeries, str]]:
    """Return the series of each container, and the file and line at which it begins."""
    table = Table(source, ["time", "namespace", "owner", "container"])
    if not (table.has("cpu") or table.has("memory")):
        raise InputError(f"{source.name}: the header has neither `cpu` nor `memory`. Add one or both.")
    times = _clock(table)
    cpu = table.numbers("cpu", parse_millicores, empty=np.nan)
    memory = table.numbers("memory", parse_size, empty=np.nan)
    groups: dict[tuple[str, str, str], list[int]] = {}
    names = zip(table.texts("namespace"), table.texts("owner"), table.texts("container"), strict=True)
    for row, (namespace, owner, container) in enumerate(names):
        groups.setdefault((namespace or "default", owner, container), []).append(row)

    def curve(rows: list[int], column: str, values: Floats) -> Curve | None:
        points = [
            (t, float(values[row])) for t, row in _rows_by_time(table, rows, times, column, values).items()
        ]
        return Curve.through(points, ramp=False) if points else None

    series = []
    for (namespace, owner, container), rows in sorted(groups.items()):
        try:
            owner = parse_object_ref(owner).owner
        except ValueError as error:
            raise table.error(rows[0], "owner", str(error)) from None
        one = UsageSeries(namespace, owner, container, curve(rows, "cpu", cpu), curve(rows, "memory", memory))
        series.append((one, source.at(table.lines[rows[0]])))
    return series
