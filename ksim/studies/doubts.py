"""The reasons to doubt a comparison, as warnings."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ksim.api.phrases import counted
from ksim.results.summary import Summary, jobs_cut_short
from ksim.studies.display import some
from ksim.studies.study import Run, Sweep


def doubts_of_pair(before: Sequence[Run], after: Sequence[Run]) -> Iterator[str]:
    both = f"{after[0].case} and {before[0].case}"
    old, new = ({run.seed for run in runs} for runs in (before, after))
    if not old & new:
        yield f"{both} have different seeds, so they are not paired: chance alone makes them differ."
    elif old != new:
        shared = counted(len(old & new), "seed")
        yield f"{both} have different seeds. Only the {shared} that they share count."
    if before[0].summary["workload"] != after[0].summary["workload"]:
        yield f"{both} have different workloads: their arrivals or runtimes differ, not only the cluster."
    owners = [
        {(owner["namespace"], owner["owner"]) for owner in runs[0].summary["workloads"]}
        for runs in (before, after)
    ]
    if unshared := sorted(owners[0] ^ owners[1]):
        yield f"{both} have different workloads: only one has {some([owner for _, owner in unshared])}."
    summaries = [run.summary for run in (*before, *after)]
    if len({summary["duration"] for summary in summaries}) > 1 and any(map(_left_waiting, summaries)):
        yield (
            f"{both} end at different times, and pods or jobs that never got through count until the end. "
            "Give them one `duration` to compare their times."
        )
    if before[0].summary["measure"] != after[0].summary["measure"]:
        yield f"{both} are measured over different windows."


def why_censored(runs: Sequence[Run]) -> Iterator[str]:
    counts = [run.summary["counts"] for run in runs]
    jobs = sum((Counter(jobs_cut_short(of_run)) for of_run in counts), Counter[str]())
    causes = [f"{count:,} {outcome}" for outcome, count in jobs.items()]
    parts = (
        [f"{some(causes, 4)} of {counted(sum(of_run['jobs'] for of_run in counts), 'job')}"] if jobs else []
    )
    if waiting := sum(of_run["pods_never_scheduled"] for of_run in counts):
        parts.append(f"{counted(waiting, 'pod')} never scheduled")
    if parts:
        advice = " Set `finishJobs: true` to play on until the jobs are done." if jobs["unfinished"] else ""
        yield f"{runs[0].case} has {', and '.join(parts)}, so some of its times are lower bounds.{advice}"


def _left_waiting(summary: Summary) -> bool:
    counts = summary["counts"]
    return bool(counts["jobs_unfinished"] or (counts["pods_never_scheduled"] and counts["stuck"]))


def doubts_of_all(study: Sweep) -> Iterator[str]:
    if study.failures:
        cases = some(list(dict.fromkeys(run.case for run in study.failures)))
        yield f"Left out for want of a result: {counted(len(study.failures), 'run')} of {cases}."
    if partial := list(dict.fromkeys(run.case for run in study.runs if run.summary["partial"])):
        yield f"Stopped before its end, so its figures are partial: {some(partial)}."
    if len(versions := sorted({run.summary["ksim"] for run in study.runs})) > 1:
        yield f"These runs are from different versions of ksim: {some(versions)}."
