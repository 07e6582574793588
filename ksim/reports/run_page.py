"""The page of one run."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ksim.api.phrases import counted, number
from ksim.reports import inputs
from ksim.reports.charts import picture_of
from ksim.reports.findings import findings_of
from ksim.reports.layout import Detail, Finding, KeyFigure, Level, Page, sentence
from ksim.reports.timeline import timeline_of
from ksim.reports.titles import scenario_in, size_of, title_of
from ksim.results import trouble
from ksim.results.expect import describe
from ksim.results.summary import Summary, blockers_of, jobs_cut_short, shares_of_resources
from ksim.results.words import duration, moment, of_metric, percent, resource_name
from ksim.studies.display import Sheet
from ksim.studies.study import Run

_MOST_KEY_FIGURES = 5
_MOST_CLAUSES = 2
_LONG_WAIT = 60


def of_run(run: Run) -> Page:
    result, summary, texts = run.result, run.summary, inputs.input_of(run)
    findings, counts, window = findings_of(result), summary["counts"], summary["window"]
    context = [f"A run of {moment(summary['duration'])}", size_of(summary)]
    context += [counted(counts["pods"], "pod"), f"seed {summary['seed']}"]
    if window != {"from": 0, "until": summary["duration"]}:
        context.append(f"measured from {moment(window['from'])} to {moment(window['until'])}")
    troubles = [finding for finding in findings if finding.level != "note"]
    waited_long = (summary["metrics"]["pending_seconds.max"] or 0) >= _LONG_WAIT
    level: Level = troubles[0].level if troubles else "note" if waited_long else "good"
    # Advice on a lesser matter would seem to be for the verdict's.
    leading = [found for found in troubles if found.level == level]
    leading += [found for found in findings if found.label == "Pending" and waited_long and level != "bad"]
    return Page(
        context=" · ".join(context),
        title=title_of(scenario_in(texts), result),
        level=level,
        verdict=_verdict(summary, troubles),
        advice=next((f"{found.subject}: {found.advice}" for found in leading if found.advice), ""),
        key_figures=list(islice(_key_figures(summary), _MOST_KEY_FIGURES)),
        picture=picture_of(result),
        findings=findings,
        assumed=assumptions_of([run]),
        warnings=summary["warnings"],
        details=[*(Detail(sheet.title, [sheet]) for sheet in _sheets(summary)), *inputs.in_full(texts)],
        footer=footer_of([run]),
        timeline=timeline_of(result, findings),
    )


def assumptions_of(runs: Sequence[Run]) -> list[tuple[str, str]]:
    assumed = (assumption for run in runs for assumption in run.summary.get("assumed", ()))
    return list(dict.fromkeys(map(trouble.assumption, assumed)))


def footer_of(runs: Sequence[Run]) -> str:
    versions = ", ".join(sorted({run.summary["ksim"] for run in runs}))
    plugins = ", ".join(sorted({plugin["name"] for run in runs for plugin in run.summary["plugins"]}))
    also = plugins and f", and the plugins {plugins}"
    return f"Simulated with ksim {versions}{also}. Times count from the start of the run."


def _verdict(summary: Summary, troubles: Sequence[Finding]) -> str:
    parts = [f"Stopped at {moment(summary['duration'])}, before its end."] if summary["partial"] else []
    judged, broken = summary["expectations"], sum(not row["passed"] for row in summary["expectations"])
    if broken:
        parts.append(f"{broken} of {counted(len(judged), 'expectation')} broke.")
    clauses = list(islice(_clauses(summary), _MOST_CLAUSES))
    if clauses:
        parts.append(sentence("; ".join(clauses)))
    elif not parts:
        told = (f"{finding.subject}: {finding.text}" for finding in troubles)
        parts.append(next(told, "Nothing broke, and nothing was left waiting."))
    if judged and not broken:
        parts.append(
            "The expectation holds." if len(judged) == 1 else f"All {len(judged)} expectations hold."
        )
    return " ".join(parts)


def _clauses(summary: Summary) -> Iterator[str]:
    """The worst first."""
    found, counts, metrics = trouble.trouble_of(summary["workloads"]), summary["counts"], summary["metrics"]
    if found.down:
        name, owner = found.down[0]
        lasting = _still_down(found)
        if not found.down[1:]:
            yield f"{name} was {trouble.outage(owner)}{', and did not come back' if lasting else ''}"
        elif lasting:
            yield f"{len(found.down):,} workloads went down, and {lasting:,} did not come back"
        else:
            lasted = duration(owner["seconds_down"]) if owner["seconds_down"] else "a moment"
            yield f"{len(found.down):,} workloads went down, the worst for {lasted} in all"
    if found.never_served:
        yield f"{_subject(found.never_served)} never served"
    if blocked := [row["do"] for row in summary["actions"] if row["blocker"] and row["outcome"] != "done"]:
        yield f"{len(blocked)} events were blocked" if blocked[1:] else f"1 {blocked[0]} was blocked"
    yield from _lesser_troubles(found)
    longest, never = metrics["pending_seconds.max"] or 0, counts["pods_never_scheduled"]
    waits = f"pods waited up to {duration(longest)} for a node" + (
        f", and {never:,} got none" if never else ""
    )
    if is_long := never or longest >= _LONG_WAIT:
        yield waits if longest else f"{counted(never, 'pod')} got no node"
    harms = (
        (counts["jobs_failed"], "job", "failed"),
        (counts.get("jobs_unschedulable"), "job", "can never fit"),
        (metrics["oom_kills.sum"], "container", "ran out of memory"),
        (counts["pods_by_reason"].get("Preempted"), "pod", "had to make room for others"),
        (counts["pods_by_reason"].get("Evicted"), "pod", "fell to node pressure"),
    )
    yield from (f"{counted(amount, noun)} {verb}" for amount, noun, verb in harms if amount)
    if (restarts := metrics["restarts.sum"]) and not (found.down or found.short):
        yield f"containers restarted {counted(restarts, 'time')}"
    if longest and not is_long:
        yield waits


def _lesser_troubles(found: trouble.Trouble) -> Iterator[str]:
    if found.short:
        longest = max(owner["seconds_below_desired"] for _, owner in found.short)
        never = any(owner["reached_desired"] is None for _, owner in found.short)
        lasted = "" if never else f" for {'up to ' if found.short[1:] else ''}{duration(longest)}"
        if found.down or found.never_served:
            yield f"{len(found.short):,} more ran short of replicas"
        else:
            yield f"{_subject(found.short)} ran short of replicas{lasted}, but stayed up"
    if found.unserved:
        yield f"{_subject(found.unserved)} went short of CPU"
    if found.at_maximum:
        yield f"{_subject(found.at_maximum)} needed more than maxReplicas"


def _still_down(found: trouble.Trouble) -> int:
    return sum(not owner["serving"] and owner["desired"] > 0 for _, owner in found.down)


def _subject(named: Sequence[trouble.Named]) -> str:
    return f"{len(named):,} workloads" if named[1:] else named[0][0]


def _key_figures(summary: Summary) -> Iterator[KeyFigure]:
    counts, metrics, cost = summary["counts"], summary["metrics"], summary["cost"]
    owners = summary["workloads"]
    found = trouble.trouble_of(owners)
    if owners:
        down = len(found.down) + len(found.never_served)
        note = f"{len(found.short):,} {'more ' if down else ''}short of replicas" if found.short else ""
        yield KeyFigure("Workloads down", f"{down:,} of {len(owners):,}", note)
    if outages := [span["until"] - span["from"] for _, owner in found.down for span in owner["outages"]]:
        lasting = _still_down(found)
        note = f"{lasting:,} still down at the end" if lasting else "all are back"
        yield KeyFigure("Longest outage", duration(max(outages)), note)
    if counts["jobs"]:
        note = f"of {counts['jobs']:,}; {counted(metrics['preemptions.sum'] or 0, 'preemption')}"
        yield KeyFigure("Jobs finished", number(metrics["finished.count"] or 0), note)
    if longest := metrics["pending_seconds.max"]:
        p99, never = duration(metrics["pending_seconds.p99"] or 0), counts["pods_never_scheduled"]
        note = f"{never:,} never got a node" if never else f"{duration(longest)} at most"
        yield KeyFigure("Pending time, p99", f"≥ {p99}" if never else p99, note)
    if cost["cost"]:
        note = f"{percent((cost['idle_cost'] or 0) / cost['cost'])} idle"
        note += "; some nodes have no price" if any(pool["cost"] is None for pool in cost["pools"]) else ""
        yield KeyFigure("Cost of the run", f"{cost['cost']:,.2f}", note)
    shares = sorted(shares_of_resources(metrics), key=lambda share: share[0] in ("cpu", "memory"))
    for name, requested, used in shares:
        if requested:
            yield KeyFigure(f"{resource_name(name)} requested", percent(requested), f"{percent(used)} used")


def _sheets(summary: Summary) -> Iterator[Sheet]:
    verdicts = [("holds" if row["passed"] else "broken", describe(row)) for row in summary["expectations"]]
    yield Sheet("Expectations", ("Verdict", "Found"), verdicts, words=(0, 1))
    owners = [
        (
            *(row["owner"], row["namespace"], f"{row['serving']} of {row['desired']}"),
            f"{row['times_down']:,} for {duration(row['seconds_down'])}" if row.get("times_down") else "",
            "never up" if row["reached_desired"] is None else duration(row["seconds_below_desired"]),
        )
        for row in sorted(summary["workloads"], key=trouble.severity)
    ]
    yield Sheet(
        "Workloads",
        ("Owner", "Namespace", "Serving at the end", "Outages", "Time short"),
        owners,
        words=(0, 1),
    )
    actions = [
        (
            *(
                moment(row["started"]),
                row["do"],
                row["name"] or "",
                row["outcome"],
                "\n".join(blockers_of(row)),
            ),
            "" if row["finished"] is None else duration(row["finished"] - row["started"]),
        )
        for row in summary["actions"]
    ]
    yield Sheet(
        "Events played", ("At", "Do", "Name", "Outcome", "Held up by", "Took"), actions, words=range(5)
    )
    names = ("pods.count", "pending_seconds.p50", "pending_seconds.p99", "slowdown.p95", "preemptions.sum")
    classes = [
        (name or "(none)", *(of_metric(row, metrics[row]) for row in names))
        for name, metrics in summary["priority_classes"].items()
    ]
    yield Sheet("Priority classes", ("Class", *names), classes if len(classes) > 1 else [])
    pools = [
        (
            row["pool"] or "(none)",
            number(row["node_hours"]),
            "" if row["cost"] is None else f"{row['cost']:,.2f}",
        )
        for row in summary["cost"]["pools"]
    ]
    yield Sheet("Node pools", ("Pool", "Node-hours", "Cost"), pools)
    yield from _metrics(summary)


def _metrics(summary: Summary) -> Iterator[Sheet]:
    columns: dict[str, dict[str, str]] = {}
    of_all_jobs = []
    for name, value in summary["metrics"].items():
        if value is not None and "." not in name:
            of_all_jobs.append((name, of_metric(name, value)))
        elif value is not None:
            column, _, statistic = name.rpartition(".")
            columns.setdefault(column, {})[statistic] = of_metric(name, value)
    statistics = ("count", "sum", "mean", "min", "p50", "p95", "p99", "max")
    rows = [(column, *(values.get(row, "") for row in statistics)) for column, values in columns.items()]
    bounds = jobs_cut_short(summary["counts"]).keys() - {"unschedulable"}
    title = "Metrics (not all jobs finished, so their times are lower bounds)" if bounds else "Metrics"
    yield Sheet(title, ("Column", *statistics), rows)
    yield Sheet("Metrics of all jobs" + " (only bounds)" * bool(bounds), ("Metric", "Value"), of_all_jobs)
