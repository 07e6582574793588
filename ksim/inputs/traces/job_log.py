"""Anyone's own job log, as CSV with a mapping of its columns."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldError, within
from ksim.api.scenario.arrivals import JobTrace, TraceFile
from ksim.api.scenario.data import Ints, TraceJobs
from ksim.api.values.distributions import Floats
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, GPU, MEMORY, is_extended
from ksim.api.values.units import SECONDS_PER, parse_duration, parse_number, parse_size
from ksim.inputs.data.tables import EMPTY_CELL, Table, rows_as_csv
from ksim.inputs.read.sources import Source
from ksim.inputs.traces import columns

_ELAPSED = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d(?:\.\d+)?)")  # As Slurm and PBS print it.
_STEP = re.compile(r"(\d+(?:[_+]\d+)?)\.(?:(batch|extern|interactive)|\d+(?:\+\d+)?|\w*\+)")
_MOMENTS = ("arrival", "start", "end")
_RESOURCES = (CPU, MEMORY, EPHEMERAL_STORAGE)
_TIMED = ("arrival", "runtime", "estimate")
_FIELDS = (
    "name",
    *_MOMENTS,
    "runtime",
    *_RESOURCES,
    "gpu",
    "gpuModels",
    "pods",
    "class",
    "app",
    "user",
    "estimate",
)


def required_columns(trace: JobTrace) -> list[str]:
    check_mapping(trace, "job", _FIELDS)
    return list(dict.fromkeys([trace.columns.get("arrival", "arrival"), *trace.columns.values()]))


def as_job_log(source: Source, rows: Iterable[Mapping[str, object]]) -> Source:
    """Write the jobs of another format as a log with this one's own headers. None is an empty cell."""
    jobs = list(rows)
    if not jobs:
        raise InputError(f"{source.name}: there are no jobs in it.")
    header = [field for field in jobs[0] if any(job[field] not in (None, "") for job in jobs)]
    return rows_as_csv(source, header, jobs)


def are_steps(names: list[str]) -> list[bool]:
    """Slurm lists the steps of job 123 under it, as 123.batch or 123.0."""
    known = set(names)
    return [bool(step and (step[2] or step[1] in known)) for step in map(_STEP.fullmatch, names)]


def read_resources(table: Table, trace: TraceFile) -> dict[str, Ints]:
    header = {name: trace.columns.get(name, name) for name in (*_RESOURCES, *_extended(trace))}
    return {
        name: columns.amounts(table, column, name, trace.units.get(name, ""), empty=0)
        for name, column in header.items()
        if table.has(column)
    }


def _extended(trace: TraceFile) -> list[str]:
    return [name for name in trace.columns if is_extended(name) and name != GPU]


def read_jobs(table: Table, trace: JobTrace) -> TraceJobs:
    header = {name: name for name in _FIELDS} | dict(trace.columns)
    header["gpu"] = header.get(GPU, header["gpu"])
    table.drop_rows("JobID" if table.has("JobID") else header["name"], are_steps)
    requests = read_resources(table, trace)
    gpus, gpu_milli = _gpus(table, header["gpu"])
    if table.has(header["gpu"]):
        requests[GPU] = gpus
    if not requests:
        advice = "Name one under `columns`, as in {cpu: NCPUS}."
        raise InputError(
            f"{table.source.name}: no column says what a job requests: cpu, memory or gpu. {advice}"
        )
    arrival, runtime = _times(table, header, trace)
    return TraceJobs(
        name=columns.names(table, header["name"]),
        arrival=arrival,
        runtime=runtime,
        requests=requests,
        limits={},
        pods=columns.counts(table, header["pods"], least=1, most=100_000, empty=1),
        gpu_milli=gpu_milli,
        gpu_models=columns.gpu_models(table, header["gpuModels"]),
        service_class=columns.objects(table.texts(header["class"])),
        app=columns.objects(table.texts(header["app"])),
        max_per_node=np.zeros(len(table), np.int64),
        user=columns.objects(table.texts(header["user" if table.has(header["user"]) else "app"])),
        estimate=table.numbers(
            header["estimate"], parse_elapsed, empty=np.nan, unit=trace.units.get("estimate", "")
        ),
    )


def check_mapping(trace: TraceFile, noun: str, fields: Sequence[str]) -> None:
    extended = _extended(trace)
    for name in trace.columns:
        if name not in (*fields, GPU, *extended):
            raise FieldError(("columns", name), f"a {noun} has no {name!r}. {suggest(name, fields)}")
    measured = (*(name for name in _TIMED if name in fields), *_RESOURCES, *extended)
    for name, unit in trace.units.items():
        with within("units", name):
            if name not in measured:
                raise ValueError(f"{name!r} takes no unit of its own. {suggest(name, measured)}")
            if name in _TIMED and unit not in SECONDS_PER:
                raise ValueError(f"{unit!r} is not a unit of time. {suggest(unit, SECONDS_PER)}")
            if name not in _TIMED:
                parse_size(f"1{unit}")


def parse_elapsed(text: str) -> float:
    if elapsed := _ELAPSED.fullmatch(text):
        return parse_duration("{}d{}h{}m{}s".format(*elapsed.groups("0")))
    return parse_duration(text)


def _times(table: Table, header: dict[str, str], trace: JobTrace) -> tuple[Floats, Floats]:
    moments = list(dict.fromkeys(header[name] for name in _MOMENTS))
    read = dict(
        zip(moments, table.times(moments, parse_elapsed, trace.units.get("arrival", "")), strict=True)
    )
    arrival, start, end = (read[header[name]] for name in _MOMENTS)
    table.refuse(np.isnan(arrival), header["arrival"], EMPTY_CELL)
    if table.has(header["runtime"]):
        return arrival, table.numbers(
            header["runtime"], parse_elapsed, empty=np.nan, unit=trace.units.get("runtime", "")
        )
    return arrival, columns.span(table, start if table.has(header["start"]) else arrival, end, header["end"])


def _gpus(table: Table, column: str) -> tuple[Ints, Ints]:
    def parse(text: str) -> float:
        number = parse_number(text)
        if not (0 <= number < 1 or (number.is_integer() and 1 <= number < 2**31)):
            raise ValueError(f"got {text!r}. Write a whole number of GPUs, or a part of one such as 0.5.")
        return number

    wanted = table.numbers(column, parse, empty=0)
    milli = np.ceil(np.round(np.minimum(wanted, 1) * columns.WHOLE_GPU, 6))
    return np.ceil(wanted).astype(np.int64), milli.astype(np.int64)
