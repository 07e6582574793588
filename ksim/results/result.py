"""What a run leaves: its tables and its summary."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ksim.api.errors import InputError
from ksim.api.fields import as_field_error
from ksim.api.scenario.expect import Measure, Query
from ksim.inputs.resolved import write_cut_again, write_files
from ksim.results import query, store
from ksim.results.expect import window_of
from ksim.results.files import checksum
from ksim.results.statistics import Window
from ksim.results.summary import Summary
from ksim.results.tables import ORDER, Tables

if TYPE_CHECKING:
    from rich.console import RenderableType

_LATER_NODE_COLUMNS = ("instance_type", "capacity_type", "removal_reason")
"""A result that was stored before these came opens with them empty."""


class Result:
    """Get one from `ksim.run`, `Simulation.result` or `Result.open`. Each table is a Polars frame."""

    def __init__(self, tables: Tables, summary: Summary, write_input: Callable[[Path], object]) -> None:
        self._tables = tables
        self._write_input = write_input
        self.summary = summary
        """A dict, as `ksim run --json` prints it."""

    @cached_property
    def pods(self) -> pl.DataFrame:
        """A row for each pod ever created."""
        return self._tables.whole("pods")

    @cached_property
    def jobs(self) -> pl.DataFrame:
        """A row for each unit of finite work, across its attempts."""
        return self._tables.whole("jobs")

    @cached_property
    def workloads(self) -> pl.DataFrame:
        """A row for each change in a long-running owner."""
        return self._tables.whole("workloads")

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """A row for each node ever present."""
        return self._tables.whole("nodes")

    @cached_property
    def node_load(self) -> pl.DataFrame:
        """The mean shares requested and used, for each node and slice of time."""
        return self._tables.whole("node_load")

    @cached_property
    def actions(self) -> pl.DataFrame:
        """A row for each scenario event played."""
        return self._tables.whole("actions")

    @cached_property
    def events(self) -> pl.DataFrame:
        """Kubernetes events, with repeats folded."""
        return self._tables.whole("events")

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """The whole cluster at each sample time."""
        return self._tables.whole("metrics")

    def metric(
        self,
        name: str,
        *,
        match: Mapping[str, object] | None = None,
        from_: str | float | None = None,
        until: str | float | None = None,
    ) -> float | None:
        """Return a metric such as `slowdown.p95` as `expect` would take it, or None if it has no rows."""
        try:
            asked = Query.model_validate(
                {"metric": name, "match": match or {}, "from": from_, "until": until}
            )
        except ValueError as error:
            found = as_field_error(error)
            raise InputError(f"{'.'.join(map(str, found.path))}: {found}") from None
        window = window_in(self, asked.from_, asked.until)
        return query.value(self._tables, asked.metric, asked.match, window)

    def save(self, path: store.Folder) -> None:
        """Write it to a folder that is new, empty or an earlier result. It is all written, or none of it."""
        store.write(path, self._write)

    def _write(self, folder: Path) -> None:
        self._write_input(folder / store.INPUT)
        for name in ORDER:
            self._tables.write(name, folder / f"{name}.parquet")
        (folder / store.SUMMARY).write_text(json.dumps(self.summary, indent=2, allow_nan=False) + "\n")

    @classmethod
    def open(cls, path: store.Folder) -> "Result":
        """Read a saved result. It does not need its folder afterwards."""
        folder, summary = Path(path), store.read_summary(path)
        checksums = store.read_checksums(folder)
        sources = {name: _stored(folder, name, checksums) for name in ORDER}
        tables = Tables({**sources}, summary["duration"], summary["partial"])
        write = write_files if checksums else write_cut_again
        return cls(tables, summary, partial(write, store.read_input(folder)))

    def __repr__(self) -> str:
        counts, summary = self.summary["counts"], self.summary
        sizes = ", ".join(f"{counts[name]:,} {name}" for name in ("pods", "jobs", "nodes"))
        return f"<{'Partial result' if summary['partial'] else 'Result'}: {summary['duration']:g}s, {sizes}>"

    def __rich__(self) -> "RenderableType":
        from ksim.results.text import render

        return render(self.summary)

    def _repr_html_(self) -> str:
        from ksim.results.text import as_html

        return as_html(self.summary)


def tables_of(result: Result) -> Tables:
    """For figures, which need the exact series and only a few columns of each table."""
    return result._tables


def write_input(result: Result, folder: Path) -> None:
    """Write its input as `save` would into this folder, without the tables."""
    result._write_input(folder / store.INPUT)


def window_in(result: Result, start: float | None = None, until: float | None = None) -> Window:
    return window_of(Measure.model_validate(result.summary["measure"]), start, until)


def _stored(folder: Path, name: str, checksums: Mapping[str, str]) -> Callable[[], pl.LazyFrame]:
    file = f"{name}.parquet"
    with suppress(OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        content = store.read(folder, file)
        if file not in checksums:
            pl.read_parquet(content)
        if file not in checksums or checksums[file] == checksum(content):
            return partial(_scan, name, content)
    raise InputError(f"{folder / file} is missing or damaged. Run the input again.")


def _scan(name: str, content: bytes) -> pl.LazyFrame:
    rows = pl.scan_parquet(content)
    if name == "nodes":
        lacking = (column for column in _LATER_NODE_COLUMNS if column not in rows.collect_schema())
        return rows.with_columns(pl.lit(None, pl.String).alias(column) for column in lacking)
    return rows.sort("namespace", "owner", maintain_order=True) if name == "workloads" else rows
