"""Anyone's own job log, as CSV with a mapping of its columns."""

import re
from collections.abc import Callable

import numpy as np

from ksim.api.arrivals import JobTrace
from ksim.api.data import Ints, TraceJobs
from ksim.api.distributions import Floats
from ksim.api.errors import InputError, suggest
from ksim.api.fields import FieldError, within
from ksim.api.quantity import CPU, EPHEMERAL_STORAGE, GPU, MEMORY, is_extended
from ksim.api.units import SECONDS_PER, parse_duration, parse_number, parse_size
from ksim.inputs.sources import Source
from ksim.inputs.tables import EMPTY_CELL, Table
from ksim.inputs.traces import columns

_ELAPSED = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d(?:\.\d+)?)")  # As Slurm and PBS print it.
_MOMENTS = ("arrival", "start", "end")
_RESOURCES = (CPU, MEMORY, EPHEMERAL_STORAGE)
_FIELDS = ("name", *_MOMENTS, "runtime", *_RESOURCES, "gpu", "gpuModels", "pods", "class", "app")


def read_jobs(source: Source, trace: JobTrace) -> TraceJobs:
    extended = [name for name in trace.columns if is_extended(name) and name != GPU]
    _check_mapping(trace, extended)
    header = {name: name for name in _FIELDS} | dict(trace.columns)
    header["gpu"] = header.get(GPU, header["gpu"])
    table = Table(source, list(dict.fromkeys([header["arrival"], *trace.columns.values()])))
    requests = {
        name: columns.amounts(table, header[name], name, trace.units.get(name, ""), empty=0)
        for name in (*_RESOURCES, *extended)
        if table.has(header[name])
    }
    gpus, gpu_milli = _gpus(table, header["gpu"])
    if table.has(header["gpu"]):
        requests[GPU] = gpus
    if not requests:
        advice = "Name one under `columns`, as in {cpu: NCPUS}."
        raise InputError(f"{source.name}: no column says what a job requests: cpu, memory or gpu. {advice}")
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


def _in_unit(unit: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if elapsed := _ELAPSED.fullmatch(text):
            return parse_duration("{}d{}h{}m{}s".format(*elapsed.groups("0")))
        return parse_duration(columns.with_unit(text, unit))

    return parse


def _times(table: Table, header: dict[str, str], trace: JobTrace) -> tuple[Floats, Floats]:
    moments = list(dict.fromkeys(header[name] for name in _MOMENTS))
    read = dict(zip(moments, table.times(moments, _in_unit(trace.units.get("arrival", "s"))), strict=True))
    arrival, start, end = (read[header[name]] for name in _MOMENTS)
    table.refuse(np.isnan(arrival), header["arrival"], EMPTY_CELL)
    if table.has(header["runtime"]):
        return arrival, table.numbers(
            header["runtime"], _in_unit(trace.units.get("runtime", "s")), empty=np.nan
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
