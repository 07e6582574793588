"""The Standard Workload Format of the Parallel Workloads Archive (Chapin et al., JSSPP 1999)."""

from collections.abc import Iterator

from ksim.api.errors import InputError
from ksim.inputs.read.sources import Source
from ksim.inputs.traces.job_log import as_job_log

_FIELDS = 18
_PARTIAL_RUNS = (2, 3, 4)
"""The statuses of rows for the parts of a job that was swapped out. Another row has the whole job."""
_LARGEST = 1e18


def as_log(source: Source) -> Source:
    return as_job_log(source, _jobs(source))


def _jobs(source: Source) -> Iterator[dict[str, object]]:
    for line, text in enumerate(source.text().splitlines(), 1):
        if not (cells := text.partition(";")[0].split()):
            continue
        try:
            numbers = [float(cell) for cell in cells]
        except ValueError:
            numbers = []
        if len(numbers) < _FIELDS or not sum(map(abs, numbers)) < _LARGEST or numbers[1] < 0:
            raise InputError(
                f"{source.at(line)}: this is no job of the Standard Workload Format. "
                f"Write {_FIELDS} numbers, the second its submit time, or begin a comment with `;`."
            )
        _, submit, _, runtime, allocated, _, _, requested, estimate, kilobytes, status, user, _, _, queue = (
            numbers[:15]
        )
        processors = allocated if allocated > 0 else max(requested, 0)
        if status not in _PARTIAL_RUNS:
            yield {
                "name": cells[0],
                "arrival": f"{submit:.15g}s",
                "runtime": f"{runtime:.15g}s" if runtime >= 0 and processors else None,
                "estimate": f"{estimate:.15g}s" if estimate > 0 else None,
                "cpu": f"{processors:.15g}",
                "memory": round(kilobytes * processors * 1024) if kilobytes > 0 else None,
                "user": cells[11] if user >= 0 else None,
                "class": cells[14] if queue >= 0 else None,
            }
