"""Turns a trace as recorded into the jobs that one stream replays."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ksim.api.errors import suggest
from ksim.api.fields import FieldError
from ksim.api.notes import Notes
from ksim.api.phrases import nearest
from ksim.api.scenario.arrivals import Arrivals, JobTrace
from ksim.api.scenario.data import TraceJobs
from ksim.api.values.quantity import EPHEMERAL_STORAGE, MEMORY
from ksim.api.values.units import LONGEST_DURATION
from ksim.inputs.traces.columns import objects
from ksim.inputs.traces.dlrm import RDMA

_MOST_PERIODS = 1_000_000


def _with_classes_as_mapped(jobs: TraceJobs, stream: Arrivals, notes: Notes) -> TraceJobs:
    """Spell each class as `priorityClasses` does, if the two differ only in letter case."""
    given = stream.priority_classes
    keys = {name.casefold(): name for name in given}
    spelt = {name: name if name in given else keys.get(name.casefold(), name) for name in jobs.service_class}
    for name in spelt.values():
        if name not in given and (meant := nearest(name, given, cutoff=0.85)):
            notes.warn(f"Classes of {stream.owner} get no priority class", f"{name!r} (not {meant!r})")
    for name in given:
        if name not in spelt.values():
            notes.warn(f"The trace of {stream.owner} has no class by a name in `priorityClasses`", name)
    return replace(jobs, service_class=objects(map(spelt.get, jobs.service_class)))


def _in_order(jobs: TraceJobs) -> TraceJobs:
    """Ties go by name, so that the order of the file's rows does not matter. Job 9 comes before job 10."""
    names = jobs.name.astype(str)
    digits = np.char.str_len(names) * np.char.isdecimal(names).all()
    return jobs.select(np.lexsort((names, digits, jobs.arrival)))


def _check_sample(jobs: TraceJobs, trace: JobTrace) -> None:
    if trace.until is not None and not len(jobs):
        raise FieldError(("until",), "no job arrives between `from` and this. Widen the span.")
    if trace.window and trace.window >= len(jobs):
        raise FieldError(("window",), f"the trace has only {len(jobs):,} jobs to draw from. Ask for fewer.")
    if (
        trace.resample
        and len(jobs)
        and not 1 <= (jobs.arrival[-1] - trace.from_) / trace.resample < _MOST_PERIODS
    ):
        span = f"{jobs.arrival[-1] - trace.from_:.0f}s"
        raise FieldError(
            ("resample",), f"the trace spans {span}. Cut that into 2 to {_MOST_PERIODS:,} periods."
        )


def for_replay(
    jobs: TraceJobs, stream: Arrivals, trace: JobTrace, offered: Collection[str], notes: Notes
) -> TraceJobs:
    """`offered` names the resources that the input gives some node."""
    for name in trace.classes:
        if name not in jobs.service_class:
            raise FieldError(
                ("classes",), f"no job has the class {name!r}. {suggest(name, set(jobs.service_class))}"
            )
    if trace.classes:
        jobs = jobs.select(np.flatnonzero(np.isin(jobs.service_class, trace.classes)))
    jobs = _with_classes_as_mapped(jobs, stream, notes)
    if MEMORY in jobs.requests and 0 < jobs.requests[MEMORY].max() < 2**20:
        notes.warn("Every job asks for under 1Mi. If memory is not in bytes, give `units`", stream.owner)
    if early := int((jobs.arrival < 0).sum()):
        if early == len(jobs):
            raise FieldError(
                ("file",), "every job arrives before `startTime`. Set that earlier, or remove it."
            )
        notes.warn("Jobs that arrive before `startTime` are left out", f"{early:,} of {stream.owner}")
    kept = jobs.arrival >= trace.from_
    if not kept.any():
        raise FieldError(
            ("from",), f"the trace's last job arrives at {jobs.arrival.max():.0f}s. Start before that."
        )
    kept &= jobs.arrival < (np.inf if trace.until is None else trace.until)
    unknown = np.isnan(jobs.runtime)
    if not unknown.all() and (left_out := int((kept & unknown).sum())):
        notes.warn(
            "Jobs whose runtime is unknown are left out of a replay", f"{left_out:,} of {stream.owner}"
        )
        kept &= ~unknown
    jobs = _in_order(jobs.select(np.flatnonzero(kept)))
    _check_sample(jobs, trace)
    if (jobs.arrival - trace.from_ > LONGEST_DURATION * trace.speed).any():
        raise FieldError(("speed",), "the replay would take over 100 years. Raise this.")
    requests = dict(jobs.requests)
    # This trace has no node list. A pool that says nothing of disks or network cards puts no limit on them.
    for resource in (RDMA, EPHEMERAL_STORAGE) if trace.format == "alibaba-dlrm" else ():
        if resource not in offered:
            del requests[resource]
            notes.warn(f"No pool gives these resources, so {stream.owner} does not ask for them", resource)
    return replace(jobs, arrival=np.round((jobs.arrival - trace.from_) / trace.speed, 6), requests=requests)
