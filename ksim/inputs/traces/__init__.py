"""Readers of job logs and node lists, one module for each format."""

import os
from pathlib import Path

from ksim.api.arrivals import JobTrace
from ksim.api.data import TraceJobs
from ksim.api.errors import InputError
from ksim.inputs.sources import Disk, Source, absolute
from ksim.inputs.traces import dlrm, job_log, openb


def parse_jobs(source: Source, trace: JobTrace) -> TraceJobs:
    """Return every row in the file's order, with times as recorded. An unknown runtime is NaN."""
    if trace.format == "csv":
        return job_log.read_jobs(source, trace)
    return openb.read_jobs(source) if trace.format == "alibaba-openb" else dlrm.read_jobs(source)


def read_jobs(file: str | os.PathLike[str], format: str) -> TraceJobs:
    """Return every row of a trace, also those that a timed replay leaves out."""
    try:
        trace = JobTrace.model_validate({"format": format, "file": os.fspath(file)})
        return parse_jobs(Disk().read(absolute(Path.cwd(), file)), trace)
    except ValueError as error:
        raise InputError(str(error)) from None
