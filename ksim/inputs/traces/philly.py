"""The `cluster_job_log` of Microsoft's Philly trace (Jeon et al., USENIX ATC 2019)."""

from typing import Annotated

from pydantic import BeforeValidator, NaiveDatetime, TypeAdapter, ValidationError

from ksim.api.base import Model
from ksim.api.errors import InputError
from ksim.inputs.read.sources import Source
from ksim.inputs.traces.job_log import as_job_log

_Time = Annotated[NaiveDatetime | None, BeforeValidator(lambda text: None if text in ("None", "") else text)]


class _Server(Model):
    gpus: tuple[str, ...]


class _Attempt(Model):
    start_time: _Time = None
    end_time: _Time = None
    detail: tuple[_Server, ...] = ()


class _Job(Model):
    jobid: str
    submitted_time: NaiveDatetime
    attempts: tuple[_Attempt, ...]
    vc: str = ""
    user: str = ""


def as_log(source: Source) -> Source:
    try:
        jobs = TypeAdapter(list[_Job]).validate_json(source.text())
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{key}]" for key in first["loc"])
        raise InputError(
            f"{source.name}{where}: {first['msg']}. Give Philly's `cluster_job_log`, "
            "or read a table that was made from it with `format: csv`."
        ) from None
    return as_job_log(source, map(_row, jobs))


def _row(job: _Job) -> dict[str, object]:
    """A job runs for as long as its attempts held GPUs. If the last has not ended, that is unknown."""
    spans = [
        (run.end_time - run.start_time).total_seconds()
        for run in job.attempts
        if run.start_time and run.end_time
    ]
    gpus = max((sum(len(server.gpus) for server in run.detail) for run in job.attempts), default=0)
    known = gpus and spans and min(spans) >= 0 and job.attempts[-1].end_time
    return {
        "name": job.jobid,
        "arrival": job.submitted_time.isoformat(),
        "runtime": f"{sum(spans):.15g}s" if known else None,
        "gpu": gpus,
        "user": job.user,
        "class": job.vc,
    }
