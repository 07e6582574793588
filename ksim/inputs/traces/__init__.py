"""Readers of job logs and node lists, one module for each format."""

import os
from collections.abc import Sequence
from pathlib import Path

from ksim.api.errors import InputError
from ksim.api.scenario.arrivals import JobTrace
from ksim.api.scenario.data import TraceJobs
from ksim.inputs.data.tables import Table
from ksim.inputs.read.sources import Disk, Source, absolute
from ksim.inputs.traces import dlrm, job_log, openb, philly, sacct, swf

CONVERTERS = {"swf": swf.as_log, "sacct": sacct.as_log, "philly": philly.as_log}
"""These formats are read, and saved, as a job log in CSV."""
_ALIBABA = ("alibaba-openb", "alibaba-dlrm")


def as_csv(source: Source, trace: JobTrace) -> Source:
    return CONVERTERS[trace.format](source) if trace.format in CONVERTERS else source


def required_columns(trace: JobTrace) -> Sequence[str]:
    if trace.format not in _ALIBABA:
        return job_log.required_columns(trace)
    return openb.JOB_COLUMNS if trace.format == "alibaba-openb" else dlrm.JOB_COLUMNS


def parse_jobs(table: Table, trace: JobTrace) -> TraceJobs:
    """Return every row in the file's order, with times as recorded. An unknown runtime is NaN."""
    if trace.format not in _ALIBABA:
        return job_log.read_jobs(table, trace)
    return openb.read_jobs(table) if trace.format == "alibaba-openb" else dlrm.read_jobs(table)


def read_jobs(file: str | os.PathLike[str], format: str) -> TraceJobs:
    """Return every row of a trace, also those that a timed replay leaves out."""
    try:
        trace = JobTrace.model_validate({"format": format, "file": os.fspath(file)})
        source = as_csv(Disk().read(absolute(Path.cwd(), file)), trace)
        return parse_jobs(Table(source, required_columns(trace)), trace)
    except ValueError as error:
        raise InputError(str(error)) from None
