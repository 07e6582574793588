"""What happened in a run: what broke, when, for how long, why, and what to try."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import polars as pl

from ksim.api.phrases import counted, number
from ksim.reports.layout import Finding, Level, sentence, worst_first
from ksim.results import Result, trouble
from ksim.results.columns import collect
from ksim.results.expect import describe
from ksim.results.result import tables_of
from ksim.results.summary import ActionRow, Shortfall, Summary, Workload, blockers_of
from ksim.results.tables import Tables
from ksim.results.words import duration, moment
from ksim.studies.display import some

ORDINARY_ENDS = ("Completed", "Deleted", "ScaledDown", "Updated", "NodeNotSelected", "Suspended")

_MOST_OF_A_KIND = 50
# The events that tell why a pod is not serving, and what each means.
_CAUSES = {
    "NodeNotReady": "its nodes were marked NotReady",
    "Preempted": "pods were preempted",
    "Evicted": "the kubelet evicted pods",
    "OOMKilled": "containers ran out of memory",
    "BackOff": "containers were backing off",
    "FailedCreate": "pods could not be created",
    "FailedScheduling": "pods found no node",
    "FailedAttachVolume": "pods waited for a volume",
}
_SCHEDULERS_TAIL = re.compile(r"\. (no new claims to deallocate|preemption: ).*", re.DOTALL)
_WITH_MESSAGE = ("FailedCreate", "FailedScheduling")
_NO_MATTER_HOW_MANY = (*_WITH_MESSAGE, "FailedAttachVolume", "OOMKilled", "BackOff")
"""Causes that a second replica would not mend."""
# The first whose words occur in a cause is offered.
_ADVICE = {
    "PodDisruptionBudget": "Let the budget allow one disruption, or add a replica.",
    "exceeded quota": "Raise the ResourceQuota, or lower the requests.",
    "ran out of memory|OOMKilled": "Raise the memory limit.",
    "volume node affinity|PersistentVolume's node affinity": (
        "Its volume ties it to some nodes. Keep room on those, or replicate its data."
    ),
    "waited for a volume": "Its volume is on one node at a time. Replicate its data, or plan for the gap.",
    "anti-affinity": "Add a node that the anti-affinity allows, or make the rule a preference.",
    "topology spread": "Add nodes where it has fewest pods, or set whenUnsatisfiable: ScheduleAnyway.",
    "Insufficient |Too many pods": "Add nodes, or lower the requests. ksim size finds how many are needed.",
    "node affinity/selector": "Add a node that its selector matches, or widen the selector.",
    "[pP]reempted": "Raise its priority, or add nodes.",
    "Evicted|kubelet evicted": "Request what the pods really use.",
    "no nodes available": "Add a dump, or a Scenario with nodePools.",
    "^DaemonSet/": "",  # What follows is about replicas, which it does not choose.
    "^StatefulSet/.*marked NotReady": "Delete a dead node, or taint it out-of-service, to free its pods.",
    "marked NotReady": "Lower its tolerationSeconds for unreachable nodes, or add replicas.",
    "had just risen": "Scale earlier, or start faster.",
}


def findings_of(result: Result) -> list[Finding]:
    summary, records = result.summary, _Records(result)
    found = trouble.trouble_of(summary["workloads"])
    findings = [
        *_expectations(summary),
        *_each(found.down, "bad", "Down", records.outage),
        *_each(found.never_served, "bad", "Never up", records.shortfall),
        *_blocked(summary),
        *_each(found.short, "warning", "Short", records.shortfall),
        *_each(found.unserved, "warning", "Starved", _unserved),
        *_each(found.at_maximum, "warning", "At maximum", _at_maximum),
        *_stuck(summary),
        *_harms(tables_of(result)),
        *_waiting(result),
    ]
    if found.lost_nodes:
        text = f"DaemonSets that only lost or gained nodes: {trouble.names_of(found.lost_nodes)}."
        findings.append(Finding("note", "Note", "DaemonSets", text))
    if summary["partial"]:
        text = f"It was stopped at {moment(summary['duration'])}, before its end."
        findings.insert(0, Finding("warning", "Partial", "This run", text))
    return worst_first(findings)


def with_owners(events: pl.LazyFrame, pods: pl.LazyFrame) -> pl.LazyFrame:
    """Add the top owner of each event's object."""
    owners = pods.select("namespace", "name", "owner", kind=pl.lit("Pod"))
    keys = ["kind", "namespace", "name"]
    # A Deployment's ReplicaSets are named after it.
    deployment = pl.format("Deployment/{}", pl.col("name").str.replace("-[^-]*$", ""))
    others = pl.when(kind="ReplicaSet").then(deployment).otherwise(pl.format("{}/{}", "kind", "name"))
    owners = owners.join(events, keys, "semi").unique(keys, keep="first", maintain_order=True)
    return events.join(owners, keys, "left", maintain_order="left").with_columns(
        pl.col("owner").fill_null(others)
    )


def _advice(cause: str) -> str:
    return next((advice for words, advice in _ADVICE.items() if re.search(words, cause)), "")


def _expectations(summary: Summary) -> Iterator[Finding]:
    for verdict in summary["expectations"]:
        if not verdict["passed"]:
            yield Finding("bad", "Broken", "Expectation", f"{describe(verdict)}.")


def _each(
    named: Sequence[trouble.Named], level: Level, label: str, tell: Callable[[Finding, Workload], Finding]
) -> Iterator[Finding]:
    """`tell` fills in a finding."""
    for name, owner in named[:_MOST_OF_A_KIND]:
        yield tell(Finding(level, label, name, "", owner=(owner["namespace"], owner["owner"])), owner)
    if rest := named[_MOST_OF_A_KIND:]:
        yield Finding(level, label, f"{len(rest):,} more", f"{trouble.names_of(rest)}.")


def _unserved(finding: Finding, owner: Workload) -> Finding:
    # What it misses while it is down says nothing of its limits.
    was_up = owner["reached_desired"] is not None and not owner.get("times_down")
    advice = "Raise its CPU limit, or give it more replicas." if was_up else ""
    return finding._replace(text=f"Did not get {trouble.unserved(owner)}.", advice=advice)


def _at_maximum(finding: Finding, owner: Workload) -> Finding:
    held = owner["at_maximum"]
    return finding._replace(
        text=f"Held by its HPA {trouble.at_maximum(owner)}.",
        advice=f"Raise maxReplicas towards {held['most_wanted']:,}.",
        time=held["from"],
    )


class _Records:
    """Tells what is on record for the time in which a workload was short. It claims no more than that."""

    def __init__(self, result: Result) -> None:
        self._result, self._summary = result, result.summary

    @cached_property
    def _events(self) -> pl.DataFrame:
        tables = tables_of(self._result)
        causes = tables["events"].filter(pl.col("reason").is_in(list(_CAUSES)))
        return collect(with_owners(causes, tables["pods"]))

    def outage(self, finding: Finding, owner: Workload) -> Finding:
        longest = max(owner["outages"], key=lambda span: span["until"] - span["from"])
        text = sentence("; ".join(filter(None, [trouble.outage(owner), trouble.at_the_end(owner)])))
        finding = self._explained(finding._replace(text=text), owner, longest["from"], longest["until"])
        if owner["owner"].startswith("DaemonSet/"):
            return finding
        if longest["desired"] == 1 and not any(
            _CAUSES[name] in finding.detail for name in _NO_MATTER_HOW_MANY
        ):
            return finding._replace(advice="It has one replica. If its program allows, run two, apart.")
        return finding._replace(
            advice=finding.advice or "Keep its replicas apart, under a disruption budget."
        )

    def shortfall(self, finding: Finding, owner: Workload) -> Finding:
        if owner["reached_desired"] is None:
            text = f"Never had its replicas: {owner['serving']} of {owner['desired']} served at the end."
            return self._explained(finding._replace(text=text), owner, 0, self._summary["duration"])
        worst = min(
            owner["below_desired"], key=lambda span: (span["least_serving"], span["from"] - span["until"])
        )
        finding = finding._replace(text=_shortfall(owner, worst))
        return self._explained(finding, owner, worst["from"], worst["until"])

    def _explained(self, finding: Finding, owner: Workload, start: float, end: float) -> Finding:
        its = (pl.col("namespace") == owner["namespace"]) & (pl.col("owner") == owner["owner"])
        going = [act for act in self._summary["actions"] if act["started"] <= start <= _end_of(act, end)]
        link = "with" if all(action["started"] == start for action in going) else "during"
        parts = [f"It began {link} {some([_action(action) for action in going])}."] if going else []
        desired = self._result.workloads.filter(its, pl.col("time") <= start)["desired"].tail(2)
        if len(desired) == 2 and desired[1] > desired[0]:
            parts.append(f"Its desired replicas had just risen from {desired[0]} to {desired[1]}.")
        events = self._events.filter(its, pl.col("time") <= end, pl.col("last_time") >= start)
        firsts = events.sort("time", maintain_order=True).unique("reason", keep="first", maintain_order=True)
        causes = [
            f"{_CAUSES[reason]} at {moment(max(time, start))}"
            + (f" (“{_gist(message)}”)" if reason in _WITH_MESSAGE else "")
            for reason, time, message in firsts.select("reason", "time", "message").iter_rows()
        ]
        parts += [f"Then {'; '.join(causes)}."] if causes else []
        detail = " ".join(parts)
        return finding._replace(
            detail=detail, advice=_advice(f"{owner['owner']} {detail}"), time=(start + end) / 2
        )


def _shortfall(owner: Workload, span: Shortfall) -> str:
    lasted = duration(span["until"] - span["from"])
    ending = f"for {lasted}" if span["recovered"] else f"until the end, {lasted} later"
    text = f"Short of replicas from {moment(span['from'])} {ending}"
    text += f", with as few as {span['least_serving']} of {span['desired']} serving."
    if owner["times_below_desired"] > 1:
        times, total = owner["times_below_desired"], duration(owner["seconds_below_desired"])
        text += f" That was the worst of {times:,} times, {total} in all."
    return text


def _end_of(action: ActionRow, otherwise: float) -> float:
    return otherwise if action["finished"] is None else action["finished"]


def _action(action: ActionRow) -> str:
    name = f" “{action['name']}”" if action["name"] else ""
    return f"the {action['do']} event{name} at {moment(action['started'])}"


def _blocked(summary: Summary) -> Iterator[Finding]:
    blocked = [action for action in summary["actions"] if action["blocker"]]
    for action in blocked[:_MOST_OF_A_KIND]:
        end = _end_of(action, summary["duration"])
        took, done = duration(end - action["started"]), action["outcome"] == "done"
        state = "Had not ended" if action["finished"] is None else f"Ended as “{action['outcome']}”"
        first, *rest = blockers_of(action)
        others = f" The table of events has {counted(len(rest), 'more blocker')}." if rest else ""
        yield Finding(
            "warning" if done else "bad",
            "Held up" if done else "Blocked",
            f"T{_action(action)[1:]}",
            f"{state} after {took}.",
            f"What held it up: {first}.{others}",
            _advice(first),
            time=(action["started"] + end) / 2,
        )
    if rest_blocked := blocked[_MOST_OF_A_KIND:]:
        yield Finding("warning", "Held up", f"{len(rest_blocked):,} more", "They are in the table of events.")


def _stuck(summary: Summary) -> Iterator[Finding]:
    blockers = [blocker for action in summary["actions"] for blocker in blockers_of(action)]
    by_cause: dict[str, list[tuple[float, str]]] = {}
    for stuck in summary["stuck"]:
        if not any(stuck["why"] in blocker for blocker in blockers):
            by_cause.setdefault(_gist(stuck["why"]), []).append((stuck["since"], stuck["what"]))
    for why, things in by_cause.items():
        text = (
            f"Still waiting at the end, {'the first ' if things[1:] else ''}since {moment(min(things)[0])}."
        )
        names = some([what.partition(", such as ")[0] for _, what in things], 2)
        yield Finding("warning", "Waiting", names, text, f"{why}.", _advice(why))
    if left := summary["counts"]["stuck"] - len(summary["stuck"]):
        yield Finding("warning", "Waiting", f"{left:,} more", "Still waiting at the end.")


def _gist(message: str) -> str:
    """Leave out what the scheduler adds about claims and preemption."""
    return _SCHEDULERS_TAIL.sub("", message).rstrip(".")


def _harms(tables: Tables) -> Iterator[Finding]:
    pods, jobs, reason = tables["pods"], tables["jobs"], pl.col("reason")
    first_kill = collect(tables["events"].filter(reason="OOMKilled").select(pl.col("time").min())).item()
    kills = pods.with_columns(count="oom_kills", time=pl.lit(first_kill, pl.Float64))
    yield from _harm("OOM", "OOM kill", kills, advice=_advice("OOMKilled"))
    yield from _harm("Restarted", "container restart", pods.with_columns(count="restarts", time=None))
    yield from _harm(
        "Failed", "failed job", jobs.with_columns(count=pl.col("outcome") == "failed", time=None)
    )
    for name in collect(pods.select(reason.drop_nulls().unique().sort())).to_series():
        if name not in ORDINARY_ENDS:
            ends = pods.filter(reason == name).with_columns(count=1, time=pl.coalesce("terminating", "ended"))
            label = name if name in ("Preempted", "Evicted") else "Stopped"
            yield from _harm(label, "pod", ends, f" with the reason {name}", _advice(name))


def _harm(label: str, noun: str, rows: pl.LazyFrame, detail: str = "", advice: str = "") -> Iterator[Finding]:
    count, time = pl.col("count").cast(pl.Int64), pl.col("time").cast(pl.Float64)
    by_owner = rows.filter(count > 0).group_by("namespace", "owner").agg(count.sum(), time.min())
    if len(totals := collect(by_owner.sort(-count, "owner", "namespace"))):
        first, total = totals.select(time.min(), count.sum()).row(0)
        shares = [f"{owner} ({share:,})" for owner, share in totals.select("owner", "count").iter_rows()]
        when = "" if first is None else f" The first was at {moment(first)}."
        text, worst = f"{counted(total, noun)}{detail}.{when}", totals.row(0)[:2]
        subject, split = some(totals["owner"].to_list(), 1), f"Of {some(shares)}." if shares[1:] else ""
        yield Finding("warning", label, subject, text, split, advice, worst, first)


def _waiting(result: Result) -> Iterator[Finding]:
    metrics, counts = result.summary["metrics"], result.summary["counts"]
    if longest := metrics["pending_seconds.max"]:
        mean, p99 = (duration(metrics[f"pending_seconds.{name}"] or 0) for name in ("mean", "p99"))
        text = f"Waited for a node: {mean} on average, {p99} at p99 and {duration(longest)} at most."
        text += f" Up to {number(metrics['pending_pods.max'] or 0)} waited at once."
        text += (
            f" Never scheduled: {counts['pods_never_scheduled']:,}." if counts["pods_never_scheduled"] else ""
        )
        refusals = tables_of(result)["events"].filter(reason="FailedScheduling").group_by("message").len()
        commonest = "".join(map(_gist, collect(refusals.sort("len", "message").tail(1))["message"]))
        detail = commonest and f"The commonest reason was “{commonest}”."
        yield Finding("note", "Pending", "Pods", text, detail, _advice(commonest))
    if throttled := metrics["throttled_seconds.sum"]:
        text = f"CPU limits throttled them for {duration(throttled)} in all."
        yield Finding("note", "Throttled", "Pods", text, advice="Raise their CPU limits, or remove them.")
    if lost := metrics["lost_cpu_seconds.sum"]:
        text = f"Interruptions lost them {counted(lost / 3600, 'core-hour')} of work."
        yield Finding("note", "Lost work", "Jobs", text, advice="Save checkpoints more often.")
