"""Anyone's own job log, as CSV with a mapping of its columns."""

import re

import numpy as np

from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldError, within
from ksim.api.scenario.arrivals import JobTrace
from ksim.api.scenario.data import Ints, TraceJobs
from ksim.api.values.distributions import Floats
from ksim.api.values.quantity import CPU, EPHEMERAL_STORAGE, GPU, MEMORY, is_extended
from ksim.api.values.units import SECONDS_PER, parse_duration, parse_number, parse_size
from ksim.inputs.data.tables import EMPTY_CELL, Table
from ksim.inputs.traces import columns

_ELAPSED = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d(?:\.\d+)?)")  # As Slurm and PBS print it.
_MOMENTS = ("arrival", "start", "end")
_RESOURCES = (CPU, MEMORY, EPHEMERAL_STORAGE)
_FIELDS = ("name", *_MOMENTS, "runtime", *_RESOURCES, "gpu", "gpuModels", "pods", "class", "app")


def _extended(trace: JobTrace) -> list[str]:
    return [name for name in trace.columns if is_extended(name) and name != GPU]


def required_columns(trace: JobTrace) -> list[str]:
    _check_mapping(trace, _extended(trace))
    return list(dict.fromkeys([trace.columns.get("arrival", "arrival"), *trace.columns.values()]))


def read_jobs(table: Table, trace: JobTrace) -> TraceJobs:
    header = {name: name for name in _FIELDS} | dict(trace.columns)
    header["gpu"] = header.get(GPU, header["gpu"])
    requests = {
        name: columns.amounts(table, header[name], name, trace.units.get(name, ""), empty=0)
        for name in (*_RESOURCES, *_extended(trace))
        if table.has(header[name])
    }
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
    )


def _check_mapping(trace: JobTrace, extended: list[str]) -> None:
    for name in trace.columns:
        if name not in (*_FIELDS, GPU, *extended):
            raise FieldError(("columns", name), f"a job has no {name!r}. {suggest(name, _FIELDS)}")
    measured = ("arrival", "runtime", *_RESOURCES, *extended)
    for name, unit in trace.units.items():
        with within("units", name):
            if name not in measured:
                raise ValueError(f"{name!r} takes no unit of its own. {suggest(name, measured)}")
            if name in ("arrival", "runtime") and unit not in SECONDS_PER:
                raise ValueError(f"{unit!r} is not a unit of time. {suggest(unit, SECONDS_PER)}")
            if name not in ("arrival", "runtime"):
                parse_size(f"1{unit}")


def _parse_elapsed(text: str) -> float:
    if elapsed := _ELAPSED.fullmatch(text):
        return parse_duration("{}d{}h{}m{}s".format(*elapsed.groups("0")))
    return parse_duration(text)


def _times(table: Table, header: dict[str, str], trace: JobTrace) -> tuple[Floats, Floats]:
    moments = list(dict.fromkeys(header[name] for name in _MOMENTS))
    read = dict(
        zip(moments, table.times(moments, _parse_elapsed, trace.units.get("arrival", "")), strict=True)
    )
    arrival, start, end = (read[header[name]] for name in _MOMENTS)
    table.refuse(np.isnan(arrival), header["arrival"], EMPTY_CELL)
    if table.has(header["runtime"]):
        return arrival, table.numbers(
            header["runtime"], _parse_elapsed, empty=np.nan, unit=trace.units.get("runtime", "")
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
