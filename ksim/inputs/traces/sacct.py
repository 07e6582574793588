"""What Slurm's `sacct` prints, with `--parsable2` or in columns."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ksim.api.errors import InputError
from ksim.api.fields import quote
from ksim.inputs.data.dates import parse_date
from ksim.inputs.data.tables import Table
from ksim.inputs.read.sources import Source
from ksim.inputs.traces.job_log import are_steps, as_job_log, parse_elapsed

_COMMAND = "sacct -aXP -S START -o JobID,User,QOS,Submit,Start,End,Timelimit,AllocTRES"
# For each thing that is read, the columns that give it, the best first.
_COLUMNS = {
    "name": ("JobID",),
    "submit": ("Submit",),
    "start": ("Start",),
    "end": ("End",),
    "elapsed": ("ElapsedRaw", "Elapsed"),
    "state": ("State",),
    "limit": ("Timelimit", "TimelimitRaw"),
    "tres": ("AllocTRES", "ReqTRES"),
    "cpus": ("AllocCPUS", "NCPUS", "ReqCPUS"),
    "nodes": ("NNodes", "AllocNodes", "ReqNodes"),
    "memory": ("ReqMem",),
    "gres": ("AllocGRES", "ReqGRES"),
    "user": ("User", "UID"),
    "class": ("QOS", "Partition"),
}
_NO_VALUE = ("", "None", "Unknown", "UNLIMITED", "Partition_Limit", "INVALID", "0?")
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED")
_RULE = re.compile(r"^-+(?: -+)+ *\r?$", re.MULTILINE)
_GPU_GRES = re.compile(r"\b(?:gpu|7696487)(?::[^:,]+)?:(\d+)")  # Some versions print the plugin's ID.
_MEMORY = re.compile(r"(\d{1,18}(?:\.\d+)?)([KMGTP]?)([nc]?)")


def as_log(source: Source) -> Source:
    table = Table(_with_bars(source), ["JobID"])
    header = {field: next(filter(table.has, names), "") for field, names in _COLUMNS.items()}
    timed = header["elapsed"] or (header["start"] and header["end"])
    if not (header["submit"] and timed and (header["tres"] or header["cpus"])):
        raise InputError(
            f"{source.name}: the header must name each job's ID, submit time, run time and CPUs. "
            f"Take it with `{_COMMAND}`."
        )
    table.drop_rows(header["name"], are_steps)
    return as_job_log(source, _jobs(table, {field: column for field, column in header.items() if column}))


def _with_bars(source: Source) -> Source:
    """Without `--parsable2`, the dashes under the header say how wide each column is."""
    text = source.text()
    if (rule := _RULE.search(text)) is None:
        return source
    spans = [dashes.span() for dashes in re.finditer("-+", rule[0])]
    lines = ("|".join(line[start:end] for start, end in spans) for line in text.splitlines())
    return replace(source, data="\n".join(lines).encode())


def _jobs(table: Table, header: Mapping[str, str]) -> Iterator[dict[str, object]]:
    for row, cells in enumerate(zip(*map(table.texts, header.values()), strict=True)):
        job = {field: cell for field, cell in zip(header, cells, strict=True) if cell not in _NO_VALUE}
        for field in ("tres", "gres", "user"):
            if job.get(field, "").endswith("+"):
                raise table.error(row, header[field], "sacct has cut this short. Run it with --parsable2.")
        try:
            yield {
                "name": job.get("name"),
                "arrival": f"{_date(job.get('submit', '')):.0f}",
                "runtime": _runtime(job, header),
                "estimate": _estimate(job.get("limit"), header.get("limit")),
                **_requests(job),
                "user": job.get("user"),
                "class": job.get("class"),
            }
        except ValueError as error:
            raise InputError(f"{table.source.at(table.lines[row])}: {error}") from None


def _date(text: str) -> float:
    seconds = float(text) if text.isdecimal() else parse_date(text, day_first=None)
    if seconds is None:
        raise ValueError(f"{quote(text)} is not a time. Run sacct without SLURM_TIME_FORMAT.")
    return seconds


def _runtime(job: Mapping[str, str], header: Mapping[str, str]) -> str | None:
    """It is unknown for a job that never started, or has not ended."""
    state = job.get("state", "")
    if state in _UNFINISHED or any(
        field in header and field not in job for field in ("start", "end", "elapsed")
    ):
        return None
    seconds = parse_elapsed(job["elapsed"]) if "elapsed" in job else _date(job["end"]) - _date(job["start"])
    if seconds < 0:
        raise ValueError(
            "the job ends before it starts. Add the column Elapsed, which a change of clocks spares."
        )
    # Older versions give a job that was cancelled in the queue a start, and nothing to run on.
    ran = seconds or not (state.startswith("CANCEL") or not _requests(job)["cpu"])
    return f"{seconds:.15g}s" if ran else None


def _estimate(limit: str | None, column: str | None) -> str | None:
    if limit is None or limit.endswith("+"):
        return None
    return f"{parse_elapsed(limit) * (60 if column == 'TimelimitRaw' else 1):.15g}s"


def _requests(job: Mapping[str, str]) -> dict[str, int | None]:
    """Return the totals over all its nodes."""
    tres = dict(entry.partition("=")[::2] for entry in job.get("tres", "").split(","))
    cpus = _count(tres.get("cpu") or job.get("cpus", "0"))
    nodes = _count(tres.get("node") or job.get("nodes", "1"))
    typed = sum(_count(amount) for name, amount in tres.items() if name.startswith("gres/gpu:"))
    gres = sum(map(_count, _GPU_GRES.findall(job.get("gres", ""))))
    gpus = _count(tres.get("gres/gpu", "0")) or typed or gres or None
    given = tres.get("mem") or job.get("memory")
    if given is None:
        return {"cpu": cpus, "memory": None, "gpu": gpus}
    if (memory := _MEMORY.fullmatch(given)) is None:
        raise ValueError(f"{quote(given)} is not an amount of memory as Slurm prints it, such as 16G.")
    each = float(memory[1]) * 1024 ** " KMGTP".index(memory[2] or "M")
    return {"cpu": cpus, "memory": round(each * {"c": cpus, "n": nodes, "": 1}[memory[3]]), "gpu": gpus}


def _count(text: str) -> int:
    if (match := re.fullmatch(r"(\d{1,18}(?:\.\d+)?)(K?)", text)) is None:
        raise ValueError(f"{quote(text)} is not a count.")
    return round(float(match[1]) * (1024 if match[2] else 1))
