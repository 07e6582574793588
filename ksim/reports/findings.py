"""What happened in a run, in plain sentences: what broke, when, for how long, and why."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from ksim.results import Result, trouble
from ksim.results.expect import describe
from ksim.results.summary import ActionRow, Shortfall, Summary, Workload, blockers_of
from ksim.results.words import duration, moment, number, percent, plural
from ksim.studies.display import some

_MOST_OF_A_KIND = 5
# The events that tell why a pod is not serving, and what each means.
_CAUSES = {
    "NodeNotReady": "its nodes were marked NotReady",
    "Preempted": "pods were preempted",
    "Evicted": "the kubelet evicted pods",
    "OOMKilled": "containers ran out of memory",
    "BackOff": "containers were backing off",
    "FailedCreate": "pods could not be created",
    "FailedScheduling": "pods found no node",
}
_ORDINARY_ENDS = ("Completed", "Deleted", "ScaledDown", "Updated", "NodeNotSelected", "Suspended")
_SCHEDULERS_TAIL = re.compile(r"\. (no new claims to deallocate|preemption: ).*", re.DOTALL)
_WITH_MESSAGE = ("FailedCreate", "FailedScheduling")


class Finding(NamedTuple):
    text: str
    bad: bool = True


def findings_of(result: Result) -> list[Finding]:
    summary = result.summary
    found = trouble.trouble_of(summary["workloads"])
    broken = [
        *_expectations(summary),
        *_outages(result, found),
        *_shortfalls(result, found.short),
        *_told(found.unserved, "did not get", trouble.unserved, "Also not served in full"),
        *_told(found.at_maximum, "was held by its HPA", trouble.at_maximum, "Also held at their maximum"),
        *_blocked(summary),
        *_stuck(summary),
        *_harms(result),
    ]
    findings = [Finding(text) for text in broken]
    if found.lost_nodes:
        names = trouble.names_of(found.lost_nodes)
        findings.append(Finding(f"DaemonSets that only lost or gained nodes: {names}.", bad=False))
    if summary["partial"]:
        findings.insert(0, Finding(f"This run was stopped at {moment(summary['duration'])}, before its end."))
    elif not findings:
        findings.append(
            Finding("Nothing broke: no workload lost replicas, and nothing was left waiting.", bad=False)
        )
    return findings + [Finding(text, bad=False) for text in (*_waiting(result), *_totals(summary))]


def _expectations(summary: Summary) -> Iterator[str]:
    return (f"An expectation broke: {describe(one)}." for one in summary["expectations"] if not one["passed"])


def _told(named: list[trouble.Named], verb: str, tell: Callable[[Workload], str], also: str) -> Iterator[str]:
    yield from (f"{name} {verb} {tell(owner)}." for name, owner in named[:_MOST_OF_A_KIND])
    if rest := named[_MOST_OF_A_KIND:]:
        yield f"{also}: {trouble.names_of(rest)}."


def _outages(result: Result, found: trouble.Trouble) -> Iterator[str]:
    for name, owner in found.down[:_MOST_OF_A_KIND]:
        longest = max(owner["outages"], key=lambda span: span["until"] - span["from"])
        state = "; ".join(filter(None, [trouble.outage(owner), trouble.at_the_end(owner)]))
        yield f"{name} was {state}.{_why(result, owner, longest['from'], longest['until'])}"
    if rest := found.down[_MOST_OF_A_KIND:]:
        yield f"Also down or interrupted: {trouble.names_of(rest)}."
    yield from _shortfalls(result, found.never_served)


def _shortfalls(result: Result, short: list[trouble.Named]) -> Iterator[str]:
    for name, one in short[:_MOST_OF_A_KIND]:
        if one["reached_desired"] is None:
            text = f"{name} never had its replicas: {one['serving']} of {one['desired']} served at the end."
            yield text + _why(result, one, 0, result.summary["duration"])
            continue
        worst = min(
            one["below_desired"], key=lambda span: (span["least_serving"], span["from"] - span["until"])
        )
        yield f"{name} {_shortfall(one, worst)}{_why(result, one, worst['from'], worst['until'])}"
    if rest := short[_MOST_OF_A_KIND:]:
        yield f"Also short of replicas: {some([one['owner'] for _, one in rest])}."


def _shortfall(owner: Workload, span: Shortfall) -> str:
    lasted = duration(span["until"] - span["from"])
    ending = f"for {lasted}" if span["recovered"] else f"and still was {lasted} later, at the end"
    text = f"was short of replicas from {moment(span['from'])} {ending}"
    text += f", with as few as {span['least_serving']} of {span['desired']} serving."
    if owner["times_below_desired"] > 1:
        times, total = owner["times_below_desired"], duration(owner["seconds_below_desired"])
        text += f" That was the worst of {times:,} times, {total} in all."
    return text


def _why(result: Result, owner: Workload, start: float, end: float) -> str:
    """Tell what is on record for that time. It claims no more than that."""
    its = (pl.col("namespace") == owner["namespace"]) & (pl.col("owner") == owner["owner"])
    going = [one for one in result.summary["actions"] if one["started"] <= start <= _end_of(one, end)]
    link = "with" if all(one["started"] == start for one in going) else "during"
    text = f" It began {link} {some([_action(one) for one in going])}." if going else ""
    desired = result.workloads.filter(its, pl.col("time") <= start)["desired"].tail(2)
    if len(desired) == 2 and desired[1] > desired[0]:
        text += f" Its desired replicas had just risen from {desired[0]} to {desired[1]}."
    name = owner["owner"].partition("/")[2]
    pods = (pl.col("kind") == "Pod") & pl.col("name").is_in(result.pods.filter(its)["name"].implode())
    # A Deployment's ReplicaSets are named after it.
    sets = (pl.col("kind") == "ReplicaSet") & (pl.col("name").str.replace("-[^-]*$", "") == name)
    itself = pl.format("{}/{}", "kind", "name") == owner["owner"]
    events = result.events.filter(
        pl.col("namespace") == owner["namespace"],
        pods | sets | itself,
        pl.col("reason").is_in(list(_CAUSES)),
        pl.col("time") <= end,
        pl.col("last_time") >= start,
    )
    causes = [
        f"{_CAUSES[reason]} at {moment(max(time, start))}"
        + (f" (“{_gist(message)}”)" if reason in _WITH_MESSAGE else "")
        for reason, time, message in events.sort("time", maintain_order=True)
        .unique("reason", keep="first", maintain_order=True)
        .select("reason", "time", "message")
        .iter_rows()
    ]
    return text + (f" Then {'; '.join(causes)}." if causes else "")


def _end_of(action: ActionRow, otherwise: float) -> float:
    return otherwise if action["finished"] is None else action["finished"]


def _action(action: ActionRow) -> str:
    name = f" “{action['name']}”" if action["name"] else ""
    return f"the {action['do']} event{name} at {moment(action['started'])}"


def _blocked(summary: Summary) -> Iterator[str]:
    blocked = [one for one in summary["actions"] if one["blocker"]]
    for one in blocked[:_MOST_OF_A_KIND]:
        took = duration(_end_of(one, summary["duration"]) - one["started"])
        state = (
            f"had not ended after {took}"
            if one["finished"] is None
            else f"ended as “{one['outcome']}” after {took}"
        )
        first, *rest = blockers_of(one)
        others = f" The table of events has {plural(len(rest), 'more blocker')}." if rest else ""
        yield f"T{_action(one)[1:]} {state}. What held it up: {first}.{others}"
    if len(blocked) > _MOST_OF_A_KIND:
        yield f"More events were held up: {len(blocked) - _MOST_OF_A_KIND:,} are in the table below."


def _stuck(summary: Summary) -> Iterator[str]:
    blockers = [blocker for action in summary["actions"] for blocker in blockers_of(action)]
    fresh = [one for one in summary["stuck"] if not any(one["why"] in blocker for blocker in blockers)]
    by_cause: dict[str, list[tuple[float, str]]] = {}
    for one in fresh:
        by_cause.setdefault(_gist(one["why"]), []).append((one["since"], one["what"]))
    shown = list(by_cause.items())[:_MOST_OF_A_KIND]
    for why, things in shown:
        names, since = some([what for _, what in things], 2), moment(min(things)[0])
        state = "were still waiting, the first" if things[1:] else "was still waiting,"
        yield f"At the end, {names} {state} since {since}: {why}."
    told = len(summary["stuck"]) - len(fresh) + sum(len(things) for _, things in shown)
    if left := summary["counts"]["stuck"] - told:
        yield f"Still waiting at the end, besides those: {left:,}."


def _gist(message: str) -> str:
    """Leave out what the scheduler adds about claims and preemption."""
    return _SCHEDULERS_TAIL.sub("", message).rstrip(".")


def _harms(result: Result) -> Iterator[str]:
    pods, jobs = result.pods, result.jobs
    reason, left = pl.col("reason"), pl.coalesce("terminating", "ended")
    kills = result.events.filter(reason="OOMKilled")["time"] if pods["oom_kills"].sum() else pl.Series()
    yield from _harm(
        "OOM kill", pods.select("owner", count="oom_kills", time=pl.lit(kills.min(), pl.Float64))
    )
    yield from _harm("container restart", pods.select("owner", count="restarts", time=None))
    yield from _harm("failed job", jobs.select("owner", count=pl.col("outcome") == "failed", time=None))
    for name in pods["reason"].drop_nulls().unique().sort():
        if name not in _ORDINARY_ENDS:
            ends = pods.filter(reason == name).select("owner", count=1, time=left)
            yield from _harm("pod", ends, f" with the reason {name}")


def _harm(noun: str, rows: pl.DataFrame, detail: str = "") -> Iterator[str]:
    rows = rows.with_columns(pl.col("count").cast(pl.Int64), pl.col("time").cast(pl.Float64))
    if len(rows := rows.filter(pl.col("count") > 0)):
        totals = rows.group_by("owner").agg(pl.col("count").sum()).sort(-pl.col("count"), "owner").rows()
        owners = [f"{owner} ({count:,})" if totals[1:] else owner for owner, count in totals]
        first, total = rows.select(pl.col("time").min(), pl.col("count").sum()).row(0)
        when = "" if first is None else f" The first was at {moment(first)}."
        yield f"The run had {plural(total, noun)}{detail}, of {some(owners)}.{when}"


def _waiting(result: Result) -> Iterator[str]:
    metrics, counts = result.summary["metrics"], result.summary["counts"]
    if longest := metrics["pending_seconds.max"]:
        mean, p99 = (duration(metrics[f"pending_seconds.{name}"] or 0) for name in ("mean", "p99"))
        text = f"Pods waited for a node: {mean} on average, {p99} at p99 and {duration(longest)} at most."
        text += f" Up to {number(metrics['pending_pods.max'] or 0)} waited at once."
        text += (
            f" Never scheduled: {counts['pods_never_scheduled']:,}." if counts["pods_never_scheduled"] else ""
        )
        refusals = result.events.filter(reason="FailedScheduling").group_by("message").len()
        if len(refusals):
            commonest = refusals.sort("len", "message")["message"][-1]
            text += f" The commonest reason was “{_gist(commonest)}”."
        yield text
    if throttled := metrics["throttled_seconds.sum"]:
        yield f"CPU limits throttled pods for {duration(throttled)} in all."
    if lost := metrics["lost_cpu_seconds.sum"]:
        yield f"Interrupted jobs lost {plural(lost / 3600, 'core-hour')} of work."


def _totals(summary: Summary) -> Iterator[str]:
    metrics, cost = summary["metrics"], summary["cost"]
    if room := metrics["cpu_allocatable.mean"]:
        requested, used = (
            percent((metrics[f"cpu_{what}.mean"] or 0) / room) for what in ("requested", "used")
        )
        yield f"On average pods requested {requested} of the cluster's CPU, and used {used}."
    if cost["cost"]:
        nodes = "nodes that have a price" if any(pool["cost"] is None for pool in cost["pools"]) else "nodes"
        idle = percent((cost["idle_cost"] or 0) / cost["cost"])
        yield f"The {nodes} cost {cost['cost']:,.2f}, of which {idle} was idle."
    if summary["expectations"] and summary["passed"]:
        yield f"Every expectation holds: {some([describe(one) for one in summary['expectations']])}."
